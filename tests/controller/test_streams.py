"""No decoupled model loses instances in place. The fake Triton fails the test if one does."""

import pytest

from tests.fakes.specs import PAUSE, Model

AUTOSCALING = {"targetQueueTime": "50ms", "maxInstances": {"a": 2}, "scaleDownAfter": "5s"}


def loads(env):
    return sum(write.verb == "load" for write in env.writes)


@pytest.mark.parametrize(("instances", "count"), [(1, 2), (3, 1)], ids=["fewer", "more"])
def test_instances_are_taken_away_by_reloading_in_the_same_pod(env, instances, count):
    web = env.serve(Model(decoupled=True, instances=2), replicas=1)
    pods, before = web.pods, loads(env)
    web.update_model(instances=instances)
    assert (web.settle(), web.pods, loads(env) - before) == ("Serving", pods, count)


def test_the_way_back_from_more_instances_keeps_the_streams_too(env):
    web = env.serve(Model(decoupled=True), rollout=PAUSE)
    good = web.spec
    web.update_model(instances=3)
    assert web.settle() == "AwaitingPromotion"
    web.update(good)
    assert web.settle() == "Serving"


def test_the_autoscaler_keeps_the_streams_and_the_resource_stays_ready(env):
    web = env.serve(Model(inline="heavy 0", decoupled=True), replicas=1, autoscaling=AUTOSCALING)
    web.traffic = 15
    env.run_until(lambda: web.status.models["a"].instances == 2 and not web.status.autoscaling.growth)
    web.traffic = 0
    env.run_until(lambda: web.status.models["a"].instances == 1 or web.reason != "Serving")
    assert (web.settle(), web.event_reasons.count("Ready")) == ("Serving", 1)


def test_the_autoscaler_gives_no_instances_to_a_model_that_could_not_lose_them(env):
    model = Model(inline="heavy 0", decoupled=True, config={"sequence_batching": {}})
    web = env.serve(model, replicas=1, autoscaling=AUTOSCALING | {"maxReplicas": 2})
    web.traffic = 15
    env.run_until(lambda: "PodsAdded" in web.event_reasons)
    assert "InstancesAdded" not in web.event_reasons

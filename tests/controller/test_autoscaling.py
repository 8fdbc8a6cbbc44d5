"""The autoscaler from end to end: Triton's statistics in, loads and replicas out. tests/autoscaling has its policy."""

import pytest

from tests.fakes.specs import IMAGES, Model
from triton_operator.api import names

AUTOSCALING = {"targetQueueTime": "50ms", "maxInstances": {"a": 2}, "maxReplicas": 2, "scaleDownAfter": "5s"}


def instances(web):
    return [pod.triton.ready_models()["a"][1].instances for pod in web.pods if pod.ready]


def test_a_queue_adds_instances_and_then_pods_which_go_again_with_the_traffic(env):
    web = env.create(Model(inline="heavy 0"), replicas=1, autoscaling=AUTOSCALING)
    env.run_until(lambda: web.reason == "Serving")
    revision, sizes = web.status.current_revision, {}

    def has_size(size):
        sizes[tuple(instances(web))] = None
        return instances(web) == size

    web.traffic = 35  # An instance answers 10 requests a second.
    env.run_until(lambda: has_size([2, 2]))
    assert list(sizes)[:2] == [(1,), (2,)]
    web.traffic = 0
    env.run_until(lambda: has_size([1]))
    assert (web.generation, web.status.current_revision, len(web.revisions)) == (1, revision, 1)


def test_unschedulable_autoscaled_pods_neither_widen_a_canary_nor_block_a_rollout(env):
    env.deployments.set_gpus(2)
    autoscaling, steps = {"targetQueueTime": "50ms", "maxReplicas": 4}, [{"pods": "50%", "pause": True}]
    web = env.serve(Model(inline="heavy 0"), replicas=1, autoscaling=autoscaling, rollout={"steps": steps})
    web.traffic = 70
    env.run_until(lambda: "a pod cannot be scheduled" in web.status.autoscaling.limited)
    assert len(web.pods) == 4
    web.traffic = 0

    web.release("heavy 1")
    env.run_until(lambda: "Paused" in web.conditions)
    assert len(web.pods_serving("heavy 1")) == 1

    web.update(image=IMAGES[1])
    env.run_until(lambda: web.is_observed and "Ready" in web.conditions)
    assert ([pod.image for pod in web.pods_serving("heavy 1")], web.status.autoscaling.limited) == ([IMAGES[1]], "")


def test_without_autoscaling_the_spec_decides_again(env):
    web = env.serve(Model(inline="heavy 0"), replicas=1, autoscaling=AUTOSCALING)
    web.traffic = 35
    env.run_until(lambda: instances(web) == [2, 2])
    web.update(autoscaling=None)
    assert (web.settle(), instances(web), web.status.autoscaling) == ("Serving", [1], None)


def decisions_in(env, seconds):
    plans = []
    env.operator.compute_time = lambda plan: plans.append(plan)
    env.run(seconds)
    return len(plans)


@pytest.mark.parametrize("traffic", [0, 5])
def test_a_resource_without_queues_is_reconciled_twice_in_half_a_minute(env, traffic):
    web = env.serve(Model(inline="heavy 0"), replicas=1, autoscaling=AUTOSCALING)
    web.traffic = 35
    env.run_until(lambda: instances(web) == [2, 2])
    web.traffic = 0
    env.run_until(lambda: instances(web) == [1])
    web.traffic = traffic
    web.settle()
    assert 18 <= decisions_in(env, 300) <= 20


@pytest.mark.parametrize("idle_for", [0.3, 7, 14.5, 29.9, 100])
@pytest.mark.parametrize("meanwhile", ["nothing", "the operator restarts", "the metrics are blocked"])
def test_a_queue_after_an_idle_time_adds_instances_within_seconds(env, idle_for, meanwhile):
    web = env.serve(Model(inline="heavy 0"), replicas=2, autoscaling=AUTOSCALING | {"maxReplicas": 3})
    if meanwhile == "the operator restarts":
        env.operator.restart()
    for pod in web.pods if meanwhile == "the metrics are blocked" else ():
        pod.silence(1000, [names.METRICS_PORT])
    env.run(idle_for)
    web.traffic = 35
    env.run_until(lambda: web.status.autoscaling.growth, timeout=8 if "metrics" in meanwhile else 4.1)


def test_one_burst_after_an_idle_time_adds_nothing(env):
    web = env.serve(Model(inline="heavy 0"), replicas=1, autoscaling={"targetQueueTime": "50ms", "maxReplicas": 2})
    for idle_for in range(5, 35, 3):
        env.run(idle_for)
        web.traffic = 20
        env.run(1)
        web.traffic = 0
    assert (len(web.pods), web.status.autoscaling.message) == (1, "")

"""A pod's label says which revision it serves."""

import pytest
from prometheus_client import REGISTRY

from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api import names
from triton_operator.controller import metrics
from triton_operator.kube.cache import Cache
from triton_operator.kube.kinds import INFERENCE_MODEL, POD


def labels(web):
    return sorted(pod.body["metadata"]["labels"].get(names.REVISION, "") for pod in web.pods)


def canary_labels(env):
    """The label `canary` of each series of the metric."""
    cache = Cache()
    for kind in (INFERENCE_MODEL, POD):
        for body in env.api.list(kind):
            cache.put(kind, body)
    with metrics.of_resources(cache):
        (family,) = [each for each in REGISTRY.collect() if each.name == "triton_operator_resource_pod_revision"]
    return sorted(sample.labels["canary"] for sample in family.samples)


@pytest.mark.parametrize("change", [{"version": 2, "inline": "works 2"}, {"instances": 2}])
def test_a_canary_has_its_own_label_until_it_goes_back(env, change):
    web = env.serve(replicas=3, rollout=PAUSE)
    spec, good = web.spec, web.status.current_revision
    web.update_model(**change)
    web.settle()
    assert labels(web) == sorted([good, good, web.status.update_revision])
    assert canary_labels(env) == ["false", "false", "true"]
    assert web.selected_pods[0].body["metadata"]["labels"][names.REVISION] != good

    web.update(spec)
    web.settle()
    assert labels(web) == [good] * 3


def test_a_candidate_that_fails_its_trial_is_never_on_a_label(env):
    web = env.serve(Model(checked=True))
    env.writes.clear()
    web.release("wrong 1")
    assert web.settle() == "CheckFailed"
    assert [write for write in env.writes if write.kind == "Pod" and "labels" in write.body["metadata"]] == []


@pytest.mark.parametrize("replicas", [1, 2])
def test_new_pods_and_those_that_started_without_the_operator_are_labelled(env, replicas):
    web = env.serve(replicas=replicas)
    web.update(image=IMAGES[1])
    web.settle()
    env.operator.restart(30)
    web.pods[0].delete()
    web.settle()
    assert labels(web) == [web.status.current_revision] * replicas


def test_the_last_good_revision_is_no_canary_while_a_lost_status_is_rebuilt(env):
    web = env.serve()
    for pod in web.pods:
        pod.kill_triton()
    web.lose_status()
    env.run_until(lambda: web.reason == "Restoring")
    assert canary_labels(env) == ["false", "false"]


def test_an_evicted_pod_serves_no_revision(env):
    web = env.serve()
    web.pods[0].evict()
    web.settle()
    assert (len(env.api.list(POD)), canary_labels(env)) == (3, ["false", "false"])

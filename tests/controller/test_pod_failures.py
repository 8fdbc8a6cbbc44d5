"""Pods that cannot run, crash or hang during a rollout."""

import pytest

from tests.fakes.specs import IMAGES, PAUSE

SHORT_LOAD_TIMEOUT = {"loadTimeout": "3s"}


@pytest.mark.parametrize("downtime", [0, 20], ids=["seen at once", "seen after the restart"])
@pytest.mark.parametrize("strategy", ["InPlace", "RollingUpdate"])
def test_a_selected_pod_that_runs_out_of_memory_stalls_the_rollout(env, strategy, downtime):
    web = env.serve(rollout={"strategy": strategy})
    web.release("hogs 1")
    env.run_until(lambda: web.is_loading)
    env.operator.restart(downtime)
    assert web.settle() == "OutOfMemory"
    assert "Stalled" in web.conditions
    assert "server.resources.limits.memory" in web.message


@pytest.mark.parametrize(
    ("image", "gpus", "reason", "seconds"),
    [("missing", 3, "ImagePullFailed", 30), ("exits", 3, "Crashed", 0), (IMAGES[1], 2, "NoSpareGpu", 40)],
)
def test_new_pods_that_cannot_run_fail_the_rollout_after_their_timeout(env, image, gpus, reason, seconds):
    env.deployments.set_gpus(gpus)
    web = env.serve()
    began, pods = env.now, web.pods
    web.update(image=image)
    env.run_until(lambda: "Stalled" in web.conditions)
    assert seconds <= env.now - began < seconds + 10
    assert web.settle() == reason
    assert web.pods == pods


def test_a_first_revision_resumes_when_a_gpu_becomes_free(env):
    env.deployments.set_gpus(0)
    web = env.create()
    assert web.settle() == "NoSpareGpu"
    assert "Stalled" in web.conditions
    env.deployments.set_gpus(2)
    assert web.settle() == "Serving"


def test_a_first_revision_that_starts_too_slowly_resumes_by_itself(env):
    env.deployments.set_gpus(0)  # The pod must not start before its volume is held.
    web = env.create(replicas=1)
    env.run_until(lambda: web.pods)
    web.pods[0].hold_volume(50)
    env.deployments.set_gpus(1)
    env.run_until(lambda: "Stalled" in web.conditions)
    assert web.reason == "PodsNotStarted"
    assert web.settle() == "Serving"


def test_a_quota_that_prevents_pods_is_reported(env):
    env.deployments.set_pod_quota(1)
    web = env.serve(replicas=1)
    web.update(replicas=2)
    assert web.settle() == "PodsNotCreated"
    assert "exceeded quota" in web.message
    env.deployments.set_pod_quota(None)
    assert web.settle() == "Serving"


def test_an_evicted_canary_fails_the_rollout(env):
    web = env.serve(rollout=PAUSE)
    web.release("works 1")
    web.settle()
    (canary,) = web.selected_pods
    canary.evict("The node was low on memory.")
    assert web.settle() == "Evicted"
    assert canary.name in web.message
    assert "The node was low on memory." in web.message


def test_a_hung_load_costs_only_its_own_pod(env):
    web = env.serve(replicas=3, rollout=SHORT_LOAD_TIMEOUT)
    pods = set(web.pods)
    web.release("hangs 1")
    assert web.settle() == "LoadTimedOut"
    assert len(pods & set(web.pods)) == 2
    assert web.event_reasons.count("PodReplaced") == 1


@pytest.mark.parametrize(("gpus", "fewest_ready"), [(2, 1), (1, 0)], ids=["a spare GPU", "none"])
def test_a_hung_pod_serves_until_its_replacement_does(env, gpus, fewest_ready):
    env.deployments.set_gpus(gpus)
    web = env.serve(replicas=1, rollout=SHORT_LOAD_TIMEOUT)
    (hung,), ready = web.pods, []
    web.release("hangs 1")

    def is_replaced():
        ready.append(sum(pod.ready for pod in web.pods))
        return hung not in web.pods

    env.run_until(is_replaced)
    assert (min(ready), web.settle(), len(web.pods)) == (fewest_ready, "LoadTimedOut", 1)


def test_hung_pods_are_replaced_one_at_a_time(env):
    web = env.serve(replicas=3, rollout=SHORT_LOAD_TIMEOUT | {"steps": [{"pods": "100%"}]})
    pods = set(web.pods)
    web.release("hangs 1")
    env.run_until(lambda: web.status.ready_replicas < 2 or "Stalled" in web.conditions)
    assert web.status.ready_replicas >= 2
    assert web.settle() == "LoadTimedOut"
    assert not pods & set(web.pods)


@pytest.mark.parametrize(("replicas", "replaced"), [(3, False), (2, True), (1, False)])
def test_a_hung_pod_is_replaced_only_when_there_is_exactly_one_pod_to_spare(env, replicas, replaced):
    web = env.serve(replicas=3, rollout=SHORT_LOAD_TIMEOUT)
    web.release("hangs 1")
    env.run_until(lambda: web.is_loading)
    (hung,) = web.selected_pods
    env.deployments.set_paused(True)
    web.update(replicas=replicas)
    env.run(6)
    assert [write.name for write in env.writes if write.verb == "delete"] == [hung.name] * replaced

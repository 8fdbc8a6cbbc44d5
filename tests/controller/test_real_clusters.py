"""Slow pulls, lost nodes, GPUs that do not work, old Tritons and agents, and namespaces with limits."""

import pytest

from tests.fakes.patches import merge_patch
from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api import names
from triton_operator.kube import kinds

pytestmark = pytest.mark.slow

GPU = {"server": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}


def groups(*kinds):
    return {"instance_group": [{"kind": kind, "count": 1} for kind in kinds]}


def restart(web, at="now"):
    pods = {"podTemplate": {"metadata": {"annotations": {names.RESTARTED_AT: at}}}}
    web.update(patch=merge_patch(web.spec.patch, {"server": pods}))


def agents(web):
    return {pod.body["spec"]["initContainers"][0]["image"] for pod in web.pods}


@pytest.mark.parametrize("is_first", [True, False])
def test_a_pull_that_outlasts_the_deadline_does_not_fail_a_rollout(env, is_first):
    web = env.create(image="large", replicas=1) if is_first else env.serve(replicas=1)
    web.update(image="large")
    env.run(100)
    assert web.reason == "PullingImage"
    env.operator.restart()
    assert (web.settle(), web.pods[0].image) == ("Serving", "large")
    assert "Stalled" not in web.event_reasons


def test_a_pull_that_never_ends_fails_it(env):
    web = env.serve(replicas=1, rollout={"imagePullTimeout": "100s"})
    web.update(image="endless")
    env.run(130)
    assert "Stalled" not in web.conditions
    assert (web.settle(), web.pods[0].image) == ("PodsNotStarted", IMAGES[0])
    assert "imagePullTimeout" in web.message


@pytest.mark.parametrize("victim", ["canary", "other"])
def test_a_rollout_ends_without_a_pod_on_a_lost_node(env, victim):
    web = env.serve(replicas=3, rollout=PAUSE)
    web.release("works 1")
    assert web.settle() == "AwaitingPromotion"
    lost = next(pod for pod in web.pods if (pod in web.selected_pods) == (victim == "canary"))
    lost.lose_node()
    web.promote(full=True)
    env.run_until(lambda: web.attempt is None)
    assert (len(web.pods_serving("works 1")), web.reason) == (2, "NodeLost")
    lost.delete()  # Its toleration has ended.
    assert (web.settle(), len(web.pods_serving("works 1")), lost in web.all_pods) == ("Serving", 3, True)


def test_a_pod_that_stays_terminating_does_not_keep_a_hung_one_from_being_replaced(env):
    web = env.serve()
    web.pods[0].lose_node()
    web.pods[0].delete()
    assert web.settle() == "Serving"
    web.release("hangs 1")
    assert (web.settle(), len(web.pods_serving("works 0"))) == ("LoadTimedOut", 2)


@pytest.mark.parametrize(
    ("config", "patch", "reason"),
    [
        (groups("KIND_AUTO"), GPU, "RunsOnCpu"),
        (groups("KIND_CPU", "KIND_AUTO"), GPU, "RunsOnCpu"),
        (groups("KIND_CPU"), GPU, "Serving"),
        (groups("KIND_AUTO"), {}, "Serving"),
    ],
)
def test_a_model_that_falls_back_to_the_cpu_gets_no_traffic(env, config, patch, reason):
    web = env.serve(Model(config=config, instances=len(config["instance_group"])), replicas=1, patch=patch)
    old = web.pods
    web.update(image="newer-cuda")
    env.run_until(lambda: "RolledBack" in web.event_reasons or any(pod.ready for pod in web.pods if pod not in old))
    assert (web.settle(), web.pods == old) == (reason, reason != "Serving")


def test_in_place_only_a_changed_model_is_failed_for_being_on_the_cpu_and_the_way_back_is_open(env):
    web = env.serve(Model(config=groups("KIND_AUTO")), replicas=1, patch=GPU)
    first, web.pods[0].triton.finds_gpu = web.spec, False
    web.update_model("b")
    assert web.settle() == "Serving"
    web.release("works 1")
    assert web.settle() == "RunsOnCpu"
    web.update_model(config=groups("KIND_CPU"))
    assert web.settle() == "Serving"
    web.update(first)
    assert web.settle() == "Serving"


@pytest.mark.parametrize(("image", "reason"), [("old", "TritonTooOld"), ("oldest", "Serving")])
def test_a_triton_before_the_oldest_that_works_is_refused(env, image, reason):
    web = env.serve(replicas=1)
    web.update(image=image)
    assert (web.settle(), "24.08" in web.message) == (reason, reason != "Serving")


def test_an_old_triton_that_already_serves_goes_on(env, monkeypatch):
    with monkeypatch.context() as first_release:
        first_release.setattr("triton_operator.rollout.failures.OLDEST_TRITON", (0, 0))
        web = env.serve(replicas=1, image="old")
    web.release("works 1")
    assert web.settle() == "Serving"


def test_a_restart_brings_the_current_agent_and_no_newer_files(env):
    web = env.serve(Model(latest=True))
    pods, versions = web.pods, web.status.models["a"].versions
    env.store.upload(2)
    env.operator.agent_image = "agent:2"
    env.operator.restart()
    assert (web.settle(), web.pods) == ("Serving", pods)
    assert "rollout restart web" in web.status.condition("AgentOutdated").message
    for at in ("now", "later"):
        pods = web.pods
        restart(web, at)
        assert (web.settle(), agents(web), web.status.models["a"].versions) == ("Serving", {"agent:2"}, versions)
        assert ("AgentOutdated" in web.conditions, set(pods) & set(web.pods)) == (False, set())


def test_a_revert_to_before_a_restart_is_still_a_return(env):
    web = env.serve(Model(latest=True), rollout=PAUSE | {"rollbackWindow": 1})
    first = web.spec.models
    env.store.upload(2)
    web.update_model(instances=2)
    web.settle()
    web.promote()
    web.settle()
    restart(web)
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [2])
    pods = web.pods
    web.update(models=first)
    assert (web.settle(), web.status.models["a"].versions, web.pods) == ("Serving", [1], pods)


def test_a_restart_without_a_spare_gpu_leaves_the_old_pods_serving(env):
    env.deployments.set_gpus(2)
    web = env.serve()
    pods = web.pods
    restart(web)
    assert (web.settle(), web.pods) == ("NoSpareGpu", pods)
    web.update(rollout=PAUSE)
    web.release("works 1")
    assert web.settle() == "AwaitingPromotion"
    web.promote()
    assert (web.settle(), web.pods_serving("works 1")) == ("Serving", pods)
    env.deployments.set_gpus(3)
    restart(web, "again")
    assert (web.settle(), set(web.pods) & set(pods)) == ("Serving", set())


def test_many_restarts_neither_close_the_way_back_nor_excuse_a_model_on_the_cpu(env, monkeypatch):
    web = env.serve(Model(config=groups("KIND_AUTO")), replicas=1, patch=GPU)
    first = web.status.current_revision
    web.release("works 1")
    for number in range(11):
        assert web.settle() == "Serving"
        restart(web, str(number))
    monkeypatch.setattr("tests.fakes.pod.WITHOUT_A_GPU", IMAGES[0])
    assert (web.settle(), first in [each["data"]["id"] for each in web.revisions]) == ("RunsOnCpu", True)


def test_a_new_leader_notices_a_model_that_the_last_one_loaded_on_the_cpu(env):
    web = env.serve(Model(config=groups("KIND_AUTO")), replicas=1, patch=GPU)
    web.update(image="newer-cuda")
    env.run_until(lambda: web.is_loading)
    env.operator.restart()
    assert web.settle() == "RunsOnCpu"


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_first_rollout_on_the_cpu_fails_again_when_a_new_leader_retries_it(env, replicas):
    web = env.create(Model(config=groups("KIND_AUTO")), replicas=replicas, patch=GPU, image="newer-cuda")
    assert web.settle() == "RunsOnCpu"
    env.operator.restart()
    web.settle()
    web.retry()
    assert (web.settle(), web.status.current_revision) == ("RunsOnCpu", "")
    web.update_model(config=groups("KIND_CPU"))
    assert web.settle() == "Serving"


def test_a_paused_rollout_waits_for_its_only_pod_to_pull_the_image_on_another_node(env):
    web = env.serve(replicas=1, image="large", rollout=PAUSE)
    web.release("works 1")
    assert web.settle() == "AwaitingPromotion"
    good = web.status.current_revision
    web.pods[0].delete()
    env.run(250)
    assert (web.settle(), web.status.current_revision) == ("AwaitingPromotion", good)


def test_a_limit_range_shapes_new_pods_of_its_namespace_and_replaces_none(env):
    web = env.serve(replicas=1)
    pods, limits = web.pods, [{"type": "Container", "min": {"cpu": "200m"}}]
    env.api.create(kinds.LIMIT_RANGE, {"metadata": {"name": "bounds"}, "spec": {"limits": limits}})
    assert (web.settle(), web.pods) == ("Serving", pods)
    restart(web)
    elsewhere = env.serve(replicas=1, namespace="other")
    web.settle()
    requests = [each.pods[0].body["spec"]["initContainers"][0]["resources"]["requests"] for each in (web, elsewhere)]
    assert [each["cpu"] for each in requests] == ["200m", "10m"]


def test_a_trial_with_no_space_to_copy_serving_files_fails_at_once_and_can_be_retried(env):
    web = env.serve(Model(checked=True), replicas=1)
    agent = web.pods[0].agent
    agent.has_space_for_trials = False
    web.update_model(config={"max_batch_size": 4})
    assert (web.settle(), "no progress" in web.message) == ("NoSpace", False)
    agent.has_space_for_trials = True
    web.retry()
    assert web.settle() == "Serving"

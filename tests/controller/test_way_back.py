"""Nothing about the present state may block or reject a return to a revision that was good."""

from dataclasses import replace

import pytest

from tests.fakes.specs import PAUSE, Model
from triton_operator.api import names
from triton_operator.kube.kinds import CONTROLLER_REVISION
from triton_operator.protocol.agent_status import FetchFailure

ANALYSED = {"steps": [{"pods": 1, "hold": "5s"}], "analysis": {"minRequests": 10}}
TWO_PAUSES = {"steps": [{"pods": 1, "hold": "1h"}, {"pods": 2, "pause": True}]}


def succeed(web, *codes):
    """Returns the specs from the present one on."""
    specs = [web.spec]
    for code in codes:
        web.release(code)
        assert web.settle() == "Serving"
        specs.append(web.spec)
    return specs


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    "meanwhile", ["nothing", "a restart", pytest.param("many failures", marks=pytest.mark.slow), "an abandoned return"]
)
def test_analysis_does_not_reject_the_return_from_a_faster_but_broken_version(env, replicas, meanwhile):
    web = env.serve(replicas=replicas, rollout=ANALYSED)
    web.traffic = 20
    env.run(5)
    first, broken = succeed(web, "errs 1")
    if meanwhile == "a restart":
        env.operator.restart()
    for number in range(11 * (meanwhile == "many failures")):
        web.release(f"fails {number}")
        env.run_until(lambda: web.is_observed and web.reason == "LoadFailed")
    if meanwhile == "an abandoned return":
        web.update(first)
        env.run_until(lambda: web.is_loading)
        web.update(broken)
        web.settle()
    web.update(first)
    assert (web.settle(), len(web.pods_serving("works 0"))) == ("Serving", replicas)


def test_analysis_does_not_reject_the_revert_of_one_change_among_several(env):
    web = env.serve(rollout=ANALYSED)
    web.traffic = 20
    succeed(web, "errs 1")
    web.update_model(instances=2)
    web.settle()
    web.update_model(version=1, inline="works 0")
    assert web.settle() == "Serving"


def test_the_same_models_are_a_return_under_another_spec_too_but_other_models_are_not(env):
    web = env.serve(Model(latest=True), rollout=ANALYSED)
    web.traffic = 20
    env.store.upload(2, "errs 2")
    web.update_model(warmed=True)
    assert web.settle() == "Serving"
    env.store.upload(3)
    web.update_model(instances=2)
    assert web.settle() == "LatencyTooHigh"
    web.update_model(instances=1, warmed=False, config={"version_policy": {"specific": {"versions": [1]}}})
    assert (web.settle(), len(web.pods_serving("works 8001"))) == ("Serving", 2)


@pytest.mark.parametrize(
    ("window", "back", "reason"), [(0, 1, "Holding"), (1, 1, "Serving"), (1, 2, "Holding"), (2, 2, "Serving")]
)
def test_a_return_within_the_window_skips_holds_and_pauses(env, window, back, reason):
    web = env.serve()
    specs = succeed(web, "works 1", "works 2")
    web.update(specs[-1 - back], rollout=TWO_PAUSES | {"rollbackWindow": window})
    env.run(20)
    assert web.reason == reason


@pytest.mark.parametrize("moment", ["Trying", "Holding"])
def test_a_full_promotion_skips_all_steps_and_the_analysis_but_only_once(env, moment):
    web = env.serve(Model(checked=True), replicas=3, rollout=TWO_PAUSES | {"analysis": {}})
    web.release("slow 1")
    env.run_until(lambda: web.reason == moment)
    web.promote(full=True)
    assert web.settle() == "Serving"
    web.release("works 2")
    env.run(20)
    assert web.reason == "Holding"


def test_a_full_promotion_does_not_skip_the_trial(env):
    web = env.serve(Model(checked=True), rollout=PAUSE)
    web.release("wrong 1")
    env.run_until(lambda: web.reason == "Trying")
    web.promote(full=True)
    assert web.settle() == "CheckFailed"


@pytest.fixture
def moved_on(env):
    """A resource that served version 1 under `latest`, and has since picked up version 2; and its first spec."""
    web = env.serve(Model(latest=True), replicas=1)
    first = web.spec
    env.store.upload(2)
    web.update_model(instances=2)
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [2])
    return web, first


@pytest.mark.parametrize("writes", [3, 99, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 4, 5, 6, 7, 8))])
def test_a_revert_gets_the_versions_that_it_had_whenever_the_operator_dies(env, moved_on, writes):
    web, first = moved_on
    web.update(image="triton:2")  # The stored revision has another pod template, and so must be written again.
    web.settle()
    env.store.upload(3, "fails 3")
    web.update(first)
    env.run_until(lambda: web.attempt and any(pod.agent and pod.agent.has_listing for pod in web.pods))
    env.operator.kill_after(writes)
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [1])
    assert len(web.revisions) == 3


@pytest.mark.parametrize("code", ["", "works overwritten"], ids=["deleted", "overwritten"])
def test_a_revert_whose_files_are_gone_says_so_and_takes_the_present_ones(env, moved_on, code):
    web, first = moved_on
    env.store.upload(1, code)
    web.update(first)
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [2])
    assert "PinnedFilesGone" in web.event_reasons


def test_a_refused_listing_fails_a_revert_and_does_not_cost_it_its_versions(env, moved_on):
    web, first = moved_on
    web.pods[0].agent.outage = FetchFailure(reason="SourceForbidden", message="403")
    web.update(first)
    assert web.settle() == "SourceForbidden"
    web.pods[0].agent.outage = None
    web.update(rollout={"loadTimeout": "9s"})
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [1])


@pytest.mark.parametrize(("commits", "version"), [(["first", "second"], 1), (["second"], 2)], ids=["kept", "squashed"])
def test_a_revert_lists_a_repository_at_the_commit_that_it_had(env, commits, version):
    env.store.commit("first")
    web = env.serve(Model(latest=True), replicas=1)
    first = web.spec
    env.store.upload(1, "")
    env.store.upload(2)
    env.store.commit("second")
    web.update_model(instances=2)
    web.settle()
    env.store.commits = {name: env.store.commits[name] for name in commits}
    web.update(first)
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [version])
    assert ("PinnedFilesGone" in web.event_reasons) == (version == 2)


def test_a_retry_lists_the_sources_again(env, moved_on):
    web, first = moved_on
    fault = env.api.fail(CONTROLLER_REVISION)
    web.update(first)
    env.run_until(lambda: web.attempt and web.attempt.failure)
    fault.remove()
    web.settle()
    web.retry()
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [2])


@pytest.mark.parametrize("checked", [False, True], ids=["load", "trial"])
def test_a_model_that_exits_on_import_fails_within_seconds_and_costs_no_service(env, checked):
    web = env.serve(replicas=1, rollout={"loadTimeout": "10m"})
    web.release("exits 1", checked=checked)
    env.run_until(lambda: "Stalled" in web.conditions or not web.status.ready_replicas, timeout=15)
    assert (web.reason, web.status.ready_replicas) == ("LoadFailed", 1)
    assert "a Python process of a exited" in web.message


@pytest.mark.parametrize("back", [1, 2], ids=["to the last good revision", "to an earlier one"])
def test_a_revert_does_not_wait_for_a_hung_load(env, back):
    web = env.serve(replicas=1, rollout={"loadTimeout": "1h"})
    specs = succeed(web, "works 1")
    web.release("hangs 2")
    env.run_until(lambda: web.is_loading)
    web.update(specs[-back])
    env.run_until(lambda: (web.is_observed and web.reason == "Serving") or not web.status.ready_replicas, timeout=60)
    assert web.reason == "Serving"


@pytest.mark.parametrize("pace", [{"maxSurge": 0}, {}])
def test_a_hung_load_gives_way_with_no_spare_gpu_if_a_pod_may_be_unavailable(env, pace):
    env.deployments.set_gpus(2)
    web = env.serve(rollout={"loadTimeout": "1h", "maxUnavailable": 1} | pace)
    good = web.spec
    web.release("hangs 1")
    env.run_until(lambda: web.is_loading)
    web.update(good)
    env.run_until(lambda: web.is_observed and web.reason == "Serving", timeout=60)
    assert web.event_reasons.count("PodReplaced") == 1


def test_a_load_that_is_only_slow_costs_no_pod_when_there_is_no_room_for_another(env):
    env.deployments.set_gpus(1)
    web = env.serve(replicas=1, rollout={"loadTimeout": "1h"})
    good, pods = web.spec, web.pods
    web.release("works 1")
    env.run_until(lambda: web.is_loading)
    pods[0].triton.delay_jobs(100)
    web.update(good)
    env.run(110)
    assert (web.settle(), web.pods) == ("Serving", pods)


@pytest.mark.parametrize(
    ("reason", "kills", "outcome"), [("Error", 2, "Serving"), ("Error", 9, "Crashed"), ("OOMKilled", 1, "OutOfMemory")]
)
def test_a_return_goes_on_through_a_few_crashes_of_the_version_that_it_replaces(env, reason, kills, outcome):
    web = env.serve()
    first, _ = succeed(web, "works 1")
    web.update(first)
    for _ in range(kills):
        env.run_until(lambda: web.is_loading or "Stalled" in web.conditions)
        for pod in (pod for pod in web.pods if pod.triton and pod.triton.jobs):
            pod.kill_triton(reason)
    assert web.settle() == outcome


@pytest.mark.parametrize("state", ["idle", "stalled", "paused", "going back"])
def test_a_lost_status_is_recovered_from_the_revisions(env, state):
    web = env.serve()
    first, second = succeed(web, "works 1")
    good, pods = web.status.current_revision, web.pods
    web.update(replace(first if state == "going back" else second, rollout=PAUSE))
    if state in ("stalled", "paused"):
        web.release("fails 2" if state == "stalled" else "works 2")
    reason = web.settle()
    env.operator.stop()
    web.lose_status()
    env.operator.start()
    assert (web.settle(), web.status.current_revision, web.pods) == (reason, good, pods)
    assert "StatusRecovered" in web.event_reasons
    env.operator.stop()
    for pod in pods:
        pod.kill_triton()
    env.run(10)
    assert web.pods_serving("works 1") == pods


def test_kept_versions_outlast_a_lost_status(env):
    web = env.serve(replicas=1, rollout={"keepOldVersion": "1h"})
    succeed(web, "works 1", "works 2")
    web.lose_status()
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [1, 2, 3])


def test_a_revert_that_gets_other_files_is_a_new_revision_and_its_failure_spares_the_good_one(env, moved_on):
    web, first = moved_on
    good, second = web.revisions, web.spec
    env.store.upload(1, "")
    env.store.upload(3, "fails 3")
    web.update(first)
    assert (web.settle(), web.revisions[:-1]) == ("LoadFailed", good)
    assert names.SUCCEEDED_AS not in web.revisions[-1]["metadata"]["annotations"]

    web.lose_status()
    assert (web.settle(), web.event_reasons.count("LoadFailed")) == ("LoadFailed", 1)

    web.update(second)
    web.settle()
    env.store.upload(1)
    web.update(first)
    assert (web.settle(), web.status.models["a"].versions) == ("Serving", [1])


def test_a_pod_that_hangs_in_its_start_does_not_keep_one_with_an_abandoned_load(env):
    web = env.serve(replicas=3, rollout={"loadTimeout": "1h", "maxUnavailable": 1})
    good = web.spec
    web.release("hangs 1")
    env.run_until(lambda: web.is_loading)
    loading, other, _ = web.pods
    other.hang_in_start()
    web.release("fails 2")
    env.run_until(lambda: web.attempt.failure)
    web.update(good, rollout={"loadTimeout": "10s"})
    assert web.settle() == "Serving"
    assert not {loading, other} & set(web.pods)

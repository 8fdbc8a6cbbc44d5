"""Orders of events that random runs seldom hit. Each once broke one of the invariants that the fake cluster checks."""

import pytest

from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api.status import Phase

SHORT_DEADLINE = {"progressDeadline": "10s"}


def test_scaling_to_zero_does_not_pass_a_failed_trial(env):
    web = env.serve()
    web.release("wrong 1", checked=True)
    env.run_until(lambda: web.is_loading)
    web.update(replicas=0)
    env.operator.freeze(5)
    env.run(10)
    web.update(replicas=2)
    assert web.settle() == "CheckFailed"
    assert "TrialPassed" not in web.event_reasons


def test_a_check_that_is_added_in_a_pause_judges_the_candidate(env):
    web = env.serve(rollout=PAUSE)
    web.update(web.spec.with_model("b", checked=True).with_model("a", inline="wrong 1"))
    assert web.settle() == "AwaitingPromotion"
    web.update_model(checked=True)
    web.promote()
    assert web.settle() == "CheckFailed"


def test_a_check_that_is_added_while_pods_are_replaced_judges_the_candidate(env):
    web = env.serve(rollout={"strategy": "RollingUpdate"})
    web.release("wrong 1")
    env.run_until(lambda: web.status.updated_replicas == 0 and web.is_loading)
    web.update_model(checked=True)
    assert web.settle() == "CheckFailed"


def test_new_rollout_settings_do_not_restart_the_attempt(env):
    web = env.serve(rollout=PAUSE)
    web.release("works 1")
    web.settle()
    attempt = web.attempt.id
    web.update(rollout=PAUSE | {"progressDeadline": "1h"})
    assert web.settle() == "AwaitingPromotion"
    assert web.attempt.id == attempt


def test_one_missed_answer_after_a_long_pause_does_not_exceed_the_deadline(env):
    web = env.serve(rollout=PAUSE | SHORT_DEADLINE)
    web.release("works 1")
    env.run(15)
    for pod in web.pods:
        pod.silence(7)
    env.run(10)
    assert web.settle() == "AwaitingPromotion"


def test_a_repeated_load_may_outlast_the_deadline(env):
    web = env.serve(replicas=1, rollout=SHORT_DEADLINE | {"loadTimeout": "1m"})
    web.release("works 1")
    env.run_until(lambda: web.is_loading)
    web.pods[0].triton.delay_jobs(20)
    env.operator.restart()
    assert web.settle() == "Serving"


def test_a_pod_leaves_the_service_before_it_tries_a_candidate_under_its_real_name(env):
    web = env.create(replicas=1)
    env.run_until(lambda: web.is_loading)
    web.release("wrong 1", checked=True)
    env.operator.freeze(5)
    assert web.settle() == "CheckFailed"
    assert not web.status.current_revision


def test_a_pod_that_failed_a_trial_stays_unready_until_it_has_loaded_the_fix(env):
    web = env.create(Model(inline="wrong 1", checked=True))
    assert web.settle() == "CheckFailed"
    next(pod for pod in web.pods if pod.agent.layout.unready).silence(6)  # So the other pod has the next trial.
    web.update_model(inline="works 1")
    assert web.settle() == "Serving"


def test_a_pod_without_a_gpu_does_not_hide_a_pause(env):
    env.deployments.set_gpus(2)
    web = env.serve(rollout=PAUSE | SHORT_DEADLINE)
    web.release("works 1")
    web.update(replicas=3)
    env.run(15)
    assert (web.reason, "Paused" in web.conditions) == ("AwaitingPromotion", True)


def test_a_resumed_revision_is_tried_without_making_its_ready_pods_unready(env):
    web = env.serve(Model(checked=True), replicas=3)
    web.update(image=IMAGES[1])
    env.run_until(lambda: sum(pod.ready and pod.image == IMAGES[1] for pod in web.pods) == 2)
    web.update(image=IMAGES[0])
    env.run_until(lambda: web.is_observed)
    web.update(image=IMAGES[1])
    assert web.settle() == "Serving"


def test_a_new_leader_loads_nothing_from_a_disk_that_is_about_to_change(env):
    web = env.serve(replicas=1)
    web.release("works 1")
    env.run_until(lambda: web.selected_pods)
    web.pods[0].hold_volume(0.3)  # This is less than a load takes.
    env.operator.restart()
    assert web.settle() == "Serving"


def test_a_new_leader_waits_for_a_load_that_began_between_rollouts(env):
    web = env.serve(replicas=1, rollout={"keepOldVersion": "15s"})
    web.release("works 1")
    env.run_until(lambda: web.status.rollout.keeping)
    env.run_until(lambda: web.is_loading)
    web.pods[0].triton.delay_jobs(6)
    env.operator.restart()
    web.release("works 2")
    assert web.settle() == "Serving"


def test_a_new_leader_leaves_idle_pods_alone(env):
    web = env.serve(ensemble="pinned")
    env.writes.clear()
    env.operator.restart(downtime=5)
    assert web.settle() == "Serving"
    assert env.writes == []


def test_a_pod_starts_on_the_last_good_revision_while_the_candidate_is_on_a_pvc_that_it_lacks(env):
    web = env.serve()
    web.release(None)
    env.run_until(lambda: web.attempt and web.attempt.resolved)
    env.operator.stop()
    next(pod for pod in web.pods if pod.ready).delete()
    env.run(60)
    assert sum(pod.ready for pod in web.pods) == 2


@pytest.mark.parametrize("kept_before", [False, True])
def test_old_versions_are_not_kept_on_pods_that_lack_their_pvc(env, kept_before):
    web = env.serve(Model(inline=None), replicas=1, rollout={"keepOldVersion": "10m"})
    if kept_before:
        web.release(None)
        assert web.settle() == "Serving"
    web.release("works 1")
    assert web.settle() == "Serving"
    assert web.status.models["a"].versions == [web.spec.models["a"].version]


def silence_pods_in(env, phase, code):
    web = env.serve(rollout=SHORT_DEADLINE)
    web.release(code)
    env.run_until(lambda: web.attempt and web.attempt.phase is phase)
    for pod in web.pods:
        pod.silence(60)
    return web


def test_a_rollout_that_cannot_reach_its_pods_waits_past_the_deadline(env):
    web = silence_pods_in(env, Phase.ROLLING, "works 1")
    env.run(50)
    assert (web.reason, web.attempt.phase) == ("Unreachable", Phase.ROLLING)
    assert (web.settle(), "Unreachable" in web.event_reasons) == ("Serving", False)


def test_a_canary_fails_when_it_alone_stops_answering(env):
    web = env.serve(rollout=PAUSE | SHORT_DEADLINE)
    web.release("works 1")
    web.settle()
    web.selected_pods[0].silence(200)
    env.run_until(lambda: "Stalled" in web.conditions)
    assert web.reason == "Unreachable"


def test_a_rollback_that_cannot_reach_its_pod_is_not_reported_as_done(env):
    web = silence_pods_in(env, Phase.ROLLING_BACK, "fails 1")
    env.run_until(lambda: "Stalled" in web.conditions)
    assert web.reason == "LoadFailed"
    assert "RolledBack" not in web.event_reasons
    env.run(60)
    web.settle()
    assert web.status.models["a"].versions == [1]


def test_a_failure_outlasts_scaling_and_a_restart_of_the_operator(env):
    web = env.serve()
    web.release("fails 1")
    assert web.settle() == "LoadFailed"
    attempt = web.attempt
    env.operator.restart(downtime=5)
    web.update(replicas=3)
    assert web.settle() == "LoadFailed"
    assert (web.attempt, web.attempt.phase) == (attempt, Phase.FAILED)
    assert (len(web.pods_serving("works 0")), web.event_reasons.count("LoadFailed")) == (3, 1)


def test_a_late_volume_is_refreshed_by_writing_the_assignment_again(env):
    web = env.serve(replicas=1)
    web.pods[0].hold_volume(5)
    web.release("works 1")
    env.run(4)
    assert web.pods[0].assignment.resends == 1
    assert web.settle() == "Serving"


@pytest.mark.parametrize("lagging", ["watch_delay", "latency"])
def test_a_rollout_succeeds_on_a_slow_api_server(env, lagging):
    web = env.serve(Model(checked=True))
    setattr(env.api, lagging, 1)
    web.release("works 1")
    assert web.settle() == "Serving"
    assert (web.event_reasons.count("RolloutStarted"), web.event_reasons.count("RolloutSucceeded")) == (2, 2)

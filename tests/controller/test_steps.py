"""Steps, holds, pauses and analysis."""

import pytest

from tests.fakes.specs import PAUSE, Model
from triton_operator.api import names

ANALYSIS = {"steps": [{"pods": 1, "hold": "10s"}], "analysis": {"minRequests": 50}}


@pytest.mark.parametrize(
    ("pods", "replicas", "expected"), [(1, 4, 1), (0, 4, 1), ("50%", 3, 2), ("1%", 4, 1), (9, 2, 2)]
)
def test_a_step_updates_its_share_of_the_pods(env, pods, replicas, expected):
    web = env.serve(replicas=replicas, rollout={"steps": [{"pods": pods, "pause": True}]})
    web.release("works 1")
    assert web.settle() == "AwaitingPromotion"
    assert len(web.pods_serving("works 1")) == web.status.updated_replicas == expected


def test_without_steps_one_pod_goes_first(env):
    web = env.serve(replicas=3)
    web.release("works 1")
    env.run_until(lambda: web.pods_serving("works 1"))
    assert len(web.pods_serving("works 1")) == 1
    assert not web.is_loading
    assert web.settle() == "Serving"


def test_a_hold_lasts_its_time_and_does_not_count_against_the_deadline(env):
    web = env.serve(rollout={"steps": [{"pods": 1, "hold": "60s"}]})
    web.release("works 1")
    env.run_until(lambda: web.reason == "Holding")
    since = env.now
    env.run_until(lambda: web.reason != "Holding")
    assert 60 <= env.now - since <= 61
    assert web.reason == "RollingOut"


def test_each_promotion_ends_one_pause(env):
    web = env.serve(replicas=3, rollout={"steps": [{"pods": n, "pause": True} for n in (1, 2)]})
    web.release("works 1")
    seen = []
    for _ in range(3):
        seen.append((web.settle(), len(web.pods_serving("works 1"))))
        web.promote()
    assert seen == [("AwaitingPromotion", 1), ("AwaitingPromotion", 2), ("Serving", 3)]


def test_a_promotion_of_another_revision_or_attempt_does_nothing(env):
    web = env.serve(rollout=PAUSE)
    good = web.spec
    web.release("works 1")
    candidate = web.spec
    web.settle()
    web.annotate(names.PROMOTE, web.status.current_revision)
    assert web.settle() == "AwaitingPromotion"
    revision = web.status.update_revision
    web.update(good)
    web.settle()
    web.annotate(names.PROMOTE, revision)
    web.update(candidate)
    assert web.settle() == "AwaitingPromotion"


def test_a_retry_repeats_a_failed_rollout_once(env):
    web = env.serve()
    web.release("fails 1")
    web.settle()
    web.retry()
    assert web.settle() == "LoadFailed"
    assert web.event_reasons.count("LoadFailed") == 2


def test_a_step_whose_pod_is_deleted_starts_over_on_another(env):
    web = env.serve(rollout={"steps": [{"pods": 1, "hold": "20s"}]})
    web.release("works 1")
    env.run_until(lambda: web.reason == "Holding")
    env.run(15)
    web.selected_pods[0].delete()
    deleted_at = env.now
    env.run_until(lambda: "StepPassed" in web.event_reasons)
    assert env.now > deleted_at + 20


def test_a_rollout_converges_through_a_new_spec_a_scale_up_and_a_deleted_pod(env):
    web = env.serve(rollout={"steps": [{"pods": 1, "pause": True}, {"pods": "50%", "pause": True}]})

    def settled():
        return web.settle(), [len(web.pods_serving(f"works {number}")) for number in range(3)]

    web.release("works 1")
    assert settled() == ("AwaitingPromotion", [1, 1, 0])
    web.release("works 2")
    assert settled() == ("AwaitingPromotion", [1, 0, 1])
    web.promote()
    web.update(replicas=3)
    assert settled() == ("AwaitingPromotion", [1, 0, 2])
    web.selected_pods[0].delete()
    env.run(10)
    assert settled() == ("AwaitingPromotion", [1, 0, 2])
    web.promote()
    assert settled() == ("Serving", [0, 0, 3])


def test_checks_are_repeated_during_a_hold(env):
    web = env.serve(Model(checked=True), rollout={"steps": [{"pods": 1, "hold": "30s"}]})
    web.release("works 1")
    env.run_until(lambda: web.reason == "Holding")
    env.run(10)
    web.invariants.allow_wrong_answers("wrong later")
    web.selected_pods[0].triton.ready_models()["a"][2].code = "wrong later"
    assert web.settle() == "CheckFailed"


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize(
    ("code", "reason"), [("works 1", "Serving"), ("slow 1", "LatencyTooHigh"), ("raises 1", "ErrorRateTooHigh")]
)
def test_analysis_judges_the_first_step(env, code, reason, replicas):
    web = env.serve(replicas=replicas, rollout=ANALYSIS)
    web.traffic = 10 * replicas
    env.run(10)
    web.release(code)
    assert web.settle() == reason
    assert ("StepPassed" in web.event_reasons) == (reason == "Serving")


@pytest.mark.parametrize("ended_by", ["traffic", "promotion"])
def test_analysis_pauses_on_too_few_requests(env, ended_by):
    web = env.serve(rollout=ANALYSIS)
    web.release("works 1")
    assert web.settle() == "TooFewRequests"
    assert "Paused" in web.conditions
    assert "0 of the 50" in web.message
    if ended_by == "traffic":
        web.traffic = 100
    else:
        web.promote()
    assert web.settle() == "Serving"


@pytest.mark.parametrize("strategy", ["InPlace", "RollingUpdate"])
def test_the_old_version_is_kept_for_its_time(env, strategy):
    web = env.serve(rollout={"keepOldVersion": "60s", "strategy": strategy})
    web.release("works 1")
    env.run_until(lambda: web.status.rollout.keeping)
    env.run(59)
    assert web.status.models["a"].versions == [1, 2]
    env.run(10)
    assert web.status.models["a"].versions == [2]

"""Steps, holds, pauses and analysis, as a user meets them."""

import pytest

from tests.rollout.scenes import PAUSE, is_loading, message, pods_on, reasons, release, serving
from tests.rollout.wishes import Model
from triton_operator.api import names

ANALYSED = {"steps": [{"pods": 1, "hold": "10s"}], "analysis": {"minRequests": 50}}


@pytest.mark.parametrize(
    ("pods", "replicas", "expected"), [(1, 4, 1), (0, 4, 1), ("50%", 3, 2), ("1%", 4, 1), (9, 2, 2)]
)
def test_a_step_takes_its_share_of_the_pods(pods, replicas, expected):
    cluster = serving(replicas=replicas, rollout={"steps": [{"pods": pods, "pause": True}]})
    release(cluster, "works 1")
    assert cluster.settle() == "AwaitingPromotion"
    assert pods_on(cluster, "works 1") == cluster.status.updated_replicas == expected


def test_without_steps_one_pod_goes_first():
    cluster = serving(replicas=3)
    release(cluster, "works 1")
    cluster.run_until(lambda: pods_on(cluster, "works 1"))
    assert pods_on(cluster, "works 1") == 1
    assert not is_loading(cluster)
    assert cluster.settle() == "Serving"


def test_a_hold_lasts_its_time_and_is_no_lack_of_progress():
    cluster = serving(rollout={"steps": [{"pods": 1, "hold": "60s"}]})
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.reason == "Holding")
    since = cluster.now
    cluster.run_until(lambda: cluster.reason != "Holding")
    assert (cluster.now - since, cluster.reason) == (60, "RollingOut")


def test_each_promotion_ends_one_pause():
    cluster = serving(replicas=3, rollout={"steps": [{"pods": n, "pause": True} for n in (1, 2)]})
    release(cluster, "works 1")
    seen = []
    for _ in range(3):
        seen.append((cluster.settle(), pods_on(cluster, "works 1")))
        cluster.promote()
    assert seen == [("AwaitingPromotion", 1), ("AwaitingPromotion", 2), ("Serving", 3)]


def test_a_promotion_of_another_revision_or_attempt_does_nothing():
    cluster = serving(rollout=PAUSE)
    good = cluster.wish
    release(cluster, "works 1")
    candidate = cluster.wish
    cluster.settle()
    cluster.annotations = {names.PROMOTE: cluster.status.current_revision}
    assert cluster.settle() == "AwaitingPromotion"
    revision = cluster.status.update_revision
    cluster.ask(good)
    cluster.settle()
    cluster.annotations = {names.PROMOTE: revision}
    cluster.ask(candidate)
    assert cluster.settle() == "AwaitingPromotion"


def test_a_retry_repeats_a_failed_rollout_once():
    cluster = serving()
    release(cluster, "fails 1")
    cluster.settle()
    cluster.retry()
    assert cluster.settle() == "LoadFailed"
    assert reasons(cluster).count("LoadFailed") == 2


def test_a_step_whose_pod_is_deleted_starts_over_on_another():
    cluster = serving(rollout={"steps": [{"pods": 1, "hold": "20s"}]})
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.reason == "Holding")
    cluster.run(15)
    deleted = next(pod for pod in cluster.pods if pod.assignment.attempt == cluster.attempt.id)
    deleted.leaving_since = cluster.now
    cluster.run_until(lambda: "StepPassed" in reasons(cluster))
    assert cluster.now > deleted.leaving_since + 20


def test_checks_are_repeated_during_a_hold():
    cluster = serving(Model(checked=True), rollout={"steps": [{"pods": 1, "hold": "30s"}]})
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.reason == "Holding")
    cluster.run(10)
    cluster.unchecked.add("wrong at last")
    for pod in cluster.pods:
        if loaded := pod.triton.ready()["a"].get(2):
            loaded.code = "wrong at last"
    assert cluster.settle() == "CheckFailed"


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize(
    ("code", "reason"), [("works 1", "Serving"), ("slow 1", "LatencyTooHigh"), ("raises 1", "ErrorRateTooHigh")]
)
def test_analysis_judges_the_first_step(code, reason, replicas):
    cluster = serving(replicas=replicas, rollout=ANALYSED)
    cluster.traffic = 10
    cluster.run(10)
    release(cluster, code)
    assert cluster.settle() == reason
    assert ("StepPassed" in reasons(cluster)) == (reason == "Serving")


@pytest.mark.parametrize("way_on", ["traffic", "promotion"])
def test_too_few_requests_is_neither_pass_nor_fail(way_on):
    cluster = serving(rollout=ANALYSED)
    release(cluster, "works 1")
    assert cluster.settle() == "TooFewRequests"
    assert cluster.status.is_true("Paused")
    assert "0 of the 50 requests" in message(cluster)
    if way_on == "traffic":
        cluster.traffic = 10
    else:
        cluster.promote()
    assert cluster.settle() == "Serving"


@pytest.mark.parametrize("strategy", ["InPlace", "RollingUpdate"])
def test_the_old_version_is_kept_for_its_time(strategy):
    cluster = serving(rollout={"keepOldVersion": "60s", "strategy": strategy})
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.status.rollout.keeping)
    cluster.run(59)
    assert cluster.status.models["a"].versions == [1, 2]
    cluster.run(10)
    assert cluster.status.models["a"].versions == [2]

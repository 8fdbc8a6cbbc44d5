"""Analysis of real traffic, from Triton's own statistics. tests/controller has the decisions about steps."""

from tests.cluster.harness import is_true
from tests.cluster.models import code, manifest, model

STEADY = code(2, on_request="time.sleep(0.04)")
SLOW = code(3, on_request="time.sleep(0.2)")
RAISES = code(3, on_request="raise ValueError('real traffic')")
AS_FAST = code(4, on_request="time.sleep(0.04)")
ANALYSIS = {"minRequests": 20, "maxLatencyRatio": 2.5}


def most_updated(web):
    return max(state["status"]["updatedReplicas"] for state in web.states())


def test_analysis_stops_a_slow_or_failing_version_at_the_first_step(ns):
    rollout = {"steps": [{"pods": 1, "hold": "3s"}], "analysis": ANALYSIS}
    web = ns.serve(manifest({"m": model(STEADY, SLOW, RAISES, AS_FAST, version=1)}, 2, rollout=rollout))
    restarts = web.restart_counts()
    with web.traffic() as traffic:
        assert web.patch(models={"m": {"version": 2}}).wait_stalled()["reason"] == "LatencyTooHigh"
        assert (most_updated(web), web.answers(), traffic.failures) == (1, [2, 2], [])

        assert web.patch(models={"m": {"version": 3}}).wait_stalled()["reason"] == "ErrorRateTooHigh"
        assert (most_updated(web), web.answers(), traffic.answers()) == (1, [2, 2], {2})

        web.patch(models={"m": {"version": 4}}).wait_until(lambda state: is_true(state, "Ready"), "Ready")
        assert web.answers() == [4, 4]
    assert web.restart_counts() == restarts


def test_a_single_replica_is_compared_with_its_earlier_statistics_and_too_few_requests_pause(ns):
    web = ns.serve(manifest({"m": model(STEADY, SLOW, AS_FAST, version=1)}, rollout={"analysis": ANALYSIS}))
    with web.traffic() as traffic:
        traffic.next_replies(20)
        assert web.patch(models={"m": {"version": 2}}).wait_stalled()["reason"] == "LatencyTooHigh"
    assert traffic.failures == []

    paused = web.patch(models={"m": {"version": 3}}).wait_paused()
    assert (paused["reason"], "0 of the 20 requests" in paused["message"]) == ("TooFewRequests", True)
    web.annotate("promote", web.status()["updateRevision"]).wait_ready()
    assert web.answers() == [4]

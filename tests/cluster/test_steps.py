"""Canary steps, analysis, and what may happen in the middle of a rollout."""

from tests.cluster.harness import is_true
from tests.cluster.models import check, code, manifest, model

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


def test_checks_are_repeated_during_a_hold(ns):
    """An error response counts as a success in Triton's statistics."""
    decays = code(2, on_request="if self.calls > 2: return pb.InferenceResponse(error=pb.TritonError('worn'))")
    rollout = {"steps": [{"pods": 1, "hold": "10m"}]}
    web = ns.serve(manifest({"m": model(2, decays, version=1, checks=[check(2)])}, rollout=rollout))
    web.patch(models={"m": {"version": 2}}).wait_for_reason("Holding")
    stalled = web.wait_stalled()
    assert (stalled["reason"], "worn" in stalled["message"]) == ("CheckFailed", True)
    assert web.status()["models"]["m"]["versions"] == [1]


def test_a_rollout_converges_through_a_new_spec_a_scale_up_and_a_deleted_pod(ns):
    rollout = {"steps": [{"pods": 1, "pause": True}, {"pods": "50%", "pause": True}]}
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2, rollout=rollout))

    def paused_with(updated, replicas):
        def is_there(state):
            counts = (state["status"]["updatedReplicas"], state["status"]["readyReplicas"])
            return is_true(state, "Paused") and counts == (updated, replicas)

        web.wait_until(is_there, f"a pause at {updated} of {replicas}")
        return web.answers()

    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}})
        assert paused_with(1, 2) == [2, 3]
        web.patch(models={"m": {"version": 3}})
        assert paused_with(1, 2) == [2, 4]

        revision = web.status()["updateRevision"]
        web.annotate("promote", revision).patch(replicas=3)
        assert paused_with(2, 3) == [2, 4, 4]

        canary = web.pod_that_answers(4)
        ns.kubectl("delete", "pod", canary["metadata"]["name"], "--wait=false")
        web.wait_until(lambda state: state["status"]["readyReplicas"] == 2, "the pod to go")
        web.from_now_on()
        assert paused_with(2, 3) == [2, 4, 4]

        web.annotate("promote", f"{revision}@again").wait_ready()
        assert web.answers() == [4, 4, 4]
    assert traffic.failures == []


def test_a_suspended_resource_changes_nothing(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}))
    web.patch(suspend=True, models={"m": {"version": 2}}, replicas=2).wait_for_reason("Suspended")
    assert web.answers() == [2]
    web.patch(suspend=False).wait_ready()
    assert web.answers() == [3, 3]

"""The health script on made-up statuses. tests/cluster/test_gitops.py gives it a real resource's states."""

import pytest

from tests.gitops.argocd import health

RETRY = "triton-operator.dev/retry"


def resource(*true, generation=2, suspend=False, retry=None, retried="", reason="LoadFailed"):
    conditions = [
        {"type": kind, "status": str(kind in true), "reason": reason, "message": f"about {kind}"}
        for kind in dict.fromkeys(["Available", *true, "Ready"])
    ]
    rollout = {"retried": retried}
    if "Stalled" in true:
        rollout["attempt"] = {"revision": "abc123", "phase": "Failed", "failure": {"reason": "LoadFailed"}}
    return {
        "metadata": {"generation": generation} | ({"annotations": {RETRY: retry}} if retry else {}),
        "spec": {"suspend": True} if suspend else {},
        "status": {"observedGeneration": 2, "conditions": conditions, "rollout": rollout},
    }


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (resource("Ready", "Available"), "Healthy"),
        (resource("Ready"), "Healthy"),
        (resource("Ready", "Suspended", suspend=True), "Healthy"),
        (resource("Reconciling", "Available"), "Progressing"),
        (resource("Reconciling", "Paused"), "Suspended"),
        (resource("Suspended", suspend=True), "Suspended"),
        (resource("Stalled", "Suspended", suspend=True), "Suspended"),
        (resource("Stalled", "Available"), "Degraded"),
        (resource("Stalled", retry="abc123@1", retried="abc123@1"), "Degraded"),
        (resource("Stalled", retry="abc1234@1"), "Degraded"),
        (resource("Stalled", retry="abc123A"), "Degraded"),
        (resource("Stalled", retry="abc123@1", reason="NameTaken"), "Degraded"),
    ],
)
def test_health_follows_the_conditions_and_quotes_ready(state, expected):
    assert health(state) == {"status": expected, "message": "about Ready"}


@pytest.mark.parametrize(
    "state",
    [
        {"metadata": {"generation": 1}, "spec": {}},
        {"metadata": {"generation": 1}, "spec": {}, "status": {"observedGeneration": -1}},
        resource("Ready", generation=3),
        resource("Stalled", generation=3),
        resource("Reconciling", "Paused", generation=3),
        resource("Stalled", retry="abc123"),
        resource("Stalled", retry="abc123@2", retried="abc123@1"),
    ],
)
def test_a_stale_status_is_progressing(state):
    verdict = health(state)
    assert verdict["status"] == "Progressing"
    assert "has not seen" in verdict["message"]

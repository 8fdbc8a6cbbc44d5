"""What one reading of a resource means to someone who waits for it."""

from dataclasses import dataclass
from typing import Literal

from triton_operator.api import names
from triton_operator.api.status import Phase
from triton_operator.cli.cluster.snapshot import Snapshot


@dataclass(frozen=True)
class Progress:
    outcome: Literal["waiting", "ready", "failed"]
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


DELETED = Progress("failed", "Deleted", "It was deleted before it was ready. Apply it again.")


def judge(now: Snapshot | None, uid: str) -> Progress:
    """`uid` is that of the resource that the wait began with: a namesake does not stand in for it."""
    if now is None or now.metadata.uid != uid or "deletionTimestamp" in now.body["metadata"]:
        return DELETED
    ready = now.status.condition("Ready")
    if ready is None or not now.is_observed:
        message = f"The operator has not seen generation {now.metadata.generation} yet."
        return Progress("waiting", "Pending", message)
    if now.status.is_true("Ready"):
        return Progress("ready", "Ready", ready.message)
    if not now.status.is_true("Stalled"):
        # A pause's message says how to promote.
        return Progress("waiting", "Paused" if now.status.is_true("Paused") else ready.reason, ready.message)
    if _awaits_retry(now, ready.reason):
        why = "spec.suspend is true" if now.is_suspended else "the operator has not seen it yet"
        return Progress("waiting", "Pending", f"A retry was asked for, but {why}.")
    return Progress("failed", ready.reason, ready.message)


def _awaits_retry(now: Snapshot, stalled_for: str) -> bool:
    """An annotation makes no new generation, so only `retried` tells the old failure from a new one."""
    state, request = now.status.rollout, now.metadata.annotations.get(names.RETRY, "")
    attempt = state.attempt
    return (
        attempt is not None
        and attempt.phase is Phase.FAILED
        and attempt.failure is not None
        and attempt.failure.reason == stalled_for
        and request != state.retried
        and names.names_revision(request, attempt.revision)
    )

"""Whether a promotion or a retry would do anything. The operator ignores one that would not, in silence."""

from collections.abc import Sequence

from triton_operator.api.status import Attempt, Phase
from triton_operator.cli.cluster.history import Entry, by_id
from triton_operator.cli.cluster.snapshot import CommandError, Snapshot


def promotable(now: Snapshot, history: Sequence[Entry]) -> Attempt:
    attempt = _attempt(now)
    nothing = f"{now.name} has nothing to promote"
    if attempt is None or attempt.phase is Phase.ROLLING_BACK:
        raise CommandError(f"{nothing}: no rollout is under way. See `tritonctl rollout history {now.name}`.")
    if attempt.phase is Phase.FAILED:
        raise CommandError(
            f"{nothing}: revision {attempt.revision} failed. "
            f"Mend the spec, or run `tritonctl rollout retry {now.name}`."
        )
    candidate, good = by_id(history, attempt.revision), by_id(history, now.status.current_revision)
    if candidate is None or not attempt.resolved:
        raise CommandError(f"{nothing} yet: revision {attempt.revision} is being resolved. Try again shortly.")
    if good is None or candidate.revision.template.id != good.revision.template.id:
        raise CommandError(
            f"{nothing}: revision {attempt.revision} comes by new pods, since {candidate.revision.why}, "
            f"and only a change in place has steps. Follow it with `tritonctl wait {now.name}`."
        )
    if attempt.step >= max(1, len(now.spec.get("rollout", {}).get("steps", []))):
        raise CommandError(f"{nothing}: its last step has passed. Follow it with `tritonctl wait {now.name}`.")
    return attempt


def retriable(now: Snapshot) -> Attempt:
    """One that is still going back counts: the operator starts it again once it is back."""
    attempt = _attempt(now)
    if attempt and attempt.failure:
        return attempt
    nothing = f"{now.name} has nothing to retry: no rollout has failed."
    if stalled := now.status.condition("Stalled"):
        raise CommandError(f"{nothing} It goes on by itself once this is mended: {stalled.message}")
    raise CommandError(f"{nothing} See how it stands with `tritonctl wait {now.name}`.")


def _attempt(now: Snapshot) -> Attempt | None:
    """The attempt at what the spec asks for."""
    if now.is_suspended:
        raise CommandError(f"{now.name} is suspended, so nothing would happen. Set spec.suspend to false.")
    if not now.is_observed:
        raise CommandError(
            f"the operator has not seen generation {now.metadata.generation} of {now.name} yet. "
            "Try again shortly; if this lasts, check that the operator runs."
        )
    attempt = now.status.rollout.attempt
    return attempt if attempt and attempt.revision == now.status.update_revision else None

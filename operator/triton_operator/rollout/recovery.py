"""Rebuilds a lost status from the ControllerRevisions, as after a restore from a backup.

The last good revision serves again before anything else is tried. Otherwise a candidate that had failed its analysis,
or was paused at its first step, would find no pod serving, and so go to all new pods at once.
"""

from triton_operator.api import names
from triton_operator.api.base import digest, seconds
from triton_operator.api.status import Attempt, Failure, KeptRevision, Phase, WantedRevision
from triton_operator.revisions.layouts import keepable_versions
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.state import Rollout


def recover(rollout: Rollout) -> Rollout:
    """Revisions are restored one by one, so a recovered answer stays open to correction until a rollout succeeds."""
    observed, status, attempt = rollout.observed, rollout.status, rollout.attempt
    candidate = attempt.revision if attempt and attempt.resolved else ""
    good = [revision for revision in observed.good_revisions if revision.id != candidate]
    if good and good[0].id != status.current_revision and (status.rollout.recovered or not status.current_revision):
        rollout = _go_back_to(rollout, good)
    attempt = rollout.attempt
    if (
        attempt
        and attempt.recovers
        and not attempt.resolved
        and (failure := _stored_failure(rollout, attempt.revision))
    ):
        return rollout.with_attempt(failure=failure, resolved=True)
    return rollout


def _go_back_to(rollout: Rollout, good: list[Revision]) -> Rollout:
    observed, earlier, (last_good, *older) = rollout.observed, rollout.attempt, good
    rollout = rollout.with_status(current_revision=last_good.id).with_state(wanted=_last_tried(observed, last_good))
    attempt = Attempt(
        id=digest([last_good.id, observed.now]),
        revision=rollout.update_revision,
        intent=observed.intent,
        checks=observed.checks_id,
        phase=Phase.ROLLING_BACK,
        recovers=True,
        progressed_at=observed.now,
    )
    if earlier and earlier.failure and earlier.revision == attempt.revision and attempt.revision != last_good.id:
        attempt = attempt.replace(failure=earlier.failure, resolved=earlier.resolved)
    until = observed.now + seconds(rollout.spec.rollout.keep_old_version)
    kept = [
        KeptRevision(revision=old.id, until=until) for old in reversed(older) if _still_serves(observed, old, last_good)
    ]
    # A retry or a refresh from before the status was lost has been acted on.
    retried, refreshed = observed.annotation(names.RETRY), observed.annotation(names.REFRESH) or None
    recovered = rollout.with_state(attempt=attempt, keeping=kept, recovered=True, retried=retried, refreshed=refreshed)
    message = f"The status was lost. The stored revisions show that the last good one is {last_good}."
    return recovered.with_event("StatusRecovered", message, warning=True)


def _last_tried(observed: ObservedState, last_good: Revision) -> WantedRevision | None:
    """The spec's newest revision, if that has an id of its own. A refresh of the last good one is forgotten."""
    of_spec = (each for each in observed.revisions.values() if each.revision.spec_id == observed.spec_id)
    newest = max(of_spec, key=lambda each: each.number, default=None)
    if newest is None or not newest.revision.of_spec or last_good.spec_id == observed.spec_id:
        return None
    return WantedRevision(spec_id=observed.spec_id, revision=newest.revision.id)


def _stored_failure(rollout: Rollout, revision: str) -> Failure | None:
    stored = rollout.observed.revisions.get(revision)
    if stored is None or stored.annotations.get(names.OUTCOME) != "Failed" or stored.revision is rollout.last_good:
        return None
    reason, message = stored.annotations.get(names.REASON, "FailedEarlier"), stored.annotations.get(names.CAUSE, "")
    return Failure(reason=reason, message=message)


def _still_serves(observed: ObservedState, old: Revision, last_good: Revision) -> bool:
    on_disk = {artifact for pod in observed.pods for artifact in pod.disk.artifacts()}
    return any(on_disk.intersection(kept.values()) for kept in keepable_versions(old, last_good).values())

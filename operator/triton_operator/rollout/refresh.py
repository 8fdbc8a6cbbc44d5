"""A refresh: list the sources of an unchanged spec again, and ask for a rollout if they have other files by now.

The manifest has the listing request for as long as `refreshInterval` is set, and only a pod's assignment turns it on
and off. A refresh that finds nothing therefore writes neither the ConfigMap nor the status.
"""

from collections.abc import Mapping

from triton_operator.api import names
from triton_operator.api.base import digest, shorten
from triton_operator.api.status import Failure, WantedRevision
from triton_operator.protocol.contents import Listing
from triton_operator.revisions.review import review
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.resolving import invalid_spec, resolve_revision, without_refresh
from triton_operator.rollout.state import Rollout

MAX_FAILURE_LENGTH = 1000


def conclude(desired: DesiredState) -> Rollout | None:
    """The transition for a listing that has ended. None if there is none, or it changes nothing."""
    rollout = desired.rollout
    if not rollout.idle or (outcome := _outcome(desired)) is None:
        return None
    concluded = _failed(rollout, outcome) if isinstance(outcome, Failure) else _listed(rollout, outcome)
    concluded = concluded.with_state(refreshed=rollout.observed.annotation(names.REFRESH) or None)
    return None if concluded.status == rollout.status else concluded


def _outcome(desired: DesiredState) -> Mapping[str, Listing] | Failure | None:
    rollout, pod = desired.rollout, desired.asked_pod
    if pod is None:
        will_have_pod = desired.listing_request and rollout.awaits_wake
        if rollout.is_refresh_requested and not (desired.listing_pods or will_have_pod):
            cause = "no pod can list them" if desired.listing_request else "the spec has errors, or no sources"
            return Failure(reason="RefreshFailed", message=f"{cause}.")
        return None
    if (result := desired.refresh_result(pod)) is None:
        return None
    if result.failure:
        return Failure(reason=result.failure.reason, message=shorten(result.failure.message, MAX_FAILURE_LENGTH))
    return result.listings


def _failed(rollout: Rollout, failure: Failure) -> Rollout:
    """A source that cannot be listed says nothing against what is served, so the resource does not stall."""
    earlier = rollout.status.rollout.refresh_failure
    if earlier and earlier.reason == failure.reason and not rollout.is_refresh_requested:
        return rollout
    message = f"The sources cannot be refreshed: {failure.message}"
    return rollout.with_state(refresh_failure=failure).with_event("RefreshFailed", message, warning=True)


def _listed(rollout: Rollout, listings: Mapping[str, Listing]) -> Rollout:
    rollout, revision = rollout.with_state(refresh_failure=None), _revision_for(rollout, listings)
    if revision == rollout.update_revision:
        message = "Nothing has changed in the sources."
        return rollout.with_event("Refreshed", message) if rollout.is_refresh_requested else rollout
    if revision == rollout.status.current_revision:
        return without_refresh(rollout)
    wanted = WantedRevision(spec_id=rollout.observed.spec_id, revision=revision, is_refresh=True)
    message = f"The sources have changed, so revision {revision} is rolled out."
    return rollout.with_state(attempt=None, wanted=wanted).with_event("Refreshed", message)


def _revision_for(rollout: Rollout, listings: Mapping[str, Listing]) -> str:
    """The same files give the same id, so a bad upload is tried only once. Its rollout reports any errors in it."""
    spec_id, reviewed = rollout.observed.spec_id, review(rollout.spec, listings)
    if reviewed.errors:
        failure, earlier = invalid_spec(reviewed), rollout.attempt and rollout.attempt.failure
        return rollout.update_revision if failure == earlier else _unused_id(rollout, failure.message)
    found = resolve_revision(rollout, reviewed, listings)
    stored = filter(None, [rollout.last_good, rollout.candidate, *rollout.revisions.values()])
    same = (each.id for each in stored if each.spec_id == spec_id and each.has_models_of(found))
    return next(same, None) or _unused_id(rollout, [model.dump() for model in found.models])


def _unused_id(rollout: Rollout, found: object) -> str:
    """An attempt lists the sources once more, so a stored revision may have other files than its id was made from."""
    revision = digest([rollout.observed.spec_id, rollout.status.current_revision, found])
    while revision in rollout.revisions:
        revision = digest(revision)
    return revision

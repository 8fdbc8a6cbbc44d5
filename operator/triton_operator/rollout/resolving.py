"""The Resolving phase: wait for an agent to list the sources, check the configs, and pin the versions and files."""

from collections.abc import Mapping
from dataclasses import replace

from triton_operator.api.base import digest
from triton_operator.api.status import Attempt, Failure, Phase, WantedRevision
from triton_operator.protocol.contents import Listing
from triton_operator.revisions import calls, method
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import Review, describe, review
from triton_operator.revisions.revision import Revision
from triton_operator.revisions.validation import sequence_findings
from triton_operator.rollout import analysis, steps
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.state import Event, Rollout

MAX_FINDINGS = 10


def resolve_candidate(desired: DesiredState, attempt: Attempt) -> Rollout | Failure | None:
    rollout, observed, restore = desired.rollout, desired.observed, desired.rollout.to_restore
    reviewed, listings = observed.offline_review, {}
    if reviewed.errors:
        return invalid_spec(reviewed)
    if rollout.is_on_hold:
        return None
    if observed.spec.uris():
        result = desired.listing_pod.listing_result if desired.listing_pod else None
        if result is None or result.id != attempt.id or (result.failure and not result.failure.permanent):
            return None
        if result.failure and result.failure.reason == "SourceNotFound" and rollout.pinned_commits:
            return rollout.with_attempt(id=digest(attempt.id), commits_are_gone=True)  # The id asks for a new listing.
        if result.failure:
            return Failure(reason=result.failure.reason, message=result.failure.message)
        listings = result.listings
    if listings or restore:
        reviewed = review(observed.spec, listings, restore=restore)
    if reviewed.errors:
        return invalid_spec(reviewed)
    good = rollout.last_good if rollout.is_refreshing else None
    if good and good.spec_id == observed.spec_id and good.has_models_of(resolve_revision(rollout, reviewed, listings)):
        return without_refresh(rollout)
    return start_rollout(rollout, reviewed, listings)


def without_refresh(rollout: Rollout) -> Rollout:
    message = f"The sources have the files of revision {rollout.status.current_revision} again."
    return rollout.with_state(attempt=None, wanted=None).with_event("Refreshed", message)


def resolve_revision(rollout: Rollout, reviewed: Review, listings: Mapping[str, Listing]) -> Revision:
    observed, last_good = rollout.observed, rollout.last_good
    return resolve(
        observed.resource,
        reviewed,
        listings,
        observed.pod_defaults,
        last_good=last_good,
        history=list(rollout.revisions.values()),
        serving=any(pod.ready for pod in observed.pods_of(last_good)),
    )


def _with_candidate(rollout: Rollout, resolved: Revision) -> Rollout:
    """A good revision never gets other files, or a failure would close the way back to it, and hide its success."""
    attempt = rollout.attempt
    assert attempt is not None
    stored, revision = rollout.observed.revisions.get(attempt.revision), attempt.revision
    if stored and stored.succeeded_as and not stored.revision.has_models_of(resolved):
        revision = digest([revision, attempt.id])
        wanted = WantedRevision(spec_id=resolved.spec_id, revision=revision, is_refresh=rollout.is_refreshing)
        rollout = rollout.with_state(wanted=wanted).with_attempt(revision=revision)
    return replace(rollout, revisions={**rollout.revisions, revision: resolved.with_id(revision)})


def start_rollout(rollout: Rollout, reviewed: Review, listings: Mapping[str, Listing]) -> Rollout | Failure:
    """`tritonctl diff` calls this too, with what it assumes of the sources."""
    observed, last_good, restore = rollout.observed, rollout.last_good, rollout.to_restore
    rollout = _with_candidate(rollout, resolve_revision(rollout, reviewed, listings))
    candidate = rollout.revisions[rollout.update_revision]
    rollout = rollout.with_attempt(phase=Phase.TRYING, resolved=True)
    if not rollout.goes_back_by and (failure := _removes_a_callee(rollout, candidate, reviewed, listings)):
        return failure
    models = steps.analysed_models(rollout)
    before = analysis.counters(analysis.measured(observed.pods_of(last_good), models), models)
    rollout = rollout.with_attempt(in_place=rollout.in_place, before=before)

    for finding in reviewed.findings[:MAX_FINDINGS]:
        rollout = rollout.with_event("ConfigWarning", describe(finding), warning=True)
    if restore and (gone := [name for name, draft in reviewed.drafts.items() if not draft.is_restored]):
        cause = f"The source no longer has the files that revision {restore.id} served for {', '.join(gone)}"
        rollout = rollout.with_event("PinnedFilesGone", f"{cause}, so its present files are used.", warning=True)
    is_restored = listings and any(draft.is_restored for draft in reviewed.drafts.values())
    restored = " It gets the versions and files that it had before." if is_restored else ""
    message = f"Rolling out {candidate} {rollout.method}.{restored}{candidate.source_changes_note}"
    is_unexpected = bool(candidate.source_changes) and not rollout.is_refreshing
    return rollout.with_event("RolloutStarted", message, warning=is_unexpected)


def affinity_events(observed: ObservedState, rollout: Rollout) -> list[Event]:
    """A change of the replicas or of the Service can break sequences too, and it starts no rollout that would warn."""
    resource, last_good = observed.resource, rollout.last_good
    is_changed = resource.status.observed_generation != resource.metadata.generation
    if not (is_changed and last_good and rollout.attempt is None):
        return []
    findings = sequence_findings(observed.spec, {model.name: model.parsed for model in last_good.models})
    return [Event("ConfigWarning", describe(finding), warning=True) for finding in findings[:MAX_FINDINGS]]


def _removes_a_callee(
    rollout: Rollout, candidate: Revision, reviewed: Review, listings: Mapping[str, Listing]
) -> Failure | None:
    """The call is only a guess, so a trial of the caller overrules it."""
    for caller, callee in calls.removed_callees(rollout.spec, reviewed, listings, rollout.last_good).items():
        if not method.is_tried(caller, rollout.spec, candidate.models):
            cause = f"{callee} is removed, but {caller} names it in its code or parameters, and so seems to call it"
            fix = f"Keep {callee}, or change {caller}. If {caller} does not need it, give {caller} a check to show that"
            return Failure(reason="InvalidSpec", message=f"{cause}. {fix}.")
    return None


def invalid_spec(reviewed: Review) -> Failure:
    errors = [describe(finding) for finding in reviewed.errors]
    more = [f"And {len(errors) - MAX_FINDINGS} more."] if len(errors) > MAX_FINDINGS else []
    return Failure(reason="InvalidSpec", message="\n".join(errors[:MAX_FINDINGS] + more))

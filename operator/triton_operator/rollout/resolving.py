"""The Resolving phase: wait for an agent to list the sources, check the configs, and pin the versions and files."""

from collections.abc import Mapping
from dataclasses import replace

from triton_operator.api.base import digest
from triton_operator.api.status import Attempt, Failure, Phase
from triton_operator.protocol.contents import Listing
from triton_operator.revisions import calls, method
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import Review, describe, review
from triton_operator.revisions.revision import Revision
from triton_operator.rollout import analysis, steps
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.state import Rollout

MAX_FINDINGS = 10


def resolve_candidate(desired: DesiredState, attempt: Attempt) -> Rollout | Failure | None:
    rollout, observed, restore = desired.rollout, desired.observed, desired.rollout.to_restore
    reviewed, listings = observed.offline_review, {}
    if reviewed.errors:
        return _invalid(reviewed)
    if observed.spec.replicas == 0:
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
    return _invalid(reviewed) if reviewed.errors else _start(rollout, reviewed, listings)


def _start(rollout: Rollout, reviewed: Review, listings: Mapping[str, Listing]) -> Rollout | Failure:
    observed, last_good, restore = rollout.observed, rollout.last_good, rollout.to_restore
    candidate = resolve(
        observed.resource,
        reviewed,
        listings,
        observed.pod_defaults,
        last_good=last_good,
        history=list(rollout.revisions.values()),
        serving=any(pod.ready for pod in observed.pods_of(last_good)),
    )
    rollout = replace(rollout, revisions={**rollout.revisions, candidate.id: candidate})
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
    return rollout.with_event("RolloutStarted", message, warning=bool(candidate.source_changes))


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


def _invalid(reviewed: Review) -> Failure:
    errors = [describe(finding) for finding in reviewed.errors]
    more = [f"And {len(errors) - MAX_FINDINGS} more."] if len(errors) > MAX_FINDINGS else []
    return Failure(reason="InvalidSpec", message="\n".join(errors[:MAX_FINDINGS] + more))

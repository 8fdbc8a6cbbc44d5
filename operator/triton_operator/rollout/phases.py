"""The rollout's state machine.

    (none) -> Resolving -> Trying -> Rolling -> (none: the candidate is now the last good revision)
                  |          |         |
                  +----------+---------+-> RollingBack -> Failed, or (none) if the spec has changed

Every attempt starts from the last good revision, also one that supersedes another. So each decision about what is
safe compares just two revisions, and analysis has a clean reference.

Each transition returns the changed rollout, or None if there is nothing to do but wait.
"""

from dataclasses import replace

from triton_operator.api import names
from triton_operator.api.base import digest, seconds
from triton_operator.api.status import Attempt, Failure, KeptRevision, Phase
from triton_operator.revisions.layouts import keepable_versions
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import Review, describe, review
from triton_operator.revisions.revision import Revision, checks_id, intent
from triton_operator.rollout import analysis, failures, steps
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import Blocks
from triton_operator.rollout.pod_status import CLUSTER_FAILURES, SOURCE_OUTAGES
from triton_operator.rollout.state import Rollout

MAX_TRANSITIONS = 64  # two for each of 20 steps, and the phases around them
MAX_FINDINGS = 10


def advance(rollout: Rollout) -> DesiredState:
    """Take every transition that is possible now, and return what is desired in the state that is reached."""
    desired = DesiredState(_drop_expired(rollout))
    for _ in range(MAX_TRANSITIONS):
        desired = _record_progress(desired)
        changed = None if rollout.observed.read_only else _transition(desired) or _fail_on_write_error(desired.rollout)
        if changed is None:
            break
        desired = DesiredState(changed)
    return desired


def _drop_expired(rollout: Rollout) -> Rollout:
    """A promote or retry annotation that is removed and put back acts again."""
    state, observed = rollout.status.rollout, rollout.observed
    return rollout.with_state(
        keeping=[kept for kept in state.keeping if kept.until > observed.now],
        promoted=state.promoted if observed.annotation(names.PROMOTE) else "",
        retried=state.retried if observed.annotation(names.RETRY) else "",
    )


def _record_progress(desired: DesiredState) -> DesiredState:
    """Restart the progress deadline whenever something has changed."""
    rollout, observed, attempt = desired.rollout, desired.observed, desired.rollout.attempt
    if attempt is None or attempt.phase is Phase.FAILED:
        return desired
    pods = [
        (pod.name, pod.disk.id, pod.agent and pod.agent.fetched, pod.failure and pod.failure.reason)
        for pod in desired.new_pods or observed.pods
    ]
    loads = [(p.name, p.load_result is None) for p in observed.pods if p.load_result or p.calls.load_may_be_running]
    exempt = observed.read_only or observed.spec.replicas == 0 or desired.is_holding
    exempt = exempt or (rollout.advancing and failures.is_partitioned(observed))
    progress = digest([attempt.phase, attempt.step, attempt.holding_since, exempt, pods, loads])
    if progress == attempt.progress:
        return desired
    return DesiredState(rollout.with_attempt(progress=progress, progressed_at=observed.now))


def _transition(desired: DesiredState) -> Rollout | None:
    rollout, attempt, spec = desired.rollout, desired.rollout.attempt, desired.observed.spec
    wanted = desired.observed.update_revision
    if attempt is None:
        return None if rollout.last_good and rollout.last_good.id == wanted else _begin(rollout)
    if attempt.phase is Phase.FAILED:
        return rollout.with_state(attempt=None) if _may_retry(desired, attempt) else None
    if attempt.phase is Phase.ROLLING_BACK:
        return _rolling_back(desired, attempt)
    if attempt.revision != wanted or (attempt.resolved and rollout.candidate is None):
        return _supersede(rollout, f"The rollout of revision {attempt.revision} stops, and {wanted} starts instead.")
    if attempt.checks != checks_id(spec):
        return _supersede(rollout, f"The rollout of revision {attempt.revision} starts over, since its checks changed.")
    if attempt.intent != intent(spec):
        return rollout.with_attempt(intent=intent(spec))
    if spec.replicas == 0 and attempt.phase is not Phase.RESOLVING:
        return None  # pods that are about to be deleted neither pass nor fail anything
    if spec.replicas and (failure := next(failures.of_attempt(desired, attempt), None)):
        return _fail(rollout, failure)
    in_phase = {Phase.RESOLVING: _resolving, Phase.TRYING: _trying, Phase.ROLLING: _rolling}[attempt.phase]
    return in_phase(desired, attempt)


def _fail_on_write_error(rollout: Rollout) -> Rollout | None:
    """This comes after all other transitions, so that it fails the state whose objects could not be written."""
    failure = rollout.observed.write_error(Blocks.ATTEMPT)
    return _fail(rollout, failure) if failure and rollout.advancing else None


def _begin(rollout: Rollout) -> Rollout:
    observed = rollout.observed
    attempt = Attempt(
        id=digest([observed.update_revision, observed.now]),
        checks=checks_id(observed.spec),
        revision=observed.update_revision,
        intent=intent(observed.spec),
        started_at=observed.now,
        progressed_at=observed.now,
    )
    # Annotations from before the attempt are not about it, so they count as handled.
    promoted, retried = observed.annotation(names.PROMOTE), observed.annotation(names.RETRY)
    return rollout.with_state(attempt=attempt, promoted=promoted, retried=retried)


def _is_requested(rollout: Rollout, annotation: str, handled: str, attempt: Attempt) -> bool:
    request = rollout.observed.annotation(annotation)
    return request != handled and names.names_revision(request, attempt.revision)


def _may_retry(desired: DesiredState, attempt: Attempt) -> bool:
    rollout, reason, pods = desired.rollout, attempt.failure and attempt.failure.reason, desired.new_pods
    if attempt.intent != intent(rollout.spec):
        return True
    if _is_requested(rollout, names.RETRY, rollout.status.rollout.retried, attempt):
        return True
    if reason in SOURCE_OUTAGES:
        return failures.is_past_deadline(rollout)
    pods_can_run = any(pod.responsive for pod in pods) and not any(pod.failure for pod in pods)
    return reason in CLUSTER_FAILURES and rollout.last_good is None and pods_can_run


def _resolving(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for an agent to list the sources, check the configs, and pin the candidate's versions and files."""
    rollout, observed, last_good = desired.rollout, desired.observed, desired.rollout.last_good
    reviewed, listings = observed.offline_review, {}
    if reviewed.errors:
        return _fail(rollout, _invalid(reviewed))
    if observed.spec.replicas == 0:
        return None
    if observed.spec.uris():
        result = desired.listing_pod.listing_result if desired.listing_pod else None
        if result is None or result.id != attempt.id:
            return None
        if error := result.failure:
            return _fail(rollout, Failure(reason=error.reason, message=error.message)) if error.permanent else None
        reviewed, listings = review(observed.spec, result.listings), result.listings
        if reviewed.errors:
            return _fail(rollout, _invalid(reviewed))

    candidate = resolve(
        observed.resource,
        reviewed,
        listings,
        observed.agent_image,
        last_good=last_good,
        history=list(rollout.revisions.values()),
        serving=any(pod.ready for pod in observed.pods_of(last_good)),
    )
    rollout = replace(rollout, revisions={**rollout.revisions, candidate.id: candidate})
    rollout = rollout.with_attempt(phase=Phase.TRYING, resolved=True)
    before = analysis.counters(observed.pods_of(last_good), steps.analysed_models(rollout))
    rollout = rollout.with_attempt(in_place=rollout.in_place, before=before)
    for finding in reviewed.findings[:MAX_FINDINGS]:
        rollout = rollout.with_event("ConfigWarning", describe(finding), warning=True)
    return rollout.with_event("RolloutStarted", f"Rolling out {_describe(candidate)} {rollout.method}.")


def _invalid(reviewed: Review) -> Failure:
    errors = [describe(finding) for finding in reviewed.errors]
    more = [f"And {len(errors) - MAX_FINDINGS} more."] if len(errors) > MAX_FINDINGS else []
    return Failure(reason="InvalidSpec", message="\n".join(errors[:MAX_FINDINGS] + more))


def _trying(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for one pod to load the candidate out of clients' sight, and to pass its warm-up samples and checks."""
    rollout = desired.rollout
    if desired.trial is None:
        return rollout.with_attempt(phase=Phase.ROLLING)
    for pod in desired.selected:
        if rollout.has_assigned(pod) and pod.disk.id == desired.trial.rendered.layout.id and pod.load_result:
            message = f"Revision {attempt.revision} passed its trial on pod {pod.name}."
            return rollout.with_attempt(phase=Phase.ROLLING).with_event("TrialPassed", message)
    return None


def _rolling(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for the selected pods to serve the candidate, and then for `steps.verdict` to let the step pass."""
    rollout, observed, selected = desired.rollout, desired.observed, desired.selected
    assert desired.candidate is not None
    assert rollout.candidate is not None
    if not (selected and all(map(rollout.has_assigned, selected))):
        # A step that gets new pods starts its hold over.
        return None if attempt.holding_since is None else rollout.with_attempt(holding_since=None)
    if not all(pod.serves(desired.candidate.layout) for pod in selected):
        return None
    if desired.step is None:
        no_old_pods = len(observed.pods_of(rollout.candidate)) == len(observed.pods)
        done = rollout.last_good is None or rollout.in_place or no_old_pods
        return _succeed(rollout, rollout.candidate) if done else None
    if attempt.holding_since is None:
        baseline = analysis.counters(observed.pods_of(rollout.last_good), steps.analysed_models(rollout))
        return rollout.with_attempt(holding_since=observed.now, baseline=baseline)

    verdict = steps.verdict(desired, attempt, desired.step, attempt.holding_since)
    if isinstance(verdict, Failure):
        return _fail(rollout, verdict)
    if verdict is not None:
        if not (verdict.promotable and _is_requested(rollout, names.PROMOTE, rollout.status.rollout.promoted, attempt)):
            return None
        rollout = rollout.with_state(promoted=observed.annotation(names.PROMOTE))
    message = f"Step {attempt.step + 1} of {len(desired.steps)} {'was promoted' if verdict else 'passed'}."
    rollout = rollout.with_attempt(step=attempt.step + 1, holding_since=None, baseline=[])
    return rollout.with_event("StepPassed", message)


def _succeed(rollout: Rollout, candidate: Revision) -> Rollout:
    keeping = [kept for kept in rollout.status.rollout.keeping if kept.revision != candidate.id]
    keep_for = seconds(rollout.spec.rollout.keep_old_version)
    if rollout.last_good and keep_for and keepable_versions(rollout.last_good, candidate):
        keeping.append(KeptRevision(revision=rollout.last_good.id, until=rollout.observed.now + keep_for))
    message = f"Rolled out {_describe(candidate)}. It is now the last good revision, which restarted pods load."
    rollout = rollout.with_event("RolloutSucceeded", message, ends_attempt=True)
    return rollout.with_state(attempt=None, keeping=keeping).with_status(current_revision=candidate.id)


def _fail(rollout: Rollout, failure: Failure) -> Rollout:
    return _roll_back(rollout, failure).with_event(failure.reason, failure.message, warning=True, ends_attempt=True)


def _supersede(rollout: Rollout, message: str) -> Rollout:
    return _roll_back(rollout, None).with_event("Superseded", message, ends_attempt=True)


def _roll_back(rollout: Rollout, failure: Failure | None) -> Rollout:
    return rollout.with_attempt(phase=Phase.ROLLING_BACK, failure=failure, holding_since=None, before=[], baseline=[])


def _rolling_back(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for the pods to go back. At the deadline the failure is reported anyway, and they go back later."""
    rollout, done = desired.rollout, _is_rolled_back(desired, attempt)
    if not done and not failures.is_past_deadline(rollout):
        return None
    if attempt.failure is None:
        return rollout.with_state(attempt=None)
    if done and rollout.last_good and attempt.resolved:
        rollout = rollout.with_event("RolledBack", f"Rolled back to {_describe(rollout.last_good)}.")
    return rollout.with_attempt(phase=Phase.FAILED)


def _is_rolled_back(desired: DesiredState, attempt: Attempt) -> bool:
    observed, artifacts = desired.observed, failures.new_artifacts(desired.rollout)
    if any(pod.agent and artifacts & {*pod.agent.failures, *pod.agent.drifted} for pod in observed.pods):
        return False  # or a retry would fail on what is left of this attempt
    if desired.last_good is None:
        return not any(pod.calls.loading or pod.calls.hung for pod in observed.pods)
    pods = observed.pods_of(desired.rollout.last_good)
    if attempt.failure and attempt.resolved and len(pods) < len(observed.pods):
        return False
    return all(pod.serves(desired.last_good.layout) for pod in pods if pod.started and pod.assignment.layout)


def _describe(revision: Revision) -> str:
    return f"revision {revision.id} ({revision.summary()})"

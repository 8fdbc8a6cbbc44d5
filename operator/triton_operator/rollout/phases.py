"""The rollout's state machine.

    (none) -> Resolving -> Trying -> Shadowing -> Rolling -> (none: the candidate is now the last good revision)
                  |          |          |           |
                  +----------+----------+-----------+-> RollingBack -> Failed, or (none) if the spec has changed

Every attempt starts from the last good revision, also one that supersedes another. So each decision about what is
safe compares just two revisions, and analysis has a clean reference.

Each transition returns the changed rollout, or None if there is nothing to do but wait.
"""

from triton_operator.api import names
from triton_operator.api.base import digest, seconds, shorten
from triton_operator.api.shadow import ShadowOutcome
from triton_operator.api.status import Attempt, Failure, KeptRevision, Phase
from triton_operator.revisions.layouts import keepable_versions
from triton_operator.rollout import failures, progress, refresh, replacement, shadow, steps
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import Blocks
from triton_operator.rollout.pod_status import CLUSTER_FAILURES, NOT_READY, NOT_STARTED, SOURCE_OUTAGES
from triton_operator.rollout.resolving import resolve_candidate
from triton_operator.rollout.state import Rollout
from triton_operator.workloads import flags

MAX_TRANSITIONS = 96  # two for each of 20 steps, one for each excused pod, and the phases around them
MAX_FAILURE_LENGTH = 8000


def advance(rollout: Rollout) -> DesiredState:
    """Take every transition that is possible now, and return what is desired in the state that is reached."""
    desired = DesiredState(_drop_expired(rollout))
    for _ in range(MAX_TRANSITIONS):
        desired = progress.record(desired)
        if rollout.observed.read_only:
            break
        changed = _transition(desired) or refresh.conclude(desired) or _fail_on_write_error(desired.rollout)
        if changed is None:
            break
        desired = DesiredState(changed)
    return desired


def _drop_expired(rollout: Rollout) -> Rollout:
    """An annotation that is removed and put back acts again."""
    state, observed = rollout.status.rollout, rollout.observed
    return rollout.with_state(
        keeping=[kept for kept in state.keeping if kept.until > observed.now],
        promoted=state.promoted if observed.annotation(names.PROMOTE) else "",
        promoted_fully=state.promoted_fully if observed.annotation(names.PROMOTE_FULL) else "",
        retried=state.retried if observed.annotation(names.RETRY) else "",
        refreshed=state.refreshed if observed.annotation(names.REFRESH) else None,
        wanted=rollout.wanted,
    )


def _transition(desired: DesiredState) -> Rollout | None:
    rollout, attempt = desired.rollout, desired.rollout.attempt
    wanted = rollout.update_revision
    if attempt is None:
        return None if rollout.last_good and rollout.last_good.id == wanted else _begin(rollout)
    if attempt.phase is Phase.FAILED:
        if attempt.revision == wanted and rollout.is_retried:
            return _begin(rollout).with_attempt(restores=False)
        return rollout.with_state(attempt=None) if _may_retry(desired, attempt) else None
    if attempt.phase is Phase.ROLLING_BACK:
        return _rolling_back(desired, attempt)
    if attempt.revision != wanted or (attempt.resolved and rollout.candidate is None):
        return supersede(rollout, f"The rollout of revision {attempt.revision} stops, and {wanted} starts instead.")
    if attempt.checks != desired.observed.checks_id:
        return supersede(rollout, f"The rollout of revision {attempt.revision} starts over, since its checks changed.")
    if attempt.intent != desired.observed.intent:
        return rollout.with_attempt(intent=desired.observed.intent)
    if rollout.is_on_hold and attempt.phase is not Phase.RESOLVING:
        return None  # pods that are about to be deleted neither pass nor fail anything
    if pod := failures.pod_to_excuse(desired, attempt):
        return rollout.with_attempt(excused=[*attempt.excused, pod.run])
    if (
        rollout.in_place
        and not any(pod.ready or rollout.has_assigned(pod) for pod in desired.observed.pods)
        and failures.is_overdue(desired)
    ):
        return supersede(rollout, f"The rollout of revision {wanted} starts over on new pods, since none is serving.")
    if not rollout.is_on_hold and (failure := next(failures.of_attempt(desired, attempt), None)):
        return _fail(rollout, shadow.explained(desired, failure))
    return _in_phase(desired, attempt)


def _in_phase(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    transition = {
        Phase.RESOLVING: resolve_candidate,
        Phase.TRYING: _trying,
        Phase.SHADOWING: shadow.advance,
        Phase.ROLLING: _rolling,
    }[attempt.phase]
    result = transition(desired, attempt)
    return _fail(desired.rollout, result) if isinstance(result, Failure) else result


def _fail_on_write_error(rollout: Rollout) -> Rollout | None:
    """This comes after all other transitions, so that it fails the state whose objects could not be written."""
    failure = rollout.observed.write_error(Blocks.ATTEMPT)
    return _fail(rollout, failure) if failure and rollout.advancing else None


def _begin(rollout: Rollout) -> Rollout:
    observed = rollout.observed
    attempt = Attempt(
        id=digest([rollout.update_revision, observed.now, rollout.attempt and rollout.attempt.id]),
        checks=observed.checks_id,
        revision=rollout.update_revision,
        intent=observed.intent,
        started_at=observed.now,
        progressed_at=observed.now,
        restores=observed.served_before is not None,
    )
    # Annotations from before the attempt are not about it, so they count as handled.
    promoted, fully, retried = map(observed.annotation, (names.PROMOTE, names.PROMOTE_FULL, names.RETRY))
    handled = rollout.with_state(promoted=promoted, promoted_fully=fully, retried=retried)
    return handled.with_state(attempt=attempt, refresh_failure=None, shadow=None)


def _may_retry(desired: DesiredState, attempt: Attempt) -> bool:
    rollout, reason, pods = desired.rollout, attempt.failure and attempt.failure.reason, desired.new_pods
    if (attempt.intent, attempt.revision) != (desired.observed.intent, rollout.update_revision):
        return True
    if attempt.recovers and not attempt.resolved:
        return any(pod.ready for pod in desired.observed.pods_of(rollout.last_good))
    if reason in SOURCE_OUTAGES:
        return progress.is_past_deadline(rollout)
    running = [pod for pod in pods if pod.responsive]
    pods_can_run = bool(running) and not any(pod.failure for pod in pods)
    if reason == NOT_READY:
        pods_can_run = pods_can_run and all(pod.ready for pod in running)
    return reason in CLUSTER_FAILURES and rollout.last_good is None and pods_can_run


def _trying(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for one pod to load the candidate out of clients' sight, and to pass its warm-up samples and checks."""
    rollout = desired.rollout
    following = Phase.SHADOWING if shadow.is_due(rollout) else Phase.ROLLING
    if desired.trial is None or (following is Phase.SHADOWING and not rollout.in_place):
        return rollout.with_attempt(phase=following)
    if pod := desired.tried_pod:
        message = f"Revision {attempt.revision} passed its trial on pod {pod.name}."
        return rollout.with_attempt(phase=following).with_event("TrialPassed", message)
    return None


def _rolling(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for the selected pods to serve the candidate, and then for `steps.verdict` to let the step pass."""
    rollout, observed, selected = desired.rollout, desired.observed, desired.selected
    assert desired.candidate is not None
    if desired.step and rollout.is_fully_promoted:
        rollout = rollout.with_state(promoted_fully=observed.annotation(names.PROMOTE_FULL))
        rollout = rollout.with_attempt(step=len(desired.steps), holding_since=None, baseline=[])
        return rollout.with_event("StepPassed", f"Step {attempt.step + 1} and all later ones were promoted.")
    if not (selected and all(map(rollout.has_assigned, selected))):
        # A step that gets new pods starts its hold over.
        return None if attempt.holding_since is None else rollout.with_attempt(holding_since=None)
    if not all(pod.serves(desired.candidate.layout) for pod in selected):
        return None
    if desired.step is None:
        return _succeed(desired) if _takes_traffic(desired) else None
    if attempt.holding_since is None:
        canaries, others = steps.counters_by_side(desired, steps.analysed_models(rollout))
        return rollout.with_attempt(holding_since=observed.now, baseline=canaries + others)

    verdict = steps.verdict(desired, attempt, desired.step, attempt.holding_since)
    if isinstance(verdict, Failure):
        return _fail(rollout, verdict)
    if verdict is not None:
        if not (verdict.promotable and rollout.is_promoted):
            return None
        rollout = rollout.with_state(promoted=observed.annotation(names.PROMOTE))
    message = f"Step {attempt.step + 1} of {len(desired.steps)} {'was promoted' if verdict else 'passed'}."
    rollout = rollout.with_attempt(step=attempt.step + 1, holding_since=None, baseline=[])
    return rollout.with_event("StepPassed", message)


def _takes_traffic(desired: DesiredState) -> bool:
    """A change in place is not held up by a pod that is unready for a reason of its own."""
    rollout, observed, ready = desired.rollout, desired.observed, [pod.ready for pod in desired.selected]
    if rollout.in_place:
        return any(ready)
    no_old_pods = len(observed.pods_of(rollout.candidate)) == len(observed.pods)
    return all(ready) and (no_old_pods or rollout.last_good is None)


def _succeed(desired: DesiredState) -> Rollout:
    rollout, candidate = _with_cancellation_warnings(desired), desired.rollout.candidate
    assert candidate is not None
    keeping = [kept for kept in rollout.status.rollout.keeping if kept.revision != candidate.id]
    keep_for = seconds(rollout.spec.rollout.keep_old_version)
    if rollout.last_good and keep_for and keepable_versions(rollout.last_good, candidate):
        keeping.append(KeptRevision(revision=rollout.last_good.id, until=rollout.observed.now + keep_for))
    message = f"Rolled out {candidate}. It is now the last good revision, which restarted pods load."
    rollout = rollout.with_event("RolloutSucceeded", message, ends_attempt=True)
    rollout = rollout.with_state(attempt=None, wanted=None, keeping=keeping, recovered=False)
    return rollout.with_status(current_revision=candidate.id)


def _with_cancellation_warnings(desired: DesiredState) -> Rollout:
    """Only a server knows whether a backend has given a model a dynamic batcher that its config does not have."""
    rollout, server = desired.rollout, desired.selected[0].server
    for name, versions in server.models.items() if server and flags.limits_rate(rollout.spec.server.args) else ():
        if any(version.ignores_cancellation for version in versions.values()):
            fix = "Add `dynamic_batching: {default_queue_policy: {allow_timeout_override: true}}` to its config"
            message = f"{name}: under the rate limiter, requests that wait in its batcher cannot be cancelled. {fix}."
            rollout = rollout.with_event("ConfigWarning", message, warning=True)
    return rollout


def _fail(rollout: Rollout, failure: Failure) -> Rollout:
    failure = Failure(reason=failure.reason[:64], message=shorten(failure.message, MAX_FAILURE_LENGTH))
    rollout = rollout.with_state(last_failure=failures.record(DesiredState(rollout), failure))
    return _roll_back(rollout, failure).with_event(failure.reason, failure.message, warning=True, ends_attempt=True)


def supersede(rollout: Rollout, message: str) -> Rollout:
    return _roll_back(rollout, None).with_event("Superseded", message, ends_attempt=True)


def _roll_back(rollout: Rollout, failure: Failure | None) -> Rollout:
    if (state := rollout.status.rollout.shadow) and state.outcome is ShadowOutcome.RUNNING:
        rollout = rollout.with_state(shadow=state.replace(outcome=ShadowOutcome.FAILED) if failure else None)
    return rollout.with_attempt(phase=Phase.ROLLING_BACK, failure=failure, holding_since=None, before=[], baseline=[])


def _rolling_back(desired: DesiredState, attempt: Attempt) -> Rollout | None:
    """Wait for the pods to go back. At the deadline the failure is reported anyway, and they go back later."""
    rollout, done = desired.rollout, _is_rolled_back(desired, attempt)
    if not done and (not progress.is_past_deadline(rollout) or progress.pulling_pods(desired)):
        return None
    if attempt.failure is None:
        if not done and _awaits_a_pod(desired, attempt) and attempt.revision != rollout.status.current_revision:
            cause = failures.waiting_on(desired) or Failure(reason=NOT_STARTED, message="no pod has become ready.")
            return rollout.with_attempt(phase=Phase.FAILED, failure=cause)
        return rollout.with_state(attempt=None)
    if done and rollout.last_good and attempt.resolved:
        rollout = rollout.with_event("RolledBack", f"Rolled back to {rollout.last_good}.")
    if (last := rollout.status.rollout.last_failure) and last.ended_at is None:
        rollout = rollout.with_state(last_failure=last.replace(ended_at=desired.observed.now))
    return rollout.with_attempt(phase=Phase.FAILED)


def _awaits_a_pod(desired: DesiredState, attempt: Attempt) -> bool:
    """After a lost status, the spec is rolled out only when the last good revision serves, or somebody changes it."""
    rollout, observed = desired.rollout, desired.observed
    is_serving = any(pod.ready for pod in observed.pods_of(rollout.last_good))
    return attempt.recovers and attempt.intent == observed.intent and rollout.replicas > 0 and not is_serving


def _is_rolled_back(desired: DesiredState, attempt: Attempt) -> bool:
    observed, artifacts = desired.observed, failures.new_artifacts(desired.rollout)
    if any(pod.agent and artifacts & {*pod.agent.failures, *pod.agent.drifted} for pod in observed.pods):
        return False  # or a retry would fail on what is left of this attempt
    if desired.last_good is None:
        return not any(pod.calls.loading or pod.hung for pod in observed.pods)
    pods = observed.pods_of(desired.rollout.last_good)
    if _awaits_a_pod(desired, attempt):
        return False
    if attempt.failure and attempt.resolved and len(pods) < len(observed.pods):
        return False
    if attempt.failure and any(pod.fault and pod.ready for pod in pods):
        return False  # It takes traffic until its probes have failed, and then restarts on the last good revision.
    if attempt.failure is None:  # The next change need not wait for a pod that is being replaced.
        pods = [pod for pod in pods if not (pod.hung or replacement.has_abandoned_load(desired, pod))]
    return all(pod.serves(desired.last_good.layout) for pod in pods if pod.started and pod.assignment.layout)

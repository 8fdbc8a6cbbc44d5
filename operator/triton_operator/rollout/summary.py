"""Sums a resource up in one state, with its reason and the message for the user."""

from typing import Literal, NamedTuple

from triton_operator.api.base import epoch, seconds
from triton_operator.api.sleep import SleepPhase, SleepState
from triton_operator.api.status import Attempt, Failure, Phase
from triton_operator.revisions.validation import spec_findings
from triton_operator.rollout import failures, pod_status, progress, shadow, steps
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import Blocks, ObservedState
from triton_operator.rollout.pod_status import CLUSTER_FAILURES, SOURCE_OUTAGES
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout

MAX_MESSAGE_LENGTH = 4000
REPORT_PULL_AFTER = 15.0


class Summary(NamedTuple):
    """The one state that a resource is in, and why."""

    state: Literal["Ready", "Reconciling", "Paused", "Stalled", "Suspended"]
    reason: str
    message: str


def summarize(desired: DesiredState, manifest: str) -> Summary:
    rollout, observed, attempt = desired.rollout, desired.observed, desired.rollout.attempt
    if error := observed.write_error(Blocks.EVERYTHING) or observed.write_error(Blocks.NOTHING):
        return Summary("Stalled", error.reason, error.message)
    if observed.awaits_restore:
        return Summary(
            "Reconciling", "Restoring", "It was restored from a backup. Waiting up to a minute for its revisions."
        )
    # An error in a field that is no part of the revision starts no attempt, and would otherwise go unreported.
    if attempt is None and (findings := spec_findings(observed.spec)):
        return Summary("Stalled", "InvalidSpec", findings[0].message)
    if attempt and attempt.phase is Phase.FAILED and attempt.failure and attempt.revision == rollout.update_revision:
        return Summary("Stalled", attempt.failure.reason, _stalled_message(rollout, attempt, attempt.failure))
    if observed.spec.replicas == 0 and not observed.pods:
        return Summary("Ready", "ScaledToZero", "There are no pods, because spec.replicas is 0.")
    summary = _during_attempt(desired, attempt) if attempt else _without_attempt(desired, manifest)
    summary = _with_sleep(rollout, rollout.status.sleep, summary) if rollout.status.sleep else summary
    summary = summary._replace(message=summary.message + _notes(rollout))
    if summary.state == "Ready" and rollout.is_refresh_requested:
        summary = Summary("Reconciling", "Refreshing", "Listing the sources again.")
    if summary.state == "Ready":
        summary = _with_adoption(observed, summary)
    if observed.spec.suspend and summary.state != "Ready":
        return Summary("Suspended", "Suspended", "The pods do not match the spec, and spec.suspend is true.")
    return summary


def _with_sleep(rollout: Rollout, sleep: SleepState, summary: Summary) -> Summary:
    """Sleeping and waking are how the spec asks to be served, so a resource stays Ready through them."""
    observed, revision = rollout.observed, f"revision {rollout.status.current_revision}"
    if rollout.attempt or rollout.update_revision != rollout.status.current_revision:
        first = Summary(
            "Reconciling", "Waking", f"Starting {revision}, before the change is rolled out. {sleep.failure}".strip()
        )
        return first if rollout.is_on_hold else summary
    if sleep.phase is SleepPhase.ASLEEP:
        return Summary("Ready", "Asleep", f"It has no pods while it is idle. A request wakes it, on {revision}.")
    if sleep.failure:
        return Summary("Reconciling", "WakeFailed", f"{sleep.failure} Now {summary.message}")
    if sleep.phase is SleepPhase.FALLING_ASLEEP:
        return Summary("Ready", "FallingAsleep", "It is idle. Its clients are moving to the activator.")
    was, policy = observed.resource.status.condition("Ready"), observed.spec.scale_to_zero
    has_just_woken = (
        was and was.reason == "Waking" and policy and observed.now < sleep.since + seconds(policy.wake_timeout)
    )
    if (sleep.phase is SleepPhase.WAKING and sleep.was_asleep) or (has_just_woken and summary.state != "Ready"):
        return Summary("Ready", "Waking", summary.message)
    note = f" It stays awake, because {sleep.blocked}." if sleep.blocked else ""
    return summary._replace(message=summary.message + note)


def _with_adoption(observed: ObservedState, ready: Summary) -> Summary:
    service, wanted = observed.service, observed.resource.service_name
    if service.awaits_adoption:
        return Summary("Reconciling", "AdoptingService", f"Taking over Service {wanted}.")
    for name, selector in service.to_give_back.items():
        waits = f"Service {name} leads to this resource's pods until a pod with the labels {selector} is ready"
        fix = "Start the pods that it had before, or set service.name and service.adopt again to keep it"
        return Summary(
            "Stalled" if _is_long_unready(observed) else "Reconciling", "GivingServiceBack", f"{waits}. {fix}."
        )
    if observed.spec.service.adopt and service.ports is None:
        note = f"There was no Service {wanted} to adopt, so the resource has one of its own, which is deleted with it."
        return ready._replace(message=f"{ready.message} {note}")
    return ready


def _is_long_unready(observed: ObservedState) -> bool:
    ready, deadline = observed.resource.status.condition("Ready"), seconds(observed.spec.rollout.progress_deadline)
    return ready is not None and ready.status != "True" and observed.now > epoch(ready.last_transition_time) + deadline


def _notes(rollout: Rollout) -> str:
    """What a user would not expect of the revision that is being rolled out, or that is served."""
    revision = (rollout.candidate if rollout.advancing else None) if rollout.attempt else rollout.last_good
    if revision is None:
        return ""
    is_ignored = rollout.spec.server.watchdog.stuck_after and not revision.template.has_watchdog
    ignored = " The pods' agent is too old for watchdog.stuckAfter, until a change replaces them." if is_ignored else ""
    failure = rollout.status.rollout.refresh_failure
    return revision.source_changes_note + ignored + (f" The last refresh failed: {failure.message}" if failure else "")


def _stalled_message(rollout: Rollout, attempt: Attempt, failure: Failure) -> str:
    """The failure names its own fix. This adds where that leaves the resource, and what starts the next attempt."""
    last_good, retry = rollout.last_good, f"`tritonctl rollout retry {rollout.observed.resource.metadata.name}`"
    state = f"The last good revision is {last_good.id}." if last_good else "There is no earlier revision to go back to."
    if failure.reason in SOURCE_OUTAGES:
        when = f"after {rollout.spec.rollout.progress_deadline}, or when you run {retry}"
    elif (failure.reason in CLUSTER_FAILURES and last_good is None) or (attempt.recovers and not attempt.resolved):
        when = "as soon as a pod can start"
    elif failure.reason == "InvalidSpec" and rollout.observed.offline_review.errors:
        when = "when the spec changes"
    elif rollout.is_refreshing or (seconds(rollout.spec.rollout.refresh_interval) and rollout.spec.uris()):
        when = f"when a refresh finds other files, when the spec changes, or when you run {retry}"
    else:
        when = f"when the spec changes, or when you run {retry}"
    name, last = rollout.observed.resource.metadata.name, rollout.status.rollout.last_failure
    logs = f" For its logs, run `tritonctl logs {name} --failed`." if last and last.pods else ""
    return f"{truncate(failure.message, MAX_MESSAGE_LENGTH - 400)}\n{state} The rollout is tried again {when}.{logs}"


def _during_attempt(desired: DesiredState, attempt: Attempt) -> Summary:
    rollout, revision = desired.rollout, f"revision {attempt.revision}"
    if attempt.recovers:
        cause = failures.waiting_on(desired)
        message = f"Going back to the last good revision, {rollout.status.current_revision}, since the status was lost."
        return Summary("Reconciling", "Restoring", f"{message} {cause.message}" if cause else message)
    if not rollout.advancing:
        why = attempt.failure.message if attempt.failure else "the spec has changed."
        return Summary("Reconciling", "RollingBack", f"Rolling back from {revision}: {why}")
    if not desired.is_holding:
        if cause := failures.waiting_on(desired):
            return Summary("Reconciling", cause.reason, f"The rollout of {revision} is waiting: {cause.message}")
        if fetching := pod_status.progress_of(desired.observed.pods):
            return Summary("Reconciling", "Fetching", f"Preparing {revision}: {fetching}")
        if slow := [pod for pod in progress.pulling_pods(desired) if _has_pulled_for_long(desired.observed, pod)]:
            return Summary(
                "Reconciling", "PullingImage", f"Preparing {revision}: pod {slow[0].name} is pulling an image."
            )
    if rollout.candidate is None:
        return Summary("Reconciling", "Resolving", f"Listing the sources of {revision}.")
    return _in_phase(desired, attempt)


def _in_phase(desired: DesiredState, attempt: Attempt) -> Summary:
    rollout = desired.rollout
    how = f"Rolling out revision {attempt.revision} {rollout.method}"
    if attempt.phase is Phase.TRYING:
        return Summary("Reconciling", "Trying", f"{how}: testing it on one pod before it takes traffic.")
    if attempt.phase is Phase.SHADOWING and (wait := shadow.wait_of(desired)):
        return _waiting(f"{how}: ", wait)
    where = f"{how}: {len(updated_pods(desired))} of {rollout.replicas} pods updated"
    if desired.step:
        where += f", step {attempt.step + 1} of {len(desired.steps)}"
        if attempt.holding_since is not None:
            verdict = steps.verdict(desired, attempt, desired.step, attempt.holding_since)
            if isinstance(verdict, steps.Wait):
                return _waiting(f"{where}; ", verdict)
    return Summary("Reconciling", "RollingOut", f"{where}.")


def _waiting(start: str, wait: steps.Wait) -> Summary:
    return Summary("Paused" if wait.needs_user else "Reconciling", wait.reason, f"{start}{wait.message}.")


def _has_pulled_for_long(observed: ObservedState, pod: Pod) -> bool:
    """For its first seconds, every pod looks as if it were pulling."""
    return observed.now > (pod.pulling_since or observed.now) + REPORT_PULL_AFTER


def _without_attempt(desired: DesiredState, manifest: str) -> Summary:
    """Ready also means that a restarted pod would load this revision, and that no other revision can still answer."""
    rollout, observed = desired.rollout, desired.observed
    serving = [pod for pod in updated_pods(desired) if pod.ready and not pod.fault]
    count = f"{len(serving)} of {rollout.replicas} pods serve revision {rollout.update_revision}"
    if not _are_enough(rollout, serving):
        if cause := failures.waiting_on(desired):
            return Summary("Reconciling", cause.reason, f"{count}; {cause.message}")
        if fetching := pod_status.progress_of(observed.pods):
            return Summary("Reconciling", "Fetching", f"{count}; {fetching}")
        return Summary("Reconciling", "WaitingForPods", f"{count}.")
    if any(pod.agent and pod.agent.manifest != manifest for pod in serving) and not _is_only_scaling(rollout):
        return Summary("Reconciling", "WaitingForPods", f"{count}. Saving it as the revision that restarted pods load.")
    drained = observed.now - seconds(observed.spec.rollout.drain)
    old = [pod for pod in observed.all_pods if pod.template != serving[0].template and pod.ready]
    if any((pod.terminating_since or 0) > drained for pod in old):
        return Summary("Reconciling", "Draining", f"{count}. The old pods are still draining.")
    if drift := pod_status.drift_of(serving):
        return Summary("Ready", "SourceChanged", f"{count}. {drift}")
    return Summary("Ready", "Serving", f"{count}.")


def _are_enough(rollout: Rollout, serving: list[Pod]) -> bool:
    """The spec counts as served while the autoscaler's own pods start and stop."""
    observed = rollout.observed
    if rollout.status.autoscaling is None:
        return len(serving) == len(observed.pods) == rollout.min_replicas > 0
    one_template = len(observed.pods_of(rollout.last_good)) == len(observed.pods)
    # A new pod becomes ready a moment before the operator's connection to it does.
    ready = [pod for pod in observed.pods if pod.ready and (pod.server or not _is_only_scaling(rollout))]
    return one_template and len(serving) == len(ready) >= rollout.min_replicas


def _is_only_scaling(rollout: Rollout) -> bool:
    stored, generation = rollout.observed.resource.status, rollout.observed.resource.metadata.generation
    was_ready = stored.is_true("Ready") and stored.observed_generation == generation
    return rollout.status.autoscaling is not None and was_ready


def updated_pods(desired: DesiredState) -> list[Pod]:
    rollout = desired.rollout
    revision = rollout.candidate if desired.candidate else rollout.last_good
    rendered = desired.candidate or desired.last_good
    if revision is None or rendered is None or revision.id != rollout.update_revision:
        return []
    serves = Pod.serves_ignoring_counts if rollout.status.autoscaling and rollout.idle else Pod.serves
    return [pod for pod in desired.observed.pods_of(revision) if serves(pod, rendered.layout)]


def truncate(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."

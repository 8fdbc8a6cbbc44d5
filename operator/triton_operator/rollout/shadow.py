"""The phase Shadowing: the hidden candidate answers copies of real requests, and is judged on the counts.

A change in place comes here after its trial. A change on new pods cannot be shadowed, and comes here before it, so
that no pod is replaced while the rollout waits to be promoted.
"""

from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import digest, seconds
from triton_operator.api.shadow import ShadowCounts, ShadowOutcome, ShadowState
from triton_operator.api.status import Attempt, Failure, Phase
from triton_operator.protocol.shadow import MAX_BACKENDS, ProxyOrder, ProxyReport, ShadowedModel, ShadowTrial
from triton_operator.revisions import shadow
from triton_operator.revisions.calls import with_callees
from triton_operator.revisions.trial import hidden_name
from triton_operator.rollout import analysis
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pod_status import OUT_OF_MEMORY
from triton_operator.rollout.shadow_evidence import Evidence, hidden_counters
from triton_operator.rollout.state import Rollout
from triton_operator.rollout.steps import Wait
from triton_operator.workloads.template import PodTemplate

GATHER_FOR = 30.0  # A candidate that has differed gets copies until then, since "17 of 200" says more than "1 of 3".


@dataclass(frozen=True)
class ProxyPlan:
    """What a decision asks of the shadow proxy."""

    order: ProxyOrder
    template: PodTemplate | None = None  # of the server pods, while a proxy is wanted
    attempt: str = ""


def is_due(rollout: Rollout) -> bool:
    state = rollout.status.rollout.shadow
    is_open = state is None or state.outcome is ShadowOutcome.RUNNING
    return bool(rollout.spec.rollout.shadow and rollout.last_good) and is_open


def advance(desired: DesiredState, attempt: Attempt) -> Rollout | Failure | None:
    rollout, state = desired.rollout, desired.rollout.status.rollout.shadow
    if skipped := _why_skipped(desired):
        message = f"Revision {attempt.revision} gets no shadow trial: {skipped}."
        return _end(rollout, message, ShadowOutcome.SKIPPED, warning=not (rollout.in_place or rollout.goes_back_by))
    if state is None or state.id != _trial_id(desired, attempt) or attempt.holding_since is None:
        earlier = Evidence(desired, state.models if state else {})
        return _failure(earlier) if earlier.differs_beyond_values else _start(desired, attempt)
    evidence = Evidence(desired, _latest_counts(state, desired.observed.shadow.report))
    if (latest := state.replace(models=evidence.counts, message=evidence.text)) != state:
        return rollout.with_state(shadow=latest)

    is_promoted, is_fully_promoted = rollout.is_promoted, rollout.is_fully_promoted
    if evidence.failures and (is_promoted or is_fully_promoted or _has_gathered(evidence, attempt.holding_since)):
        return _failure(evidence)
    if wait_of(desired) is None:
        return _end(rollout, f"Revision {attempt.revision} passed. {evidence.text}", ShadowOutcome.PASSED)
    if not (is_promoted or is_fully_promoted):
        return None
    message = f"Revision {attempt.revision} was promoted without a full comparison. {evidence.text}"
    return _end(rollout, message, ShadowOutcome.PROMOTED, warning=True)


def _failure(evidence: Evidence) -> Failure:
    fix = (
        "add the model to rollout.shadow.exclude" if evidence.differs_beyond_values else "loosen rollout.shadow.compare"
    )
    return Failure(reason="ShadowFailed", message=f"{evidence.text} If its answers are right, {fix}.")


def _latest_counts(state: ShadowState, report: ProxyReport | None) -> dict[str, ShadowCounts]:
    """Requests that are only seen do not each cost a write, since a pause can last for days."""

    def is_news(new: ShadowCounts, old: ShadowCounts) -> bool:
        return new.compared > old.compared or new.skipped.keys() != old.skipped.keys() or new.seen > 1.1 * old.seen

    reported = report.models if report and report.trial == state.id else {}
    has_news = any(is_news(new, state.models.get(name, ShadowCounts())) for name, new in reported.items())
    return reported if has_news else state.models


def _why_skipped(desired: DesiredState) -> str | None:
    rollout, plan = desired.rollout, desired.shadow
    if rollout.spec.rollout.shadow is None:
        return "rollout.shadow was removed"
    if rollout.goes_back_by:
        return "it is a return to a good revision"
    is_serving = any(pod.ready for pod in desired.observed.pods_of(rollout.last_good))
    if not (rollout.in_place or is_serving or rollout.status.rollout.shadow):  # A pause outlasts a pod's restart.
        return "no pod is serving, so there is nothing to compare it with"
    if plan.copied or plan.unsupported:
        return None
    if plan.excluded:
        return f"rollout.shadow.exclude keeps copies from {', '.join(plan.excluded)}"
    unchanged = "no serving model gets new files or a new config"
    return unchanged if rollout.in_place else f"{unchanged}, and new pods cannot be compared"


def _trial_id(desired: DesiredState, attempt: Attempt) -> str:
    """The counts are for one run of Triton, and for the settings that decide what a difference is."""
    policy, plan = desired.rollout.spec.rollout.shadow, desired.shadow
    compare = {name: each.dump() | {"minAgreement": 0} for name, each in policy.compare.items()} if policy else {}
    runs = [pod.run for pod in desired.selected if desired.rollout.has_assigned(pod) and not pod.restarted]
    return digest([attempt.id, runs, plan.copied, sorted(plan.hidden), compare])


def _start(desired: DesiredState, attempt: Attempt) -> Rollout:
    rollout, plan = desired.rollout, desired.shadow
    if plan.copied and desired.tried_pod is None:
        return rollout.with_state(shadow=None).with_attempt(phase=Phase.TRYING, holding_since=None, baseline=[])
    baseline = analysis.counters(analysis.measured(desired.observed.pods, plan.changed), plan.changed)
    baseline += hidden_counters(desired)
    rollout = rollout.with_state(shadow=ShadowState(revision=attempt.revision, id=_trial_id(desired, attempt)))
    return rollout.with_attempt(holding_since=desired.observed.now, baseline=baseline)


def _end(rollout: Rollout, message: str, outcome: ShadowOutcome, *, warning: bool = False) -> Rollout:
    assert rollout.attempt is not None
    state = rollout.status.rollout.shadow or ShadowState(revision=rollout.attempt.revision)
    rollout = rollout.with_state(shadow=state.replace(outcome=outcome, message=message))
    rollout = rollout.with_state(promoted=rollout.observed.annotation(names.PROMOTE))  # It was not meant for a step.
    following = Phase.ROLLING if rollout.in_place else Phase.TRYING
    rollout = rollout.with_attempt(phase=following, holding_since=None, baseline=[])
    has_passed = outcome is ShadowOutcome.PASSED
    return rollout.with_event("ShadowPassed" if has_passed else "ShadowSkipped", message, warning=warning)


def _has_gathered(evidence: Evidence, since: float) -> bool:
    is_late = evidence.desired.observed.now >= since + min(GATHER_FOR, seconds(evidence.policy.timeout))
    return is_late or evidence.has_timed_out or not evidence.lacking or evidence.cannot_copy is not None


def wait_of(desired: DesiredState) -> Wait | None:
    """Why the candidate has not passed yet."""
    rollout, observed, state = desired.rollout, desired.observed, desired.rollout.status.rollout.shadow
    since = rollout.attempt.holding_since if rollout.attempt else None
    if state is None or since is None or rollout.spec.rollout.shadow is None:
        return Wait("Shadowing", "starting its shadow trial")
    evidence, report = Evidence(desired, state.models), observed.shadow.report
    promote = f"`tritonctl rollout promote {observed.resource.metadata.name}`"
    if cause := evidence.cannot_copy if evidence.lacking else evidence.unsupported:
        return Wait("CannotShadow", f"{cause}. To go on without that comparison, run {promote}", needs_user=True)
    if evidence.lacking and observed.now >= since + seconds(evidence.policy.timeout):
        return Wait("TooFewRequests", f"{evidence.progress}. Send more, or skip it with {promote}", needs_user=True)
    if evidence.lacking:
        return Wait("Shadowing", f"trying it on copies of real requests, where {evidence.progress}")
    if report and report.trial == state.id and report.pending:
        return Wait("Shadowing", "waiting for its answers to the last copies")
    return None


def explained(desired: DesiredState, failure: Failure) -> Failure:
    """A crash's message would quote Triton's log, and so whatever the candidate has printed of a client's request."""
    if desired.rollout.phase not in (Phase.TRYING, Phase.SHADOWING) or not desired.shadow.copied:
        return failure
    if failure.reason == "Crashed" and desired.rollout.phase is Phase.SHADOWING:
        pods = ", ".join(pod.name for pod in desired.selected)
        message = f"Triton exited on pod {pods} in the shadow trial. See `kubectl logs {pods} --previous`."
        return failure.replace(message=message)
    if failure.reason in (OUT_OF_MEMORY, "NoSpace") or "memory" in failure.message.lower():
        note = f"The shadow trial loads a second copy of {', '.join(sorted(desired.shadow.hidden))}"
        return failure.replace(message=f"{failure.message} {note}, unless rollout.shadow.exclude has them.")
    return failure


def plan_of(desired: DesiredState) -> ProxyPlan:
    rollout, trial = desired.rollout, _trial(desired)
    pods = sorted(desired.observed.pods, key=lambda pod: not desired.is_selected(pod))
    backends = [pod.address for pod in pods if pod.ready][:MAX_BACKENDS]
    order = ProxyOrder(backends=backends, trial=trial, may_end=not (trial or desired.observed.shadow.is_ready))
    if trial and rollout.attempt and rollout.last_good:
        return ProxyPlan(order, rollout.last_good.template, rollout.attempt.id)
    return ProxyPlan(order)


def _trial(desired: DesiredState) -> ShadowTrial | None:
    rollout, attempt, state = desired.rollout, desired.rollout.attempt, desired.rollout.status.rollout.shadow
    if not (attempt and attempt.phase is Phase.SHADOWING and state and rollout.last_good and rollout.candidate):
        return None
    if not (desired.selected and state.id == _trial_id(desired, attempt) and desired.observed.shadow.may_join):
        return None
    evidence, models = Evidence(desired, state.models), rollout.candidate.models
    if evidence.unsupported and not evidence.lacking:
        return None
    stateful = {model.name for model in models if model.parsed.HasField("sequence_batching")}
    shadowed = {
        model.name: ShadowedModel(
            loaded_as=hidden_name(attempt.revision, model.name),
            versions=shadow.changed_versions(model, old),
            serving_version=max(old.versions),
            limit=evidence.limit_of(model.name),
            has_sequences=bool(stateful & with_callees([model.name], models)),
            compare=evidence.policy.compare.get(model.name),
        )
        for model in models
        if model.name in desired.shadow.copied and (old := rollout.last_good.model(model.name))
    }
    streaming = shadow.streaming_models(rollout.last_good, desired.decoupled_models)
    ordered = [model.name for model in rollout.last_good.models if model.name not in streaming]
    address = desired.selected[0].address
    return ShadowTrial(id=state.id, address=address, models=shadowed, ordered=ordered, earlier=state.models)

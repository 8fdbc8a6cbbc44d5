"""What the operator would do with a spec. Its own state machine answers, so the two cannot disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from triton_operator.api.resource import InferenceModel
from triton_operator.api.sleep import SleepPhase
from triton_operator.api.status import Attempt, Failure, Phase
from triton_operator.cli.diff.sources import AssumedSources, assume
from triton_operator.cli.diff.stored_listings import restated
from triton_operator.revisions.method import surely_needs_new_pods
from triton_operator.revisions.review import describe
from triton_operator.revisions.revision import StoredRevision
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.phases import advance
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.recovery import recover
from triton_operator.rollout.resolving import start_rollout
from triton_operator.rollout.state import Rollout
from triton_operator.workloads.defaults import PodDefaults

_DEFAULTS = PodDefaults(agent_image="")  # They change neither a revision's id nor its method.


@dataclass(frozen=True)
class Forecast:
    """The state of the rollout once the operator has acted on a spec, before any pod has been changed."""

    before: Attempt | None
    rollout: Rollout
    assumed: AssumedSources | None = None
    refusal: Failure | None = None

    @property
    def keeps_attempt(self) -> bool:
        """Whether the rollout that is under way, or has failed, stays as it is."""
        return bool(self.before and self.rollout.attempt and self.rollout.attempt.id == self.before.id)


def forecast(
    resource: InferenceModel, revisions: Mapping[str, StoredRevision], pods: Sequence[Pod], now: float
) -> Forecast:
    """`resource` has the new spec and the present status. A suspended one is taken to be resumed."""
    resource, pods = _woken(resource, revisions, pods)
    # Without pods, a rollback ends at once. Without replicas, the next attempt waits before it lists the sources.
    waiting = ObservedState(_with_replicas(resource, 0), now, _DEFAULTS, revisions, [])
    rollout, before = advance(recover(Rollout.resume(waiting))).rollout, resource.status.rollout.attempt
    observed = replace(waiting, resource=_with_replicas(resource, resource.spec.replicas or 1), all_pods=pods)
    result = Forecast(before, replace(rollout, observed=observed))
    if rollout.phase is Phase.RESOLVING:
        return _resolved(result)
    failure = rollout.attempt.failure if rollout.attempt else None
    return result if result.keeps_attempt else replace(result, refusal=failure)


def _woken(
    resource: InferenceModel, revisions: Mapping[str, StoredRevision], pods: Sequence[Pod]
) -> tuple[InferenceModel, Sequence[Pod]]:
    """A sleeping resource starts its last good revision first, unless the change is sure to need new pods."""
    sleep, last_good = resource.status.sleep, revisions.get(resource.status.current_revision or "")
    if sleep is None or last_good is None or sleep.phase not in (SleepPhase.ASLEEP, SleepPhase.WAKING):
        return resource, pods
    for_change = (sleep.phase is SleepPhase.ASLEEP or sleep.for_change) and resource.spec.scale_to_zero is not None
    status = resource.status.replace(sleep=sleep.replace(phase=SleepPhase.AWAKE, for_change=for_change))
    if for_change and surely_needs_new_pods(resource.spec, last_good.revision):
        return resource.replace(status=status), []
    return resource.replace(status=status), [Pod("", last_good.revision.template.id, ready=True)]


def _with_replicas(resource: InferenceModel, replicas: int) -> InferenceModel:
    return resource.replace(spec=resource.spec.model_copy(update={"replicas": replicas, "suspend": False}))


def _resolved(result: Forecast) -> Forecast:
    observed, status = result.rollout.observed, result.rollout.status
    revisions = {key: replace(each, revision=restated(each.revision)) for key, each in observed.revisions.items()}
    rollout = replace(Rollout.resume(replace(observed, revisions=revisions)), status=status)

    # A failed revision may have files that have since been taken back.
    def trust(each: StoredRevision) -> tuple[bool, int, int]:
        return each.revision.id == status.current_revision, each.succeeded_as, each.number

    stored = [each.revision for each in sorted(observed.revisions.values(), key=trust, reverse=True)]
    assumed = assume(observed.spec, observed.offline_review, stored, rollout.to_restore)
    if errors := assumed.reviewed.errors:
        return Forecast(result.before, rollout, assumed, Failure(reason="InvalidSpec", message=describe(errors[0])))
    started = start_rollout(rollout, assumed.reviewed, assumed.listings)
    if isinstance(started, Failure):
        return Forecast(result.before, rollout, assumed, started)
    return Forecast(result.before, started, assumed)

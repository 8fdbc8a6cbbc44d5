"""What a decision has settled so far. It starts from the stored status, and ends up in the plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from triton_operator.api import names
from triton_operator.api.base import seconds
from triton_operator.api.resource import Spec
from triton_operator.api.sleep import ScaleToZero, SleepPhase
from triton_operator.api.status import Attempt, Phase, Status, WantedRevision
from triton_operator.autoscaling.meter import Meter
from triton_operator.revisions.method import surely_needs_new_pods
from triton_operator.revisions.revision import ResolvedModel, Revision, without_restarts
from triton_operator.rollout.activity import Activity
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.pod_status import NOT_SCHEDULED
from triton_operator.rollout.pods import Pod


@dataclass(frozen=True)
class Event:
    """A Kubernetes Event to post about the resource."""

    reason: str
    message: str
    warning: bool = False
    rollout_seconds: float | None = None  # set on the Event that ends an attempt
    restart_reason: str = ""  # set on the Event about a restart by a watchdog
    wake_seconds: float | None = None  # set on the Event that ends a wake


@dataclass(frozen=True)
class Rollout:
    """A resource's rollout state during one decision. Each transition returns a changed copy."""

    observed: ObservedState
    status: Status
    revisions: Mapping[str, Revision]  # the stored ones, and a candidate that has just been resolved
    meter: Meter
    activity: Activity
    events: tuple[Event, ...] = ()

    @classmethod
    def resume(cls, observed: ObservedState) -> Self:
        revisions = {key: stored.revision for key, stored in observed.revisions.items()}
        return cls(observed, observed.resource.status, revisions, observed.meter, Activity())

    @property
    def spec(self) -> Spec:
        return self.observed.spec

    @property
    def attempt(self) -> Attempt | None:
        return self.status.rollout.attempt

    @property
    def phase(self) -> Phase | None:
        return self.attempt.phase if self.attempt else None

    @property
    def advancing(self) -> bool:
        return self.phase in (Phase.RESOLVING, Phase.TRYING, Phase.SHADOWING, Phase.ROLLING)

    @property
    def idle(self) -> bool:
        return self.phase in (None, Phase.FAILED)

    @property
    def last_good(self) -> Revision | None:
        return self.revisions.get(self.status.current_revision)

    @property
    def wanted(self) -> WantedRevision | None:
        wanted = self.status.rollout.wanted
        return wanted if wanted and wanted.spec_id == self.observed.spec_id else None

    @property
    def update_revision(self) -> str:
        """The id of the revision to serve. A spec that has been served before asks for its latest good revision."""
        if self.wanted:
            return self.wanted.revision
        spec_id, good = self.observed.spec_id, filter(None, [self.last_good, *self.observed.good_revisions])
        return next((revision.id for revision in good if revision.spec_id == spec_id), spec_id)

    @property
    def is_refreshing(self) -> bool:
        """Whether the candidate comes from a refresh."""
        return self.wanted is not None and self.wanted.is_refresh

    @property
    def is_refresh_requested(self) -> bool:
        return self.observed.annotation(names.REFRESH) not in ("", self.status.rollout.refreshed)

    @property
    def candidate(self) -> Revision | None:
        """None until this attempt has resolved it, even if an earlier attempt has stored the same revision."""
        return self.revisions.get(self.attempt.revision) if self.attempt and self.attempt.resolved else None

    @property
    def to_restore(self) -> Revision | None:
        """The stored revision whose versions and files the candidate should get. Even a retried restart keeps them."""
        earlier = self.observed.served_before if self.attempt and not self.is_refreshing else None
        return earlier if self.attempt and (self.attempt.restores or earlier is self.last_good) else None

    @property
    def pinned_commits(self) -> dict[str, str]:
        """The commits at which to list the sources for that, by the keys of their locations."""
        restore = None if self.attempt and self.attempt.commits_are_gone else self.to_restore
        locations = (each for model in (restore.models if restore else ()) for each in model.artifact_spec.locations())
        return {location.key: location.commit for location in locations if location.commit}

    @property
    def goes_back_by(self) -> int:
        """1 if the candidate repeats the good revision before the last, 2 for the one before that, and 0 for none."""
        if (candidate := self.candidate) is None:
            return 0
        present = [self.last_good] if self.last_good else []
        earlier = without_restarts([*present, *self.observed.good_revisions])[len(present) :]
        alike = (
            each.has_models_of(candidate) and each.ignoring_restarts.shape == candidate.ignoring_restarts.shape
            for each in earlier
        )
        return next((number for number, is_alike in enumerate(alike, 1) if is_alike), 0)

    def is_new(self, model: ResolvedModel) -> bool:
        """A revert of one commit among several takes a model back to its earlier files, in a new revision."""
        old = self.last_good.model(model.name) if self.last_good else None
        if old and (old.basis, old.artifacts) == (model.basis, model.artifacts):
            return old.config != model.config
        earlier = filter(None, (revision.model(model.name) for revision in self.observed.good_revisions))
        return not any((each.basis, each.artifacts) == (model.basis, model.artifacts) for each in earlier)

    @property
    def is_promoted(self) -> bool:
        return self._is_requested(names.PROMOTE, self.status.rollout.promoted)

    @property
    def is_fully_promoted(self) -> bool:
        return self._is_requested(names.PROMOTE_FULL, self.status.rollout.promoted_fully)

    @property
    def is_retried(self) -> bool:
        return self._is_requested(names.RETRY, self.status.rollout.retried)

    def _is_requested(self, annotation: str, handled: str) -> bool:
        """Whether the annotation names the attempt's revision, and has not been acted on."""
        request = self.observed.annotation(annotation)
        return request != handled and self.attempt is not None and names.names_revision(request, self.attempt.revision)

    @property
    def in_place(self) -> bool:
        return bool(self.last_good and self.candidate and self.last_good.template.id == self.candidate.template.id)

    @property
    def method(self) -> str:
        """How the candidate reaches the pods, for messages."""
        assert self.candidate is not None
        return "in place" if self.in_place else f"on new pods, since {self.candidate.why}"

    @property
    def sleep_policy(self) -> ScaleToZero:
        """A resource whose policy was removed still has to wake."""
        return self.spec.scale_to_zero or ScaleToZero()

    @property
    def sleep_phase(self) -> SleepPhase:
        return self.status.sleep.phase if self.status.sleep else SleepPhase.AWAKE

    @property
    def awaits_wake(self) -> bool:
        """Whether it has no pod because it slept, and has not yet failed to get one."""
        sleep = self.status.sleep
        return sleep is not None and sleep.phase in (SleepPhase.ASLEEP, SleepPhase.WAKING) and not sleep.failure

    @property
    def wakes_on_candidate(self) -> bool:
        """A change that is sure to need new pods gets the only one, so it needs no second GPU."""
        sleep = self.status.sleep
        return bool(sleep and sleep.phase is SleepPhase.WAKING and sleep.for_change and self._needs_new_pods)

    @property
    def _needs_new_pods(self) -> bool:
        return self.last_good is not None and surely_needs_new_pods(self.spec, self.last_good)

    @property
    def min_replicas(self) -> int:
        """The spec's replicas, unless the resource is asleep, or has woken only for a change."""
        if self.sleep_phase is SleepPhase.ASLEEP:
            return 0
        return min(self.spec.replicas, 1) if self.status.sleep and self.status.sleep.for_change else self.spec.replicas

    @property
    def replicas(self) -> int:
        """The number of pods that there should be, with those that the autoscaler has added."""
        scaling = self.status.autoscaling
        return self.min_replicas and max(self.min_replicas, scaling.replicas if scaling else 0)

    @property
    def is_on_hold(self) -> bool:
        """An attempt needs pods. A resource wakes on its last good revision first, unless that cannot start."""
        if self.sleep_phase is not SleepPhase.WAKING or self.phase is not Phase.RESOLVING:
            return self.min_replicas == 0
        assert self.status.sleep is not None
        pods, since = self.observed.pods_of(self.last_good), self.status.sleep.starting_since
        is_slow = since is not None and self.observed.now > since + seconds(self.sleep_policy.wake_timeout)
        is_late = is_slow or (self._needs_new_pods and not self.awaits_wake)  # Any other change waits for a GPU.
        is_failing = any(pod.failure and pod.failure.reason not in NOT_SCHEDULED for pod in pods)
        lacks_files = any(each.permanent for pod in pods if pod.agent for each in pod.agent.failures.values())
        return not (self.wakes_on_candidate or is_late or is_failing or lacks_files)

    def instance_counts(self, pod: str = "") -> dict[str, int]:
        """The counts that the autoscaler has raised, by model. One pod gets new instances before the others."""
        return self.status.autoscaling.counts(pod if self.idle else "") if self.status.autoscaling else {}

    def has_assigned(self, pod: Pod) -> bool:
        """Whether the present attempt has given the pod a layout."""
        return self.attempt is not None and pod.assignment.attempt == self.attempt.id

    def was_listed_by(self, pod: Pod) -> bool:
        """Whether the pod was asked to list the sources for the present attempt."""
        return self.attempt is not None and pod.assignment.listing_request == self.attempt.id

    def answers_for(self, pod: Pod) -> bool:
        """Whether a failure of the pod is held against the candidate."""
        attempt = self.attempt if self.advancing else None
        return attempt is not None and self.has_assigned(pod) and pod.run not in attempt.excused

    def has_inherited(self, pod: Pod) -> bool:
        """Whether an earlier attempt's candidate may have broken the pod, or its Triton was down before this one."""
        began = (self.attempt and self.attempt.started_at) or 0
        was_down = bool(pod.failure and pod.last_exit and pod.agent and pod.agent.boot) and pod.failing_since <= began
        return (bool(pod.assignment.attempt) or was_down) and not self.has_assigned(pod)

    def with_status(self, **changes: object) -> Self:
        return replace(self, status=self.status.replace(**changes))

    def with_state(self, **changes: object) -> Self:
        return self.with_status(rollout=self.status.rollout.replace(**changes))

    def with_attempt(self, **changes: object) -> Self:
        assert self.attempt is not None
        return self.with_state(attempt=self.attempt.replace(**changes))

    def with_event(self, reason: str, message: str, *, warning: bool = False, ends_attempt: bool = False) -> Self:
        since = self.attempt.started_at if self.attempt and ends_attempt else None
        seconds = None if since is None else max(self.observed.now - since, 0)
        return replace(self, events=(*self.events, Event(reason, message, warning, seconds)))

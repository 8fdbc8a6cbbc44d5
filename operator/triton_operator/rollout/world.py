"""Everything that one decision may look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from triton_operator.api.autoscaling import ScalingState
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.api.status import Attempt, Failure, Phase, RolloutState
from triton_operator.autoscaling.meter import Meter
from triton_operator.revisions.review import Review, review
from triton_operator.revisions.revision import Revision, revision_id
from triton_operator.rollout.pods import Pod
from triton_operator.workloads.template import AgentImage


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    warning: bool = False
    took: float | None = None  # how long the rollout that it ends has taken


@dataclass(frozen=True)
class World:
    resource: InferenceModel
    now: float
    agent: AgentImage
    revisions: Mapping[str, Revision]
    all_pods: tuple[Pod, ...]
    leading_since: float = 0.0  # time without an operator is not the rollout's fault
    obstacle: Failure | None = None  # something that stops all work, such as a name that is taken
    rejection: Failure | None = None  # the API server refused what the last plan asked for
    defect: Failure | None = None  # it refused something else, which is reported and stops nothing
    evictions: Mapping[str, Failure] = field(default_factory=dict)  # by the attempt that had picked the pod
    no_pods: Failure | None = None  # the Deployment cannot create pods
    meter: Meter = field(default_factory=Meter)
    events: tuple[Event, ...] = ()

    @property
    def spec(self) -> Spec:
        return self.resource.spec

    @property
    def state(self) -> RolloutState:
        return self.resource.status.rollout

    @property
    def attempt(self) -> Attempt | None:
        return self.state.attempt

    @property
    def phase(self) -> Phase | None:
        return self.attempt.phase if self.attempt else None

    @property
    def advancing(self) -> bool:
        return self.phase in (Phase.RESOLVING, Phase.TRYING, Phase.ROLLING)

    @property
    def at_rest(self) -> bool:
        return self.phase in (None, Phase.FAILED)

    @property
    def scaling(self) -> ScalingState | None:
        return self.resource.status.autoscaling

    @property
    def replicas(self) -> int:
        """With those that the autoscaler has added."""
        return self.spec.replicas and max(self.spec.replicas, self.scaling.replicas if self.scaling else 0)

    def counts(self, pod: str = "") -> dict[str, int]:
        return self.scaling.counts(pod if self.at_rest else "") if self.scaling else {}

    @property
    def frozen(self) -> bool:
        return self.spec.suspend or self.obstacle is not None

    @cached_property
    def wanted(self) -> str:
        return revision_id(self.spec)

    @cached_property
    def offline_review(self) -> Review:
        return review(self.spec, {}, hopeful=True)

    @property
    def good(self) -> Revision | None:
        return self.revisions.get(self.resource.status.current_revision)

    @property
    def candidate(self) -> Revision | None:
        """A record that an earlier attempt at the same revision left is not this attempt's."""
        return self.revisions.get(self.attempt.revision) if self.attempt and self.attempt.resolved else None

    @property
    def in_place(self) -> bool:
        return bool(self.good and self.candidate and self.good.template.id == self.candidate.template.id)

    @property
    def how(self) -> str:
        assert self.candidate is not None
        return "in place" if self.in_place else f"on new pods, since {self.candidate.why}"

    @cached_property
    def pods(self) -> list[Pod]:
        """Those that are not leaving."""
        return sorted((pod for pod in self.all_pods if pod.leaving_since is None), key=lambda pod: pod.name)

    def pods_of(self, revision: Revision | None) -> list[Pod]:
        return [pod for pod in self.pods if revision and pod.template == revision.template.id]

    def was_picked(self, pod: Pod) -> bool:
        return self.attempt is not None and pod.assignment.attempt == self.attempt.id

    def request(self, annotation: str) -> str:
        return self.resource.metadata.annotations.get(annotation, "")

    def with_status(self, **changes: object) -> "World":
        return replace(self, resource=self.resource.replace(status=self.resource.status.replace(**changes)))

    def with_state(self, **changes: object) -> "World":
        return self.with_status(rollout=self.state.replace(**changes))

    def with_attempt(self, **changes: object) -> "World":
        assert self.attempt is not None
        return self.with_state(attempt=self.attempt.replace(**changes))

    def noting(self, reason: str, message: str, *, warning: bool = False, ends_attempt: bool = False) -> "World":
        since = self.attempt.started_at if self.attempt and ends_attempt else None
        took = None if since is None else max(self.now - since, 0)
        return replace(self, events=(*self.events, Event(reason, message, warning, took)))

"""The autoscaler's input, and the decision that it builds from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from triton_operator.api.autoscaling import Autoscaling, ScaledModel, ScalingState
from triton_operator.api.base import seconds
from triton_operator.autoscaling.meter import Meter, Reading

Reason = Literal[
    "InstancesAdded", "InstancesRemoved", "InstancesDidNotHelp", "InstancesFailed", "PodsAdded", "PodsRemoved",
    "ScalingLimited",
]  # fmt: skip
RolloutMethod = Literal["", "in place", "on new pods"]  # empty while there is no rollout


@dataclass(frozen=True)
class PodReadings:
    """What the autoscaler knows about one pod."""

    name: str
    boot: str = ""
    readings: Mapping[str, Reading] = field(default_factory=dict)  # by model; empty unless it is ready and answers
    settled: bool = True  # it serves what it was last assigned
    starting: bool = False
    unschedulable: bool = False
    failures: Mapping[str, str] = field(default_factory=dict)  # by model: why it lacks the count that it should have


@dataclass(frozen=True)
class ScalingInput:
    """The settings and observations that one scaling decision depends on."""

    now: float
    spec: Autoscaling
    min_replicas: int
    revision: str
    configured: Mapping[str, int]  # each model's count in its config; 0 leaves it to Triton
    pods: Sequence[PodReadings]
    rollout: RolloutMethod = ""
    pod_is_terminating: bool = False
    fixed: frozenset[str] = frozenset()  # models whose instances could not be taken away again without harm

    @property
    def target(self) -> float:
        return seconds(self.spec.target_queue_time)

    @property
    def answering(self) -> list[PodReadings]:
        return [pod for pod in self.pods if pod.readings]

    def served_counts(self, model: str) -> set[int]:
        return {pod.readings[model].count for pod in self.pods if model in pod.readings}


@dataclass(frozen=True)
class ScalingDecision:
    """The autoscaler's state, meter and Events so far. Each step returns a changed copy."""

    inputs: ScalingInput
    state: ScalingState
    meter: Meter
    events: tuple[tuple[Reason, str], ...] = ()

    @property
    def scale_down_delay(self) -> float:
        return seconds(self.inputs.spec.scale_down_after) * self.state.patience

    @property
    def replicas(self) -> int:
        return max(self.inputs.min_replicas, self.state.replicas)

    def scaled(self, model: str) -> ScaledModel:
        count = self.inputs.configured.get(model) or min(self.inputs.served_counts(model), default=1)
        return self.state.models.get(model) or ScaledModel(instances=count, least=count)

    def with_state(self, **changes: object) -> Self:
        return replace(self, state=self.state.replace(**changes))

    def with_model(self, model: str, **changes: object) -> Self:
        return self.with_state(models=self.state.models | {model: self.scaled(model).replace(**changes)})

    def with_replicas(self, count: int) -> Self:
        return self.with_state(replicas=count if count > self.inputs.min_replicas else 0)

    def with_event(self, reason: Reason, message: str) -> Self:
        return replace(self.with_state(message=message), events=(*self.events, (reason, message)))

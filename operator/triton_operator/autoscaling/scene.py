"""What the policy may look at, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from triton_operator.api.autoscaling import Autoscaling, ScaledModel, ScalingState
from triton_operator.api.base import seconds
from triton_operator.autoscaling.meter import Meter, Reading

Reason = Literal[
    "InstancesAdded", "InstancesRemoved", "InstancesDidNotHelp", "InstancesFailed", "PodsAdded", "PodsRemoved",
    "ScalingLimited",
]  # fmt: skip


@dataclass(frozen=True)
class Member:
    """A pod."""

    name: str
    boot: str = ""
    readings: Mapping[str, Reading] = field(default_factory=dict)  # none unless it is ready, and answers
    settled: bool = True  # it has all that it was last given
    starting: bool = False
    no_room: bool = False
    refusals: Mapping[str, str] = field(default_factory=dict)  # by model: why it lacks the count that it should have


@dataclass(frozen=True)
class Scene:
    now: float
    policy: Autoscaling
    state: ScalingState
    meter: Meter
    least_pods: int
    revision: str
    configured: Mapping[str, int]  # each model's count in its config; 0 leaves it to Triton
    members: Sequence[Member]
    rollout: Literal["", "in place", "on new pods"] = ""
    leaving: bool = False  # some pod is on its way out
    said: tuple[tuple[Reason, str], ...] = ()

    @property
    def target(self) -> float:
        return seconds(self.policy.target_queue_time)

    @property
    def wait(self) -> float:
        return seconds(self.policy.scale_down_after) * self.state.patience

    @property
    def pods(self) -> int:
        return max(self.least_pods, self.state.replicas)

    @property
    def answering(self) -> list[Member]:
        return [member for member in self.members if member.readings]

    def served(self, model: str) -> set[int]:
        return {member.readings[model].count for member in self.answering if model in member.readings}

    def scaled(self, model: str) -> ScaledModel:
        count = self.configured.get(model) or min(self.served(model), default=1)
        return self.state.models.get(model) or ScaledModel(instances=count, least=count)

    def with_state(self, **changes: object) -> "Scene":
        return replace(self, state=self.state.replace(**changes))

    def with_model(self, model: str, **changes: object) -> "Scene":
        return self.with_state(models=self.state.models | {model: self.scaled(model).replace(**changes)})

    def with_pods(self, count: int) -> "Scene":
        return self.with_state(replicas=count if count > self.least_pods else 0)

    def saying(self, reason: Reason, message: str) -> "Scene":
        return replace(self.with_state(message=message), said=(*self.said, (reason, message)))

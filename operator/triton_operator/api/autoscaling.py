"""`spec.autoscaling`, and the autoscaler's part of the status."""

from typing import Annotated

from pydantic import Field

from triton_operator.api.base import Duration, SchemaRecord, SpecRecord, Timestamp
from triton_operator.api.models import MAX_MODELS
from triton_operator.api.sleep import ScaleToZero


class Autoscaling(SpecRecord):
    """The limits and the target of the autoscaler."""

    target_queue_time: Duration = "10ms"
    """How long a request may wait for an instance, on average, beyond its batcher's own delay."""
    max_instances: dict[str, Annotated[int, Field(ge=1, le=256)]] = Field(default_factory=dict, max_length=MAX_MODELS)
    """For each model, the highest count of its first instance group. Other models scale only by adding pods."""
    max_replicas: int | None = Field(None, ge=1, le=10_000)
    """The highest number of pods. Without it, no pods are added to `replicas`."""
    scale_down_after: Duration = "2m"
    """How long fewer pods or instances must have been enough, before each step down."""
    scale_to_zero: ScaleToZero | None = None
    """Remove all pods while the models are idle, and start them again on a request. It needs no other field."""


class ScaledModel(SchemaRecord):
    """The autoscaler's record for one model."""

    instances: int
    """The count that every pod should have."""
    least: int
    """The count of the model's own config."""
    strain: float = 1
    """The share of the time that instances were busy, when the queue was last too long."""
    ceiling: int | None = None
    """The count beyond which instances did not help, or did not load."""
    ceiling_until: Timestamp | None = None
    """When more may be tried again."""


class ScaleUp(SchemaRecord):
    """An increase of one model's instance count that is still being tried."""

    model: str
    """The model."""
    before: int
    """Its count until now."""
    after: int
    """The count that is being tried."""
    pod: str
    """The pod that gets it first."""
    boot: str
    """That pod's run of Triton."""
    since: Timestamp
    """When that was decided."""
    execution_seconds: float
    """How long an execution took before; 0 if too few had ended."""
    request_seconds: float
    """The same time, shared among the requests of its batch."""


class ScalingState(SchemaRecord):
    """What the autoscaler has added, and why."""

    format: int = 1
    """The version of this record's format."""
    replicas: int = 0
    """How many pods there should be, while that is more than `spec.replicas`."""
    models: dict[str, ScaledModel] = Field(default_factory=dict)
    """The models whose queues have been too long."""
    growth: ScaleUp | None = None
    """Added instances that have yet to load everywhere, and to prove that they help."""
    revision: str = ""
    """The revision that the ceilings were found on."""
    patience: int = 1
    """The factor on `scaleDownAfter`. It doubles when a step down has to be undone soon."""
    shrank_at: Timestamp | None = None
    """When the last step down was, if none up has followed."""
    message: str = ""
    """The last decision, and its reason."""
    limited: str = ""
    """Why nothing is added, while a queue is too long all the same."""

    def counts(self, pod: str = "") -> dict[str, int]:
        """The instance counts that are higher than those in the configs, for one pod."""
        counts = {name: each.instances for name, each in self.models.items() if each.instances > each.least}
        return counts | ({self.growth.model: self.growth.after} if self.growth and self.growth.pod == pod else {})

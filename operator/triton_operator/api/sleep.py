"""`spec.autoscaling.scaleToZero`, and its part of the status."""

from enum import StrEnum

from triton_operator.api.base import Duration, SchemaRecord, SpecRecord, Timestamp


class ScaleToZero(SpecRecord):
    """When the pods are removed, and how long a request waits for them to come back."""

    idle_after: Duration = "15m"
    """How long there must have been no inference, and no open stream or sequence."""
    wake_timeout: Duration = "5m"
    """How long a request is held while the pods start. After that it is refused, with the cause."""


class SleepPhase(StrEnum):
    """The activator is in the Service in every phase but the first."""

    AWAKE = "Awake"
    FALLING_ASLEEP = "FallingAsleep"
    ASLEEP = "Asleep"
    WAKING = "Waking"


class SleepState(SchemaRecord):
    """Whether the resource is asleep, and what its sleeps have saved."""

    format: int = 1
    """The version of this record's format."""
    phase: SleepPhase = SleepPhase.AWAKE
    """Awake, FallingAsleep, Asleep or Waking."""
    since: Timestamp
    """When that phase began."""
    port: int
    """The activator's HTTP port for this resource. Its gRPC port is the next one."""
    watched_since: Timestamp
    """The activators report whether they have had a request since this time."""
    diverted_at: Timestamp | None = None
    """Since when the Service has led only to the activator, although the pods still run."""
    freed_at: Timestamp | None = None
    """When the last pod had gone."""
    starting_since: Timestamp | None = None
    """Since when a change has waited for a pod that is starting on the last good revision."""
    was_asleep: bool = False
    """Whether the pods are starting. If not, a request arrived before they were removed."""
    for_change: bool = False
    """Whether one pod runs only to roll out a change."""
    blocked: str = ""
    """Why it does not fall asleep."""
    failure: str = ""
    """Why it has not woken within `wakeTimeout`."""
    wakes: int = 0
    """How often it has woken."""
    last_wake_seconds: float | None = None
    """How long the last wake took, until a pod was ready."""
    gpus: float = 0
    """The GPUs that its pods had when it last fell asleep."""
    gpu_seconds: float = 0
    """The GPU time that the earlier sleeps have saved."""

    def gpu_seconds_saved(self, now: float) -> float:
        return self.gpu_seconds + (0 if self.freed_at is None else self.gpus * max(now - self.freed_at, 0))

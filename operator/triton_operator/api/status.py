"""`status`: what the servers said, and the rollout's state, from which any leader can resume."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from triton_operator.api.autoscaling import ScalingState
from triton_operator.api.base import SchemaRecord, Timestamp, timestamp
from triton_operator.api.shadow import ShadowState
from triton_operator.api.sleep import SleepState

FORMAT = 1  # of `status.rollout`, `status.autoscaling` and `status.sleep`


class Condition(SchemaRecord):
    """A standard Kubernetes status condition."""

    type: str
    """Ready, Available, Reconciling, Stalled, Paused, Suspended, SourceChanged, ModelStuck or AgentOutdated."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition is true."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in full, with the fix where there is one."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""
    observed_generation: int
    """The generation that this is about."""


class Phase(StrEnum):
    """How far a rollout has come."""

    RESOLVING = "Resolving"
    TRYING = "Trying"
    SHADOWING = "Shadowing"
    ROLLING = "Rolling"
    ROLLING_BACK = "RollingBack"
    FAILED = "Failed"


class Failure(SchemaRecord):
    """Why a rollout failed."""

    reason: str
    """The kind of failure, in one word."""
    message: str
    """What failed, why, and how to fix it."""


class Counters(SchemaRecord):
    """Triton's request counters for one model on one pod."""

    pod: str
    """The pod."""
    model: str
    """The model."""
    successes: int = 0
    """Requests answered."""
    failures: int = 0
    """Requests that Triton counted as failed."""
    nanoseconds: int = 0
    """The time that the answered requests took, together."""


class Attempt(SchemaRecord):
    """One rollout of one revision. A retry is a new attempt."""

    id: str
    """Distinguishes this attempt from others at the same revision."""
    revision: str
    """The candidate."""
    intent: str
    """A digest of the models, server and rollout settings. A change to it repeats a failed rollout."""
    checks: str
    """A digest of the checks. If they change, the attempt starts over."""
    phase: Phase = Phase.RESOLVING
    """How far the attempt has come."""
    resolved: bool = False
    """Whether the candidate's versions and files have been pinned, in a ControllerRevision."""
    in_place: bool = False
    """Whether the running pods take the change, in steps."""
    step: int = 0
    """The current step, from 0."""
    holding_since: Timestamp | None = None
    """Since when all of the step's pods have served the candidate, or its shadow trial has run."""
    started_at: Timestamp | None = None
    """When the operator first saw the change."""
    progressed_at: Timestamp
    """When the rollout last made progress."""
    progress: str = ""
    """A digest of the phase, the step and the pods at that time."""
    work: int = 0
    """The most work that those pods have done. Doing the same work again is not progress."""
    restores: bool = False
    """Whether the candidate gets the versions and files of the stored good revision with the same spec."""
    recovers: bool = False
    """Whether the attempt only brings the last good revision back, after the status was lost."""
    commits_are_gone: bool = False
    """Whether the sources could not be listed at that revision's commits, and are listed as they are now."""
    excused: list[str] = Field(default_factory=list)
    """The runs of Triton that crashed or hung, and whose failure is not held against the candidate."""
    before: list[Counters] = Field(default_factory=list)
    """Some pods' counters before the rollout, for when no pod is left to compare with."""
    baseline: list[Counters] = Field(default_factory=list)
    """Some pods' counters when the step's hold, or the shadow trial, began."""
    failure: Failure | None = None
    """What went wrong."""


class FailedRollout(Failure):
    """When and where a rollout failed, which is how `tritonctl logs --failed` finds its logs."""

    revision: str
    """The candidate."""
    started_at: Timestamp | None = None
    """When the operator first saw the change."""
    ended_at: Timestamp | None = None
    """When the rollback ended."""
    pods: list[str] = Field(default_factory=list)
    """Some of the pods that took part. The one that failed comes first."""


class KeptRevision(SchemaRecord):
    """A replaced revision whose versions stay loaded for a while."""

    revision: str
    """The replaced revision."""
    until: Timestamp
    """When its versions are unloaded."""


class WantedRevision(SchemaRecord):
    """A revision that has other files than the spec had before, and therefore an id of its own."""

    spec_id: str
    """A digest of the spec that it is for."""
    revision: str
    """The revision."""
    is_refresh: bool = False
    """Whether a refresh found the files. They are then never replaced by those of an earlier revision."""


class RolloutState(SchemaRecord):
    """What the operator must remember about rollouts across a restart."""

    format: int = FORMAT
    """The version of this record's format."""
    attempt: Attempt | None = None
    """The rollout that is under way, or that failed."""
    last_failure: FailedRollout | None = None
    """The last rollout that failed, even if others have succeeded since."""
    shadow: ShadowState | None = None
    """The shadow trial of the latest rollout."""
    keeping: list[KeptRevision] = Field(default_factory=list)
    """Old versions that stay loaded because of `keepOldVersion`."""
    recovered: bool = False
    """Whether `currentRevision` was found in the stored revisions, and no rollout has succeeded since."""
    promoted: str = ""
    """The value of the promote annotation that was last acted on."""
    promoted_fully: str = ""
    """The value of the promote-full annotation that was last acted on."""
    retried: str = ""
    """The value of the retry annotation that was last acted on."""
    refreshed: str | None = None
    """The value of the refresh annotation that was last acted on."""
    refresh_failure: Failure | None = None
    """Why the last refresh could not list the sources."""
    wanted: WantedRevision | None = None
    """The revision to roll out, if the spec alone does not say."""


class ModelStatus(SchemaRecord):
    """What the pods serve of one model."""

    versions: list[int]
    """The versions that are ready on any pod."""
    instances: int
    """The instances of each version on a pod; where pods differ, the fewest. An ensemble has none."""


class Endpoints(SchemaRecord):
    """The addresses of the Service. An adopted Service may lack some."""

    http: str | None = None
    """Host and port for HTTP."""
    grpc: str | None = None
    """Host and port for gRPC."""
    metrics: str | None = None
    """Host and port for Prometheus metrics."""


class PrinterColumns(SchemaRecord):
    """Texts for the columns of `kubectl get`."""

    models: str
    """Each model with its versions."""
    pods: str
    """Ready pods out of those wanted."""


class StatusWithConditions(SchemaRecord):
    """The status fields that both kinds of resource have."""

    observed_generation: int = -1
    """The generation that this status is about; -1 until the operator has seen the resource."""
    conditions: list[Condition] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """The resource's health, in the form that kubectl, Helm and Flux read."""

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def is_true(self, kind: str) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"

    def next_condition(
        self, kind: str, true: bool, reason: str, message: str, generation: int, now: float
    ) -> Condition:
        """A condition for the next status. It keeps its transition time unless its status changes."""
        old = self.condition(kind)
        since = old.last_transition_time if old and self.is_true(kind) == true else timestamp(now, "seconds")
        return Condition(
            type=kind,
            status="True" if true else "False",
            reason=reason,
            message=message,
            last_transition_time=since,
            observed_generation=generation,
        )


class Status(StatusWithConditions):
    """The `status` of an InferenceModel."""

    replicas: int = 0
    """The number of pods, apart from those that are terminating."""
    ready_replicas: int = 0
    """Pods that take traffic."""
    updated_replicas: int = 0
    """Pods that serve `updateRevision`."""
    selector: str = ""
    """The pods' label selector, for autoscalers."""
    original_uid: str | None = None
    """After a restore from a backup, the uid that the resource had before. Its pods keep that in their label."""
    current_revision: str = ""
    """The last good revision, on which every server starts."""
    update_revision: str = ""
    """The revision that the spec asks for, or that a refresh has found."""
    models: dict[str, ModelStatus] = Field(default_factory=dict)
    """What the servers say that they serve."""
    service_name: str | None = None
    """The Service that leads to the pods."""
    endpoints: Endpoints | None = None
    """Where clients in the cluster reach the models."""
    summary: PrinterColumns | None = None
    """The columns of `kubectl get`."""
    autoscaling: ScalingState | None = None
    """What the autoscaler has added, and why."""
    sleep: SleepState | None = None
    """Under `scaleToZero`, whether it is asleep, and what that has saved."""
    rollout: RolloutState = RolloutState()
    """The operator's own record, from which it resumes after a restart."""

"""The result of a diff, which is also its JSON. Every value in it has been redacted."""

from typing import Any, Literal

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.api.status import Failure


class FieldChange(Record):
    """A field of the spec or of a config. A side that does not have the field is left out."""

    field: str
    old: Any = None
    new: Any = None
    effect: Literal["models", "podTemplate", "live"] | None = None  # of a field of the spec


class FileChange(Record):
    """A file in a model's folder. A `*` stands for files that only a pod can list."""

    path: str
    change: Literal["added", "removed", "changed"]


class ModelChange(Record):
    """How a model differs from the last good revision. Versions that only a pod can find are left out."""

    name: str
    change: Literal["added", "removed", "source", "reloaded", "versions", "instances", "callees"]
    old_versions: list[int] | None = None
    new_versions: list[int] | None = None
    files: list[FileChange] = Field(default_factory=list)
    config: list[FieldChange] = Field(default_factory=list)
    is_ensemble: bool = False
    changed_callees: list[str] = Field(default_factory=list)  # also those that it calls through other models


class TrialModel(Record):
    """A model that the trial sends requests to."""

    name: str
    checks: list[str]
    warmups: list[str]


class PlannedShadow(Record):
    """The shadow trial. The rollout pauses for the models that cannot be shadowed."""

    requests: int
    models: list[str]  # the changed ones that are compared
    unsupported: dict[str, str]  # with the causes
    excluded: list[str]


class PlannedStep(Record):
    """A step, as the rollout takes it."""

    pods: int
    hold: str
    pause: bool


class PlannedRollout(Record):
    """The rollout that starts, or that goes on."""

    revision: str
    last_good_revision: str | None
    is_under_way: bool
    method: Literal["InPlace", "NewPods"]
    why: str
    returns_by: int  # 1 for a return to the good revision before the last, and 0 for no return
    models: list[ModelChange]
    trial: list[TrialModel] | None  # A trial without models only loads them.
    shadow: PlannedShadow | None = None
    steps: list[PlannedStep]
    analysed_models: list[str]
    replicas: int
    max_surge: int | str | None = None  # only on new pods
    max_unavailable: int | str | None = None


class ResourceDiff(Record):
    """What applying one InferenceModel would do."""

    name: str
    namespace: str | None
    action: Literal["create", "update", "none", "absent"]  # `absent`: only the baseline has it
    changes: list[FieldChange] = Field(default_factory=list)
    rollout: PlannedRollout | None = None
    refusal: Failure | None = None  # The resource would stall with this reason.
    notes: list[str] = Field(default_factory=list)
    assumptions: list[str] = Field(default_factory=list)

    @property
    def changed(self) -> bool:
        return self.action != "none"

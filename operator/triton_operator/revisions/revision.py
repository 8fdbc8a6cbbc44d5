"""A revision: everything that decides a pod's answers, as stored in a ControllerRevision."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from triton_operator import modelconfig
from triton_operator.api.base import Json, Record, digest
from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import Spec
from triton_operator.protocol.contents import ArtifactSpec
from triton_operator.protocol.locations import queries_of
from triton_operator.workloads.template import PodTemplate, pod_settings

FORMAT = 1


class ResolvedModel(Record):
    """A model whose versions and files are pinned."""

    name: str
    config: str  # the config.pbtxt that Triton reads
    marker: str
    basis: str  # a digest of what all its versions share, apart from their instances
    artifacts: dict[str, str] = Field(alias="parts")
    artifact_spec: ArtifactSpec = Field(alias="recipe")
    calls: list[str] = Field(default_factory=list)  # ensemble members, and BLS callees

    @cached_property
    def parsed(self) -> modelconfig.ModelConfig:
        return modelconfig.parse(self.config)

    @property
    def versions(self) -> list[int]:
        return list(self.parsed.version_policy.specific.versions)

    @property
    def members(self) -> list[str]:
        return [step.model_name for step in self.parsed.ensemble_scheduling.step]

    def loads_like(self, other: "ResolvedModel | None") -> bool:
        """Whether going from one to the other runs no new code: at most, the instances differ."""
        return other is not None and (self.marker, self.artifacts) == (other.marker, other.artifacts)


class Revision(Record):
    """The pinned models and the pod template of one spec."""

    format: int = FORMAT
    id: str
    spec: Json  # `models`, `server` and `rollout.drain` as they were written, for undoing
    models: list[ResolvedModel]  # each after those that it calls
    template: PodTemplate
    why: str  # why it was rolled out in place, or on new pods

    def model(self, name: str) -> ResolvedModel | None:
        return next((model for model in self.models if model.name == name), None)

    def texts(self) -> dict[str, str]:
        """The inline files, by their keys in the ConfigMap."""
        return {
            key: self.spec["models"][model.name]["files"][path]["inline"]
            for model in self.models
            for path, key in model.artifact_spec.texts.items()
        }

    @cached_property
    def queries(self) -> dict[str, str]:
        return queries_of(ModelSpec.model_validate(model, extra="ignore") for model in self.spec["models"].values())

    def summary(self) -> str:
        return " ".join(f"{model.name}:{','.join(map(str, model.versions))}" for model in self.models)


@dataclass(frozen=True)
class StoredRevision:
    """A revision with the number and the annotations of its ControllerRevision."""

    revision: Revision
    number: int
    annotations: Mapping[str, str]


def revision_id(spec: Spec) -> str:
    """A digest of the models and the pod settings. Checks, replicas and the agent's image do not count."""
    models = {name: model.dump() | {"checks": None} for name, model in spec.models.items()}
    return digest([models, pod_settings(spec)])


def checks_id(spec: Spec) -> str:
    return digest({name: [check.dump() for check in model.checks] for name, model in spec.models.items()})


def intent(spec: Spec) -> str:
    """A digest of the settings whose change repeats a failed rollout. Scaling does not."""
    return digest([revision_id(spec), checks_id(spec), spec.rollout.dump()])

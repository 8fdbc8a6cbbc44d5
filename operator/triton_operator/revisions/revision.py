"""A revision: everything that decides a pod's answers, as stored in a ControllerRevision."""

import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json, Record, digest
from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import Spec
from triton_operator.modelconfig.rules.view import FILE_BACKENDS, PLATFORM_BACKENDS
from triton_operator.protocol.contents import ArtifactSpec
from triton_operator.protocol.engines import VLLM
from triton_operator.protocol.locations import queries_of
from triton_operator.revisions import llms
from triton_operator.revisions.cancellation import with_cancellation
from triton_operator.workloads.merge import merge
from triton_operator.workloads.template import PodTemplate, pod_settings, shape_of

FORMAT = 1
CPU_BACKENDS = ("openvino",)


class ResolvedModel(Record):
    """A model whose versions and files are pinned."""

    name: str
    config: str  # the config.pbtxt that Triton reads
    marker: str
    basis: str  # a digest of what all its versions share, apart from their instances
    artifacts: dict[str, str] = Field(alias="parts")
    artifact_spec: ArtifactSpec = Field(alias="recipe")
    calls: list[str] = Field(default_factory=list)  # ensemble members, and BLS callees
    files: dict[str, str] | None = None  # a digest of each file from a source, to name those that change
    imports: str | None = None  # the LLM engine that its code imports
    unloads: bool | None = None  # its code unloads other models, which it may do whenever an instance ends

    @cached_property
    def parsed(self) -> modelconfig.ModelConfig:
        return modelconfig.parse(self.config)

    @property
    def versions(self) -> list[int]:
        return list(self.parsed.version_policy.specific.versions)

    @cached_property
    def members(self) -> list[str]:
        return list(dict.fromkeys(step.model_name for step in self.parsed.ensemble_scheduling.step))

    @property
    def is_bls(self) -> bool:
        return bool(self.calls and not self.members)

    @property
    def backend(self) -> str:
        """As the config names it, or as Triton would guess it from the files that are known."""
        config, paths = self.parsed, [*(self.files or ()), *self.artifact_spec.files]
        files = [config.default_model_filename] if config.default_model_filename else {*"/".join(paths).split("/")}
        by_file = next((backend for file, backend in FILE_BACKENDS.items() if file in files), "python")
        return str(config.backend or PLATFORM_BACKENDS.get(config.platform, by_file))

    @property
    def can_call(self) -> bool:
        """A script that lies beside an ONNX model may name other models too, but never runs."""
        runs_code = self.backend == "python" or self.parsed.runtime or self.backend not in FILE_BACKENDS.values()
        return bool(self.is_bls and runs_code)

    @cached_property
    def engine(self) -> str | None:
        return llms.engine_of(self.parsed, [self.imports] if self.imports else [])

    @property
    def is_llm(self) -> bool:
        """Such a model fills the GPU's memory."""
        return self.engine is not None

    @property
    def is_decoupled(self) -> bool:
        """As far as its config says. A model's code can also make it so, and vLLM's does."""
        return self.parsed.model_transaction_policy.decoupled or self.is_llm

    @property
    def may_fall_back_to_cpu(self) -> bool:
        """Where the config leaves the kind open, Triton takes the CPU if it finds no GPU, and reports nothing."""
        groups = self.parsed.instance_group
        is_open = not groups or any(group.kind == group.KIND_AUTO and not group.gpus for group in groups)
        return is_open and not self.members and self.parsed.backend not in CPU_BACKENDS

    @property
    def can_reload(self) -> bool:
        """Whether a second copy can take over from the one that serves."""
        return not (self.is_llm or self.parsed.HasField("sequence_batching"))

    @cached_property
    def unmarked(self) -> modelconfig.ModelConfig:
        config = deepcopy(self.parsed)
        config.parameters.pop(names.MARKER)
        return config

    @cached_property
    def plain_config(self) -> modelconfig.ModelConfig:
        """The config in a form that is equal for equal specs and sources, whichever rollout resolved it."""
        return with_cancellation(llms.with_health_check(self.unmarked) if self.engine == VLLM else self.unmarked)

    def loads_like(self, other: "ResolvedModel | None") -> bool:
        """Whether going from one to the other runs no new code: at most, the instances differ."""
        return other is not None and (self.marker, self.artifacts) == (other.marker, other.artifacts)


class SpecIds(NamedTuple):
    """The digests of a spec, and of its pod settings."""

    revision: str
    shape: str

    @staticmethod
    def ignoring_restarts(spec: Spec) -> "SpecIds":
        """`tritonctl rollout restart` sets an annotation of the pods, which changes nothing that they serve."""
        pod_template = merge(spec.server.pod_template, {"metadata": {"annotations": {names.RESTARTED_AT: ""}}})
        plain = spec.model_copy(update={"server": spec.server.model_copy(update={"pod_template": pod_template})})
        return SpecIds(revision_id(plain), shape_of(plain))


class Revision(Record):
    """The pinned models and the pod template of one spec.

    A field that is added here, or to anything in here, must default to None. A ControllerRevision's data cannot
    change, so an older one must be written back exactly as it was read.
    """

    format: int = FORMAT
    id: str
    spec: Json  # `models`, `server` and `rollout.drain` as they were written, for undoing
    models: list[ResolvedModel]  # each after those that it calls
    template: PodTemplate
    why: str  # why it was rolled out in place, or on new pods
    source_changes: str | None = None  # files that had changed in their sources, which the spec did not ask for
    of_spec: str | None = None  # the digest of its spec, if that is not its id: one spec can have had several files

    @property
    def spec_id(self) -> str:
        return self.of_spec or self.id

    def with_id(self, revision: str) -> "Revision":
        return self.replace(id=revision, of_spec=None if revision == self.spec_id else self.spec_id)

    def model(self, name: str) -> ResolvedModel | None:
        return next((model for model in self.models if model.name == name), None)

    def has_models_of(self, other: "Revision") -> bool:
        """Whether the two have the same models, with the same files and configs."""
        return len(self.models) == len(other.models) and all(
            (same := other.model(model.name))
            and model.artifacts == same.artifacts
            and (model.config == same.config or model.plain_config == same.plain_config)
            for model in self.models
        )

    @cached_property
    def ignoring_restarts(self) -> "SpecIds":
        return SpecIds.ignoring_restarts(Spec.model_validate(self.spec, extra="ignore"))

    def is_restart_of(self, other: "Revision") -> bool:
        """Whether the two differ at most by a restart."""
        return self.ignoring_restarts == other.ignoring_restarts and self.has_models_of(other)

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

    @property
    def source_changes_note(self) -> str:
        """A sentence to append to a message, or nothing."""
        return f" It includes files that had changed in their source: {self.source_changes}." * bool(
            self.source_changes
        )

    def __str__(self) -> str:
        return f"revision {self.id} ({self.summary()})"

    def summary(self) -> str:
        return " ".join(f"{model.name}:{','.join(map(str, model.versions))}" for model in self.models)


@dataclass(frozen=True)
class StoredRevision:
    """A revision with the number and the annotations of its ControllerRevision."""

    revision: Revision
    number: int
    annotations: Mapping[str, str]

    @property
    def succeeded_as(self) -> int:
        """Its number when it last succeeded, which orders the good revisions. It is 0 if it never has."""
        if self.annotations.get(names.OUTCOME) == "Succeeded":
            return self.number
        earlier = self.annotations.get(names.SUCCEEDED_AS, "")
        return int(earlier) if re.fullmatch("[0-9]{1,18}", earlier) else 0


def without_restarts(revisions: Iterable[Revision]) -> list[Revision]:
    """The first of each set of revisions that differ only by restarts."""
    distinct: list[Revision] = []
    for revision in revisions:
        if not any(map(revision.is_restart_of, distinct)):
            distinct.append(revision)
    return distinct


def is_backup(controller_revision: Json) -> bool:
    return bool(controller_revision["metadata"]["name"].endswith(names.BACKUP))


def revision_id(spec: Spec) -> str:
    """A digest of the models and the pod settings. Checks, replicas and the agent's image do not count."""
    models = {name: model.dump() | {"checks": None} for name, model in spec.models.items()}
    return digest([models, pod_settings(spec)])


def checks_id(spec: Spec) -> str:
    return digest({name: [check.dump() for check in model.checks] for name, model in spec.models.items()})


def intent(spec: Spec) -> str:
    """A digest of the settings whose change repeats a failed rollout. Scaling does not."""
    return digest([revision_id(spec), checks_id(spec), spec.rollout.dump()])

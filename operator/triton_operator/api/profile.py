"""The InferenceProfile resource."""

from pydantic import Field

from triton_operator.api.base import Anything, Duration, Opaque, Record, SchemaRecord, SpecRecord, rule
from triton_operator.api.resource import RESOURCE_NAME, Metadata
from triton_operator.api.status import StatusWithConditions

PROFILE_NAME = r"^[a-z0-9]([-a-z0-9]{0,53}[a-z0-9])?$"
PROFILE_NAME_RULE = "the name also names a Job: use at most 55 lower-case letters, digits and '-'"
MAX_CONFIG_LENGTH = 64 * 1024
MAX_INPUT_BYTES = 512 * 1024


class ModelRef(SpecRecord):
    name: str = Field(pattern=RESOURCE_NAME, max_length=63)
    """Its name."""


class ProfilerResources(SpecRecord):
    """The resources of the container that generates the load."""

    limits: dict[str, Anything] = Field(default_factory=dict)
    """The most that it may use."""
    requests: dict[str, Anything] = Field(default_factory=dict)
    """What is reserved for it."""


class ProfileSpec(SpecRecord):
    """What an InferenceProfile measures."""

    model_config = rule("self == oldSelf", "a profile runs once; to run another, create another")

    model_ref: ModelRef
    """An InferenceModel in this namespace. Its last good revision is measured, in a pod like its own."""
    analyzer_config: str = Field("", max_length=MAX_CONFIG_LENGTH)
    """A Triton Model Analyzer config, as it is. Without one, each model is tuned for throughput."""
    input_data: dict[str, str] = Field(default_factory=dict, max_length=64)
    """The text of the JSON files that `input-data` names, by those names. At most 512 KiB in all."""
    cpu: bool = False
    """Treat KIND_GPU as KIND_CPU. This happens anyway if the InferenceModel asks for no GPU."""
    resources: ProfilerResources = ProfilerResources()
    """Resources of the profiler's container, in place of the chart's `profiler.resources`."""
    timeout: Duration = "6h"
    """How long the Job may take, waiting for a node included."""


class TunedModel(SchemaRecord):
    """The best config that was found for one model, and its measurement."""

    config: Opaque
    """An overlay for `spec.models.NAME.config` of the InferenceModel. It leaves out the version."""
    variant: str
    """The name of the best variant. An ensemble's member has that of its ensemble."""
    concurrency: int | None = None
    """Requests in flight, when it was measured."""
    request_rate: float | None = None
    """Requests a second, if it was measured at a rate and not at a concurrency."""
    throughput: float
    """Inferences a second, on one pod."""
    latency_p99_ms: float
    """The latency within which 99% of the requests were answered."""


class ProfileStatus(StatusWithConditions):
    """The progress and the results of an InferenceProfile."""

    revision: str | None = None
    """The revision of the InferenceModel that is measured."""
    job: str | None = None
    """The Job, once it has been made."""
    models: dict[str, TunedModel] = Field(default_factory=dict)
    """The best config for each model."""
    results: str | None = None
    """The ConfigMap with every measurement, which `tritonctl profile --from` reads."""

    @property
    def has_ended(self) -> bool:
        return self.is_true("Ready") or self.is_true("Stalled")

    @property
    def reason(self) -> str:
        return next((each.reason for each in self.conditions if each.type == "Ready"), "")

    @property
    def message(self) -> str:
        return next((each.message for each in self.conditions if each.type == "Ready"), "")


class InferenceProfile(Record):
    """One search for the best config of an InferenceModel's models, on a server of its own."""

    metadata: Metadata
    spec: ProfileSpec
    status: ProfileStatus = ProfileStatus()

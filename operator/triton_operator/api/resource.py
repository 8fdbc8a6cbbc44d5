"""The InferenceModel resource."""

from pydantic import Field

from triton_operator.api.autoscaling import Autoscaling
from triton_operator.api.base import Record, SpecRecord, cel, rule
from triton_operator.api.models import MAX_MODELS, MODEL_NAME, ModelSpec
from triton_operator.api.rollout import RolloutSpec
from triton_operator.api.server import ServerSpec
from triton_operator.api.service import SERVICE_NAME, ServiceSpec
from triton_operator.api.sleep import ScaleToZero
from triton_operator.api.status import Status

RESOURCE_NAME = SERVICE_NAME
RESOURCE_NAME_RULE = (
    "the name also names a Service: use at most 63 lower-case letters, digits and '-', starting with a letter"
)
MODEL_NAME_RULE = "a model's name has at most 128 letters, digits, '_', '.' and '-', and starts with no '.' or '-'"
HEADLESS_RULE = (
    "scaleToZero needs a Service with an address: the clients of a headless one connect to the pods' own ports, "
    "and never reach the activator; remove service.headless"
)


class Spec(SpecRecord):
    """The `spec` of an InferenceModel."""

    model_config = rule(
        "!has(self.autoscaling) || !has(self.autoscaling.scaleToZero)"
        " || !has(self.service) || !has(self.service.headless) || !self.service.headless",
        HEADLESS_RULE,
    )

    replicas: int = Field(1, ge=0, le=2**31 - 1)
    """How many pods serve the models. Leave it out of the manifest under a HorizontalPodAutoscaler."""
    models: dict[str, ModelSpec] = Field(
        min_length=1,
        max_length=MAX_MODELS,
        json_schema_extra=cel(f"self.all(name, name.matches('{MODEL_NAME}'))", MODEL_NAME_RULE),
    )
    """The models on every pod, by Triton's name for them. Each is at /models/NAME."""
    server: ServerSpec
    """The pods. Changing anything here but `logging`, `tracing` and `watchdog` replaces them."""
    service: ServiceSpec = ServiceSpec()
    """The Service in front of the pods."""
    rollout: RolloutSpec = RolloutSpec()
    """How a change reaches the pods."""
    autoscaling: Autoscaling | None = None
    """Add instances, and then pods, while requests wait too long. Only `scaleToZero` goes below the spec."""
    suspend: bool = False
    """Change nothing until this is false again. The servers go on serving, and the status stays current."""

    @property
    def autoscaler(self) -> Autoscaling | None:
        """The policy for adding instances and pods. `scaleToZero` alone adds none."""
        policy = self.autoscaling
        return None if policy and policy.scale_to_zero and not (policy.max_instances or policy.max_replicas) else policy

    @property
    def scale_to_zero(self) -> ScaleToZero | None:
        return self.autoscaling.scale_to_zero if self.autoscaling else None

    def uris(self) -> list[str]:
        return sorted({uri for model in self.models.values() for uri in model.uris()})


class Metadata(Record):
    """The fields of a Kubernetes object's `metadata` that the operator reads."""

    name: str
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class InferenceModel(Record):
    """A set of Triton servers, and the models on them."""

    metadata: Metadata
    spec: Spec
    status: Status = Status()

    @property
    def service_name(self) -> str:
        return self.spec.service.name or self.metadata.name

    @property
    def may_have_shadow_proxy(self) -> bool:
        """Such a pod has the servers' labels, and must not be counted as one."""
        return bool(self.spec.rollout.shadow or self.status.rollout.shadow)

    @property
    def original_uid(self) -> str:
        """The uid with which its pods are labelled, and from which their control key is derived."""
        return self.status.original_uid or self.metadata.uid

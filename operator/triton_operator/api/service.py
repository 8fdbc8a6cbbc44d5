"""`spec.service`: how clients reach the pods."""

from typing import Annotated, Literal

from pydantic import Field

from triton_operator.api.base import SpecRecord, rule

SERVICE_NAME = r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$"


class ServiceSpec(SpecRecord):
    """The Service in front of the pods."""

    model_config = rule(
        "!has(self.headless) || !self.headless || !has(self.type) || self.type == 'ClusterIP'",
        "a headless Service has no address to publish; use type ClusterIP",
    )

    name: str | None = Field(None, pattern=SERVICE_NAME, max_length=63)
    """The Service's name. The default is the resource's name."""
    adopt: bool = False
    """Take over an existing Service of that name, at its address and ports, once all pods are ready. The operator
    never deletes that Service, and gives it back when this is removed."""
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    headless: bool = False
    """Give the Service no address of its own, so that DNS lists the pods and gRPC clients can balance."""
    session_affinity: Literal["None", "ClientIP"] = "None"
    """`ClientIP` keeps a client on one pod, which sequence models need."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Annotations for the Service."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels for the Service."""
    load_balancer_source_ranges: list[Annotated[str, Field(max_length=64)]] = Field(
        default_factory=list, max_length=256
    )
    """The CIDRs from which a Service of type LoadBalancer takes connections. The default is all."""

"""The kinds that the operator reads or writes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from triton_operator.api import names


@dataclass(frozen=True)
class Kind:
    """A Kubernetes resource type."""

    api_version: str
    plural: str
    name: str

    def path(self, namespace: str | None, name: str = "") -> str:
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{self.plural}/{name}".rstrip("/")


INFERENCE_MODEL = Kind(names.API_VERSION, names.PLURAL, names.KIND)
INFERENCE_PROFILE = Kind(names.API_VERSION, names.PROFILE_PLURAL, names.PROFILE_KIND)
CONFIG_MAP = Kind("v1", "configmaps", "ConfigMap")
CONTROLLER_REVISION = Kind("apps/v1", "controllerrevisions", "ControllerRevision")
DEPLOYMENT = Kind("apps/v1", "deployments", "Deployment")
DISRUPTION_BUDGET = Kind("policy/v1", "poddisruptionbudgets", "PodDisruptionBudget")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "endpointslices", "EndpointSlice")
JOB = Kind("batch/v1", "jobs", "Job")
LIMIT_RANGE = Kind("v1", "limitranges", "LimitRange")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "networkpolicies", "NetworkPolicy")
POD = Kind("v1", "pods", "Pod")
REPLICA_SET = Kind("apps/v1", "replicasets", "ReplicaSet")
SECRET = Kind("v1", "secrets", "Secret")
SERVICE = Kind("v1", "services", "Service")
EVENT = Kind("v1", "events", "Event")
LEASE = Kind("coordination.k8s.io/v1", "leases", "Lease")


class Selector(NamedTuple):
    """The label and field selectors of a watch or list."""

    labels: str = ""
    fields: str = ""


def label_selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


OWNED = (CONFIG_MAP, CONTROLLER_REVISION, DEPLOYMENT, DISRUPTION_BUDGET, JOB, POD, SERVICE)
OF_NAMESPACE = (LIMIT_RANGE, NETWORK_POLICY)  # These apply to every resource in their namespace.

# Watched kinds, with what the API server filters them by.
WATCHED = {
    INFERENCE_MODEL: Selector(),
    INFERENCE_PROFILE: Selector(),
    **dict.fromkeys(OF_NAMESPACE, Selector()),
    ENDPOINT_SLICE: Selector(labels=names.ACTIVATOR),
    SECRET: Selector(fields=f"metadata.name={names.SEED}"),
    **dict.fromkeys(OWNED, Selector(labels=names.NAME)),
}

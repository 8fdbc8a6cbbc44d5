"""The objects that put the activator in a resource's Service."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.protocol.activator import MAX_PACKED_BYTES, METRICS_PORT
from triton_operator.workloads import objects, target_ports
from triton_operator.workloads.merge import merge

SERVICE_NAME = "kubernetes.io/service-name"
SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"


class Endpoint(NamedTuple):
    """An activator's pod, with one address for each IP family."""

    addresses: tuple[str, ...]
    node: str


class StoredAnswers(NamedTuple):
    """What the servers said before they stopped, and in which period of the route."""

    packed: str = ""
    period: str = ""


def why_unsupported(service: Json) -> str:
    """Completes the sentence "It stays awake, because ...". An adopted Service can have what the spec cannot."""
    name, spec = service["metadata"]["name"], service["spec"]
    if spec.get("clusterIP") == "None":
        return f"Service {name} is headless, so its clients would not reach the activator's ports"
    for policy in ("externalTrafficPolicy", "internalTrafficPolicy"):
        if spec.get(policy) == "Local":
            return f"Service {name} has {policy}: Local, and the activator runs on other nodes. Set it to Cluster"
    for port in spec.get("ports", []):
        if target_ports.served_by_ours(target_ports.target_of(port)) is None:
            return f"port {port['port']} of Service {name} leads to a sidecar, which the activator cannot stand in for"
    return ""


def leads_to_inference(service: Json, labels: Mapping[str, str]) -> bool:
    """Whether a user's Service takes requests to the pods with these labels, and to no others."""
    selector, ports = service["spec"].get("selector") or {}, service["spec"].get("ports", [])
    served = {target_ports.served_by_ours(target_ports.target_of(each)) for each in ports}
    return names.NAME in selector and selector.items() <= labels.items() and bool(served & {"http", "grpc"})


def endpoint_slices(resource: InferenceModel, service: Json, port: int, pods: Iterable[Endpoint]) -> Iterator[Json]:
    """One for each of the Service's IP families. Kubernetes' own controller leaves them alone."""
    numbers = {"http": port, "grpc": port + 1, "metrics": METRICS_PORT}
    ports = [
        {field: each[field] for field in ("name", "appProtocol") if field in each} | {"port": numbers[serves]}
        for each in service["spec"].get("ports", [])
        if (serves := target_ports.served_by_ours(target_ports.target_of(each)))
    ]
    labels = {
        SERVICE_NAME: service["metadata"]["name"],
        SLICE_MANAGER: names.GROUP,
        names.ACTIVATOR: str(port),
        names.EXCLUDE_FROM_BACKUP: "true",
    }
    for family in service["spec"].get("ipFamilies", ["IPv4"]):
        endpoints = [
            {"addresses": [address], "conditions": {"ready": True}, "nodeName": pod.node}
            for pod in sorted(pods)
            for address in pod.addresses
            if (":" in address) == (family == "IPv6")
        ]
        name = f"{names.activator(service['metadata']['name'])}-{family.lower()}"
        fields = {"addressType": family, "ports": ports, "endpoints": endpoints}
        body = objects.owned(resource.metadata, names.KIND, "discovery.k8s.io/v1", "EndpointSlice", name, **fields)
        yield merge(body, {"metadata": {"labels": labels}})


def port_of(endpoint_slice: Json) -> int:
    label = endpoint_slice["metadata"]["labels"][names.ACTIVATOR]
    return int(label) if label.isdecimal() else 0


def ready_pods(endpoint_slice: Json) -> list[str]:
    """The addresses that take traffic, unless the slice is the activator's."""
    if names.ACTIVATOR in endpoint_slice["metadata"].get("labels", {}):
        return []
    return [each["addresses"][0] for each in endpoint_slice.get("endpoints") or () if each["conditions"].get("ready")]


def diverted(service: Json, is_diverted: bool) -> Json:
    """No pod has this label, so the Service then leads only to the activator. The pods stay ready."""
    return merge(service, {"spec": {"selector": {names.DIVERTED: "true" if is_diverted else None}}})


def answers_config_map(resource: InferenceModel, answers: StoredAnswers) -> Json:
    name = names.activator(resource.metadata.name)
    return objects.owned(resource.metadata, names.KIND, "v1", "ConfigMap", name, data=answers._asdict())


def answers_in(config_map: Json | None) -> StoredAnswers:
    """An edit must not make a route too large for the connection that all resources share."""
    answers = StoredAnswers(*((config_map or {}).get("data", {}).get(key, "") for key in StoredAnswers._fields))
    is_valid = len(answers.packed) <= MAX_PACKED_BYTES and re.fullmatch("[A-Za-z0-9+/=]*", answers.packed)
    return answers if is_valid else StoredAnswers()

"""Takes over a user's Service, and gives it back.

The Service stays the user's. It gets no owner reference, so nothing deletes it with the resource, and an annotation
has all that is needed to give it back, even after the resource is gone.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json, Record
from triton_operator.api.resource import InferenceModel
from triton_operator.api.service import ServiceSpec
from triton_operator.workloads import objects, target_ports
from triton_operator.workloads.merge import merge
from triton_operator.workloads.target_ports import TargetPort


class CannotAdoptError(Exception):
    """A Service would not work in front of the resource's pods."""

    def __init__(self, service: Json, cause: str) -> None:
        super().__init__(f"Service {service['metadata']['name']} cannot be adopted: {cause}.")


class AdoptedPort(Record):
    """One port of an adopted Service that leads to Triton."""

    port: int
    serves: str  # http, grpc or metrics
    earlier_target: TargetPort


class Adoption(Record):
    """What a Service was like before it was adopted. It is stored in an annotation of the Service."""

    service: str  # A copy of the Service under another name has the annotation too.
    selector: dict[str, str]
    ports: list[AdoptedPort]
    undo: Json  # a merge patch that restores the other fields which were changed

    @property
    def port_numbers(self) -> dict[str, int]:
        return {each.serves: each.port for each in reversed(self.ports)}


def adoption_of(service: Json) -> Adoption | None:
    metadata = service["metadata"]
    try:
        adoption = Adoption.model_validate_json(metadata.get("annotations", {}).get(names.ADOPTION, ""))
    except ValidationError:
        return None
    if adoption.service != metadata["name"]:
        return None
    ports = (_as_adopted(port, adoption.ports) for port in service["spec"].get("ports", []))
    return adoption.replace(ports=list(filter(None, ports)))


def _as_adopted(port: Json, recorded: Sequence[AdoptedPort]) -> AdoptedPort | None:
    """The user may have renumbered or added the port since the adoption."""
    number, target = port["port"], target_ports.target_of(port)
    serves = target_ports.served_by_ours(target)
    alike = chain(
        (each for each in recorded if each.port == number),
        (each for each in recorded if each.serves == serves or each.earlier_target == target),
    )
    if found := next(alike, None):
        return found.replace(port=number)
    return AdoptedPort(port=number, serves=serves, earlier_target=target) if serves else None


def plan(service: Json, resource: InferenceModel, selected_pods: Sequence[Json]) -> Adoption:
    """Raises CannotAdoptError. The pods that the Service selects now show what each of its ports is for."""
    spec = service["spec"]
    if spec.get("type") == "ExternalName" or not spec.get("selector"):
        raise CannotAdoptError(service, "it has no selector, so something else decides where it leads. Use another")
    if controller := next((o for o in service["metadata"].get("ownerReferences", []) if o.get("controller")), None):
        cause = f"{controller['kind']} {controller['name']} controls it, and would change it back"
        raise CannotAdoptError(service, f"{cause}. Remove the Service's owner reference, or use another")
    ports = []
    for port in spec.get("ports", []):
        target = target_ports.target_of(port)
        if target_ports.is_declared(target, resource.spec.server.pod_template):
            continue
        if (serves := target_ports.served_by(port, selected_pods)) is None:
            cause = f"its port {port['port']} leads to {target}, which is not known to be a port of Triton"
            fix = "Remove it, give it the targetPort http, grpc or metrics, or add its container to server.podTemplate"
            raise CannotAdoptError(service, f"{cause}. {fix}")
        ports.append(AdoptedPort(port=port["port"], serves=serves, earlier_target=target))
    return Adoption(service=resource.service_name, selector=spec["selector"], ports=ports, undo={})


def adopted(service: Json, adoption: Adoption, resource: InferenceModel) -> Json:
    """The Service in front of the resource's pods. It may be adopted already, and have been edited since."""
    if resource.spec.service.headless and service["spec"].get("clusterIP") != "None":
        raise CannotAdoptError(service, "it would lose its address by becoming headless. Remove service.headless")
    original, changes = merge(service, adoption.undo), _changes(resource)
    if original["spec"].get("publishNotReadyAddresses"):
        changes["spec"]["publishNotReadyAddresses"] = None
    record = adoption.replace(undo=_undo(original, changes)).model_dump_json(by_alias=True)
    changed = merge(merge(original, changes), {"metadata": {"annotations": {names.ADOPTION: record}}})
    return leading_to_our_pods(changed, adoption, resource)


def leading_to_our_pods(service: Json, adoption: Adoption, resource: InferenceModel) -> Json:
    targets = {each.port: target_ports.in_our_pods(each.serves, each.earlier_target) for each in adoption.ports}
    return _leading_to(service, objects.selector(resource), targets)


def given_back(service: Json, adoption: Adoption) -> Json:
    """A Service that its user has pointed elsewhere in the meantime goes on leading there."""
    unmarked = merge(service, {"metadata": {"labels": {names.NAME: None}, "annotations": {names.ADOPTION: None}}})
    original = merge(unmarked, adoption.undo)
    if not (selects_our_pods(service) or service["spec"].get("selector") == adoption.selector):
        return original
    return _leading_to(original, adoption.selector, {each.port: each.earlier_target for each in adoption.ports})


def selects_our_pods(service: Json) -> bool:
    """Whether the selector of an adopted Service names its resource, with or without other labels."""
    return bool(service["spec"].get("selector", {}).get(names.NAME) == service["metadata"]["labels"][names.NAME])


def _changes(resource: InferenceModel) -> Json:
    """A field of `spec.service` that has its default leaves the Service as it is."""
    wanted, default = resource.spec.service, ServiceSpec()
    spec = {
        "type": wanted.type != default.type and wanted.type,
        "sessionAffinity": wanted.session_affinity != default.session_affinity and wanted.session_affinity,
        "loadBalancerSourceRanges": wanted.load_balancer_source_ranges,
    }
    metadata = {"labels": wanted.labels | {names.NAME: resource.metadata.name}, "annotations": wanted.annotations}
    return {"metadata": metadata, "spec": {field: value for field, value in spec.items() if value}}


def _undo(original: Json, changes: Json) -> Json:
    return {
        field: _undo(original.get(field, {}), value) if isinstance(value, dict) else original.get(field)
        for field, value in changes.items()
    }


def _leading_to(service: Json, selector: Mapping[str, str], targets: Mapping[int, TargetPort]) -> Json:
    ports = [
        port | {"targetPort": targets[port["port"]]} if port["port"] in targets else port
        for port in service["spec"].get("ports", [])
    ]
    return service | {"spec": service["spec"] | {"selector": dict(selector), "ports": ports}}

"""Which of Triton's ports a Service's port leads to, in the pods of a hand-written Deployment."""

import re
from collections.abc import Iterator, Sequence

from triton_operator.api.base import Json
from triton_operator.workloads.merge import is_list_of_objects
from triton_operator.workloads.template import PORTS

TargetPort = int | str

_PORT_FLAG = re.compile(r"--(http|grpc|metrics)-port[=\s]+[\"']?(\$?)[({]?(\w+)")


def target_of(port: Json) -> TargetPort:
    target: TargetPort = port.get("targetPort") or port["port"]
    return target


def served_by(port: Json, pods: Sequence[Json]) -> str | None:
    """`http`, `grpc` or `metrics`, or None if the port leads to something else, such as a sidecar."""
    target, pod = target_of(port), pods[0] if pods else {}
    numbers = {each.get("name"): each.get("containerPort") for each in _container_ports(pod)}
    if isinstance(target, str) and target not in numbers:
        if target in PORTS:
            return target
        target = port["port"]  # With no pod to ask, a Service's own number is the best sign.
    number = str(numbers.get(target, target))
    return next((name for name, listens_on in _triton_ports(pod).items() if listens_on == number), None)


def served_by_ours(target: TargetPort) -> str | None:
    return next((name for name, number in PORTS.items() if target in (name, number)), None)


def in_our_pods(serves: str, earlier: TargetPort) -> TargetPort:
    return earlier if earlier == PORTS[serves] else serves


def is_declared(target: TargetPort, pod_template: Json) -> bool:
    """Whether `server.podTemplate` adds this port to the pods."""
    declared = (value for each in _container_ports(pod_template) for value in map(each.get, ("name", "containerPort")))
    return target in declared and served_by_ours(target) is None


def _triton_ports(pod: Json) -> dict[str, str | None]:
    """The flags may be in a shell script, and may refer to variables."""
    ports: dict[str, str | None] = {name: str(number) for name, number in PORTS.items()}
    for container in _containers(pod):
        variables = {each["name"]: each.get("value") for each in container.get("env", [])}
        command_line = " ".join([*container.get("command", []), *container.get("args", [])])
        for name, is_variable, value in _PORT_FLAG.findall(command_line):
            ports[name] = variables.get(value) if is_variable else value
    return ports


def _containers(pod: Json) -> Iterator[Json]:
    for field in ("initContainers", "containers"):
        yield from _objects_in(pod.get("spec"), field)


def _container_ports(pod: Json) -> list[Json]:
    return [port for container in _containers(pod) for port in _objects_in(container, "ports")]


def _objects_in(parent: object, field: str) -> list[Json]:
    """A `podTemplate` has no schema, so anything may be in it."""
    return parent[field] if isinstance(parent, dict) and is_list_of_objects(parent.get(field)) else []

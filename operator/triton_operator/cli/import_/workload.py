"""A hand-written Triton Deployment with the objects around it, and the list of what cannot be carried over."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from triton_operator.api.base import Json
from triton_operator.documents.diagnostics import Diagnostic
from triton_operator.modelconfig import FieldPath, Severity, dotted

TEMPLATE: FieldPath = ("spec", "template")
POD: FieldPath = (*TEMPLATE, "spec")
RULE = "deployment"
Loaded = dict[str, set[str]]  # the versions that running servers have loaded, by model

_SIGNS_OF_TRITON = re.compile(r"tritonserver(?![-:.\w/])|--model-repo|--model-store|launch_triton_server")


@dataclass
class Workload:
    """A Deployment, the other objects of its namespace or file, and what its import has found so far."""

    deployment: Json
    neighbours: Sequence[Json]
    label: str  # the file, or the Deployment's name
    line_of: Callable[[FieldPath], int | None] = lambda _: None
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def warn(self, path: FieldPath, message: str) -> None:
        """For something that is left out or changed, where the manifest still serves."""
        self._report(Severity.WARNING, path, message)

    def error(self, path: FieldPath, message: str) -> None:
        """For something that must be fixed before the manifest can take the Deployment's place."""
        self._report(Severity.ERROR, path, message)

    def _report(self, severity: Severity, path: FieldPath, message: str) -> None:
        shown = dotted(path[len(POD) :] if path[: len(POD)] == POD else path)
        text = f"{shown}: {message}" if shown else message
        self.diagnostics.append(Diagnostic(self.label, self.line_of(path), severity, RULE, text))

    @property
    def name(self) -> str:
        return name_of(self.deployment)

    @property
    def pod(self) -> Json:
        pod: Json = self.deployment["spec"]["template"]["spec"]
        return pod

    @property
    def pod_labels(self) -> dict[str, str]:
        return dict(self.deployment["spec"]["template"].get("metadata", {}).get("labels", {}))

    @cached_property
    def container(self) -> Json:
        """The container that runs Triton."""
        containers: list[Json] = self.pod["containers"]
        return max(containers, key=triton_score)

    @property
    def at_container(self) -> FieldPath:
        return (*POD, "containers", self.pod["containers"].index(self.container))

    @property
    def at_command(self) -> FieldPath:
        return (*self.at_container, "args" if "args" in self.container else "command")

    def all_of(self, kind: str) -> list[Json]:
        return [each for each in self.neighbours if each["kind"] == kind]

    def config_map(self, name: str) -> dict[str, str]:
        return next((each.get("data", {}) for each in self.all_of("ConfigMap") if name_of(each) == name), {})

    def selecting(self, kind: str) -> list[Json]:
        """The Services, PodDisruptionBudgets or NetworkPolicies that select the pods by their labels."""
        found = ((each, selector_of(each)) for each in self.all_of(kind))
        return [each for each, selector in found if keys_of(selector) and matches(selector, self.pod_labels)]

    @cached_property
    def selector_keys(self) -> set[str]:
        """The labels with which a new pod would be taken for one of the Deployment's."""
        selecting = [self.deployment, *self.selecting("Service"), *self.selecting("PodDisruptionBudget")]
        return {key for each in selecting for key in keys_of(selector_of(each))}

    def mount_of(self, path: str) -> tuple[Json, Json, str] | None:
        """The mount of Triton's container that has the path, its volume, and the path within that volume."""
        volumes = {each["name"]: each for each in self.pod.get("volumes", [])}
        mounts = [each for each in self.container.get("volumeMounts", []) if is_within(path, each["mountPath"])]
        mount = max(mounts, key=lambda each: len(each["mountPath"]), default=None)
        if mount is None or mount["name"] not in volumes:
            return None
        parts = f"{mount.get('subPath', '')}/{path.removeprefix(mount['mountPath'].rstrip('/'))}".split("/")
        return mount, volumes[mount["name"]], "/".join(part for part in parts if part not in ("", "."))

    def other_containers(self) -> Iterator[tuple[FieldPath, Json]]:
        for kind in ("initContainers", "containers"):
            for index, container in enumerate(self.pod.get(kind, [])):
                if container is not self.container:
                    yield (*POD, kind, index), container


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def triton_score(container: Mapping[str, Any]) -> tuple[bool, bool, bool]:
    """How sure it is that a container runs Triton. All false means that nothing suggests it."""
    command = f"{container.get('command')} {container.get('args')}"
    return (
        bool(_SIGNS_OF_TRITON.search(command)),
        "triton" in str(container.get("image")).lower(),
        "triton" in str(container.get("name")),
    )


def is_within(path: str, folder: str) -> bool:
    return f"{path.rstrip('/')}/".startswith(f"{folder.rstrip('/')}/")


def without(body: Json, *fields: str) -> Json:
    return {key: value for key, value in body.items() if key not in fields}


def non_empty(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def selector_of(body: Json) -> Json:
    spec = body.get("spec", {})
    selector: Json = spec.get("podSelector" if body["kind"] == "NetworkPolicy" else "selector", {})
    return {"matchLabels": selector} if body["kind"] == "Service" else selector


def keys_of(selector: Json) -> set[str]:
    return {*selector.get("matchLabels", {}), *(each["key"] for each in selector.get("matchExpressions", []))}


def matches(selector: Json, labels: Mapping[str, str]) -> bool:
    def holds(expression: Json) -> bool:
        value = labels.get(expression["key"])
        found = value in expression["values"] if expression.get("values") else value is not None
        return found == (expression["operator"] in ("In", "Exists"))

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", [])))

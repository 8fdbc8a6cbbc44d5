"""CRDs from the types. `python -m triton_operator.api.crd` rewrites the committed copies.

Kubernetes wants a structural schema: no references, no unions and no null. Defaults are named in the
descriptions and left out of the schema, since a value that the API server adds inside a list shows as
drift in Argo CD.
"""

import json
from pathlib import Path

import yaml
from pydantic import BaseModel

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json, SpecRecord, cel
from triton_operator.api.profile import PROFILE_NAME, PROFILE_NAME_RULE, InferenceProfile, ProfileSpec, ProfileStatus
from triton_operator.api.resource import RESOURCE_NAME, RESOURCE_NAME_RULE, InferenceModel, Spec
from triton_operator.api.status import Status

COPIES = ("crds", "charts/triton-operator/files/crds")


def _column(name: str, path: str, kind: str = "string", priority: int = 0) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": priority} if priority else {})


_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    _column("Ready", f"{_READY}.status"),
    _column("Models", ".status.summary.models"),
    _column("Pods", ".status.summary.pods"),
    _column("Reason", f"{_READY}.reason"),
    _column("Age", ".metadata.creationTimestamp", "date"),
    _column("Revision", ".status.currentRevision", priority=1),
    _column("Message", f"{_READY}.message", priority=1),
]
_PROFILE_COLUMNS = [
    _column("Model", ".spec.modelRef.name"),
    _column("Ready", f"{_READY}.status"),
    _column("Reason", f"{_READY}.reason"),
    _column("Age", ".metadata.creationTimestamp", "date"),
    _column("Message", f"{_READY}.message", priority=1),
]


def _structural(node: Json, definitions: Json, *, name_defaults: bool) -> Json:
    def convert(child: Json) -> Json:
        return _structural(child, definitions, name_defaults=name_defaults)

    node = {key: value for key, value in node.items() if key != "title"}
    if "anyOf" in node:
        (only,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return convert(only | node)
    if "$ref" in node:
        return convert(definitions[node.pop("$ref").rpartition("/")[2]] | node)

    default = node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
        if name_defaults and default is not None and not isinstance(default, dict):
            node["description"] += f" Default: {json.dumps(default)}."
    if "exclusiveMinimum" in node:
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if "properties" in node:
        node["properties"] = {name: convert(field) for name, field in node["properties"].items()}
    if "items" in node:
        node["items"] = convert(node["items"])
    if isinstance(values := node.pop("additionalProperties", None), dict):
        node["additionalProperties"] = convert(values)
    return node


def _schema_of(kind: type[BaseModel], description: str) -> Json:
    schema = kind.model_json_schema(by_alias=True)
    definitions = schema.pop("$defs")
    return _structural(schema | {"description": description}, definitions, name_defaults=issubclass(kind, SpecRecord))


def _crd(
    kind: type[BaseModel], crd_names: Json, spec: Json, status: Json, name_rule: tuple[str, str], **more: Json
) -> Json:
    schema = {
        "description": kind.__doc__,
        "type": "object",
        "required": ["spec"],
        **cel(f"self.metadata.name.matches('{name_rule[0]}')", name_rule[1]),
        "properties": {
            "apiVersion": {"type": "string", "description": f"Always {names.API_VERSION}."},
            "kind": {"type": "string", "description": f"Always {kind.__name__}."},
            "metadata": {"type": "object"},
            "spec": spec,
            # Without this default, Helm and Flux take a new resource for healthy.
            "status": status | {"default": {"observedGeneration": -1}},
        },
    }
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, **more},
        "additionalPrinterColumns": _COLUMNS if kind is InferenceModel else _PROFILE_COLUMNS,
        "schema": {"openAPIV3Schema": schema},
    }
    name = kind.__name__
    crd_names = {"kind": name, "listKind": f"{name}List", "singular": name.lower(), **crd_names}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{crd_names['plural']}.{names.GROUP}"},
        "spec": {"group": names.GROUP, "scope": "Namespaced", "names": crd_names, "versions": [version]},
    }
    return dict(json.loads(json.dumps(crd)))  # no shared objects, which YAML would print as aliases


def _model_crd() -> Json:
    spec = _schema_of(Spec, "What should be served.")
    spec["properties"]["replicas"]["default"] = 1  # the scale subresource fails without a value
    model = spec["properties"]["models"]["additionalProperties"]["properties"]
    model["config"] = modelconfig.schema() | {"description": model["config"]["description"]}
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    crd_names, status = {"plural": names.PLURAL, "shortNames": ["im"]}, _schema_of(Status, "What is served.")
    return _crd(InferenceModel, crd_names, spec, status, (RESOURCE_NAME, RESOURCE_NAME_RULE), scale=scale)


def _profile_crd() -> Json:
    spec = _schema_of(ProfileSpec, "What to measure. It cannot be changed.")
    crd_names, status = {"plural": names.PROFILE_PLURAL}, _schema_of(ProfileStatus, "What was found.")
    return _crd(InferenceProfile, crd_names, spec, status, (PROFILE_NAME, PROFILE_NAME_RULE))


def crds() -> list[Json]:
    return [_model_crd(), _profile_crd()]


def as_yaml(definitions: list[Json]) -> str:
    header = "# Generated from the types by `make generate`.\n"
    return header + yaml.safe_dump_all(definitions, sort_keys=False, width=110)


def files() -> dict[str, str]:
    return {f"{crd['metadata']['name']}.yaml": as_yaml([crd]) for crd in crds()}


if __name__ == "__main__":
    for folder in map(Path, COPIES):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files().items():
            (folder / name).write_text(text)

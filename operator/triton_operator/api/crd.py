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
from triton_operator.api.base import Json, cel
from triton_operator.api.resource import RESOURCE_NAME, RESOURCE_NAME_RULE, InferenceModel, Spec
from triton_operator.api.status import Status

COPIES = ("crds", "charts/triton-operator/files/crds")
FILE_NAME = f"{names.PLURAL}.{names.GROUP}.yaml"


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
    return _structural(schema | {"description": description}, definitions, name_defaults=kind is Spec)


def _schema() -> Json:
    spec = _schema_of(Spec, "What should be served.")
    spec["properties"]["replicas"]["default"] = 1  # the scale subresource fails without a value
    model = spec["properties"]["models"]["additionalProperties"]["properties"]
    model["config"] = modelconfig.schema() | {"description": model["config"]["description"]}
    status = _schema_of(Status, "What is served.")
    status["default"] = {"observedGeneration": -1}  # or Helm and Flux take a new resource for healthy
    return {
        "description": InferenceModel.__doc__,
        "type": "object",
        "required": ["spec"],
        **cel(f"self.metadata.name.matches('{RESOURCE_NAME}')", RESOURCE_NAME_RULE),
        "properties": {
            "apiVersion": {"type": "string", "description": f"Always {names.API_VERSION}."},
            "kind": {"type": "string", "description": f"Always {names.KIND}."},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": status,
        },
    }


def crds() -> list[Json]:
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": _schema()},
    }
    called = {
        "kind": names.KIND,
        "listKind": f"{names.KIND}List",
        "plural": names.PLURAL,
        "singular": names.KIND.lower(),
        "shortNames": ["im"],
    }
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {"group": names.GROUP, "scope": "Namespaced", "names": called, "versions": [version]},
    }
    return [json.loads(json.dumps(crd))]  # no shared objects, which YAML would print as aliases


def crds_yaml() -> str:
    header = "# Generated from the types by `make generate`.\n"
    return header + yaml.safe_dump_all(crds(), sort_keys=False, width=110)


if __name__ == "__main__":
    for folder in map(Path, COPIES):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FILE_NAME).write_text(crds_yaml())

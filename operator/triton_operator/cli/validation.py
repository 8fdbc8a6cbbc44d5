"""A manifest against the resource's types, in words like those of the other findings."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from triton_operator.api import uris
from triton_operator.api.base import Json, Record
from triton_operator.api.resource import RESOURCE_NAME, RESOURCE_NAME_RULE, InferenceModel
from triton_operator.modelconfig import FieldPath, ModelConfig, dotted

R = TypeVar("R", bound=Record)
Fault = tuple[FieldPath, str]

_TOP = ("apiVersion", "kind", "metadata", "spec", "status")
_EXAMPLES = {
    "pvc": f"Write {uris.FORMS}.",
    "a-fA-F": "Write the 64 hexadecimal digits that sha256sum prints.",
    "ms|s": "Write a duration, such as 30s or 10m.",
    "KMGT": "Write a size, such as 512Mi or 1Gi.",
}


def validate(manifest: Json) -> tuple[InferenceModel | None, list[Fault]]:
    """The resource, if its spec can be read, and what the API server would refuse."""
    return validate_as(InferenceModel, manifest, (RESOURCE_NAME, RESOURCE_NAME_RULE))


def validate_as(kind: type[R], manifest: Json, name_rule: tuple[str, str]) -> tuple[R | None, list[Fault]]:
    faults = list(_envelope(manifest, *name_rule))
    metadata = manifest.get("metadata")
    identity = (
        {key: str(metadata[key]) for key in ("name", "namespace") if key in metadata}
        if isinstance(metadata, dict)
        else {}
    )
    given = {"metadata": {"name": ""} | identity} | {key: manifest[key] for key in ("spec",) if key in manifest}
    try:
        # Strictly, and as JSON, because the API server takes no "2" for a number.
        return kind.model_validate_json(json.dumps(given), strict=True), faults
    except ValidationError as error:
        explained: dict[FieldPath, str] = {}
        for detail in error.errors():
            path = _written(given, detail)
            explained.setdefault(path, _explain(kind, path, detail))
        return None, [*faults, *explained.items()]


def without_nulls(value: Any, path: FieldPath = ()) -> Any:
    """The API server drops a field whose value is null, except in the pod template, where it deletes."""
    if isinstance(value, list):
        return [without_nulls(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, dict) and path != ("spec", "server", "podTemplate"):
        return {key: without_nulls(item, (*path, key)) for key, item in value.items() if item is not None}
    return value


def _envelope(manifest: Json, pattern: str, rule: str) -> Iterator[Fault]:
    for key in manifest:
        if key not in _TOP:
            yield (key,), f'a resource has no field "{key}". Indent it under spec or metadata, or remove it.'
    metadata = manifest.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if name is None:
        yield ("metadata",), "metadata.name is missing. Add it."
    elif not isinstance(name, str) or not re.fullmatch(pattern, name):
        yield ("metadata", "name"), f"metadata.name cannot be {_shown(name)}; {rule}."


def _written(data: Any, detail: ErrorDetails) -> FieldPath:
    """pydantic's location, without the names of union members that it appends."""
    if detail["type"] == "missing":
        return detail["loc"]
    path: FieldPath = ()
    for part in detail["loc"]:
        try:
            data, path = data[part], (*path, part)
        except (KeyError, TypeError):
            break
    return path


def _explain(kind: type[Record], path: FieldPath, detail: ErrorDetails) -> str:
    if detail["type"] == "missing":
        return f"{dotted(path)} is missing. Add it."
    if detail["type"] == "extra_forbidden":
        return f'{dotted(path[:-1])} has no field "{path[-1]}". {_meant(kind, path)}'
    pattern = str(detail.get("ctx", {}).get("pattern", ""))
    advice = next((text for mark, text in _EXAMPLES.items() if mark in pattern), None)
    advice = advice or re.sub(r"^\w+ should", "It should", detail["msg"]).replace(" after validation", "") + "."
    given = detail["input"]
    if path[-1] == "uri" and isinstance(given, str):
        given = re.sub(r"(?<=//)[^/]*(?=@)|(?<=\?).+", "...", given)  # a password, or a signature
    return f"{dotted(path)} cannot be {_shown(given)}. {advice}"


def _meant(kind: type[Record], path: FieldPath) -> str:
    name = str(path[-1])
    if path[:2] == ("spec", "models") and len(path) == 4 and name in ModelConfig.DESCRIPTOR.fields_by_name:
        return "It is one of Triton's: indent it under config."
    known = _fields_at(kind, path[:-1])
    close = get_close_matches(name[:100], known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."


def _fields_at(kind: type[Record], path: FieldPath) -> list[str]:
    schema = kind.model_json_schema(by_alias=True)

    def resolved(node: Json) -> Json:
        node = node.get("anyOf", [node])[0]
        return dict(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    node = schema
    for part in path:
        node = resolved(
            node["properties"][part] if "properties" in node else node.get("items") or node["additionalProperties"]
        )
    return list(node["properties"])


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."

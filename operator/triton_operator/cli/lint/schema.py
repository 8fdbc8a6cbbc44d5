"""Validates a manifest against its resource's types, and rewords pydantic's errors to read like lint findings."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from triton_operator.api import uris
from triton_operator.api.base import Json, Record
from triton_operator.modelconfig import FieldPath, ModelConfig, dotted

R = TypeVar("R", bound=Record)
FieldError = tuple[FieldPath, str]

_TOP_LEVEL_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_FIX_BY_PATTERN = {
    "pvc": f"Write {uris.FORMS}.",
    "a-fA-F": "Write the 64 hexadecimal digits that sha256sum prints.",
    "ms|s": "Write a duration, such as 30s or 10m.",
    "[^./]": "Write a path inside the model's folder, such as checks/cat.jpg.",
    "KMGT": "Write a size, such as 512Mi or 1Gi.",
}


def validate(kind: type[R], manifest: Json, name_pattern: str, name_rule: str) -> tuple[R | None, list[FieldError]]:
    """Returns the resource, if its spec can be read, and the errors for which the API server would refuse it."""
    metadata = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
    errors = list(_check_top_level(manifest, metadata.get("name"), name_pattern, name_rule))
    identity = {key: str(metadata[key]) for key in ("name", "namespace") if key in metadata}
    given = {"metadata": {"name": ""} | identity} | {key: manifest[key] for key in ("spec",) if key in manifest}
    try:
        # Strict JSON mode matches the API server, which does not accept "2" as a number.
        return kind.model_validate_json(json.dumps(given), strict=True), errors
    except ValidationError as error:
        explained: dict[FieldPath, str] = {}
        for detail in error.errors():
            path = _error_path(given, detail)
            explained.setdefault(path, _explain(kind, path, detail))
        return None, [*errors, *explained.items()]


def without_nulls(value: Any, path: FieldPath = ()) -> Any:
    """The API server drops a field whose value is null, except in the pod template, where null deletes a field."""
    if isinstance(value, list):
        return [without_nulls(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, dict) and path != ("spec", "server", "podTemplate"):
        return {key: without_nulls(item, (*path, key)) for key, item in value.items() if item is not None}
    return value


def _check_top_level(manifest: Json, name: object, pattern: str, rule: str) -> Iterator[FieldError]:
    for key in manifest:
        if key not in _TOP_LEVEL_FIELDS:
            yield (key,), f'a resource has no field "{key}". Indent it under spec or metadata, or remove it.'
    if name is None:
        yield ("metadata",), "metadata.name is missing. Add it."
    elif not isinstance(name, str) or not re.fullmatch(pattern, name):
        yield ("metadata", "name"), f"metadata.name cannot be {_abbreviate(name)}; {rule}."


def _error_path(data: Any, detail: ErrorDetails) -> FieldPath:
    """Returns pydantic's location, without the names of union members that it appends."""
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
        return f'{dotted(path[:-1])} has no field "{path[-1]}". {_suggest_field(kind, path)}'
    pattern = str(detail.get("ctx", {}).get("pattern", ""))
    fix = next((text for fragment, text in _FIX_BY_PATTERN.items() if fragment in pattern), None)
    fix = fix or re.sub(r"^\w+ should", "It should", detail["msg"]).replace(" after validation", "") + "."
    given = detail["input"]
    if path[-1] == "uri" and isinstance(given, str):
        given = re.sub(r"(?<=//)[^/]*(?=@)|(?<=\?).+", "...", given)  # This hides a password or a signature.
    return f"{dotted(path)} cannot be {_abbreviate(given)}. {fix}"


def _suggest_field(kind: type[Record], path: FieldPath) -> str:
    name = str(path[-1])
    if path[:2] == ("spec", "models") and len(path) == 4 and name in ModelConfig.DESCRIPTOR.fields_by_name:
        return "It is a field of Triton's model config: indent it under config."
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


def _abbreviate(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."

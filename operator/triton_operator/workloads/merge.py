"""A subset of strategic merge: the lists in MERGE_KEYS merge by key, others are replaced, and null removes a field."""

from typing import Any

from triton_operator.api.base import Json

MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}


def merge(base: Json, patch: Json) -> Json:
    merged = dict(base)
    for field, value in patch.items():
        old = merged.get(field)
        if value is None:
            merged.pop(field, None)
        elif isinstance(value, dict) and isinstance(old, dict):
            merged[field] = merge(old, value)
        elif field in MERGE_KEYS and isinstance(old, list) and is_list_of_objects(value):
            merged[field] = _merge_by(MERGE_KEYS[field], old, value)
        else:
            merged[field] = value
    return merged


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _merge_by(key: str, base: list[Json], patch: list[Json]) -> list[Json]:
    items = {str(item.get(key)): item for item in base}
    for item in patch:
        name = str(item.get(key))
        items[name] = merge(items.get(name, {}), item)
    return list(items.values())

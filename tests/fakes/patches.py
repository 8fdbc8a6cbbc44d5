"""The API server's ways to combine JSON documents. None of them changes its arguments."""

import jsonpatch
from pydantic_core import from_json, to_json


def copy_of(document):
    return from_json(to_json(document))


def json_patch(live, operations):
    return jsonpatch.apply_patch(copy_of(live), operations, in_place=True)


def merge_patch(live, patch):
    """RFC 7386: maps merge, null deletes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(live) if isinstance(live, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def server_side_apply(live, previous, applied):
    """For one field manager: what it applied before and now omits is removed, and what others have added stays."""
    if live == applied:
        return applied
    if _is_keyed(live) and _is_keyed(applied):
        by_name = ({each["name"]: each for each in items or ()} for items in (live, previous, applied))
        return list(server_side_apply(*by_name).values())
    if not (isinstance(live, dict) and isinstance(applied, dict)):
        return applied
    previous, merged = previous or {}, {}
    for key in applied | live:
        if key in applied:
            is_atomic = key == "selector"
            merged[key] = server_side_apply(None if is_atomic else live.get(key), previous.get(key), applied[key])
        elif key not in previous:
            merged[key] = live[key]
        elif isinstance(live[key], dict) and (others := server_side_apply(live[key], previous[key], {})):
            merged[key] = others
    return merged


def _is_keyed(items):
    """Whether it is a list that merges by the names of its items, as containers and variables do."""
    if not (items and isinstance(items, list)):
        return False
    return len({each["name"] for each in items if isinstance(each, dict) and "name" in each}) == len(items)

"""The spec that a resource has after a manifest is applied to it.

An apply removes only what the same tool had set before, so `replicas` from an autoscaler or a version from `rollout
undo` can stay. A dry run would say so too, but it needs the right to write, and knows only the server-side rules.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from triton_operator.api.base import Json
from triton_operator.cli.lint.schema import without_nulls

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_CLIENT_SIDE_MANAGERS = ("kubectl-client-side-apply", "argocd-controller", "helm")
_MAPS_OF_OBJECTS = ("models", "files", "parameters")  # Owning a field of an entry does not keep the entry.


def applied_spec(live: Json, written: Json) -> Json:
    """The manifest is taken to be applied in the way that most of the resource was."""
    entries = [each for each in live["metadata"].get("managedFields", []) if "f:spec" in each.get("fieldsV1", {})]
    appliers = [each for each in entries if each["operation"] == "Apply" or each["manager"] in _CLIENT_SIDE_MANAGERS]
    applier = max((each for each in appliers if "f:models" in _fields(each)), key=_size, default=None)
    if applier and (applier["operation"] == "Apply" or applier["manager"] == "helm"):
        others = [_fields(each) for each in entries if each is not applier]
        spec = _server_side(live["spec"], written, _fields(applier), others)
    else:
        spec = _client_side(live["spec"], written, _last_applied(live))
    return spec_of({"spec": spec})


def spec_of(manifest: Json) -> Json:
    """Without the nulls that the API server drops."""
    return dict(without_nulls({"spec": manifest["spec"]})["spec"])


def _fields(entry: Json) -> Json:
    return dict(entry["fieldsV1"]["f:spec"])


def _size(entry: Json) -> int:
    return len(json.dumps(_fields(entry)))


def _last_applied(live: Json) -> Any:
    with suppress(KeyError, TypeError, ValueError):
        return json.loads(live["metadata"]["annotations"][LAST_APPLIED])["spec"]
    return {}


def _client_side(live: Json, written: Json, last: Any) -> Json:
    """kubectl sends a merge patch, in which a field that has left the manifest is null, whoever has changed it."""
    last = last if isinstance(last, dict) else {}
    merged = {field: value for field, value in live.items() if field not in last}
    for field, value in written.items():
        if isinstance(value, dict):
            merged[field] = _client_side(_as_map(live.get(field)), value, last.get(field))
        elif value is not None or (field in last and last[field] is None and field in live):
            merged[field] = value if value is not None else live[field]
        else:
            merged.pop(field, None)
    return merged


def _server_side(live: Json, written: Json, owned: Json, others: Sequence[Json], parent: str = "") -> Json:
    """A field that has left the manifest goes, unless another manager has it too. Conflicts count as forced."""
    merged = {}
    for field, value in (live | written).items():
        key = f"f:{field}"
        theirs = [each[key] for each in others if key in each]
        if parent in _MAPS_OF_OBJECTS and field not in written:
            theirs = theirs if any("." in each or not each for each in theirs) else []
        if field not in written and key in owned and not theirs:
            continue
        if isinstance(value, dict):
            given = _as_map(written.get(field))
            merged[field] = _server_side(_as_map(live.get(field)), given, owned.get(key, {}), theirs, field)
        else:
            merged[field] = value
    return merged


def _as_map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}

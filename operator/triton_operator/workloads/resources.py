"""The requests and limits of the agent and the profiler: what the user gave, and defaults that fit around it.

A ResourceQuota refuses a container without requests and limits, and a LimitRange one whose values are outside its
bounds. So the defaults are always there, and they give way to both the user's values and the namespace's LimitRanges.
"""

import math
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction

from triton_operator.api.base import Json
from triton_operator.workloads.merge import merge

_QUANTITY = re.compile(
    r"\+?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:([eE][-+]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_UNITS = {unit: Fraction(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_UNITS |= {f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)}


def amount_of(quantity: object) -> Fraction | None:
    """None for anything but a Kubernetes quantity, which is left for the API server to refuse."""
    match = _QUANTITY.fullmatch(str(quantity))
    return Fraction(match[1] + (match[2] or "")) * _UNITS[match[3] or ""] if match else None


def with_defaults(container: Json, defaults: Json, limit_ranges: Iterable[Json]) -> Json:
    given = {kind: amounts for kind, amounts in (container.get("resources") or {}).items() if amounts}
    bounds = [item for each in limit_ranges for item in each["spec"]["limits"] or () if item["type"] == "Container"]
    resources = merge(defaults, given)
    for name in ("cpu", "memory"):
        resources = merge(resources, _fitted(name, resources, given, bounds))
    return container | {"resources": resources}


def _fitted(name: str, resources: Json, given: Json, bounds: list[Json]) -> Json:
    """The changes to one resource's request and limit. A value that the user gave is never changed."""

    def amounts(field: str, among: Iterable[Json]) -> Iterator[Fraction]:
        return (amount for each in among if (amount := amount_of(each.get(field, {}).get(name))) is not None)

    request, limit = (next(amounts(kind, [resources]), None) for kind in ("requests", "limits"))
    if request is None or limit is None:
        return {}
    sets_request, sets_limit = (name not in given.get(kind, {}) for kind in ("requests", "limits"))
    ratio = min(amounts("maxLimitRequestRatio", bounds), default=None)
    if sets_request:
        request = max([request, *amounts("min", bounds)])
    if sets_limit:
        allowed = [request * ratio] if ratio and not sets_request else []
        limit = min([max(limit, request), *amounts("max", bounds), *allowed])
    step = Fraction(1, 1000) if name == "cpu" else Fraction(1)
    limit = math.floor(limit / step) * step
    if sets_request:
        request = min(max(request, math.ceil(limit / ratio / step) * step if ratio else step), limit)
    fitted = [("requests", request)] * sets_request + [("limits", limit)] * sets_limit
    return {kind: {name: _quantity(amount)} for kind, amount in fitted if amount != amount_of(resources[kind][name])}


def _quantity(amount: Fraction) -> str:
    """In the form that the API server returns, so that a stored object compares equal to what was sent."""
    units = ("Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k", "")
    unit = next((unit for unit in units if amount and amount % _UNITS[unit] == 0), "m" if amount else "")
    return f"{math.ceil(amount / _UNITS[unit])}{unit}"

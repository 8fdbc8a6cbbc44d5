"""The requests and limits of the agent and the profiler: what the user gave, and defaults that fit around it.

A ResourceQuota refuses a container without requests and limits, and a LimitRange one whose values are outside its
bounds. So the defaults are always there, and they give way to both the user's values and the namespace's LimitRanges.
"""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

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


def container_bounds(limit_ranges: Iterable[Json]) -> list[Json]:
    return [item for each in limit_ranges for item in each["spec"]["limits"] or () if item["type"] == "Container"]


def with_defaults(container: Json, defaults: Json, limit_ranges: Iterable[Json]) -> Json:
    given = {kind: amounts for kind, amounts in (container.get("resources") or {}).items() if amounts}
    resources, bounds = merge(defaults, given), container_bounds(limit_ranges)
    for name in ("cpu", "memory"):
        request, limit = (amount_of(resources.get(kind, {}).get(name)) for kind in ("requests", "limits"))
        if request is None or limit is None:
            continue
        allowed = _Allowed.of(name, bounds)
        is_request_given = name in given.get("requests", {})
        if name not in given.get("limits", {}):
            limit = allowed.limit(limit, request, is_request_given=is_request_given)
            resources = merge(resources, {"limits": {name: _quantity(limit)}})
        if not is_request_given:
            resources = merge(resources, {"requests": {name: _quantity(allowed.request(request, limit))}})
    return container | {"resources": resources}


class _Allowed(NamedTuple):
    """What all of a namespace's LimitRanges allow of one resource."""

    lowest: Fraction
    highest: Fraction
    ratio: Fraction  # of the limit to the request
    step: Fraction

    @staticmethod
    def of(name: str, bounds: list[Json]) -> "_Allowed":
        def amounts(field: str) -> list[Fraction]:
            return [amount for each in bounds if (amount := amount_of(each.get(field, {}).get(name)))]

        step, unlimited = _UNITS["m" if name == "cpu" else ""], _UNITS["Ei"]
        highest, ratio = (min(amounts(field), default=unlimited) for field in ("max", "maxLimitRequestRatio"))
        return _Allowed(max(amounts("min"), default=step), highest, ratio, step)

    def limit(self, default: Fraction, request: Fraction, *, is_request_given: bool) -> Fraction:
        limit = min(max(default, request, self.lowest), self.highest)
        if is_request_given and request:
            limit = min(limit, request * self.ratio)
        return math.floor(limit / self.step) * self.step

    def request(self, default: Fraction, limit: Fraction) -> Fraction:
        return min(max(default, self.lowest, math.ceil(limit / self.ratio / self.step) * self.step), limit)


def _quantity(amount: Fraction) -> str:
    """In the form that the API server returns, so that a stored object compares equal to what was sent."""
    units = ("Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k", "")
    unit = next((unit for unit in units if amount and amount % _UNITS[unit] == 0), "m" if amount else "")
    return f"{math.ceil(amount / _UNITS[unit])}{unit}"

"""What makes one measurement better than another.

A score is a weighted sum of logarithms, so a difference of 0.02 is 2%. With equal weights that orders
measurements as Model Analyzer does; with unequal ones, its comparisons in pairs can go round in a circle.
"""

import math
from typing import Literal

from triton_operator.api.base import Record
from triton_operator.profiler.metrics import ERRORS, METRICS, SHORTFALL, Values

_LEAST = 1e-3  # a queue time can be 0


class Limit(Record):
    tag: str
    side: Literal["min", "max"]
    value: float

    def excess(self, values: Values) -> float:
        """By what share the limit is broken. Equality passes, and what was not measured does not."""
        if self.tag not in values:
            return math.inf
        beyond = self.value - values[self.tag] if self.side == "min" else values[self.tag] - self.value
        return max(beyond, 0) / max(self.value, _LEAST)

    def __str__(self) -> str:
        metric = METRICS[self.tag]
        return f"{metric.name} at {'least' if self.side == 'min' else 'most'} {self.value:g} {metric.unit}"


class Goal(Record):
    weights: dict[str, float]
    limits: list[Limit]

    def tags(self) -> set[str]:
        return {*self.weights, *(limit.tag for limit in self.limits)}

    def score(self, values: Values) -> float:
        def term(tag: str) -> float:
            return math.log(max(values.get(tag, 0), _LEAST)) * (1 if METRICS[tag].more_is_better else -1)

        return sum(weight * term(tag) for tag, weight in self.weights.items()) / sum(self.weights.values())

    def broken(self, values: Values) -> list[Limit]:
        """No request may fail, and a rate must be kept up with, unless a limit says otherwise."""
        stated = {limit.tag for limit in self.limits}
        implied = (tag for tag in (ERRORS, SHORTFALL) if values.get(tag) and tag not in stated)
        limits = [*self.limits, *(Limit(tag=tag, side="max", value=0) for tag in implied)]
        return [limit for limit in limits if limit.excess(values)]

    def excess(self, values: Values) -> float:
        return sum(limit.excess(values) for limit in self.broken(values))

    def __str__(self) -> str:
        def wish(tag: str, weight: float) -> str:
            weighted = f" (weight {weight:g})" if len(set(self.weights.values())) > 1 else ""
            return f"{'high' if METRICS[tag].more_is_better else 'low'} {METRICS[tag].name}{weighted}"

        wishes = " and ".join(wish(*each) for each in self.weights.items())
        return f"{wishes}, with {' and '.join(map(str, self.limits))}" if self.limits else wishes

"""Decides which measurement is the best. Points that differ only by noise tie, and the cheapest of them wins.

A score is a weighted sum of logarithms, so a difference of 0.02 is 2%. With equal weights, that gives the same
order as Model Analyzer. With unequal weights, Model Analyzer's pairwise comparisons can form a cycle.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.profiler.metrics import ERRORS, METRICS, P90, P95, P99, SHORTFALL, Values
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import ClientLoad, Window, pooled

TIE_MARGIN = 0.02  # A smaller gain is not worth a change, however certain it is.
SCREENING_NOISE = 0.05  # Short measurements of one point differ by about this much.
MAX_LOSS = 0.1  # However noisy the measurements, no change wins that scores this far below the current config.
MIN_TAIL_RATIO = 1.03
_MIN_VALUE = 1e-3  # A queue time can be 0, which has no logarithm.


class Constraint(Record):
    """A minimum or a maximum for one metric."""

    tag: str
    side: Literal["min", "max"]
    value: float

    def excess(self, values: Values) -> float:
        """The fraction by which the values violate it. A metric that was not measured always violates it."""
        if self.tag not in values:
            return math.inf
        beyond = self.value - values[self.tag] if self.side == "min" else values[self.tag] - self.value
        return max(beyond, 0) / max(self.value, _MIN_VALUE)

    def __str__(self) -> str:
        metric = METRICS[self.tag]
        return f"{metric.name} at {'least' if self.side == 'min' else 'most'} {self.value:g} {metric.unit}"


class Goal(Record):
    """The weighted objectives of one model, and the constraints that its winner must meet."""

    weights: dict[str, float]
    constraints: list[Constraint] = Field(alias="limits")

    def tags(self) -> set[str]:
        return {*self.weights, *(constraint.tag for constraint in self.constraints)}

    def score(self, values: Values) -> float:
        def term(tag: str) -> float:
            return math.log(max(values.get(tag, 0), _MIN_VALUE)) * (1 if METRICS[tag].more_is_better else -1)

        return sum(weight * term(tag) for tag, weight in self.weights.items()) / sum(self.weights.values())

    def violated(self, values: Values) -> list[Constraint]:
        """Unless a constraint allows it, no request may fail and the server must keep up with a request rate."""
        stated = {constraint.tag for constraint in self.constraints}
        implied = (tag for tag in (ERRORS, SHORTFALL) if values.get(tag) and tag not in stated)
        constraints = [*self.constraints, *(Constraint(tag=tag, side="max", value=0) for tag in implied)]
        return [constraint for constraint in constraints if constraint.excess(values)]

    def excess(self, values: Values) -> float:
        return sum(constraint.excess(values) for constraint in self.violated(values))

    def __str__(self) -> str:
        def objective(tag: str, weight: float) -> str:
            weighted = f" (weight {weight:g})" if len(set(self.weights.values())) > 1 else ""
            return f"{'high' if METRICS[tag].more_is_better else 'low'} {METRICS[tag].name}{weighted}"

        objectives = " and ".join(objective(*each) for each in self.weights.items())
        return f"{objectives}, with {' and '.join(map(str, self.constraints))}" if self.constraints else objectives


@dataclass(frozen=True, eq=False)
class MeasuredPoint:
    """The measurement of one variant under one load."""

    variant: Variant
    load: ClientLoad
    windows: Sequence[Window]
    stable: bool = True
    confirmed: bool = False  # It was measured again at length, alternating with the other best points.
    tail_ratio: float = MIN_TAIL_RATIO  # The lowest plausible ratio of p99 to p90 latency.

    @cached_property
    def total(self) -> Window:
        return pooled(self.windows)

    @cached_property
    def values(self) -> dict[str, float]:
        return self.total.values(self.load)

    @cached_property
    def optimistic(self) -> dict[str, float]:
        """The values with the tail latencies capped, since one slow request decides those of a short measurement."""
        if self.confirmed:
            return self.values
        return self.values | {tag: min(self.values[tag], self.values[P90] * self.tail_ratio) for tag in (P95, P99)}

    @property
    def cost(self) -> tuple[float, ...]:
        return (*self.variant.cost, self.load.level * self.load.items)

    def uncertainty(self, goal: Goal) -> float:
        """The score's standard error, from the median deviation of the windows."""
        scores = [goal.score(window.values(self.load)) for window in self.windows if window.requests]
        middle = statistics.median(scores)
        return 1.48 * statistics.median(abs(score - middle) for score in scores) / math.sqrt(len(scores))


def ties(a: MeasuredPoint, b: MeasuredPoint, goal: Goal) -> bool:
    noise = 2 * math.hypot(a.uncertainty(goal), b.uncertainty(goal))
    return abs(goal.score(a.values) - goal.score(b.values)) <= max(TIE_MARGIN, noise)


def winner(points: Sequence[MeasuredPoint], goal: Goal) -> MeasuredPoint | None:
    """Confirmed points are preferred, since the best of many short measurements is likely to be a lucky one."""
    passing = [point for point in points if not goal.violated(point.values)]
    current = max((goal.score(point.values) for point in passing if not point.variant.patches), default=-math.inf)
    passing = [p for p in passing if not p.variant.patches or goal.score(p.values) >= current - MAX_LOSS]
    passing = [point for point in passing if point.confirmed] or passing
    if not passing:
        return None
    best = max(passing, key=lambda point: goal.score(point.values))
    return min((point for point in passing if ties(point, best, goal)), key=lambda point: point.cost)


def ranked(points: Sequence[MeasuredPoint], goal: Goal) -> list[MeasuredPoint]:
    """The winner comes first, then the passing points by score, then the others by how close they are to passing."""
    best = winner(points, goal)
    return sorted(points, key=lambda p: (p is not best, goal.excess(p.values), -goal.score(p.values), p.cost))


def best_points(points: Sequence[MeasuredPoint], goal: Goal, margin: float = TIE_MARGIN) -> list[MeasuredPoint]:
    """The points within `margin` of the best score, cheapest first. If none passes, the one that is closest to it."""
    passing = [point for point in points if not goal.violated(point.optimistic)]
    if not passing:
        return sorted(points, key=lambda point: (goal.excess(point.optimistic), point.cost))[:1]
    best = max(goal.score(point.optimistic) for point in passing)
    return sorted((point for point in passing if goal.score(point.optimistic) >= best - margin), key=lambda p: p.cost)


def points_to_confirm(points: Sequence[MeasuredPoint], goal: Goal) -> list[MeasuredPoint]:
    """The point that would win now, and the cheapest one that is within the noise of a short measurement of it."""
    return list(dict.fromkeys([*best_points(points, goal, SCREENING_NOISE)[:1], *best_points(points, goal)[:1]]))

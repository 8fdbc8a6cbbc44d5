"""Which measured point wins. Points that cannot be told apart tie, and the cheapest of them is taken."""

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

_MIN_VALUE = 1e-3  # a queue time can be 0


class Constraint(Record):
    tag: str
    side: Literal["min", "max"]
    value: float

    def excess(self, values: Values) -> float:
        """By what share the limit is broken. Equality passes, and what was not measured does not."""
        if self.tag not in values:
            return math.inf
        beyond = self.value - values[self.tag] if self.side == "min" else values[self.tag] - self.value
        return max(beyond, 0) / max(self.value, _MIN_VALUE)

    def __str__(self) -> str:
        metric = METRICS[self.tag]
        return f"{metric.name} at {'least' if self.side == 'min' else 'most'} {self.value:g} {metric.unit}"


class Goal(Record):
    weights: dict[str, float]
    constraints: list[Constraint] = Field(alias="limits")

    def tags(self) -> set[str]:
        return {*self.weights, *(constraint.tag for constraint in self.constraints)}

    def score(self, values: Values) -> float:
        def term(tag: str) -> float:
            return math.log(max(values.get(tag, 0), _MIN_VALUE)) * (1 if METRICS[tag].more_is_better else -1)

        return sum(weight * term(tag) for tag, weight in self.weights.items()) / sum(self.weights.values())

    def violated(self, values: Values) -> list[Constraint]:
        """No request may fail, and a rate must be kept up with, unless a limit says otherwise."""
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


TIE_MARGIN = 0.02  # a smaller gain is not worth a change, however sure it is
SCREENING_NOISE = 0.05
MIN_TAIL_RATIO = 1.03


@dataclass(frozen=True, eq=False)
class MeasuredPoint:
    variant: Variant
    load: ClientLoad
    windows: Sequence[Window]
    stable: bool = True
    confirmed: bool = False  # it was measured in turn with its rivals
    tail_ratio: float = MIN_TAIL_RATIO  # p99 over p90, at best

    @cached_property
    def total(self) -> Window:
        return pooled(self.windows)

    @cached_property
    def values(self) -> dict[str, float]:
        return self.total.values(self.load)

    @cached_property
    def optimistic(self) -> dict[str, float]:
        """One hiccup decides the tail of a short measurement, and should not rule a point out."""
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
    """The luckiest of many short measurements flatters its point, so finalists come first."""
    passing = [point for point in points if not goal.violated(point.values)]
    passing = [point for point in passing if point.confirmed] or passing
    if not passing:
        return None
    best = max(passing, key=lambda point: goal.score(point.values))
    return min((point for point in passing if ties(point, best, goal)), key=lambda point: point.cost)


def ranked(points: Sequence[MeasuredPoint], goal: Goal) -> list[MeasuredPoint]:
    """The winner, those that pass by their score, and the rest by how near they come."""
    best = winner(points, goal)
    return sorted(points, key=lambda p: (p is not best, goal.excess(p.values), -goal.score(p.values), p.cost))


def best_points(points: Sequence[MeasuredPoint], goal: Goal, margin: float = TIE_MARGIN) -> list[MeasuredPoint]:
    """Those that may be within a margin of the best, cheapest first. If none may pass, the nearest."""
    passing = [point for point in points if not goal.violated(point.optimistic)]
    if not passing:
        return sorted(points, key=lambda point: (goal.excess(point.optimistic), point.cost))[:1]
    best = max(goal.score(point.optimistic) for point in passing)
    return sorted((point for point in passing if goal.score(point.optimistic) >= best - margin), key=lambda p: p.cost)


def points_to_confirm(points: Sequence[MeasuredPoint], goal: Goal) -> list[MeasuredPoint]:
    """The point that would win now, and the cheapest that short measurements cannot tell from it."""
    return list(dict.fromkeys([*best_points(points, goal, SCREENING_NOISE)[:1], *best_points(points, goal)[:1]]))

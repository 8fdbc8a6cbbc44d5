"""Decides which measurement is the best. Points that differ only by noise tie, and the cheapest of them wins.

A score is a weighted sum of logarithms, so a difference of 0.02 is 2%. With equal weights, that gives the same
order as Model Analyzer. With unequal weights, Model Analyzer's pairwise comparisons can form a cycle.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Literal

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.profiler import margins
from triton_operator.profiler.metrics import ERRORS, LATENCIES, METRICS, P90, SHORTFALL, Values
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import ClientLoad, Window, pooled

TIE_MARGIN = 0.02  # A smaller gain is not worth a change, however certain it is.
SCREENING_NOISE = 0.05  # Short measurements of one point differ by about this much.
MAX_TIE = 0.1  # However noisy the measurements, scores that are further apart do not tie.
MIN_TAIL_RATIO = 1.03
MIN_ROUNDS = 2
_MIN_VALUE = 1e-3  # A queue time can be 0, which has no logarithm.


class Constraint(Record):
    """A minimum or a maximum for one metric."""

    tag: str
    side: Literal["min", "max"]
    value: float

    @property
    def sign(self) -> int:
        """The direction in which the metric gets closer to violating it."""
        return 1 if self.side == "max" else -1

    def headroom(self, values: Values) -> float:
        """The fraction by which the values meet it. A metric that was not measured always violates it."""
        if self.tag not in values:
            return -math.inf
        return self.sign * (self.value - values[self.tag]) / max(self.value, _MIN_VALUE)

    def excess(self, values: Values) -> float:
        return max(-self.headroom(values), 0)

    def __str__(self) -> str:
        metric = METRICS[self.tag]
        return f"{metric.name} at {'least' if self.side == 'min' else 'most'} {self.value:g} {metric.unit}"


class Goal(Record):
    """The weighted objectives of one model, and the constraints that its winner must meet."""

    weights: dict[str, float]
    constraints: list[Constraint] = Field(alias="limits")

    def tags(self) -> set[str]:
        return {*self.weights, *(constraint.tag for constraint in self.constraints)}

    @property
    def latency_budget(self) -> float:
        """The lowest limit on any latency, in milliseconds."""
        return min((each.value for each in self.constraints if each.tag in LATENCIES), default=math.inf)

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

    def headroom(self, values: Values) -> float:
        return min((constraint.headroom(values) for constraint in self.constraints), default=0)

    def __str__(self) -> str:
        def objective(tag: str, weight: float) -> str:
            weighted = f" (weight {weight:g})" if len(set(self.weights.values())) > 1 else ""
            return f"{'high' if METRICS[tag].more_is_better else 'low'} {METRICS[tag].name}{weighted}"

        objectives = " and ".join(objective(*each) for each in self.weights.items())
        return f"{objectives}, with {' and '.join(map(str, self.constraints))}" if self.constraints else objectives


class Confirmation(Enum):
    """What the rounds in which a point was measured again have shown so far."""

    UNDECIDED = auto()
    CONFIRMED = auto()  # It meets every constraint with a margin for noise.
    REJECTED = auto()


@dataclass(frozen=True, eq=False)
class MeasuredPoint:
    """The measurement of one variant under one load."""

    variant: Variant
    load: ClientLoad
    windows: Sequence[Window]
    stable: bool = True
    rounds: int = 0  # how often it was measured again; the windows are then those of all these rounds
    confirmation: Confirmation = Confirmation.UNDECIDED
    bounds: Values = field(default_factory=dict)  # after a round: the constrained metrics, with their margins
    tail_ratio: float = MIN_TAIL_RATIO  # The lowest plausible ratio of p99 to p90 latency.

    @cached_property
    def total(self) -> Window:
        return pooled(self.windows)

    @cached_property
    def values(self) -> dict[str, float]:
        return self.total.values(self.load)

    @cached_property
    def typical(self) -> dict[str, float]:
        """The values without one slow moment, which may be the machine's. They guide the search, and are not reported.

        One slow request decides the tail latencies of a short measurement, so those are capped.
        """
        if not self.rounds:
            return self.values | {
                tag: min(self.values[tag], self.values[P90] * self.tail_ratio) for tag in margins.TAILS
            }
        by_tail = sorted((window for window in self.windows if window.requests), key=lambda each: each.percentile(99))
        return pooled(by_tail[:-1] or by_tail).values(self.load)

    @cached_property
    def optimistic(self) -> dict[str, float]:
        """The values by which the search ranks it. They violate a constraint only if the point cannot win."""
        if self.confirmation is Confirmation.REJECTED:
            return self.cautious
        return margins.with_tail_margin(self.values if self.confirmation is Confirmation.CONFIRMED else self.typical)

    @property
    def cautious(self) -> dict[str, float]:
        return {**self.values, **self.bounds}

    @property
    def cost(self) -> tuple[float, ...]:
        return (*self.variant.cost, self.load.level * self.load.items)

    def evidence(self, goal: Goal, count: Callable[[Window], float] = margins.chances) -> float:
        """What was measured, as a share of what the constraints on percentiles need."""
        needed = max((margins.samples_needed(constraint.tag) for constraint in goal.constraints), default=0)
        return count(self.total) / needed if needed else math.inf

    def uncertainty(self, goal: Goal) -> float:
        """The score's standard error, from the median deviation of the windows."""
        scores = [goal.score(window.values(self.load)) for window in self.windows if window.requests]
        middle = statistics.median(scores)
        return 1.48 * statistics.median(abs(score - middle) for score in scores) / math.sqrt(len(scores))


def judged(point: MeasuredPoint, goal: Goal, max_rounds: int) -> MeasuredPoint:
    """Decides after a round whether the point meets the constraints with a margin, or needs another round."""
    limits = (each for each in goal.constraints if each.tag in point.values)
    each_bound = [(c, {c.tag: margins.with_margin(c.tag, point.windows, point.load, c.sign)}) for c in limits]
    each_bound.sort(key=lambda pair: -pair[0].headroom(pair[1]))  # Of a minimum and a maximum, the closer one is kept.
    bounds = {limit.tag: bound[limit.tag] for limit, bound in each_bound}
    if point.load.by_rate and (shortfall := margins.hidden_shortfall(point.windows, point.rounds)):
        bounds[SHORTFALL] = max(shortfall, point.values[SHORTFALL])
    passes = not goal.violated(point.values) and not goal.violated(point.values | bounds)
    evidence = point.evidence(goal)
    is_long = point.evidence(goal, margins.samples) >= 2  # One stall of the machine no longer decides its margin.
    is_last = point.rounds >= max(max_rounds, MIN_ROUNDS) or (point.rounds >= 2 * MIN_ROUNDS and is_long)
    confirmation = Confirmation.UNDECIDED
    if passes and (is_last or (point.rounds >= MIN_ROUNDS and evidence >= 1 and point.stable)):
        confirmation = Confirmation.CONFIRMED
    elif not passes and (is_last or _is_hopeless(point, goal)):
        confirmation = Confirmation.REJECTED
    return replace(point, bounds=bounds, confirmation=confirmation)


def _is_hopeless(point: MeasuredPoint, goal: Goal) -> bool:
    """One slow moment earns a point more rounds to outweigh it. It still counts in the result."""
    limits = (each for each in goal.constraints if each.tag in point.typical)
    bounds = {c.tag: margins.with_min_margin(c.tag, point.typical[c.tag], c.sign) for c in limits}
    return bool(point.total.errors or goal.violated(point.typical | bounds))


def ties(a: MeasuredPoint, b: MeasuredPoint, goal: Goal) -> bool:
    noise = 2 * math.hypot(a.uncertainty(goal), b.uncertainty(goal))
    return abs(goal.score(a.values) - goal.score(b.values)) <= min(max(TIE_MARGIN, noise), MAX_TIE)


def winner(points: Sequence[MeasuredPoint], goal: Goal) -> MeasuredPoint | None:
    return _cheapest_of_best([point for point in points if point.confirmation is Confirmation.CONFIRMED], goal)


def leader(points: Sequence[MeasuredPoint], goal: Goal) -> MeasuredPoint | None:
    """The point that wins if no further round rejects it."""
    return _cheapest_of_best([p for p in points if p.rounds and p.confirmation is not Confirmation.REJECTED], goal)


def _cheapest_of_best(points: Sequence[MeasuredPoint], goal: Goal) -> MeasuredPoint | None:
    if not points:
        return None
    best = max(points, key=lambda point: goal.score(point.values))
    return min((point for point in points if ties(point, best, goal)), key=lambda point: point.cost)


def ranked(points: Sequence[MeasuredPoint], goal: Goal) -> list[MeasuredPoint]:
    """The winner comes first, then the passing points by score, then the others by how close they are to passing."""
    best = winner(points, goal)
    return sorted(points, key=lambda p: (p is not best, goal.excess(p.cautious), -goal.score(p.values), p.cost))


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

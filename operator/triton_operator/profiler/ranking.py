"""Which measured point wins. Points that cannot be told apart tie, and the cheapest of them is taken."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from triton_operator.profiler.goal import Goal
from triton_operator.profiler.metrics import P90, P95, P99
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import Load, Window, pooled

TIE = 0.02  # a smaller gain is not worth a change, however sure it is
SCREENING_NOISE = 0.05
THIN_TAIL = 1.03


@dataclass(frozen=True, eq=False)
class Point:
    variant: Variant
    load: Load
    windows: Sequence[Window]
    stable: bool = True
    final: bool = False  # it was measured in turn with its rivals
    tail: float = THIN_TAIL  # p99 over p90, at best

    @cached_property
    def whole(self) -> Window:
        return pooled(self.windows)

    @cached_property
    def values(self) -> dict[str, float]:
        return self.whole.values(self.load)

    @cached_property
    def hopeful(self) -> dict[str, float]:
        """One hiccup decides the tail of a short measurement, and should not rule a point out."""
        if self.final:
            return self.values
        return self.values | {tag: min(self.values[tag], self.values[P90] * self.tail) for tag in (P95, P99)}

    @property
    def cost(self) -> tuple[float, ...]:
        return (*self.variant.cost, self.load.level * self.load.items)

    def uncertainty(self, goal: Goal) -> float:
        """The score's standard error, from the median deviation of the windows."""
        scores = [goal.score(window.values(self.load)) for window in self.windows if window.requests]
        middle = statistics.median(scores)
        return 1.48 * statistics.median(abs(score - middle) for score in scores) / math.sqrt(len(scores))


def ties(a: Point, b: Point, goal: Goal) -> bool:
    noise = 2 * math.hypot(a.uncertainty(goal), b.uncertainty(goal))
    return abs(goal.score(a.values) - goal.score(b.values)) <= max(TIE, noise)


def winner(points: Sequence[Point], goal: Goal) -> Point | None:
    """The luckiest of many short measurements flatters its point, so finalists come first."""
    passing = [point for point in points if not goal.broken(point.values)]
    passing = [point for point in passing if point.final] or passing
    if not passing:
        return None
    best = max(passing, key=lambda point: goal.score(point.values))
    return min((point for point in passing if ties(point, best, goal)), key=lambda point: point.cost)


def ranked(points: Sequence[Point], goal: Goal) -> list[Point]:
    """The winner, those that pass by their score, and the rest by how near they come."""
    won = winner(points, goal)
    return sorted(points, key=lambda p: (p is not won, goal.excess(p.values), -goal.score(p.values), p.cost))


def leaders(points: Sequence[Point], goal: Goal, margin: float = TIE) -> list[Point]:
    """Those that may be within a margin of the best, cheapest first. If none may pass, the nearest."""
    passing = [point for point in points if not goal.broken(point.hopeful)]
    if not passing:
        return sorted(points, key=lambda point: (goal.excess(point.hopeful), point.cost))[:1]
    best = max(goal.score(point.hopeful) for point in passing)
    return sorted((point for point in passing if goal.score(point.hopeful) >= best - margin), key=lambda p: p.cost)


def finalists(points: Sequence[Point], goal: Goal) -> list[Point]:
    """The point that would win now, and the cheapest that short measurements cannot tell from it."""
    return list(dict.fromkeys([*leaders(points, goal, SCREENING_NOISE)[:1], *leaders(points, goal)[:1]]))

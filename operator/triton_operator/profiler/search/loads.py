"""The loads at which one variant is measured."""

from itertools import pairwise

from triton_operator.profiler.goal import Goal
from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.metrics import MEAN, SHORTFALL, THROUGHPUT
from triton_operator.profiler.ranking import TIE, Point
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import SCREEN, Effort, Load

PLATEAU = 1.05


async def sweep(
    lab: Lab, variant: Variant, effort: Effort = SCREEN, *, start: int = 0, early_exit: bool = True
) -> list[Point]:
    """The listed loads, or doublings from `start`, until more would gain nothing."""
    task, points = lab.task, []
    for items in task.batch_sizes:
        series: list[Point] = []
        for level in task.loads or task.load_span.doublings(start):
            if (point := await lab.measure(variant, Load(level, items, task.by_rate), effort)) is None:
                break
            series.append(point)
            if early_exit and _is_spent(series, lab.goal):
                break
        points += series
    return points


def _is_spent(series: list[Point], goal: Goal) -> bool:
    last = series[-1]
    if last.whole.errors:
        return True
    if last.load.by_rate:
        return last.values[SHORTFALL] > 0
    if len(series) < 2:
        return False
    too_slow = any(limit.side == "max" for limit in goal.broken(last.hopeful))
    if too_slow and last.values[MEAN] > series[-2].values[MEAN] * PLATEAU:
        return True
    # Batches grow unevenly with few clients, so one flat step is not yet the plateau.
    earlier = [point for point in series if point.load.level * 4 <= last.load.level]
    return bool(earlier) and last.values[THROUGHPUT] <= max(p.values[THROUGHPUT] for p in earlier) * PLATEAU


async def bisect(lab: Lab, variant: Variant, steps: int, effort: Effort = SCREEN) -> None:
    """Close in on a constraint's edge, for as long as the side that breaks it is the better one."""
    for _ in range(0 if lab.task.loads else steps):
        own = sorted((p for p in lab.points if p.variant is variant), key=lambda p: (p.load.items, p.load.level))
        edges = [(gain, a, b) for a, b in pairwise(own) if (gain := _beyond_edge(a, b, lab.goal)) > TIE]
        if not edges:
            return
        _, a, b = max(edges, key=lambda edge: edge[0])
        await lab.measure(variant, a.load._replace(level=(a.load.level + b.load.level) // 2), effort)


def _beyond_edge(a: Point, b: Point, goal: Goal) -> float:
    inside, outside = (b, a) if goal.broken(a.hopeful) else (a, b)
    apart = a.load.items == b.load.items and b.load.level - a.load.level > max(1, a.load.level * TIE)
    if not apart or goal.broken(inside.hopeful) or not goal.broken(outside.hopeful):
        return 0
    return goal.score(outside.hopeful) - goal.score(inside.hopeful)

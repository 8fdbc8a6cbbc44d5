"""The search over listed variants, and the steps that every search shares.

Those steps are a sweep of loads, and a binary search for the load at a constraint.
"""

from itertools import pairwise

from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.metrics import MEAN, SHORTFALL, THROUGHPUT
from triton_operator.profiler.ranking import TIE_MARGIN, Goal, MeasuredPoint
from triton_operator.profiler.search.confirmation import confirm_best
from triton_operator.profiler.variants import ModelSettings, Patches, Variant
from triton_operator.profiler.windows import SCREENING, ClientLoad, WindowPolicy

BINARY_SEARCH_MARGIN = 0.5  # Between two doublings of the load, a variant may score this much better than at either.
PLATEAU = 1.05


def brute_grid(cache: MeasurementCache) -> list[Patches]:
    """Every instance count with every batch size. Counts change fastest, since adding an instance reloads nothing."""
    task, space = cache.task, cache.search_space(cache.task.model)
    sizes = task.batch_range.doublings() if space.can_batch else [1]
    counts = range(task.instance_range.low, task.instance_range.high + 1)
    return [{task.model: space.patch(ModelSettings(count, size), size)} for size in sizes for count in counts]


async def search_listed(cache: MeasurementCache, listed: list[Patches]) -> None:
    task, config = cache.task, cache.task.config
    policy = SCREENING if config.run_config_search_mode in ("quick", "optuna") else cache.stable_policy
    variants = [cache.default, *dict.fromkeys(map(cache.variant, listed))]
    cache.expect_more(len(variants) * len(task.batch_sizes) * (len(task.loads) or 6) + 2)
    for variant in variants:
        await sweep_loads(cache, variant, policy, early_exit=config.early_exit_enable or not task.loads)

    async def explore() -> None:
        best_first = sorted(cache.best_points(BINARY_SEARCH_MARGIN), key=lambda p: -cache.goal.score(p.optimistic))
        for variant in list(dict.fromkeys(point.variant for point in best_first))[: config.num_configs_per_model]:
            await binary_search(cache, variant, policy)

    await confirm_best(cache, explore)


async def sweep_loads(
    cache: MeasurementCache, variant: Variant, policy: WindowPolicy = SCREENING, start: int = 0, early_exit: bool = True
) -> list[MeasuredPoint]:
    """Measures the listed loads, or doublings from `start`, until a higher load would gain nothing."""
    task, points = cache.task, []
    for items in task.batch_sizes:
        series: list[MeasuredPoint] = []
        for level in task.loads or task.load_range.doublings(start):
            if (point := await cache.measure(variant, ClientLoad(level, items, task.by_rate), policy)) is None:
                break
            series.append(point)
            if early_exit and _should_stop(series, cache.goal):
                break
        points += series
    return points


def _should_stop(series: list[MeasuredPoint], goal: Goal) -> bool:
    last = series[-1]
    if last.total.errors:
        return True
    if last.load.by_rate:
        return last.values[SHORTFALL] > 0
    if len(series) < 2:
        return False
    too_slow = any(constraint.side == "max" for constraint in goal.violated(last.optimistic))
    if too_slow and last.values[MEAN] > series[-2].values[MEAN] * PLATEAU:
        return True
    # Batches grow unevenly with few clients, so one flat step is not yet the plateau.
    earlier = [point for point in series if point.load.level * 4 <= last.load.level]
    return bool(earlier) and last.values[THROUGHPUT] <= max(p.values[THROUGHPUT] for p in earlier) * PLATEAU


async def binary_search(cache: MeasurementCache, variant: Variant, policy: WindowPolicy = SCREENING) -> None:
    """Narrows down the load at which a constraint is violated, while the violating side scores better."""
    for _ in range(0 if cache.task.loads else cache.task.config.run_config_search_max_binary_search_steps):
        own = sorted((p for p in cache.points if p.variant is variant), key=lambda p: (p.load.items, p.load.level))
        gaps = [(_gain_past_constraint(a, b, cache.goal), a, b) for a, b in pairwise(own)]
        if not any(gain > TIE_MARGIN for gain, _, _ in gaps):
            return
        _, a, b = max(gaps, key=lambda gap: gap[0])
        await cache.measure(variant, a.load._replace(level=(a.load.level + b.load.level) // 2), policy)


def _gain_past_constraint(a: MeasuredPoint, b: MeasuredPoint, goal: Goal) -> float:
    inside, outside = (b, a) if goal.violated(a.optimistic) else (a, b)
    apart = a.load.items == b.load.items and b.load.level - a.load.level > max(1, a.load.level * TIE_MARGIN)
    if not apart or goal.violated(inside.optimistic) or not goal.violated(outside.optimistic):
        return 0
    return goal.score(outside.optimistic) - goal.score(inside.optimistic)

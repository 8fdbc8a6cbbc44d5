"""The loads at which one variant is measured."""

from collections.abc import Awaitable, Callable
from itertools import pairwise

from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.metrics import MEAN, SHORTFALL, THROUGHPUT
from triton_operator.profiler.ranking import (
    SCREENING_NOISE,
    TIE_MARGIN,
    Goal,
    MeasuredPoint,
    best_points,
    points_to_confirm,
)
from triton_operator.profiler.search.space import ModelSettings, SearchSpace
from triton_operator.profiler.variants import Patches, Variant
from triton_operator.profiler.windows import SCREENING, ClientLoad, WindowPolicy

BINARY_SEARCH_MARGIN = 0.5  # within a doubling of the load, a variant's best may be this much better than what was seen


def brute_grid(cache: MeasurementCache) -> list[Patches]:
    """Instances change fastest, since adding one reloads nothing."""
    task = cache.task
    space = SearchSpace.of(task.model, cache.measurer.bases, cache.measurer.completed)
    sizes = task.batch_range.doublings() if space.can_batch else [1]
    counts = range(task.instance_range.low, task.instance_range.high + 1)
    return [{task.model: space.patch(ModelSettings(count, size), size)} for size in sizes for count in counts]


async def search_listed(cache: MeasurementCache, listed: list[Patches], config: AnalyzerConfig) -> None:
    task = cache.task
    policy = SCREENING if config.run_config_search_mode in ("quick", "optuna") else cache.stable_policy
    variants = [cache.default, *dict.fromkeys(map(cache.variant, listed))]
    cache.expect_more(len(variants) * len(task.batch_sizes) * (len(task.loads) or 6) + 2)
    for variant in variants:
        await sweep_loads(cache, variant, policy, early_exit=config.early_exit_enable or not task.loads)

    async def explore() -> None:
        best_first = sorted(
            best_points(cache.points, cache.goal, BINARY_SEARCH_MARGIN),
            key=lambda point: -cache.goal.score(point.optimistic),
        )
        for variant in list(dict.fromkeys(point.variant for point in best_first))[: config.num_configs_per_model]:
            await binary_search(cache, variant, config.run_config_search_max_binary_search_steps, policy)

    await confirm_best(cache, explore)


PLATEAU = 1.05


async def sweep_loads(
    cache: MeasurementCache,
    variant: Variant,
    policy: WindowPolicy = SCREENING,
    *,
    start: int = 0,
    early_exit: bool = True,
) -> list[MeasuredPoint]:
    """The listed loads, or doublings from `start`, until more would gain nothing."""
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


async def binary_search(
    cache: MeasurementCache, variant: Variant, steps: int, policy: WindowPolicy = SCREENING
) -> None:
    """Close in on a constraint's edge, for as long as the side that breaks it is the better one."""
    for _ in range(0 if cache.task.loads else steps):
        own = sorted((p for p in cache.points if p.variant is variant), key=lambda p: (p.load.items, p.load.level))
        edges = [
            (gain, a, b) for a, b in pairwise(own) if (gain := _gain_past_constraint(a, b, cache.goal)) > TIE_MARGIN
        ]
        if not edges:
            return
        _, a, b = max(edges, key=lambda edge: edge[0])
        await cache.measure(variant, a.load._replace(level=(a.load.level + b.load.level) // 2), policy)


def _gain_past_constraint(a: MeasuredPoint, b: MeasuredPoint, goal: Goal) -> float:
    inside, outside = (b, a) if goal.violated(a.optimistic) else (a, b)
    apart = a.load.items == b.load.items and b.load.level - a.load.level > max(1, a.load.level * TIE_MARGIN)
    if not apart or goal.violated(inside.optimistic) or not goal.violated(outside.optimistic):
        return 0
    return goal.score(outside.optimistic) - goal.score(inside.optimistic)


MAX_ROUNDS = 6
MAX_EXCESS = 0.25  # a point that breaks a limit by more is not measured again


async def confirm_best(cache: MeasurementCache, explore: Callable[[], Awaitable[None]]) -> None:
    """A finalist may turn out to break a limit, which makes others worth a look."""
    for _ in range(MAX_ROUNDS):
        await explore()
        pending = [
            p
            for p in points_to_confirm(cache.points, cache.goal)
            if not p.confirmed and cache.goal.excess(p.optimistic) < MAX_EXCESS
        ]
        if not pending:
            return
        pending.sort(key=lambda point: not cache.measurer.is_loaded(point.variant.patches))
        cache.expect_more(2 * len(pending) + 2)
        for point in reversed([await cache.confirm(point, 1) for point in pending]):
            if point and cache.goal.excess(point.values) < SCREENING_NOISE:
                await cache.confirm(point, 2)

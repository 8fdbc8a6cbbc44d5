"""The last step of every search. It measures the best points again, and only a point that it confirms can win.

The best of many short measurements is likely to be a lucky one, so none of them counts here.
"""

from collections.abc import Awaitable, Callable

from triton_operator.profiler import ranking
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.ranking import SCREENING_NOISE, Confirmation, MeasuredPoint

MAX_ATTEMPTS = 8
MAX_EXCESS = 0.25  # A point that violates the constraints by more than this is not measured again.
LAST_RESORTS = 2


async def confirm_best(cache: MeasurementCache, explore: Callable[[], Awaitable[None]]) -> None:
    """A point may be rejected, so `explore` looks for other points before each attempt."""
    for _ in range(MAX_ATTEMPTS):
        await explore()
        candidates = ranking.points_to_confirm(cache.points, cache.goal)
        if not (pending := [point for point in candidates if _is_worth_measuring(point, cache)]):
            break
        await compare(cache, pending)
    for _ in range(LAST_RESORTS):
        pending = [point for point in cache.points if _is_worth_measuring(point, cache)]
        if ranking.winner(cache.points, cache.goal) or not pending:
            return
        await compare(cache, [max(pending, key=lambda point: cache.goal.headroom(point.optimistic))])


def _is_worth_measuring(point: MeasuredPoint, cache: MeasurementCache) -> bool:
    return not point.rounds and cache.goal.excess(point.optimistic) < MAX_EXCESS


async def compare(cache: MeasurementCache, points: list[MeasuredPoint]) -> None:
    """Measures in the order A B B A, so that a busy machine affects all alike, and then until the leader is decided."""
    points.sort(key=lambda point: not cache.measurer.is_loaded(point.variant.patches))
    cache.expect_more(2 * len(points) + 2)
    for point in reversed([await cache.confirm(point) for point in points]):
        if point and point.confirmation is Confirmation.UNDECIDED and not _is_far_behind(point, cache):
            await cache.confirm(point)
    while (leader := ranking.leader(cache.points, cache.goal)) and leader.confirmation is Confirmation.UNDECIDED:
        await cache.confirm(leader)


def _is_far_behind(point: MeasuredPoint, cache: MeasurementCache) -> bool:
    leader = ranking.leader(cache.points, cache.goal) or point
    return cache.goal.score(point.optimistic) < cache.goal.score(leader.optimistic) - 2 * SCREENING_NOISE

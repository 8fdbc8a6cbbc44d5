"""The search for an ensemble or a BLS model. It keeps growing the member in whose queue requests wait longest."""

from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.ranking import TIE_MARGIN, Goal, MeasuredPoint, best_points
from triton_operator.profiler.search.confirmation import confirm_best
from triton_operator.profiler.search.sweep import binary_search, sweep_loads
from triton_operator.profiler.variants import ModelSettings, SearchSpace

MAX_VARIANTS = 40

MemberSettings = dict[str, ModelSettings]


async def search(cache: MeasurementCache, members: list[str]) -> None:
    spaces = {member: cache.search_space(member) for member in members}
    task, tried_moves = cache.task, list[MemberSettings]()

    async def sweep(chosen: MemberSettings, start: int = 0) -> list[MeasuredPoint]:
        changed = {member: settings for member, settings in chosen.items() if settings != spaces[member].current}
        patches = {member: spaces[member].patch(each, task.batch_range.high) for member, each in changed.items()}
        return await sweep_loads(cache, cache.variant(patches) if patches else cache.default, start=start)

    cache.expect_more(20 * len(members))
    await sweep_loads(cache, cache.default)
    points = await sweep(chosen := {member: _within_bounds(task, space) for member, space in spaces.items()})
    while points and len(cache.variants) < MAX_VARIANTS:
        bottlenecks = _bottlenecks(points, members)
        larger = {member: _larger_settings(task, spaces[member], chosen[member]) for member in members}
        moves = [{member: settings} for member in bottlenecks for settings in larger[member]]
        if task.callees:  # Each instance of a caller makes one call at a time, so its queue hides those of its callees.
            growable = [member for member in members if chosen[member].instances < task.instance_range.high]
            moves.append({member: larger[member][-1] for member in growable})
            moves += [{member: settings} for member in members for settings in larger[member]]
        if (move := next((move for move in moves if move and move not in tried_moves), None)) is None:
            break
        tried_moves.append(move)
        if not (tried := await sweep(chosen | move, int(best_points(points, cache.goal)[0].load.level))):
            continue
        gain = _score(cache.goal, tried) - _score(cache.goal, points)
        # With two equal bottlenecks, removing one gains nothing until the other is removed too.
        has_shifted = bottlenecks[0] in move and bottlenecks[0] != _bottlenecks(tried, members)[0]
        if gain > TIE_MARGIN or (has_shifted and gain > -TIE_MARGIN):
            chosen, points = chosen | move, tried
            if has_shifted:
                tried_moves = [each for each in tried_moves if each.keys() == move.keys()]

    async def explore() -> None:
        for point in cache.best_points()[:1]:
            await binary_search(cache, point.variant)

    await confirm_best(cache, explore)


def _within_bounds(task: ProfileTask, space: SearchSpace) -> ModelSettings:
    count, batch, delay = space.current
    return ModelSettings(task.instance_range.clip(count), task.batch_range.clip(batch) if space.can_batch else 1, delay)


def _bottlenecks(points: list[MeasuredPoint], members: list[str]) -> list[str]:
    """The members in whose queues requests wait under the highest load, with the longest wait first."""
    waits = points[-1].total.waits
    longest = max((waits.get(member, 0) for member in members), default=0)
    return sorted((m for m in members if waits.get(m, 0) >= longest / 4), key=lambda member: -waits.get(member, 0))


def _larger_settings(task: ProfileTask, space: SearchSpace, settings: ModelSettings) -> list[ModelSettings]:
    """A larger batch comes before another instance, since it needs no more memory for weights."""
    batch = task.batch_range.clip(max(2 * settings.batch, space.completed.max_batch_size))
    batched = [settings._replace(batch=batch)] if space.can_batch and batch > settings.batch else []
    more = [count for count in task.instance_range.steps() if count > settings.instances]
    return [*batched, *(settings._replace(instances=count) for count in more[:1])]


def _score(goal: Goal, points: list[MeasuredPoint]) -> float:
    """A point that meets the constraints beats any that does not. Of those that do not, the closest is the best."""
    best = best_points(points, goal, 0)[0].optimistic
    return -1000 - goal.excess(best) if goal.violated(best) else goal.score(best)

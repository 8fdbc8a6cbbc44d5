"""The search for an ensemble, or a model that calls others: relieve the member in whose queue requests wait."""

from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.ranking import TIE_MARGIN, MeasuredPoint, best_points
from triton_operator.profiler.search.space import ModelSettings, SearchSpace
from triton_operator.profiler.search.sweep import binary_search, confirm_best, sweep_loads

MAX_VARIANTS = 40

MemberSettings = dict[str, ModelSettings]


async def search(cache: MeasurementCache, members: list[str], config: AnalyzerConfig) -> None:
    space = {member: SearchSpace.of(member, cache.measurer.bases, cache.measurer.completed) for member in members}
    task, tried_moves = cache.task, list[MemberSettings]()

    async def sweep(chosen: MemberSettings, start: int = 0) -> list[MeasuredPoint]:
        changed = {member: settings for member, settings in chosen.items() if settings != space[member].current}
        patches = {member: space[member].patch(settings, task.batch_range.high) for member, settings in changed.items()}
        return await sweep_loads(cache, cache.variant(patches) if patches else cache.default, start=start)

    cache.expect_more(20 * len(members))
    await sweep_loads(cache, cache.default)
    points = await sweep(chosen := {member: _within_bounds(cache, each) for member, each in space.items()})
    while points and len(cache.variants) < MAX_VARIANTS:
        order = _bottlenecks(points, members)
        moves = [{member: settings} for member in order for settings in _moves(cache, space[member], chosen[member])]
        if task.callees:  # a caller has only as many calls out as it has instances, so its queue hides theirs
            moves.append(
                {
                    member: _moves(cache, space[member], chosen[member])[-1]
                    for member in _below_max_instances(cache, chosen)
                }
            )
            moves += [
                {member: settings} for member in members for settings in _moves(cache, space[member], chosen[member])
            ]
        if (move := next((move for move in moves if move and move not in tried_moves), None)) is None:
            break
        tried_moves.append(move)
        if not (tried := await sweep(chosen | move, int(best_points(points, cache.goal)[0].load.level))):
            continue
        gain = _score(cache, tried) - _score(cache, points)
        # Of two equal bottlenecks, relieving one gains nothing until the other is relieved too.
        has_shifted = order[0] in move and order[0] != _bottlenecks(tried, members)[0]
        if gain > TIE_MARGIN or (has_shifted and gain > -TIE_MARGIN):
            chosen, points = chosen | move, tried
            if has_shifted:
                tried_moves = [each for each in tried_moves if each.keys() == move.keys()]

    async def explore() -> None:
        for current in best_points(cache.points, cache.goal)[:1]:
            await binary_search(cache, current.variant, config.run_config_search_max_binary_search_steps)

    await confirm_best(cache, explore)


def _within_bounds(cache: MeasurementCache, space: SearchSpace) -> ModelSettings:
    instances, batch, delay = space.current
    return ModelSettings(
        cache.task.instance_range.clip(instances), cache.task.batch_range.clip(batch) if space.can_batch else 1, delay
    )


def _below_max_instances(cache: MeasurementCache, chosen: MemberSettings) -> list[str]:
    return [member for member, settings in chosen.items() if settings.instances < cache.task.instance_range.high]


def _bottlenecks(points: list[MeasuredPoint], members: list[str]) -> list[str]:
    """Those in which requests wait under the heaviest load, the longest wait first."""
    waits = points[-1].total.waits
    longest = max((waits.get(member, 0) for member in members), default=0)
    return sorted((m for m in members if waits.get(m, 0) >= longest / 4), key=lambda member: -waits.get(member, 0))


def _moves(cache: MeasurementCache, space: SearchSpace, settings: ModelSettings) -> list[ModelSettings]:
    """Larger batches come first, since they take no more memory for weights."""
    task, moves = cache.task, []
    batch = task.batch_range.clip(max(2 * settings.batch, space.completed.max_batch_size))
    if space.can_batch and batch > settings.batch:
        moves.append(settings._replace(batch=batch))
    more = [count for count in task.instance_range.steps() if count > settings.instances]
    return [*moves, *(settings._replace(instances=count) for count in more[:1])]


def _score(cache: MeasurementCache, points: list[MeasuredPoint]) -> float:
    """Coming nearer to the limits counts, until they are met; any point that meets them is ahead."""
    best = best_points(points, cache.goal, 0)[0].optimistic
    return -1000 - cache.goal.excess(best) if cache.goal.violated(best) else cache.goal.score(best)

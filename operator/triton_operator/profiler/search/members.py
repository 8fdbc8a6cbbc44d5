"""The search for an ensemble, or a model that calls others: relieve the member in whose queue requests wait."""

from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.ranking import TIE, Point, leaders
from triton_operator.profiler.search import finals, loads
from triton_operator.profiler.search.shapes import Knobs, Shape

MOST_VARIANTS = 40

Shapes = dict[str, Shape]


async def search(lab: Lab, members: list[str], config: AnalyzerConfig) -> None:
    knobs = {member: Knobs.of(member, lab.bench.bases, lab.bench.completed) for member in members}
    task, spent = lab.task, list[Shapes]()

    async def sweep(shapes: Shapes, start: int = 0) -> list[Point]:
        changed = {member: shape for member, shape in shapes.items() if shape != knobs[member].present}
        patches = {member: knobs[member].patch(shape, task.batch_span.most) for member, shape in changed.items()}
        return await loads.sweep(lab, lab.variant(patches) if patches else lab.default, start=start)

    lab.expect(20 * len(members))
    await loads.sweep(lab, lab.default)
    points = await sweep(shapes := {member: _within_bounds(lab, each) for member, each in knobs.items()})
    while points and len(lab.variants) < MOST_VARIANTS:
        order = _by_waiting(points, members)
        moves = [{member: shape} for member in order for shape in _moves(lab, knobs[member], shapes[member])]
        if task.callees:  # a caller has only as many calls out as it has instances, so its queue hides theirs
            moves.append({member: _moves(lab, knobs[member], shapes[member])[-1] for member in _with_room(lab, shapes)})
            moves += [{member: shape} for member in members for shape in _moves(lab, knobs[member], shapes[member])]
        if (move := next((move for move in moves if move and move not in spent), None)) is None:
            break
        spent.append(move)
        if not (tried := await sweep(shapes | move, int(leaders(points, lab.goal)[0].load.level))):
            continue
        gain = _merit(lab, tried) - _merit(lab, points)
        # Of two equal bottlenecks, relieving one gains nothing until the other is relieved too.
        has_shifted = order[0] in move and order[0] != _by_waiting(tried, members)[0]
        if gain > TIE or (has_shifted and gain > -TIE):
            shapes, points = shapes | move, tried
            if has_shifted:
                spent = [each for each in spent if each.keys() == move.keys()]

    async def explore() -> None:
        for leader in leaders(lab.points, lab.goal)[:1]:
            await loads.bisect(lab, leader.variant, config.run_config_search_max_binary_search_steps)

    await finals.decide(lab, explore)


def _within_bounds(lab: Lab, knobs: Knobs) -> Shape:
    instances, batch, delay = knobs.present
    return Shape(lab.task.instance_span.clip(instances), lab.task.batch_span.clip(batch) if knobs.batches else 1, delay)


def _with_room(lab: Lab, shapes: Shapes) -> list[str]:
    return [member for member, shape in shapes.items() if shape.instances < lab.task.instance_span.most]


def _by_waiting(points: list[Point], members: list[str]) -> list[str]:
    """Those in which requests wait under the heaviest load, the longest wait first."""
    waits = points[-1].whole.waits
    longest = max((waits.get(member, 0) for member in members), default=0)
    return sorted((m for m in members if waits.get(m, 0) >= longest / 4), key=lambda member: -waits.get(member, 0))


def _moves(lab: Lab, knobs: Knobs, shape: Shape) -> list[Shape]:
    """Larger batches come first, since they take no more memory for weights."""
    task, moves = lab.task, []
    batch = task.batch_span.clip(max(2 * shape.batch, knobs.completed.max_batch_size))
    if knobs.batches and batch > shape.batch:
        moves.append(shape._replace(batch=batch))
    more = [count for count in task.instance_span.ladder() if count > shape.instances]
    return [*moves, *(shape._replace(instances=count) for count in more[:1])]


def _merit(lab: Lab, points: list[Point]) -> float:
    """Coming nearer to the limits counts, until they are met; any point that meets them is ahead."""
    best = leaders(points, lab.goal, 0)[0].hopeful
    return -1000 - lab.goal.excess(best) if lab.goal.broken(best) else lab.goal.score(best)

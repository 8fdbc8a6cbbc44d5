"""The default search. A reload costs as much as several short measurements, so few variants are loaded.

It times batches without reloading, adds instances in place, and then measures whatever a forecast says could
beat the best so far, or match it with fewer instances.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.config.tasks import Span
from triton_operator.profiler.goal import Goal
from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.metrics import BATCH, THROUGHPUT, Values
from triton_operator.profiler.ranking import SCREENING_NOISE, TIE, Point, leaders, winner
from triton_operator.profiler.search import finals, loads
from triton_operator.profiler.search.curve import batch_curve
from triton_operator.profiler.search.forecast import FORESEEN, Forecast, Trial
from triton_operator.profiler.search.shapes import Knobs, Shape, round_delay
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import Load

MOST_TRIALS = 12  # in one bout
USUAL_LENGTH = 22
CURVE_POINTS = 3  # of the winner, for the report


async def search(lab: Lab, config: AnalyzerConfig) -> None:
    lab.expect(USUAL_LENGTH)
    await loads.sweep(lab, lab.default)
    knobs = Knobs.of(lab.task.model, lab.bench.bases, lab.bench.completed)
    if not (curve := await batch_curve(lab, knobs)):
        return
    guide = _Guide(lab, knobs, Forecast(curve))
    await guide.add_instances()
    await finals.decide(lab, partial(guide.explore, config.run_config_search_max_binary_search_steps))
    if (won := winner(lab.points, lab.goal)) and not config.concurrency_sweep_disable:
        lesser = lab.task.loads or {lab.task.load_span.clip(int(won.load.level / part)) for part in (2, 4)}
        for level in sorted(lesser):
            if lab.task.loads or sum(point.variant is won.variant for point in lab.points) < CURVE_POINTS:
                await lab.measure(won.variant, won.load._replace(level=level))


class _Guide:
    def __init__(self, lab: Lab, knobs: Knobs, forecast: Forecast) -> None:
        self._lab, self._task, self._knobs, self._forecast = lab, lab.task, knobs, forecast
        self._counts = lab.task.instance_span.ladder()
        self._variants: dict[Shape, Variant] = {}
        self._tried: set[Trial] = set()
        self._gap = 0.0  # microseconds between the requests that fill a batch, where that is known to matter

    async def _measure(self, trial: Trial, take: int = 0) -> Point | None:
        patch = self._knobs.patch(trial.shape, self._task.batch_span.most)
        variant = self._variants[trial.shape] = self._lab.variant({self._task.model: patch})
        self._tried.add(trial)
        return await self._lab.measure(variant, trial.load, take=take)

    async def add_instances(self) -> None:
        """Up to the count that would be best if instances added up perfectly, or until they stop helping."""
        aim, first = await self._aim()
        if aim is None or first is None:
            return
        least = self._counts[0]
        speedups = {least: float(least)}
        counts = [count for count in self._counts[1:] if count <= aim.shape.instances]
        for before, count in zip([least, *counts], counts, strict=False):
            for take in (0, 1):  # a disappointing result may be the machine's doing
                if point := await self._measure(_scaled(aim, count), take):
                    speedups[count] = min(least * point.values[THROUGHPUT] / first.values[THROUGHPUT], count)
                if speedups.get(count, 0) >= speedups[before] * (count / before) ** 0.7:
                    break
            if count not in speedups or speedups[count] < speedups[before] * (1 + TIE):
                self._counts = [each for each in self._counts if each <= max(speedups)]
                break
        self._forecast = replace(self._forecast, speedups=speedups if max(speedups) > least else None)
        if len(speedups) > len(counts) > 0:
            hope = speedups[counts[-1]] / counts[-1]
            self._forecast = replace(self._forecast, speedups={n: speedups.get(n, n * hope) for n in self._counts})

    async def _aim(self) -> tuple[Trial | None, Point | None]:
        """The trial to hope for, and what the fewest instances do with their share of it."""
        goal, aim, point = _foreseeable(self._lab.goal), None, None
        for _ in range(3):
            forecasts = {trial: self._forecast.values(trial) for trial in self._trials()}
            best = _most_promising(forecasts, goal)
            if best is None or (point and aim and _is_as_good(forecasts.get(aim), forecasts[best], goal)):
                break
            aim, small = best, _scaled(best, self._counts[0])
            if point := await self._measure(small):
                small, point = await self._filled(small, point)
                aim = aim._replace(shape=aim.shape._replace(delay=small.shape.delay))
                self._forecast = self._forecast.calibrated(small, point.values.get(BATCH, 0), point.values[THROUGHPUT])
        return aim, point

    async def _filled(self, trial: Trial, point: Point) -> tuple[Trial, Point]:
        """With a longer queue delay, while batches leave short of the requests that are about and that gains."""
        shape, load = trial
        could_fill = shape.delay and not load.by_rate and load.level * load.items >= shape.batch
        if could_fill and point.values.get(BATCH, shape.batch) < 0.9 * shape.batch:
            longer = Trial(shape._replace(delay=round_delay(shape.delay * 2.3)), load)
            again = None if longer in self._tried else await self._measure(longer)
            if again and again.values[THROUGHPUT] > point.values[THROUGHPUT] * (1 + SCREENING_NOISE):
                self._gap = longer.shape.delay / (shape.batch // load.items)
                self._variants.pop(shape, None)  # it would mislead the forecast
                return await self._filled(longer, again)
        return trial, point

    async def explore(self, bisections: int) -> None:
        lab = self._lab
        for _ in range(MOST_TRIALS):
            if (trial := self._next()) is None:
                break
            await self._measure(trial)
        for leader in leaders(lab.points, lab.goal)[:1]:
            if not leader.final:
                await self._around(leader, bisections)

    async def _around(self, leader: Point, bisections: int) -> None:
        """What no forecast knows: whether more load gains anything, and how long a batch takes to fill."""
        lab, load = self._lab, leader.load
        while not self._task.loads and load.level < self._task.load_span.most and not lab.goal.broken(leader.hopeful):
            load = load._replace(
                level=self._task.load_span.clip(int(load.level * (1.1 if load.by_rate else 2)) + load.by_rate)
            )
            point = await lab.measure(leader.variant, load)
            if not point or lab.goal.score(point.hopeful) < lab.goal.score(leader.hopeful) + TIE:
                break
            leader = point
        await loads.bisect(lab, leader.variant, bisections)
        if shape := next((shape for shape, variant in self._variants.items() if variant is leader.variant), None):
            await self._filled(Trial(shape, leader.load), leader)

    def _next(self) -> Trial | None:
        goal, shapes = self._lab.goal, {variant: shape for shape, variant in self._variants.items()}
        points = self._lab.points
        seen = [(Trial(shapes[p.variant], p.load), p.hopeful) for p in points if p.variant in shapes]
        forecast = replace(self._forecast, seen=seen)
        forecasts = {trial: forecast.values(trial) for trial in self._trials() if trial not in self._tried}
        goal = goal if seen else _foreseeable(goal)
        best = _most_promising(forecasts, goal)
        if best is None or not points:
            return best
        leader, top = leaders(points, goal)[0], leaders(points, goal, 0)[0]
        if not _is_as_good(top.hopeful, forecasts[best], goal):
            return best
        count = shapes.get(leader.variant, self._knobs.present).instances
        cheaper = {trial: values for trial, values in forecasts.items() if trial.shape.instances < count}
        matching = [trial for trial, values in cheaper.items() if _is_as_good(values, top.hopeful, goal)]
        return min(matching, key=_cost, default=None)

    def _trials(self) -> Iterator[Trial]:
        span, largest = self._task.batch_span, max(self._forecast.curve)
        sizes = Span(min(span.least, largest), min(span.most, largest)).ladder() if self._knobs.batches else [1]
        failed = [shape for shape, variant in self._variants.items() if variant.failure]
        for items in self._task.batch_sizes:
            for size in (size for size in sizes if size >= items):
                each = size // items
                wait = round_delay(max(self._forecast.batch_time(each, items) * 1000 / 4, self._gap * each))
                for shape in (Shape(n, size, delay) for n in self._counts for delay in {0, wait * (each > 1)}):
                    if not any(shape.instances >= bad.instances and shape.batch >= bad.batch for bad in failed):
                        yield from (
                            Trial(shape, Load(x, items, self._task.by_rate)) for x in self._levels(shape, items)
                        )

    def _levels(self, shape: Shape, items: int) -> list[float]:
        task, count, each = self._task, shape.instances, shape.batch // items
        if task.loads:
            return task.loads
        if task.by_rate:
            levels = [int(self._forecast.capacity(shape, items) * share) for share in (0, 0.25, 0.5, 0.7, 0.85, 0.95)]
        else:
            levels = [count * each, (count + 1) * each, 2 * count * each]
        return sorted(set(map(task.load_span.clip, levels)))


def _scaled(trial: Trial, count: int) -> Trial:
    """The same work for each instance, with clients in place of a rate."""
    shape, load = trial
    each = shape.batch // load.items
    spare = each if load.by_rate else load.level - shape.instances * each
    clients = count * each + min(spare, each) if spare >= 0 else max(count * load.level // shape.instances, count)
    return Trial(shape._replace(instances=count), Load(int(clients), load.items))


def _foreseeable(goal: Goal) -> Goal:
    weights = {tag: weight for tag, weight in goal.weights.items() if tag in FORESEEN}
    return Goal(weights=weights or {THROUGHPUT: 1}, limits=[limit for limit in goal.limits if limit.tag in FORESEEN])


def _cost(trial: Trial) -> tuple[float, ...]:
    return trial.shape.instances, trial.shape.delay > 0, trial.shape.batch, trial.load.level


def _is_as_good(values: Values | None, other: Values, goal: Goal, margin: float = TIE) -> bool:
    if values is None:
        return False
    if goal.broken(other):
        return goal.excess(values) <= goal.excess(other) + margin
    return not goal.broken(values) and goal.score(values) >= goal.score(other) - margin


def _most_promising(forecasts: Mapping[Trial, Values], goal: Goal) -> Trial | None:
    if not forecasts:
        return None
    best = min(forecasts.values(), key=lambda values: (goal.excess(values), -goal.score(values)))
    return min((trial for trial, values in forecasts.items() if _is_as_good(values, best, goal, TIE / 2)), key=_cost)

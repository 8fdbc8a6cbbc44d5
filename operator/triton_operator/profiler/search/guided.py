"""The default search. A reload takes as long as several short measurements, so it loads few variants.

It times batches without reloading, and adds instances in place. It then measures whatever the forecast says could
beat the best point so far, or match it with fewer instances.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product

from triton_operator.profiler.config.tasks import SearchRange
from triton_operator.profiler.margins import with_tail_margin
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.metrics import BATCH, LATENCIES, P99, THROUGHPUT, Values
from triton_operator.profiler.ranking import SCREENING_NOISE, TIE_MARGIN, Confirmation, Goal, MeasuredPoint, winner
from triton_operator.profiler.search.confirmation import compare, confirm_best
from triton_operator.profiler.search.forecast import FORECAST_METRICS, Forecast, RunConfig, measure_batch_times
from triton_operator.profiler.search.sweep import binary_search, sweep_loads
from triton_operator.profiler.variants import ModelSettings, SearchSpace, Variant, round_delay
from triton_operator.profiler.windows import ClientLoad

MAX_RUNS_PER_ROUND = 12
EXPECTED_MEASUREMENTS = 22
CURVE_POINTS = 3  # The report's chart needs this many loads of the winner.
CLOSE_TO_LIMIT = 0.15
GOOD_SCALING = 0.7  # Instances scale well if throughput grows with at least this power of their number.
FORECAST_ERROR = 0.04  # A run is measured although the forecast has it this far beyond a latency constraint.


async def search(cache: MeasurementCache) -> None:
    cache.expect_more(EXPECTED_MEASUREMENTS)
    await sweep_loads(cache, cache.default)
    space = cache.search_space(cache.task.model)
    if not (curve := await measure_batch_times(cache, space)):
        return
    guided = _GuidedSearch(cache, space, Forecast(curve))
    await guided.add_instances()
    await confirm_best(cache, guided.explore)
    await guided.retry_after_busy_spell()
    if (best := winner(cache.points, cache.goal)) and not cache.task.config.concurrency_sweep_disable:
        levels = cache.task.loads or {cache.task.load_range.clip(int(best.load.level / part)) for part in (2, 4)}
        for level in sorted(levels):
            if cache.task.loads or sum(point.variant is best.variant for point in cache.points) < CURVE_POINTS:
                await cache.measure(best.variant, best.load._replace(level=level))


class _GuidedSearch:
    def __init__(self, cache: MeasurementCache, space: SearchSpace, forecast: Forecast) -> None:
        self._cache, self._task, self._space, self._forecast = cache, cache.task, space, forecast
        self._counts = cache.task.instance_range.steps()
        self._variants: dict[ModelSettings, Variant] = {}
        self._tried: set[RunConfig] = set()
        self._arrival_gap = 0.0  # microseconds between the requests of a batch, once batches are seen not to fill

    async def _measure(self, run: RunConfig, repeat: int = 0) -> MeasuredPoint | None:
        # With a queue delay, Triton lets a batch grow past its preferred size until an instance takes it.
        is_capped = run.settings.delay and self._task.may_lower_max_batch_size
        patch = self._space.patch(
            run.settings, max(self._task.batch_sizes) if is_capped else self._task.batch_range.high
        )
        variant = self._variants[run.settings] = self._cache.variant({self._task.model: patch})
        self._tried.add(run)
        return await self._cache.measure(variant, run.load, repeat=repeat)

    async def add_instances(self) -> None:
        """Adds instances until they stop helping, up to the count that would be best if they scaled linearly."""
        target, first = await self._pick_target()
        if target is None or first is None:
            return
        fewest = self._counts[0]
        speedups = {fewest: float(fewest)}
        counts = [count for count in self._counts[1:] if count <= target.settings.instances]
        for before, count in zip([fewest, *counts], counts, strict=False):
            has_scaled = speedups[before] >= fewest * (before / fewest) ** GOOD_SCALING
            for repeat in (0, 1) if has_scaled else (0,):  # The first poor result may be noise, so it is repeated.
                if point := await self._measure(_scaled(target, count), repeat):
                    speedups[count] = min(fewest * point.values[THROUGHPUT] / first.values[THROUGHPUT], count)
                if speedups.get(count, 0) >= speedups[before] * (count / before) ** GOOD_SCALING:
                    break
            if count not in speedups or speedups[count] < speedups[before] * (1 + TIE_MARGIN):
                self._counts = [each for each in self._counts if each <= max(speedups)]
                break
        if len(speedups) > len(counts) > 0:  # Every count helped, so higher ones are assumed to scale like the last.
            efficiency = speedups[counts[-1]] / counts[-1]
            speedups = {count: speedups.get(count, count * efficiency) for count in self._counts}
        self._forecast = replace(self._forecast, speedups=speedups if max(speedups) > fewest else None)

    async def _pick_target(self) -> tuple[RunConfig | None, MeasuredPoint | None]:
        """Returns the run config with the best forecast, and its measurement when scaled to the fewest instances."""
        goal, target, point = _forecastable(self._cache.goal), None, None
        for _ in range(3):
            forecasts = {run: self._forecast.values(run) for run in self._run_configs()}
            best = _most_promising(forecasts, goal)
            if best is None or (point and target and _is_as_good(forecasts.get(target), forecasts[best], goal)):
                break
            target, small = best, _scaled(best, self._counts[0])
            if point := await self._measure(small):
                small, point = await self._tune_delay(small, point)
                target = target._replace(settings=target.settings._replace(delay=small.settings.delay))
                self._forecast = self._forecast.calibrated(small, point.values.get(BATCH, 0), point.values[THROUGHPUT])
        return target, point

    async def _tune_delay(self, run: RunConfig, point: MeasuredPoint) -> tuple[RunConfig, MeasuredPoint]:
        """Raises the queue delay while batches are smaller than the load allows, and while that raises throughput."""
        settings, load = run
        could_fill = settings.delay and not load.by_rate and load.level * load.items >= settings.batch
        if could_fill and point.values.get(BATCH, settings.batch) < 0.9 * settings.batch:
            longer = RunConfig(settings._replace(delay=round_delay(settings.delay * 2)), load)
            again = None if longer in self._tried else await self._measure(longer)
            if again and again.values[THROUGHPUT] > point.values[THROUGHPUT] * (1 + SCREENING_NOISE):
                self._arrival_gap = longer.settings.delay / (settings.batch // load.items)
                self._variants.pop(settings, None)  # Its half-empty batches would distort the forecast.
                return await self._tune_delay(longer, again)
        return run, point

    async def explore(self) -> None:
        for _ in range(MAX_RUNS_PER_ROUND):
            forecast = self._corrected_forecast()
            if (run := self._next_run(forecast)) is None:
                break
            expected, point = forecast.values(run), await self._measure(run)
            if point and not _is_as_good(point.optimistic, expected, _forecastable(self._cache.goal), SCREENING_NOISE):
                await self._measure(run, repeat=1)  # A poor result may be noise, and the variant is still loaded.
        for current in self._cache.best_points()[:1]:
            if not current.rounds:
                await self._refine(current)

    async def retry_after_busy_spell(self) -> None:
        """A busy spell on the machine spoils short measurements, and with them the forecast. So this forecasts from the
        winner's long measurement alone. A rejection stands, also for every run that should be as slow."""
        cache, goal, runs = self._cache, self._cache.goal, self._settings()
        if self._task.by_rate or THROUGHPUT not in goal.weights or not goal.tags() <= set(FORECAST_METRICS):
            return
        if (best := winner(cache.points, goal)) is None or best.variant not in runs:
            return
        known = RunConfig(runs[best.variant], best.load)
        rejected = [p for p in cache.points if p.confirmation is Confirmation.REJECTED and p.variant in runs]
        if larger := await self._with_more_instances(known, best):
            self._counts, self._forecast = self._task.instance_range.steps(), replace(self._forecast, speedups=None)
        expected = partial(self._forecast.scaled, known=known, real=best.cautious)
        too_slow = min((expected(RunConfig(runs[p.variant], p.load))[P99] for p in rejected), default=math.inf)
        others = (run for run in self._run_configs() if run.settings != known.settings)
        forecasts = {run: values for run in others if (values := expected(run))[P99] < too_slow}
        run = _most_promising(forecasts, goal)
        is_better = run and not _is_as_good(best.cautious, forecasts[run], goal, SCREENING_NOISE)
        point = await self._measure(run, repeat=2) if run and is_better else None
        untested = (each for each in dict.fromkeys([larger, point]) if each and not each.rounds)
        if passing := [each for each in untested if not goal.violated(each.optimistic)]:
            await compare(cache, passing)

    async def _with_more_instances(self, run: RunConfig, point: MeasuredPoint) -> MeasuredPoint | None:
        """The same run at the next instance count, if that scales well."""
        before = run.settings.instances
        count = next((count for count in self._task.instance_range.steps() if count > before), None)
        has_failed = any(variant.failure for variant in self._variants.values())
        if count is None or has_failed or not self._task.allows(*(larger := _scaled(run, count)).load):
            return None
        again = await self._measure(larger, repeat=2)
        enough = point.values[THROUGHPUT] * (count / before) ** GOOD_SCALING
        return again if again and again.values[THROUGHPUT] >= enough else None

    async def _refine(self, current: MeasuredPoint) -> None:
        """Measures what the forecast cannot predict: the gain from a higher load, and the time to fill a batch."""
        cache, goal, load, allowed = self._cache, self._cache.goal, current.load, self._task.load_range
        settings = self._settings().get(current.variant)
        # A load between those of the forecast leaves some clients waiting out the queue delay or a whole batch.
        if load.by_rate or not (settings and settings.delay and goal.latency_budget < math.inf):
            while not self._task.loads and load.level < allowed.high and not goal.violated(current.optimistic):
                higher = int(load.level * 1.1) + 1 if load.by_rate else int(load.level * 2)
                load = load._replace(level=allowed.clip(higher))
                point = await cache.measure(current.variant, load)
                if not point or goal.score(point.optimistic) < goal.score(current.optimistic) + TIE_MARGIN:
                    break
                current = point
            await binary_search(cache, current.variant)
            await self._ease_load(current.variant)
        if settings:
            await self._tune_delay(RunConfig(settings, current.load), current)
            await self._leave_a_backlog(RunConfig(settings, current.load))

    async def _leave_a_backlog(self, run: RunConfig) -> None:
        """If the most clients that are allowed only just fill the batches, an instance idles while its clients send
        their next requests. Smaller batches leave half a batch queued, and then need little delay."""
        (count, batch, delay), load = run
        has_most_clients = not load.by_rate and load.level == max(self._task.loads or [self._task.load_range.high])
        if not (delay and has_most_clients) or self._cache.goal.latency_budget < math.inf:
            return
        smaller = int(load.level / (count + 0.5)) * load.items
        queued = RunConfig(ModelSettings(count, smaller, round_delay(delay / 4)), load)
        if max(0.8 * batch, self._task.batch_range.low) <= smaller < batch and queued not in self._tried:
            await self._measure(queued)

    async def _ease_load(self, variant: Variant) -> None:
        """The highest load within a latency limit is slow to confirm, and a little less often serves as much."""
        cache, goal = self._cache, self._cache.goal
        for best in cache.best_points()[:1] if goal.latency_budget < math.inf and not self._task.loads else ():
            if best.variant is variant and goal.headroom(best.optimistic) < CLOSE_TO_LIMIT:
                lower = self._task.load_range.clip(int(best.load.level * (1 - CLOSE_TO_LIMIT)))
                await cache.measure(variant, best.load._replace(level=lower))

    def _settings(self) -> dict[Variant, ModelSettings]:
        return {variant: settings for settings, variant in self._variants.items()}

    def _corrected_forecast(self) -> Forecast:
        known = self._settings()
        points = (point for point in self._cache.points if point.variant in known)
        measured = [(RunConfig(known[p.variant], p.load), with_tail_margin(p.typical)) for p in points]
        return replace(self._forecast, measured=measured)

    def _next_run(self, forecast: Forecast) -> RunConfig | None:
        goal, points = _loosened(self._cache.goal), self._cache.points
        forecasts = {run: forecast.values(run) for run in self._run_configs() if run not in self._tried}
        goal = goal if forecast.measured else _forecastable(goal)
        best = _most_promising(forecasts, goal)
        if best is None or not points:
            return best
        current, top = self._cache.best_points()[0], self._cache.best_points(0)[0]
        could_pass = self._cache.goal.violated(top.optimistic) and not goal.violated(forecasts[best])
        if could_pass or not _is_as_good(top.optimistic, forecasts[best], goal):
            return best
        count = self._settings().get(current.variant, self._space.current).instances
        cheaper = {run: values for run, values in forecasts.items() if run.settings.instances < count}
        matching = [run for run, values in cheaper.items() if _is_as_good(values, top.optimistic, goal)]
        return min(matching, key=_cost, default=None)

    def _run_configs(self) -> Iterator[RunConfig]:
        """Every run config that is worth a forecast, except those at least as large as a variant that failed."""
        allowed, largest = self._task.batch_range, max(self._forecast.curve)
        sizes = SearchRange(min(allowed.low, largest), min(allowed.high, largest)).steps(per_doubling=4)
        by_rate = self._task.by_rate
        failed = [settings for settings, variant in self._variants.items() if variant.failure]
        for items, size in product(self._task.batch_sizes, sizes if self._space.can_batch else [1]):
            if not (requests := size // items):
                continue
            for count in self._counts:
                if not any(count >= bad.instances and size >= bad.batch for bad in failed):
                    for delay in {0, self._delay(count, requests, items)}:
                        settings = ModelSettings(count, size, delay)
                        loads = (ClientLoad(level, items, by_rate) for level in self._levels(settings, items))
                        yield from (RunConfig(settings, load) for load in loads)

    def _delay(self, count: int, requests: int, items: int) -> int:
        """The queue delay with which `count` instances fill batches of this many requests.

        At a request rate, it is the time between two batches. At a concurrency, one late request can split a batch's
        clients into two groups that take turns for good, at nearly twice the latency. They join again only if one
        group waits for as long as the other one runs.
        """
        if requests == 1:
            return 0
        if self._task.by_rate:
            wanted = self._forecast.batch_time(requests, items) / count
        else:
            half = requests / 2
            wanted = max(self._forecast.batch_time(half, items), 1.1 * self._forecast.batch_time(1, half * items))
        return round_delay(max(1000 * wanted, self._arrival_gap * requests))

    def _levels(self, settings: ModelSettings, items: int) -> list[float]:
        task, count, each = self._task, settings.instances, settings.batch // items
        if task.loads:
            return task.loads
        if task.by_rate:
            capacity = self._forecast.capacity(settings, items)
            levels = [int(capacity * share) for share in (0, 0.25, 0.5, 0.7, 0.85, 0.95)]
        else:
            levels = [count * each, (count + 1) * each, 2 * count * each]
        return sorted(set(map(task.load_range.clip, levels)))


def _scaled(run: RunConfig, count: int) -> RunConfig:
    """The same work for each instance at another instance count, with a concurrency in place of a request rate."""
    settings, load = run
    each = settings.batch // load.items
    spare = each if load.by_rate else load.level - settings.instances * each
    clients = count * each + min(spare, each) if spare >= 0 else max(count * load.level // settings.instances, count)
    return RunConfig(settings._replace(instances=count), ClientLoad(int(clients), load.items))


def _forecastable(goal: Goal) -> Goal:
    weights = {tag: weight for tag, weight in goal.weights.items() if tag in FORECAST_METRICS}
    constraints = [each for each in goal.constraints if each.tag in FORECAST_METRICS]
    return Goal(weights=weights or {THROUGHPUT: 1}, constraints=constraints)


def _loosened(goal: Goal) -> Goal:
    limits = (c.replace(value=c.value * (1 + FORECAST_ERROR)) if c.tag in LATENCIES else c for c in goal.constraints)
    return goal.replace(constraints=list(limits))


def _cost(run: RunConfig) -> tuple[float, ...]:
    return run.settings.instances, run.settings.delay > 0, run.settings.batch, run.load.level


def _is_as_good(values: Values | None, other: Values, goal: Goal, margin: float = TIE_MARGIN) -> bool:
    if values is None:
        return False
    if goal.violated(other):
        return goal.excess(values) <= goal.excess(other) + margin
    return not goal.violated(values) and goal.score(values) >= goal.score(other) - margin


def _most_promising(forecasts: Mapping[RunConfig, Values], goal: Goal) -> RunConfig | None:
    if not forecasts:
        return None
    best = min(forecasts.values(), key=lambda values: (goal.excess(values), -goal.score(values)))
    return min((run for run, values in forecasts.items() if _is_as_good(values, best, goal, TIE_MARGIN / 2)), key=_cost)

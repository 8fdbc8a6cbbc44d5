"""Predicts the metrics of settings that have not been measured, from batch times and how well instances scale.

The default search uses it only to pick what to measure next. No reported figure comes from it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from triton_operator.profiler.config.tasks import SearchRange
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.metrics import ERRORS, LATENCIES, MEAN, MEDIAN, QUEUE, SHORTFALL, THROUGHPUT, Values
from triton_operator.profiler.ranking import SCREENING_NOISE, TIE_MARGIN
from triton_operator.profiler.variants import ModelSettings, SearchSpace, Variant
from triton_operator.profiler.windows import ClientLoad

FORECAST_METRICS = (THROUGHPUT, *LATENCIES)

_MIN_BACKLOG_GAIN = 0.04
_MAX_UTILIZATION = 0.98
_OVERLOAD_LATENCY = 20  # the latency of an overloaded server, in batch times


class RunConfig(NamedTuple):
    """A model's settings together with a load, like Model Analyzer's run config."""

    settings: ModelSettings
    load: ClientLoad


def _interpolate(table: Mapping[int, float], at: float) -> float:
    low = max((key for key in table if key <= at), default=min(table))
    high = min((key for key in table if key >= at), default=max(table))
    return table[low] if low == high else table[low] + (table[high] - table[low]) * (at - low) / (high - low)


@dataclass(frozen=True)
class Forecast:
    """A queueing model of the server, which is corrected by the points that have been measured."""

    curve: Mapping[int, float]  # items in one request -> milliseconds on an idle server
    per_request: float = 0  # the milliseconds that each further request in a batch adds
    speedups: Mapping[int, float] | None = None  # instances -> throughput relative to one; None assumes linear
    measured: Sequence[tuple[RunConfig, Values]] = ()

    def batch_time(self, requests: float, items: float) -> float:
        return _interpolate(self.curve, requests * items) + self.per_request * (requests - 1)

    def calibrated(self, run: RunConfig, executed: float, throughput: float) -> "Forecast":
        """Fits `per_request`. A model that loops over requests is slower on many small ones than on one large one."""
        requests = executed / run.load.items
        if requests < 1.5:
            return self
        real = 1000 * executed * run.settings.instances / throughput
        return replace(self, per_request=max(real - _interpolate(self.curve, executed), 0) / (requests - 1))

    def capacity(self, settings: ModelSettings, items: int) -> float:
        """The highest rate that the settings can serve, in requests a second."""
        max_size = max(settings.batch // items, 1)
        return 1000 * max_size * settings.instances / self._service_time(settings.instances, max_size, items)

    def _service_time(self, busy: float, requests: float, items: int) -> float:
        speedup = _interpolate({1: 1, **self.speedups}, busy) if self.speedups else busy
        return self.batch_time(requests, items) * busy / speedup

    def values(self, run: RunConfig) -> dict[str, float]:
        """The ideal values, corrected by their error at the nearest measured points."""
        ideal = self._ideal(run)
        weighted = [(1 / (_distance(run, other) + 0.01) ** 2, each, real) for other, each, real in self._compared]
        values = ideal | {ERRORS: 0}
        if run.load.by_rate:
            values[SHORTFALL] = max(100 - 100 * ideal[THROUGHPUT] / (run.load.level * run.load.items), 0)
        for tag in {tag for _, real in self.measured for tag in real} - {ERRORS, SHORTFALL}:
            known = [(weight, predicted, real[tag]) for weight, predicted, real in weighted if tag in real]
            total = sum(weight for weight, _, _ in known)
            if tag in ideal:
                errors = sum(weight * math.log(real / predicted[tag]) for weight, predicted, real in known)
                values[tag] = ideal[tag] * math.exp(errors / (total + 1))
            else:
                values[tag] = sum(weight * real for weight, _, real in known) / total
        return values

    def scaled(self, run: RunConfig, known: RunConfig, real: Values) -> dict[str, float]:
        """The ideal values, corrected by their whole error at one known point."""
        ideal = self._ideal(known)
        return {tag: value * real[tag] / ideal[tag] for tag, value in self._ideal(run).items()}

    @cached_property
    def _compared(self) -> list[tuple[RunConfig, Values, Values]]:
        return [(run, self._ideal(run), real) for run, real in self.measured]

    def _ideal(self, run: RunConfig) -> dict[str, float]:
        rate, mean, tail = self._at_request_rate(*run) if run.load.by_rate else self._at_concurrency(*run)
        latencies = dict.fromkeys(LATENCIES, max(tail, mean)) | {MEAN: mean, MEDIAN: mean}
        return latencies | {THROUGHPUT: rate * run.load.items}

    def _at_concurrency(self, settings: ModelSettings, load: ClientLoad) -> tuple[float, float, float]:
        clients, max_size, wait = load.level, max(settings.batch // load.items, 1), 0.0
        if settings.delay:
            size = min(max_size, clients)
            wait = settings.delay / 1000 if clients < max_size else 0
        else:  # An idle instance starts at once, so batches fill only while another batch is queued.
            size = min(max_size, max(clients / (settings.instances + 1), 1))
        busy = min(settings.instances, max(clients / size, 1))
        service = self._service_time(busy, size, load.items) + wait
        # Queued requests spare an instance the wait for its clients. `per_request` may be that wait or the model's own
        # work, which only a measurement can tell.
        backlog = min(clients / size - busy, 1) if size == max_size or settings.delay else 0
        spared = max(_MIN_BACKLOG_GAIN, self.per_request * (size - 1) / self.batch_time(size, load.items))
        rate = 1000 * busy * size / service * (1 + spared * backlog)
        return rate, 1000 * clients / rate, service * math.ceil(clients / (busy * size) - 1e-9)

    def _at_request_rate(self, settings: ModelSettings, load: ClientLoad) -> tuple[float, float, float]:
        max_size = max(settings.batch // load.items, 1)
        gathered = min(1 + int(load.level * settings.delay / 1e6), max_size)  # within the queue delay
        service = self._service_time(settings.instances, gathered, load.items)
        if gathered > 1 and load.level * service < _MAX_UTILIZATION * 1000 * settings.instances * gathered:
            wait = 1000 * (gathered - 1) / load.level if gathered == max_size else settings.delay / 1000
            return load.level, service + wait / 2, service + wait  # An instance is idle whenever a batch is ready.
        for size in range(1, max_size + 1):
            service = self._service_time(settings.instances, size, load.items)
            if (utilization := load.level * service / (1000 * settings.instances * size)) < _MAX_UTILIZATION:
                wait = settings.delay / 1000 + service * (utilization**4 if size == 1 else 1) / settings.instances
                return load.level, service + wait / 2, service + wait
        return self.capacity(settings, load.items), service * _OVERLOAD_LATENCY, service * _OVERLOAD_LATENCY


def _distance(a: RunConfig, b: RunConfig) -> float:
    def coordinates(run: RunConfig) -> tuple[float, ...]:
        settings, load = run
        fill = load.level * load.items / (settings.instances * settings.batch)
        return math.log2(settings.instances), math.log2(settings.batch), 2 * math.log2(fill), bool(settings.delay)

    return math.dist(coordinates(a), coordinates(b)) ** 2


async def measure_batch_times(cache: MeasurementCache, space: SearchSpace) -> dict[int, float]:
    """Measures milliseconds by batch size, up to the size that fails, gains nothing, or is too slow.

    The client sends whole batches, so that no reload is needed between sizes.
    """
    task, own = cache.task, max(space.completed.max_batch_size, 1)
    budget = cache.goal.latency_budget
    needed = max(task.batch_range.low, *task.batch_sizes)
    max_size = max(task.batch_range.high, needed) if space.can_batch else 1
    variant, curve = cache.default, dict[int, float]()

    async def time_batch(size: int) -> bool:
        if window := await cache.probe(variant, ClientLoad(1, size)):
            fastest = window.percentile(25)  # Noise only makes a request slower.
            curve[size] = max(fastest - window.values(ClientLoad(1, size)).get(QUEUE, 0), fastest / 10)
        return window is not None

    async def bisect(low: int, high: int) -> None:
        """A model that pads its batches gets slower in steps, which a straight line between two sizes misses."""
        between = [size for size in SearchRange(low, high).steps() if low < size < high]
        if between and curve[low] <= budget:
            middle = between[len(between) // 2]
            expected = _interpolate(curve, middle)
            if await time_batch(middle) and abs(curve[middle] / expected - 1) > SCREENING_NOISE:
                await bisect(low, middle)
                await bisect(middle, high)

    for size in sorted({*SearchRange(1, max_size).doublings(), min(own, max_size)}):
        if size > own and variant is cache.default:
            variant = await _variant_with_largest_batch(cache, space, max_size)
        if not await time_batch(size):
            break
        earlier = max((each for each in curve if each * 4 <= size), default=0)
        is_flat = earlier and curve[size] / size > curve[earlier] / earlier * (1 - TIE_MARGIN)
        if size >= needed and (is_flat or curve[size] > budget):
            break
    for low, high in list(pairwise(curve))[-2:]:
        await bisect(low, high)
    return curve


async def _variant_with_largest_batch(cache: MeasurementCache, space: SearchSpace, max_size: int) -> Variant:
    """Finds the largest max_batch_size that loads, since an engine may have been built for smaller batches."""
    while max_size > space.completed.max_batch_size:
        patch = space.patch(ModelSettings(cache.task.instance_range.low, max_size), max_size)
        variant = cache.variant({cache.task.model: patch})
        if await cache.probe(variant, ClientLoad(1)):
            return variant
        max_size //= 2
    return cache.default

"""What a shape would do under a load, from how long a batch takes and how well instances add up.

It only picks what to measure next. No figure that is reported comes from here.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from triton_operator.profiler.metrics import ERRORS, LATENCIES, MEAN, MEDIAN, SHORTFALL, THROUGHPUT, Values
from triton_operator.profiler.search.shapes import Shape
from triton_operator.profiler.windows import Load

FORESEEN = (THROUGHPUT, *LATENCIES)

_WITH_A_BACKLOG = 1.04  # no instance then waits for its clients to come back
_OVERLOADED = 20  # latency under a rate that is not kept up with, in batches


class Trial(NamedTuple):
    shape: Shape
    load: Load


def _between(table: Mapping[int, float], at: float) -> float:
    low = max((key for key in table if key <= at), default=min(table))
    high = min((key for key in table if key >= at), default=max(table))
    return table[low] if low == high else table[low] + (table[high] - table[low]) * (at - low) / (high - low)


@dataclass(frozen=True)
class Forecast:
    curve: Mapping[int, float]  # items in one request -> milliseconds on an idle server
    per_request: float = 0  # what each further request in a batch adds to that
    speedups: Mapping[int, float] | None = None  # instances -> the work of so many lone ones; None is hope
    seen: Sequence[tuple[Trial, Values]] = ()

    def batch_time(self, requests: float, items: int) -> float:
        return _between(self.curve, requests * items) + self.per_request * (requests - 1)

    def calibrated(self, trial: Trial, executed: float, throughput: float) -> "Forecast":
        """A model that loops over its requests is fast on one request of many items, and slow on many of one."""
        requests = executed / trial.load.items
        if requests < 1.5:
            return self
        real = 1000 * executed * trial.shape.instances / throughput
        return replace(self, per_request=max(real - _between(self.curve, executed), 0) / (requests - 1))

    def capacity(self, shape: Shape, items: int) -> float:
        """Requests a second."""
        most = max(shape.batch // items, 1)
        return 1000 * most * shape.instances / self._service(shape.instances, most, items)

    def _service(self, busy: float, requests: float, items: int) -> float:
        speedup = _between({1: 1, **self.speedups}, busy) if self.speedups else busy
        return self.batch_time(requests, items) * busy / speedup

    def values(self, trial: Trial) -> dict[str, float]:
        """The ideal, corrected by how far off it was at the nearest points that were measured."""
        ideal = self._ideal(trial)
        weighted = [(1 / (_distance(trial, other) + 0.01) ** 2, self._ideal(other), real) for other, real in self.seen]
        values = ideal | {ERRORS: 0}
        if trial.load.by_rate:
            values[SHORTFALL] = max(100 - 100 * ideal[THROUGHPUT] / (trial.load.level * trial.load.items), 0)
        for tag in {tag for _, real in self.seen for tag in real} - {ERRORS, SHORTFALL}:
            known = [(weight, hoped, real[tag]) for weight, hoped, real in weighted if tag in real]
            total = sum(weight for weight, _, _ in known)
            if tag in ideal:
                errors = sum(weight * math.log(real / hoped[tag]) for weight, hoped, real in known)
                values[tag] = ideal[tag] * math.exp(errors / (total + 1))
            else:
                values[tag] = sum(weight * real for weight, _, real in known) / total
        return values

    def _ideal(self, trial: Trial) -> dict[str, float]:
        rate, mean, tail = self._at_a_rate(*trial) if trial.load.by_rate else self._with_clients(*trial)
        return dict.fromkeys(LATENCIES, max(tail, mean)) | {
            THROUGHPUT: rate * trial.load.items,
            MEAN: mean,
            MEDIAN: mean,
        }

    def _with_clients(self, shape: Shape, load: Load) -> tuple[float, float, float]:
        clients, most, wait = load.level, max(shape.batch // load.items, 1), 0.0
        if shape.delay:
            size = min(most, clients)
            wait = shape.delay / 1000 if clients < most else 0
        else:  # an idle instance starts with what there is, so batches fill only with one to spare
            size = min(most, max(clients / (shape.instances + 1), 1))
        busy = min(shape.instances, max(clients / size, 1))
        service = self._service(busy, size, load.items) + wait
        backlog = clients >= (busy + 1) * size and (size == most or shape.delay)
        rate = 1000 * busy * size / service * (_WITH_A_BACKLOG if backlog else 1)
        return rate, 1000 * clients / rate, service * math.ceil(clients / (busy * size) - 1e-9)

    def _at_a_rate(self, shape: Shape, load: Load) -> tuple[float, float, float]:
        most = max(shape.batch // load.items, 1)
        for size in range(1, most + 1):
            service = self._service(shape.instances, size, load.items)
            if (use := load.level * service / (1000 * shape.instances * size)) < 0.98:
                wait = shape.delay / 1000 + service * (use**4 if size == 1 else 1) / shape.instances
                return load.level, service + wait / 2, service + wait
        return self.capacity(shape, load.items), service * _OVERLOADED, service * _OVERLOADED


def _distance(a: Trial, b: Trial) -> float:
    def place(trial: Trial) -> tuple[float, ...]:
        shape, load = trial
        fill = load.level * load.items / (shape.instances * shape.batch)
        return math.log2(shape.instances), math.log2(shape.batch), 2 * math.log2(fill), bool(shape.delay)

    return math.dist(place(a), place(b)) ** 2

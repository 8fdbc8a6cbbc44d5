"""Measurement windows, as in Perf Analyzer. The windows of several processes or rounds can be pooled into one."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.profiler import metrics
from triton_operator.profiler.config.schema import PerfFlags

K = TypeVar("K")

PHASES = ("queue", "compute_input", "compute_infer", "compute_output")
STABLE_WINDOWS = 3
SATURATED = 0.75  # A worker that uses more of a core than this limits the load.

_STEP = math.log(1.004)  # With this bucket width, a percentile is within 0.2% of the real latency.
_PEAKS = ("gpu_used_memory", "cpu_used_ram")


class ClientLoad(NamedTuple):
    """The traffic of one measurement, as a concurrency or a request rate, with the batch size of each request."""

    level: float  # requests in flight, or requests a second
    items: int = 1  # in each request
    by_rate: bool = False

    def __str__(self) -> str:
        items = f" of {self.items} items" if self.items > 1 else ""
        return f"{self.level:g} requests/s{items}" if self.by_rate else f"concurrency {self.level:g}{items}"


def bucket(seconds: float) -> int:
    return round(math.log(max(seconds, 1e-6) * 1000) / _STEP)


class Window(Record):
    """What the client and the server counted during one stretch of a measurement."""

    seconds: float = 0
    latencies: dict[int, int] = Field(default_factory=dict)  # bucket -> requests that were answered
    errors: int = 0
    due: int = 0  # the requests that a request rate scheduled
    error: str = ""
    client: dict[str, float] = Field(default_factory=dict)  # seconds of latency, handling and cycle, summed
    server: dict[str, float] = Field(default_factory=dict)  # the increase of Triton's statistics
    waits: dict[str, float] = Field(default_factory=dict)  # seconds in each model's queue, summed
    gauges: dict[str, float] = Field(default_factory=dict)
    busy: float = 0  # the share of a core that the generator's busiest process took

    @property
    def requests(self) -> int:
        return sum(self.latencies.values())

    def percentile(self, percent: float) -> float:
        left = math.ceil(self.requests * percent / 100)
        for number, count in sorted(self.latencies.items()):
            if (left := left - count) <= 0:
                return math.exp(number * _STEP)
        return 0

    def values(self, load: ClientLoad) -> dict[str, float]:
        """The metrics by tag. The window must have at least one answered request."""
        each = 1000 / self.requests
        values = {
            metrics.THROUGHPUT: self.requests * load.items / self.seconds,
            metrics.MEAN: self.client["latency"] * each,
            **{tag: self.percentile(percent) for tag, percent in metrics.PERCENTILES.items()},
            metrics.ERRORS: 100 * self.errors / (self.errors + self.requests),
            "perf_client_response_wait": (self.client["latency"] - self.client["handling"]) * each,
            "perf_client_send_recv": self.client["handling"] * each,
        }
        if served := self.server.get("requests"):
            values |= {f"perf_server_{phase}": self.server[phase] * 1000 / served for phase in PHASES}
        if executions := self.server.get("executions"):
            values[metrics.BATCH] = self.server["items"] / executions
        if load.by_rate:  # Requests that are in flight when a window ends are not a backlog.
            behind = self.due - self.requests - self.errors
            is_lagging = behind > 2 + 2 * values.get(metrics.BATCH, 1) / load.items + self.due / 20
            values[metrics.SHORTFALL] = 100 * behind / self.due if is_lagging else 0
        return values | self.gauges


def _summed(mappings: Iterable[Mapping[K, float]]) -> dict[K, float]:
    total: Counter[K] = Counter()
    for mapping in mappings:
        total.update(mapping)
    return dict(total)


def pooled(windows: Sequence[Window]) -> Window:
    readings: dict[str, list[float]] = {}
    for window in windows:
        for tag, value in window.gauges.items():
            readings.setdefault(tag, []).append(value)
    return Window(
        seconds=sum(window.seconds for window in windows),
        latencies=_summed(window.latencies for window in windows),
        errors=sum(window.errors for window in windows),
        due=sum(window.due for window in windows),
        error=next((window.error for window in windows if window.error), ""),
        client=_summed(window.client for window in windows),
        server=_summed(window.server for window in windows),
        waits=_summed(window.waits for window in windows),
        gauges={tag: max(each) if tag in _PEAKS else sum(each) / len(each) for tag, each in readings.items()},
        busy=max((window.busy for window in windows), default=0),
    )


def with_duration(window: Window, load: ClientLoad, elapsed: float) -> Window:
    """Sets the window's duration, corrected for responses that arrive in batches.

    A short window has one batch more or less by chance. At a fixed concurrency, the time that the clients spent
    on complete requests does not have that error.
    """
    if load.by_rate or not window.requests or window.errors:
        return window.replace(seconds=elapsed)
    cycle = window.client["cycle"]
    slack = cycle / window.requests  # A client that got no response has added nothing to the sum.
    return window.replace(seconds=min(max(cycle / load.level, elapsed - slack), elapsed + slack))


@dataclass(frozen=True)
class WindowPolicy:
    """How long the windows of a measurement are, and how closely they must agree."""

    seconds: float  # the minimum length of a window
    requests: int  # the minimum number in a window
    windows: int = 1  # This many in a row must agree.
    max_windows: int = 1
    tolerance: float = 0
    percentile: int | None = None

    @staticmethod
    def stable(flags: PerfFlags) -> "WindowPolicy":
        """The policy for a full measurement, from Perf Analyzer's flags."""
        by_time = flags.measurement_mode == "time_windows"
        return WindowPolicy(
            seconds=(flags.measurement_interval or (5000 if by_time else 250)) / 1000,
            requests=1 if by_time else flags.measurement_request_count,
            windows=min(STABLE_WINDOWS, flags.max_trials),
            max_windows=flags.max_trials,
            tolerance=flags.stability_percentage / 100,
            percentile=flags.percentile,
        )

    def is_stable(self, windows: Sequence[Window]) -> bool:
        last = windows[-self.windows :]
        if len(last) < self.windows or not all(window.requests for window in last):
            return False
        rates = [window.requests / window.seconds for window in last]
        latencies = [
            w.percentile(self.percentile) if self.percentile else w.client["latency"] / w.requests for w in last
        ]
        return all(max(each) <= min(each) * (1 + self.tolerance) for each in (rates, latencies))


PROBE = WindowPolicy(seconds=0.05, requests=3)  # to time one batch
SCREENING = WindowPolicy(seconds=0.25, requests=8)  # to find the points that are worth a full measurement

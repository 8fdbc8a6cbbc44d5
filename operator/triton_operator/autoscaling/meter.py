"""What each model has done lately, from counters that only rise, except when they start again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from triton_operator.protocol.server_state import Usage

INTERVAL = 1.0
MEMORY = 5.0
LONGEST_GAP = 15.0  # a pod that does not answer makes a pass take seconds

Key = tuple[str, str]  # pod and model


@dataclass(frozen=True)
class Reading:
    """One model on one pod. Its versions are added up."""

    count: int  # of the first instance group
    usage: Usage
    waiting: int = 0


@dataclass(frozen=True)
class _Rise:
    usage: Usage
    waiting: int
    standing: int  # so many waited at both ends of the tick
    stuck: float  # for how many seconds requests have waited, and none has ended


@dataclass(frozen=True)
class _Tick:
    seconds: float
    rises: Mapping[Key, _Rise]


class Demand(NamedTuple):
    share: float
    execution_seconds: float


class Calm(NamedTuple):
    since: float
    peaks: Mapping[str, Demand]


@dataclass(frozen=True)
class Figures:
    """Of one model, on all pods that answer."""

    queue_times: list[float]  # one for each tick
    backlogs: list[int]
    seconds: float
    total: Usage
    shares: Mapping[str, float]  # by pod: how much of the time its instances were busy

    @property
    def queue_time(self) -> float:
        return sum(self.queue_times) / len(self.queue_times)

    @property
    def share(self) -> float:
        return sum(self.shares.values()) / len(self.shares)

    @property
    def demand(self) -> Demand:
        return Demand(self.share, self.total.busy / self.total.executions if self.total.executions else 0)

    @property
    def wanting(self) -> float:
        """The batches that wait, for each instance that there is."""
        batch = self.total.requests / self.total.executions if self.total.executions else 1
        waiting = max(self.total.queued / self.seconds, sum(self.backlogs) / len(self.backlogs))
        return waiting / max(batch, 1) / (self.total.instances * len(self.shares))

    def stays_over(self, target: float) -> bool:
        """A backlog from before the last step may be on its way out."""
        times, backlogs = self.queue_times, self.backlogs
        falls = all(later < earlier for earlier, later in pairwise(backlogs))
        is_draining = falls and backlogs[-1] < (backlogs[0] - backlogs[-1]) * 10 / self.seconds
        return sum(each > target for each in times) >= 0.8 * len(times) and not is_draining


@dataclass(frozen=True)
class Meter:
    at: float = 0
    readings: Mapping[Key, Reading] = field(default_factory=dict)
    ticks: Sequence[_Tick] = ()
    started: frozenset[str] = frozenset()
    calms: Mapping[str, Calm] = field(default_factory=dict)  # by model, and under "" for the pods

    def fed(self, now: float, readings: Mapping[Key, Reading], started: frozenset[str] = frozenset()) -> "Meter":
        """It starts afresh with other pods or instances, since earlier figures say nothing about those."""
        if (_shape(readings), started) != (_shape(self.readings), self.started) or not 0 <= now - self.at < LONGEST_GAP:
            return Meter(now, readings, started=started)
        if (seconds := now - self.at) < INTERVAL * 0.9:
            return self
        rises = {key: self._rise(key, reading, seconds) for key, reading in readings.items()}
        ticks = _last([*self.ticks, _Tick(seconds, rises)], MEMORY)
        return replace(self, at=now, readings=readings, ticks=ticks)

    def _rise(self, key: Key, new: Reading, seconds: float) -> _Rise:
        old = self.readings[key]
        usage = new.usage.since(old.usage)
        so_far = self.ticks[-1].rises[key].stuck if self.ticks else 0
        standing = min(old.waiting, new.waiting)
        return _Rise(usage, new.waiting, standing, so_far + seconds if standing and not usage.requests else 0)

    def over(self, seconds: float) -> dict[str, Figures]:
        """By model. Nothing, until it has run for so long."""
        ticks = _last(self.ticks, seconds)
        if not _covers(ticks, seconds):
            return {}
        return {model: _figures(model, ticks) for model in sorted({model for _, model in self.readings})}


def _shape(readings: Mapping[Key, Reading]) -> dict[Key, int]:
    return {key: reading.count for key, reading in readings.items()}


def _covers(ticks: Sequence[_Tick], seconds: float) -> bool:
    return sum(tick.seconds for tick in ticks) >= seconds * 0.9


def _last(ticks: Sequence[_Tick], seconds: float) -> Sequence[_Tick]:
    return next((ticks[-n:] for n in range(1, len(ticks)) if _covers(ticks[-n:], seconds)), ticks)


def _figures(model: str, ticks: Sequence[_Tick]) -> Figures:
    rows = [{pod: rise for (pod, name), rise in tick.rises.items() if name == model} for tick in ticks]
    seconds = sum(tick.seconds for tick in ticks)

    def queue_time(row: Mapping[str, _Rise], tick: _Tick) -> float:
        """A request is counted when it ends. A sequence that waits for a slot may do so long after."""
        usage = Usage.total(rise.usage for rise in row.values())
        standing = sum(max(rise.standing - 1, 0) for rise in row.values())  # one may be there by chance
        queued = max(usage.queued, standing * tick.seconds)
        mean = queued / usage.requests if usage.requests else 0
        return max(max(mean, *(rise.stuck for rise in row.values())) - usage.delay, 0)

    def share(pod: str) -> float:
        usage = Usage.total(row[pod].usage for row in rows)
        return 1 if rows[-1][pod].stuck else min(usage.busy / seconds / usage.instances, 1)

    return Figures(
        queue_times=list(map(queue_time, rows, ticks)),
        backlogs=[sum(rise.waiting for rise in row.values()) for row in rows],
        seconds=seconds,
        total=Usage.total(rise.usage for row in rows for rise in row.values()),
        shares={pod: share(pod) for pod in rows[0]},
    )

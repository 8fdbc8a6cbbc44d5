"""Turns Triton's counters, which only rise until a restart resets them, into each model's recent load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from triton_operator.protocol.server_state import Usage

INTERVAL = 1.0
WINDOW = 5.0
MAX_GAP = 15.0  # a pod that does not answer makes a reconcile take seconds

_PodModel = tuple[str, str]  # pod and model


@dataclass(frozen=True)
class Reading:
    """The counters of one model on one pod, with its versions added up."""

    count: int  # of the first instance group
    usage: Usage
    waiting: int = 0


@dataclass(frozen=True)
class _Delta:
    usage: Usage
    waiting: int
    still_waiting: int  # so many waited at both ends of the tick
    stuck: float  # for how many seconds requests have waited, and none has ended


@dataclass(frozen=True)
class _Tick:
    seconds: float
    deltas: Mapping[_PodModel, _Delta]


class Demand(NamedTuple):
    """The share of the time that a model's instances are busy, and how long one execution takes."""

    share: float
    execution_seconds: float


class IdleWindow(NamedTuple):
    """A period in which fewer instances or pods would have been enough, with each model's peak demand."""

    since: float
    peaks: Mapping[str, Demand]


@dataclass(frozen=True)
class ModelLoad:
    """The recent load of one model, on all pods that answer."""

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
    def waiting_batches(self) -> float:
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
    """The readings of the last few seconds."""

    at: float = 0
    readings: Mapping[_PodModel, Reading] = field(default_factory=dict)
    ticks: Sequence[_Tick] = ()
    started: frozenset[str] = frozenset()
    idle_windows: Mapping[str, IdleWindow] = field(default_factory=dict)  # by model, and under "" for the pods
    paused: bool = False  # It needs no readings until requests queue, and then it starts afresh.

    def with_readings(
        self, now: float, readings: Mapping[_PodModel, Reading], started: frozenset[str] = frozenset()
    ) -> "Meter":
        """It starts afresh with other pods or instances, since earlier figures say nothing about those."""
        if (_shape(readings), started) != (_shape(self.readings), self.started) or not 0 <= now - self.at < MAX_GAP:
            return Meter(now, readings, started=started)
        if (seconds := now - self.at) < INTERVAL * 0.9:
            return self
        deltas = {key: self._delta(key, reading, seconds) for key, reading in readings.items()}
        ticks = _last([*self.ticks, _Tick(seconds, deltas)], WINDOW)
        return replace(self, at=now, readings=readings, ticks=ticks)

    def _delta(self, key: _PodModel, new: Reading, seconds: float) -> _Delta:
        old = self.readings[key]
        usage = new.usage.since(old.usage)
        so_far = self.ticks[-1].deltas[key].stuck if self.ticks else 0
        still_waiting = min(old.waiting, new.waiting)
        return _Delta(
            usage, new.waiting, still_waiting, so_far + seconds if still_waiting and not usage.requests else 0
        )

    def has_no_queues(self, target: float) -> bool:
        """Whether all the requests of each tick together waited less than one request may."""
        return bool(self.ticks) and all(
            not any(delta.waiting for delta in tick.deltas.values())
            and sum(delta.usage.queued for delta in tick.deltas.values()) <= target
            for tick in self.ticks
        )

    @cached_property
    def recent(self) -> dict[str, ModelLoad]:
        return self.over(WINDOW)

    def over(self, seconds: float) -> dict[str, ModelLoad]:
        """Each model's load over the last seconds. It is empty until the meter has run for that long."""
        ticks = _last(self.ticks, seconds)
        if not _covers(ticks, seconds):
            return {}
        return {model: _model_load(model, ticks) for model in sorted({model for _, model in self.readings})}


def _shape(readings: Mapping[_PodModel, Reading]) -> dict[_PodModel, int]:
    return {key: reading.count for key, reading in readings.items()}


def _covers(ticks: Sequence[_Tick], seconds: float) -> bool:
    return sum(tick.seconds for tick in ticks) >= seconds * 0.9


def _last(ticks: Sequence[_Tick], seconds: float) -> Sequence[_Tick]:
    return next((ticks[-n:] for n in range(1, len(ticks)) if _covers(ticks[-n:], seconds)), ticks)


def _model_load(model: str, ticks: Sequence[_Tick]) -> ModelLoad:
    rows = [{pod: delta for (pod, name), delta in tick.deltas.items() if name == model} for tick in ticks]
    seconds = sum(tick.seconds for tick in ticks)

    def queue_time(row: Mapping[str, _Delta], tick: _Tick) -> float:
        """A request is counted when it ends. A sequence that waits for a slot may do so long after."""
        usage = Usage.total(delta.usage for delta in row.values())
        still_waiting = sum(max(delta.still_waiting - 1, 0) for delta in row.values())  # one may be there by chance
        queued = max(usage.queued, still_waiting * tick.seconds)
        mean = queued / usage.requests if usage.requests else 0
        return max(max(mean, *(delta.stuck for delta in row.values())) - usage.delay, 0)

    def share(pod: str) -> float:
        usage = Usage.total(row[pod].usage for row in rows)
        return 1 if rows[-1][pod].stuck else min(usage.busy / seconds / usage.instances, 1)

    return ModelLoad(
        queue_times=list(map(queue_time, rows, ticks)),
        backlogs=[sum(delta.waiting for delta in row.values()) for row in rows],
        seconds=seconds,
        total=Usage.total(delta.usage for row in rows for delta in row.values()),
        shares={pod: share(pod) for pod in rows[0]},
    )

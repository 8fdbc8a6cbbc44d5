"""The work queue. It has one entry for each key, and never hands a key to two workers at once.

A key whose object has changed goes before the keys that are only due for a periodic reconcile.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 60.0
MAX_OVERTAKEN = 10  # so that a steady stream of changes cannot starve the periodic reconciles


class Queue(Generic[K]):
    """A work queue with two priorities, delayed requeues and exponential backoff."""

    def __init__(self) -> None:
        self._changed: OrderedDict[K, None] = OrderedDict()
        self._due: OrderedDict[K, None] = OrderedDict()
        self._filled = asyncio.Event()
        self._overtaken = 0
        self._working: dict[K, bool] = {}  # whether it has changed again since it was taken
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._changed) + len(self._due) + sum(self._working.values())

    def add(self, key: K) -> None:
        if key in self._working:
            self._working[key] = True
        else:
            self._due.pop(key, None)
            self._changed[key] = None
            self._filled.set()

    def add_low_priority(self, key: K) -> None:
        if key not in self._working and key not in self._changed:
            self._due[key] = None
            self._filled.set()

    async def take(self) -> K:
        while not (self._changed or self._due):
            self._filled.clear()
            await self._filled.wait()
        overtakes = bool(self._changed) and (self._overtaken < MAX_OVERTAKEN or not self._due)
        self._overtaken = self._overtaken + 1 if overtakes and self._due else 0
        key, _ = (self._changed if overtakes else self._due).popitem(last=False)
        self._working[key] = False
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: K, requeue_after: float | None) -> None:
        self._failures.pop(key, None)
        self._release(key, requeue_after)

    def failed(self, key: K) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self._release(key, min(FIRST_BACKOFF * 2 ** min(failures - 1, 20), MAX_BACKOFF))

    def _release(self, key: K, requeue_after: float | None) -> None:
        if self._working.pop(key):
            self.add(key)
        elif requeue_after is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(requeue_after, self.add_low_priority, key)

"""A work queue with one entry for each key, which is never handed to two workers at once.

A key that something has happened to goes before those whose time has merely come.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 60.0
MOST_OVERTAKEN = 10  # so that a steady stream of changes cannot put the routine off for ever


class Queue(Generic[K]):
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

    def add_routine(self, key: K) -> None:
        if key not in self._working and key not in self._changed:
            self._due[key] = None
            self._filled.set()

    async def take(self) -> K:
        while not (self._changed or self._due):
            self._filled.clear()
            await self._filled.wait()
        overtakes = bool(self._changed) and (self._overtaken < MOST_OVERTAKEN or not self._due)
        self._overtaken = self._overtaken + 1 if overtakes and self._due else 0
        key, _ = (self._changed if overtakes else self._due).popitem(last=False)
        self._working[key] = False
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: K, again: float | None) -> None:
        self._failures.pop(key, None)
        self._release(key, again)

    def failed(self, key: K) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self._release(key, min(FIRST_BACKOFF * 2 ** min(failures - 1, 20), LONGEST_BACKOFF))

    def _release(self, key: K, again: float | None) -> None:
        if self._working.pop(key):
            self.add(key)
        elif again is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again, self.add_routine, key)

"""A work queue with one entry for each key, which is never handed to two workers at once."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 60.0


class Queue(Generic[K]):
    def __init__(self) -> None:
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._waiting: set[K] = set()
        self._working: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: K) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._working:
                self._ready.put_nowait(key)

    async def take(self) -> K:
        key = await self._ready.get()
        self._waiting.discard(key)
        self._working.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: K, again: float | None) -> None:
        self._failures.pop(key, None)
        self._release(key, again)

    def failed(self, key: K, at_least: float = 0) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self._release(key, max(at_least, min(FIRST_BACKOFF * 2 ** min(failures - 1, 20), LONGEST_BACKOFF)))

    def _release(self, key: K, again: float | None) -> None:
        self._working.discard(key)
        if key in self._waiting:
            self._ready.put_nowait(key)
        elif again is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again, self.add, key)

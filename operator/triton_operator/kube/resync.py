"""Compare the cache with the API server's own list.

When a watch breaks, kopf lists again but reports no deletion for what vanished meanwhile. It has no signal for
"everything has been delivered", and none for a watch that has stopped delivering. The resync supplies all three.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from triton_operator.kube.cache import Cache, Key, key_of, version_of
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import WATCHED, Kind

log = logging.getLogger(__name__)

PAUSE = 0.5
DEAD_AFTER = 1.5  # periods; a watch that has merely lost its connection is opened again within one


class _Pending(NamedTuple):
    """A listed state of an object, which its watch has yet to deliver."""

    version: int
    since: float


class Resync:
    """Lists the watched objects periodically, to evict deleted ones from the cache and to notice dead watches."""

    def __init__(self, client: KubeClient, cache: Cache, namespaces: Sequence[str], period: float) -> None:
        self._client, self._cache, self._period = client, cache, period
        self._namespaces: Sequence[str | None] = namespaces or [None]
        self._pending: dict[tuple[Kind, Key], _Pending] = {}
        self.complete = asyncio.Event()
        self.relisted = asyncio.Event()
        self.dead_watches: list[str] = []

    async def run(self) -> None:
        first: set[tuple[Kind, Key]] | None = None
        while True:
            self.relisted.clear()
            try:
                await self._compare()
            except ApiError as error:
                # A restart would not help, and no watch is to blame for this time.
                log.warning("Cannot list what is watched: %s", error)
                self._pending, self.dead_watches = {}, []
                await asyncio.sleep(self._period / 20)
                continue
            # Only the first list is waited for, or new objects could put the start off for ever.
            first = set(self._pending) if first is None else first
            if first := await self._still_absent(first & self._pending.keys()):
                continue
            self.complete.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.relisted.wait(), self._period)
            await asyncio.sleep(PAUSE)

    async def _still_absent(self, objects: set[tuple[Kind, Key]]) -> set[tuple[Kind, Key]]:
        """Wait for them while they keep arriving. One that was deleted first never will."""
        before = len(objects) + 1
        while 0 < len(objects) < before:
            await asyncio.sleep(PAUSE)
            before, objects = len(objects), {each for each in objects if not self._cache.version(*each)}
        return objects

    async def _compare(self) -> None:
        """Evict what no longer exists, and note what has yet to arrive."""
        began, pending = time.monotonic(), {}
        for kind in WATCHED:
            for key, version in (await self._list(kind)).items():
                cached, earlier = self._cache.version(kind, key), self._pending.get((kind, key))
                if cached < version:
                    overdue = earlier if earlier and cached < earlier.version else None
                    pending[kind, key] = overdue or _Pending(version, time.monotonic())
        self._pending = pending
        limit = began - DEAD_AFTER * self._period
        self.dead_watches = sorted({kind.plural for (kind, _), each in pending.items() if each.since < limit})
        if self.dead_watches:
            log.error("Changes no longer arrive for %s", ", ".join(self.dead_watches))

    async def _list(self, kind: Kind) -> dict[Key, int]:
        listed: dict[Key, int] = {}
        as_of = {}
        for namespace in self._namespaces:
            async for items, version in self._client.list_metadata(kind, namespace, WATCHED[kind]):
                listed |= {key_of(item): version_of(item) for item in items}
                as_of[namespace] = version
        for key in self._cache.keys(kind) - listed.keys():
            self._cache.evict(kind, key, as_of.get(key.namespace) or as_of[None])
        return listed

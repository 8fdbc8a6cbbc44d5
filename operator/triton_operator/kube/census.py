"""Compare the cache with the API server's own list.

When a watch breaks, kopf lists again but reports no deletion for what vanished meanwhile, and it has no
signal for "everything has been delivered". The census supplies both.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from triton_operator.kube.cache import Cache, Key, key_of, version_of
from triton_operator.kube.client import ApiError, Client
from triton_operator.kube.kinds import WATCHED, Kind

log = logging.getLogger(__name__)

PERIOD = 60.0
PAUSE = 0.5


class Census:
    def __init__(self, client: Client, cache: Cache, namespaces: Sequence[str]) -> None:
        self._client, self._cache = client, cache
        self._namespaces: Sequence[str | None] = namespaces or [None]
        self.complete = asyncio.Event()
        self.relisted = asyncio.Event()

    async def run(self) -> None:
        awaited: set[tuple[Kind, Key]] | None = None
        while True:
            self.relisted.clear()
            try:
                missing = await self._count()
            except ApiError as error:
                log.warning("Cannot list what is watched: %s", error)
            else:
                # Only the first count is waited for, or new objects could put the start off for ever.
                awaited = missing if awaited is None else awaited & missing
                if not awaited:
                    self.complete.set()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.relisted.wait(), PERIOD)
            await asyncio.sleep(PAUSE)

    async def _count(self) -> set[tuple[Kind, Key]]:
        """Evict what no longer exists, and return what has yet to arrive."""
        missing = set()
        for kind, selector in WATCHED.items():
            for namespace in self._namespaces:
                items, version = await self._client.list_metadata(kind, namespace, selector)
                listed = set(map(key_of, items))
                for body in self._cache.all(kind):
                    key = key_of(body)
                    if namespace in (None, key.namespace) and key not in listed and version_of(body) <= version:
                        self._cache.drop(kind, body)
                missing |= {(kind, key) for key in listed if self._cache.get(kind, key) is None}
        return missing

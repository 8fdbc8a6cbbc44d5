"""Leader election on a Lease.

The client library's own puts no timeout on a renewal, compares wall clocks and never lets go. Here, a
holder is taken for dead once its Lease has not changed for a whole duration on our own clock, and a leader
stops when it has not renewed for two thirds of one.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from triton_operator.api.base import Json, timestamp
from triton_operator.kube.client import ApiError, Client
from triton_operator.kube.kinds import LEASE

log = logging.getLogger(__name__)


class Election:
    def __init__(self, client: Client, namespace: str, name: str, identity: str, seconds: int) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._identity, self._seconds = identity, seconds
        self._seen: tuple[Json, float] = ({}, 0.0)
        self.leading = False

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `lead` whenever this process holds the Lease, and cancel it whenever that ends."""
        try:
            while True:
                began = time.monotonic()
                if not await self._claim():
                    await asyncio.sleep(min(1.0, self._seconds / 5))
                    continue
                log.info("Leading as %s", self._identity)
                self.leading = True
                async with asyncio.TaskGroup() as group:
                    term = group.create_task(lead())
                    await self._renew(began)
                    term.cancel()
                self.leading = False
                log.warning("No longer leading: the Lease could not be renewed")
        finally:
            if self.leading:
                with suppress(ApiError, TimeoutError):
                    await asyncio.wait_for(self._release(), 2)

    async def _renew(self, renewed: float) -> None:
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(renewed + self._seconds * 2 / 3 - time.monotonic()):
                    await asyncio.sleep(self._seconds / 5)
                    began = time.monotonic()
                    if await self._claim():
                        renewed = began

    async def _claim(self) -> bool:
        now = timestamp(time.time())
        ours = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds, "renewTime": now}
        try:
            lease = await self._client.get(LEASE, self._namespace, self._name)
            if lease is None:
                metadata = {"namespace": self._namespace, "name": self._name}
                await self._client.create(LEASE, {"metadata": metadata, "spec": ours | {"acquireTime": now}})
                return True
            spec = lease.get("spec", {})
            if spec.get("holderIdentity") != self._identity:
                if not self._is_free(spec):
                    return False
                ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
            await self._client.replace(LEASE, lease | {"spec": spec | ours})
        except ApiError as error:
            log.log(logging.DEBUG if error.is_outdated else logging.WARNING, "Cannot claim the Lease: %s", error)
            return False
        return True

    def _is_free(self, spec: Json) -> bool:
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        silent = time.monotonic() - self._seen[1]
        return not spec.get("holderIdentity") or silent > spec.get("leaseDurationSeconds", self._seconds)

    async def _release(self) -> None:
        lease = await self._client.get(LEASE, self._namespace, self._name)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            await self._client.replace(LEASE, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

"""Leader election on a Lease.

The client library's own puts no timeout on a renewal, compares wall clocks and never releases the Lease. Here, each
process goes by its own clock, and a leader stops well before a standby takes it for dead.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from triton_operator.api.base import Json, timestamp
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import LEASE

log = logging.getLogger(__name__)

# Fractions of the Lease's duration. With two of a standby's polls, a take-over still fits into one.
RENEW_EVERY = 1 / 5
LEAD_FOR = 2 / 3
TAKE_AFTER = 5 / 6
POLL_EVERY = 1 / 20
MAX_POLL_INTERVAL = 1.0  # seconds; this is the delay after a clean stop


class Election:
    """One process's part in the leader election."""

    def __init__(self, client: KubeClient, namespace: str, name: str, identity: str, seconds: int) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._identity, self._seconds = identity, seconds
        self._seen: tuple[Json, float] = ({}, 0.0)
        self._until = 0.0
        self.leading = False

    async def fence(self) -> None:
        """Return only while the Lease is certainly ours.

        A process that was frozen runs some steps of its work before the timer that ends its leadership.
        """
        while time.monotonic() >= self._until:  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `lead` whenever this process holds the Lease, and cancel it whenever that ends."""
        try:
            while True:
                if not await self._acquire():
                    await asyncio.sleep(min(self._seconds * POLL_EVERY, MAX_POLL_INTERVAL))
                    continue
                log.info("Leading as %s", self._identity)
                self.leading = True
                async with asyncio.TaskGroup() as group:
                    leading = group.create_task(lead())
                    await self._renew()
                    leading.cancel()
                self.leading = False
                log.warning("No longer leading: the Lease could not be renewed")
        finally:
            with suppress(ApiError, TimeoutError):  # also as a standby, whose last write may just have landed
                await asyncio.wait_for(self._release(), 2)

    async def _renew(self) -> None:
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(self._until - time.monotonic()):
                    await asyncio.sleep(self._seconds * RENEW_EVERY)
                    await self._acquire()

    async def _acquire(self) -> bool:
        began = time.monotonic()
        if acquired := await self._write():
            self._until = began + self._seconds * LEAD_FOR
        return acquired

    async def _write(self) -> bool:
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
            log.log(
                logging.DEBUG if error.is_outdated else logging.WARNING, "Cannot acquire or renew the Lease: %s", error
            )
            return False
        return True

    def _is_free(self, spec: Json) -> bool:
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        silent = time.monotonic() - self._seen[1]
        return not spec.get("holderIdentity") or silent > spec.get("leaseDurationSeconds", self._seconds) * TAKE_AFTER

    async def _release(self) -> None:
        self._until = 0.0
        lease = await self._client.get(LEASE, self._namespace, self._name)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            await self._client.replace(LEASE, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

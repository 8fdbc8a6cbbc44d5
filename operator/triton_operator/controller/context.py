"""What all reconcilers share. Every way out of the process goes through it, so tests can replace each with a fake."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from triton_operator.kube.cache import Cache
from triton_operator.kube.client import KubeClient
from triton_operator.triton.client import Dial
from triton_operator.workloads.template import AgentImage

WORKERS = 8  # reconciles at a time; each has a request or two at the API server


@dataclass(frozen=True)
class ControllerContext:
    """The clients, cache and clock that reconcilers use while this process is the leader."""

    client: KubeClient
    cache: Cache
    agent_image: AgentImage
    fence: Callable[[], Awaitable[None]]  # returns only while this process holds the Lease
    clock: Callable[[], float]  # seconds since the epoch; intervals are measured on the event loop's clock
    http_get: Callable[[str, float], Awaitable[bytes]]  # a URL and a timeout; raises UnreachableError
    dial: Dial
    leading_since: float
    worker_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(WORKERS))

    @asynccontextmanager
    async def slot_released(self) -> AsyncIterator[None]:
        """A reconcile releases its worker slot while it waits for pods, so that hung pods delay no other resource."""
        self.worker_slots.release()
        try:
            yield
        finally:
            await self.worker_slots.acquire()

"""What all reconcilers share while this process leads."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from triton_operator.kube.cache import Cache
from triton_operator.kube.client import KubeClient
from triton_operator.triton.client import Dial
from triton_operator.workloads.template import AgentImage

WORKERS = 8  # passes at a time; each has a request or two at the API server


@dataclass(frozen=True)
class ControllerContext:
    client: KubeClient
    cache: Cache
    agent_image: AgentImage
    fence: Callable[[], Awaitable[None]]
    clock: Callable[[], float]
    http_get: Callable[[str, float], Awaitable[bytes]]
    dial: Dial
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(WORKERS))

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """A pass gives up its turn while it waits for pods, so that no number of hung ones holds up another."""
        self.turns.release()
        try:
            yield
        finally:
            await self.turns.acquire()

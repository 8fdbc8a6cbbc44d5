"""What all reconcilers share while this process leads."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp

from triton_operator.controller.keys import Seeds
from triton_operator.kube.cache import Cache
from triton_operator.kube.client import Client
from triton_operator.workloads.template import AgentImage

TURNS = 8  # passes at a time; each has a request or two at the API server


@dataclass(frozen=True)
class Term:
    client: Client
    cache: Cache
    http: aiohttp.ClientSession
    seeds: Seeds
    agent: AgentImage
    fence: Callable[[], Awaitable[None]]
    since: float
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TURNS))

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """A pass gives up its turn while it waits for pods, so that no number of hung ones holds up another."""
        self.turns.release()
        try:
            yield
        finally:
            await self.turns.acquire()

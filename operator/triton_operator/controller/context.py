"""What all reconcilers share. Every way out of the process goes through it, so tests can replace each with a fake."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from triton_operator.kube.cache import Cache, Key, Owner
from triton_operator.kube.client import KubeClient
from triton_operator.kube.kinds import LIMIT_RANGE
from triton_operator.triton.client import Dial, UnreachableError
from triton_operator.workloads.defaults import PodDefaults

WORKERS = 8  # reconciles at a time; each has a request or two at the API server

T = TypeVar("T")


class NotFoundError(UnreachableError):
    """The pod answered, but with 404."""


class HttpGet(Protocol):
    """Returns the start of a response's body, up to `max_bytes`. Raises UnreachableError for anything but 200."""

    async def __call__(self, url: str, seconds: float, max_bytes: int) -> bytes: ...


class HttpPost(Protocol):
    """Raises UnreachableError for anything but 200."""

    async def __call__(self, url: str, body: bytes, seconds: float) -> None: ...


class Compute(Protocol):
    """Runs a pure function off the event loop, so that a large resource delays neither the others nor the Lease."""

    def __call__(self, function: Callable[[], T], /) -> Awaitable[T]: ...


@dataclass(frozen=True)
class ControllerContext:
    """The clients, cache and clock that reconcilers use while this process is the leader."""

    client: KubeClient
    cache: Cache
    pod_defaults: PodDefaults
    fence: Callable[[], Awaitable[None]]  # returns only while this process holds the Lease
    clock: Callable[[], float]  # seconds since the epoch; intervals are measured on the event loop's clock
    http_get: HttpGet
    http_post: HttpPost
    dial: Dial
    compute: Compute
    leading_since: float
    worker_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(WORKERS))

    def defaults_in(self, namespace: str) -> PodDefaults:
        limit_ranges = self.cache.owned_by(LIMIT_RANGE, Owner(LIMIT_RANGE, Key(namespace, "")))
        return replace(self.pod_defaults, limit_ranges=limit_ranges)

    @asynccontextmanager
    async def slot_released(self) -> AsyncIterator[None]:
        """A reconcile releases its worker slot while it waits for pods, so that hung pods delay no other resource."""
        self.worker_slots.release()
        try:
            yield
        finally:
            await self.worker_slots.acquire()

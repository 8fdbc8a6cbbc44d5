"""What all reconcilers share. Every way out of the process goes through it, so tests can replace each with a fake."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypeVar

from triton_operator.api.base import Json
from triton_operator.kube.cache import Cache, Key, Owner
from triton_operator.kube.client import KubeClient
from triton_operator.kube.kinds import LIMIT_RANGE, Kind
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


class Socket(Protocol):
    """A WebSocket. Both methods raise UnreachableError once it is closed."""

    async def send(self, text: str) -> None: ...

    async def receive(self) -> str: ...


class Connect(Protocol):
    """Opens a WebSocket with a bearer token, or raises UnreachableError."""

    def __call__(self, url: str, token: str, /) -> AbstractAsyncContextManager[Socket]: ...


class ActivatorSettings(NamedTuple):
    """The activator's Deployment, and how many replicas it has while any resource may sleep."""

    namespace: str
    name: str
    replicas: int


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
    connect: Connect
    activator: ActivatorSettings | None
    worker_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(WORKERS))

    def defaults_in(self, namespace: str) -> PodDefaults:
        return replace(self.pod_defaults, limit_ranges=self.of_namespace(LIMIT_RANGE, namespace))

    def of_namespace(self, kind: Kind, namespace: str) -> list[Json]:
        return self.cache.owned_by(kind, Owner(kind, Key(namespace, "")))

    @asynccontextmanager
    async def slot_released(self) -> AsyncIterator[None]:
        """A reconcile releases its worker slot while it waits for pods, so that hung pods delay no other resource."""
        self.worker_slots.release()
        try:
            yield
        finally:
            await self.worker_slots.acquire()

"""Holds one resource's inference requests until it has a pod, within limits of count, bytes and time."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from triton_operator.api.base import readable_size
from triton_operator.proxy.router import UnavailableError

RESOURCES_AT_LIMIT = 2  # The activator as a whole holds as much as this many resources may.
RESERVED_SHARE = 1 / 64  # of its limits, which a resource gets however much the others hold


@dataclass
class Amount:
    """A number of requests, and their bytes."""

    requests: int = 0
    bytes: int = 0

    def exceeds(self, limit: "Amount", factor: float = 1) -> bool:
        return self.requests > limit.requests * factor or self.bytes > limit.bytes * factor


class HeldRequests:
    """The open inference requests of one resource. Only those that wait for a pod count against the limits."""

    def __init__(self, limit: Amount, of_all: Amount, on_request: Callable[[], None], why: Callable[[], str]) -> None:
        """`of_all` is shared by all resources. `why` says what keeps this one from waking."""
        self.limit, self.open, self.timeout = limit, 0, 0.0
        self._held, self._of_all, self._on_request, self._why = Amount(), of_all, on_request, why
        self._backends: Sequence[str] = ()
        self._has_backends, self._turn, self._refusal = asyncio.Event(), itertools.count(), ""

    def set_backends(self, hosts: Sequence[str]) -> None:
        self._backends = hosts
        (self._has_backends.set if hosts or self._refusal else self._has_backends.clear)()

    def stop_holding(self, why: str) -> None:
        self._refusal = why
        self._has_backends.set()

    @contextmanager
    def inference(self) -> Iterator["_Request"]:
        """Even a request that is refused wakes the resource."""
        request = _Request(self, asyncio.get_running_loop().time() + self.timeout)
        self.open += 1
        try:
            self._on_request()
            request.hold(Amount(requests=1))
            yield request
        finally:
            self.open -= 1
            request.release()

    def count(self, requests: int, size: int) -> None:
        for amount in (self._held, self._of_all):
            amount.requests += requests
            amount.bytes += size

    def check_limits(self) -> None:
        if self._backends:
            return
        if self._held.exceeds(self.limit):
            limits = f"{self.limit.requests} requests or {readable_size(self.limit.bytes)}"
            raise UnavailableError(f"The model is waking up, and no more than {limits} can wait for it.")
        if self._of_all.exceeds(self.limit, RESOURCES_AT_LIMIT) and self._held.exceeds(self.limit, RESERVED_SHARE):
            raise UnavailableError("The model is waking up, and the activator has no room for more waiting requests.")

    async def backend(self, deadline: float) -> str:
        try:
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(0)  # so that the deadline also ends the tries at a pod that refuses connections
                while not (self._backends or self._refusal):
                    await self._has_backends.wait()
        except TimeoutError:
            raise UnavailableError(f"The model has not woken up within {self.timeout:g} s: {self._why()}") from None
        if not self._backends:
            raise UnavailableError(self._refusal)
        return self._backends[next(self._turn) % len(self._backends)]


class _Request:
    def __init__(self, requests: HeldRequests, deadline: float) -> None:
        self._requests, self._deadline, self._held = requests, deadline, Amount()

    def hold(self, more: Amount) -> None:
        self._held = Amount(self._held.requests + more.requests, self._held.bytes + more.bytes)
        self._requests.count(more.requests, more.bytes)
        self._requests.check_limits()

    def release(self) -> None:
        self._requests.count(-self._held.requests, -self._held.bytes)
        self._held = Amount()

    def add_bytes(self, count: int) -> None:
        self.hold(Amount(bytes=count))

    async def backend(self) -> str:
        host = await self._requests.backend(self._deadline)
        self.release()
        return host

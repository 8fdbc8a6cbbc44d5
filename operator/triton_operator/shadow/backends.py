"""The server pods that the proxy passes calls on to."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto

from triton_operator.api.base import url_host
from triton_operator.proxy.router import Inference, UnavailableError


class Reach(Enum):
    """What a probe of one pod has found."""

    LIVE = auto()
    SILENT = auto()  # It may be only slow.
    GONE = auto()


class Backends:
    """The proxy's Router. It spreads calls over the pods as the Service would."""

    def __init__(self, probe: Callable[[str], Awaitable[Reach]]) -> None:
        self._probe, self._turn = probe, 0
        self.addresses: list[str] = []
        self.live: list[str] = []
        self.open_calls = 0

    def follow(self, addresses: list[str]) -> None:
        """The pods that the controller last named are better than none."""
        self.addresses = addresses or self.addresses
        self.live = [address for address in self.live if address in self.addresses]

    async def probe(self) -> None:
        """A pod that is gone is forgotten, since another may get its address while no operator runs."""
        probed = self.addresses
        found = dict(zip(probed, await asyncio.gather(*map(self._probe, probed)), strict=True))
        self.addresses = [address for address in self.addresses if found.get(address) is not Reach.GONE]
        self.live = [address for address in self.addresses if found.get(address) is Reach.LIVE]

    @contextmanager
    def inference(self) -> Iterator[Inference]:
        self.open_calls += 1
        try:
            yield _Call(self._next)
        finally:
            self.open_calls -= 1

    def _next(self, refused: list[str]) -> str:
        choices = [each for each in self.live if each not in refused] or [
            each for each in self.addresses if each not in refused
        ]
        if not choices:
            raise UnavailableError("No server is ready.")
        self._turn += 1
        return choices[self._turn % len(choices)]


class _Call:
    def __init__(self, choose: Callable[[list[str]], str]) -> None:
        self._choose, self._tried = choose, list[str]()

    def add_bytes(self, count: int) -> None:
        """No request is held, so none is counted."""

    async def backend(self) -> str:
        self._tried.append(self._choose(self._tried))
        return url_host(self._tried[-1])

"""Remember which servers have answered 429, so that no other fetch or listing asks them before the time is up."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from triton_operator.agent.errors import RateLimitedError
from triton_operator.protocol.locations import SourceLocation


def server_of(location: SourceLocation) -> tuple[str, str]:
    """A limit is for one account at one server. The hub's address is in the Secret or the environment."""
    return "hf" if location.parsed.scheme == "hf" else location.parsed.top.partition("/")[0], location.secret


class RateLimits:
    """The rate limits that are in force, with the time at which each ends."""

    def __init__(self) -> None:
        self._limits: dict[tuple[str, str], tuple[float, str]] = {}

    @contextmanager
    def respected(self, locations: Collection[SourceLocation]) -> Iterator[None]:
        """Raise a limit's error again instead of making requests to its server, and remember a new one."""
        now = time.monotonic()
        self._limits = {server: limit for server, limit in self._limits.items() if limit[0] > now}
        for server in self._limits.keys() & map(server_of, locations):
            until, message = self._limits[server]
            raise RateLimitedError(message, until - now)
        try:
            yield
        except RateLimitedError as error:
            for location in locations:
                if f"{error.uri}/".startswith(f"{str(location.parsed).rstrip('/')}/"):
                    self._limits[server_of(location)] = time.monotonic() + error.retry_after, str(error)
            raise

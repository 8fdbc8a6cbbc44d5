"""When the proxy is in the Service, and when it may end.

It joins and leaves through its readiness probe, so Kubernetes itself takes it out if it dies. It ends only when the
controller says so: while the API server is down, a failed probe changes no Service.
"""

import math
from collections.abc import Callable

from triton_operator.protocol.shadow import ORDER_LASTS, ProxyOrder, ProxyReport
from triton_operator.shadow.backends import Backends
from triton_operator.shadow.copier import Copier

IDLE_CONNECTIONS_LAST = 300.0  # Closing one could fail a request that is just being sent, so its client goes first.
AWAY_AFTER_OVERLOAD = 5.0


class ShadowProxy:
    """The proxy's state, without its sockets."""

    def __init__(self, backends: Backends, copier: Copier, linger: float, clock: Callable[[], float]) -> None:
        """Connections still arrive for `linger` seconds after it has left the Service."""
        self.backends, self.copier, self._linger, self._clock = backends, copier, linger, clock
        self._ordered_at = self._overloaded_until = -math.inf
        self._left_at = math.inf
        self.is_stopping = False

    def follow(self, order: ProxyOrder) -> None:
        self._ordered_at = self._clock()
        self._left_at = min(self._left_at, self._ordered_at) if order.may_end else math.inf
        self.backends.follow(order.backends)
        self.copier.follow(order.trial)

    def note_overload(self) -> None:
        self._overloaded_until = self._clock() + AWAY_AFTER_OVERLOAD

    async def check(self) -> None:
        if self._clock() > self._ordered_at + ORDER_LASTS:
            self.copier.follow(None)
        await self.backends.probe()

    @property
    def _reaches_candidate(self) -> bool:
        return self.copier.trial is not None and self.copier.trial.address in self.backends.live

    @property
    def _is_overloaded(self) -> bool:
        return self._clock() < self._overloaded_until

    @property
    def is_ready(self) -> bool:
        return self._reaches_candidate and not (self._is_overloaded or self.is_stopping)

    def may_end(self, *, has_connections: bool) -> bool:
        """An open stream keeps it for as long as that lasts."""
        wait = self._linger + (IDLE_CONNECTIONS_LAST if has_connections else 0)
        return not self.backends.open_calls and self._clock() > self._left_at + wait

    def report(self) -> ProxyReport:
        return ProxyReport(
            trial=self.copier.trial_id,
            models=self.copier.counts(),
            pending=self.copier.pending,
            reaches_candidate=self._reaches_candidate,
            is_overloaded=self._is_overloaded,
        )

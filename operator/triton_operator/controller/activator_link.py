"""The controller's connection to one activator."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from triton_operator.api.base import url_host
from triton_operator.controller.context import ControllerContext, Socket
from triton_operator.protocol.activator import PORT, ROUTES_PATH, Report, Route, RouteState, Update
from triton_operator.triton.client import UnreachableError
from triton_operator.workloads.activation import Endpoint

log = logging.getLogger(__name__)

RECONNECT_AFTER = 1.0


class ActivatorLink:
    """Keeps one activator's routes up to date, and knows what it last reported."""

    def __init__(
        self,
        context: ControllerContext,
        endpoint: Endpoint,
        routes: Mapping[str, Route],
        on_report: Callable[[Iterable[str]], None],
        on_membership: Callable[[], None],
    ) -> None:
        """`on_report` gets the resources whose state has changed. `on_membership` is called when the activator
        connects, begins to stop, or is lost."""
        self.endpoint, self.stopping = endpoint, False
        self.states: dict[str, RouteState] | None = None  # None while it is not connected
        self._context, self._routes, self._on_report, self._on_membership = context, routes, on_report, on_membership
        self._outdated: dict[str, None] = {}
        self._has_news = asyncio.Event()

    def update(self, resource: str) -> None:
        self._outdated[resource] = None
        self._has_news.set()

    async def run(self, key: str) -> None:
        address, last_error = self.endpoint.addresses[0], ""
        url = f"http://{url_host(address)}:{PORT}{ROUTES_PATH}"
        while True:
            await self._context.fence()
            try:
                async with self._context.connect(url, key) as socket:
                    await self._exchange(socket)
            except (UnreachableError, ValueError) as error:
                if str(error) != last_error and not self.stopping:
                    log.info("No connection to the activator at %s: %s", address, error)
                last_error = str(error)
            if self.states is not None:
                self.states = None
                self._on_membership()
            await asyncio.sleep(RECONNECT_AFTER)

    async def _exchange(self, socket: Socket) -> None:
        """A TaskGroup would lose a cancellation that comes together with an error."""
        self._outdated = dict.fromkeys(self._routes)
        sending = asyncio.create_task(self._send(socket))
        try:
            await self._receive(socket)
        finally:
            sending.cancel()

    async def _send(self, socket: Socket) -> None:
        while True:
            while self._outdated:
                del self._outdated[resource := next(iter(self._outdated))]
                await self._context.fence()
                if (route := self._routes.get(resource)) is None and self.states:
                    self.states.pop(resource, None)
                with suppress(UnreachableError):  # `_receive` finds that out too.
                    await socket.send(Update(resource=resource, route=route).model_dump_json(by_alias=True))
            self._has_news.clear()
            await self._has_news.wait()

    async def _receive(self, socket: Socket) -> None:
        while True:
            report = Report.model_validate_json(await socket.receive())
            is_new, states = self.states is None or report.stopping != self.stopping, self.states or {}
            changed = {state.resource: state for state in report.routes if states.get(state.resource) != state}
            states.update(changed)
            self.states, self.stopping = states, report.stopping
            self._on_report(changed)
            if is_new:
                self._on_membership()

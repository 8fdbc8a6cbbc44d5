"""All of an activator's routes, as the controller sets them and hears of them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from triton_operator.activator.routes import ActiveRoute, Shared
from triton_operator.protocol.activator import Report, Route, RouteState, Update


class RouteTable:
    """Follows the controller's updates, and reports to it. Only the newest connection is listened to."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._routes: dict[str, ActiveRoute] = {}
        self._closing: dict[int, asyncio.Task[None]] = {}  # by port
        self._changed: set[str] = set()
        self._has_news, self._is_stopping = asyncio.Event(), False
        self._connection: asyncio.Task[object] | None = None
        self.has_had_controller = False

    async def serve(self, receive: Callable[[], Awaitable[str | None]], send: Callable[[str], Awaitable[None]]) -> None:
        """Serves one connection, until `receive` returns None."""
        with self._as_only_connection():
            reporting = asyncio.create_task(self._report(send))
            try:
                while (message := await receive()) is not None:
                    self._apply(Update.model_validate_json(message))
            finally:
                reporting.cancel()

    @contextmanager
    def _as_only_connection(self) -> Iterator[None]:
        """An earlier leader may be frozen, with its connection still open."""
        if self._connection:
            self._connection.cancel()
        self._connection, self._shared.has_controller = asyncio.current_task(), True
        self.has_had_controller = True
        try:
            yield
        finally:
            if self._connection is asyncio.current_task():
                self._connection, self._shared.has_controller = None, False

    async def stop(self, drain: float) -> None:
        """The controller takes this activator out of the Services meanwhile, and still tells it of new pods."""
        self._is_stopping = True
        self._has_news.set()
        await asyncio.sleep(drain if self._routes else 0)
        await asyncio.gather(*(route.stop() for route in self._routes.values()), *self._closing.values())

    def _apply(self, update: Update) -> None:
        active, route = self._routes.get(update.resource), update.route
        if active and route and _has_same_ports(active.route, route):
            active.follow(route)
            return
        if active:
            port = self._routes.pop(update.resource).route.port
            reopens = route is not None and route.port == port
            self._closing[port] = asyncio.create_task(active.stop() if reopens else active.close())
            self._closing[port].add_done_callback(lambda _: self._closing.pop(port, None))
        if route and not self._is_stopping:
            self._routes[route.resource] = ActiveRoute(route, self._shared, partial(self._note, route.resource))

    def _note(self, resource: str) -> None:
        self._changed.add(resource)
        self._has_news.set()

    async def _report(self, send: Callable[[str], Awaitable[None]]) -> None:
        """The first report has every route, so it leaves out the recordings. Each follows in a report of its own."""
        self._changed = {name for name, route in self._routes.items() if route.state.recorded}
        states = [route.state.replace(recorded="") for route in self._routes.values() if route.has_started]
        while True:
            await send(Report(routes=states, stopping=self._is_stopping).model_dump_json(by_alias=True))
            states = await self._next_change()

    async def _next_change(self) -> list[RouteState]:
        if not self._changed:
            await self._has_news.wait()
        self._has_news.clear()
        route = self._routes.get(self._changed.pop()) if self._changed else None
        return [route.state] if route and route.has_started else []


def _has_same_ports(old: Route, new: Route) -> bool:
    return (old.port, old.retires_connections) == (new.port, new.retires_connections)

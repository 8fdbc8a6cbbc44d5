"""One resource in the activator: its ports, its pods, and what is reported about it."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from triton_operator.activator.answers import Models, RecordingError, unpack
from triton_operator.activator.holding import Amount, HeldRequests
from triton_operator.api.base import url_host
from triton_operator.protocol.activator import Route, RouteState
from triton_operator.proxy.router import Answer, AnsweringRouter, Call, Inference

PROBE_EVERY = 0.05
SLOWEST_PROBE = 1.0
LISTEN_AGAIN_AFTER = 1.0
LINGER = 10.0  # A Service's proxies go on sending connections for a moment after an endpoint has gone.
NO_OPERATOR = "the operator is not running, or cannot reach the activator. Only the operator can start pods."


class Network(Protocol):
    """Every way out of the activator, but for its connection to the controller."""

    async def listen(self, route: Route, router: AnsweringRouter) -> None:
        """Opens the route's ports, or raises OSError."""

    async def close(self, port: int) -> None:
        """Closes them, after the open requests have ended."""

    async def has_ready_models(self, host: str, models: Models) -> bool: ...

    async def record(self, host: str, route: Route) -> str: ...


class Shared:
    """What all of an activator's routes have in common."""

    def __init__(self, network: Network, limit: Amount) -> None:
        self.network, self.limit, self.held, self.has_controller = network, limit, Amount(), False


class ActiveRoute:
    """The AnsweringRouter of one resource. It calls `on_change` when its `state` may have changed."""

    def __init__(self, route: Route, shared: Shared, on_change: Callable[[], None]) -> None:
        self.route, self._shared, self._on_change = route, shared, on_change
        self._requests = HeldRequests(shared.limit, shared.held, self._note_request, self._why_not_awake)
        self._answers = self._recorded = self._listen_error = self._record_error = ""
        self._is_listening = self._is_requested = False
        self.has_started = False  # whether it has tried to listen, so that its state means something
        self._started: set[str] = set()
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._recording: asyncio.Task[None] | None = None
        self._listening = asyncio.create_task(self._listen())
        self.follow(route)

    @property
    def state(self) -> RouteState:
        return RouteState(
            resource=self.route.resource,
            route=self.route.id,
            period=self.route.period,
            port=self.route.port if self._is_listening and self._answers else 0,
            requested=self._is_requested,
            recorded=self._recorded if self.route.record else "",
            error=self._listen_error or self._record_error,
        )

    def follow(self, route: Route) -> None:
        if route.period != self.route.period:
            self._is_requested = self._requests.open > 0
            self._forget_recording()
        if route.answers not in ("", self._answers) and unpack(route.answers):
            self._answers = route.answers
        self.route, self._requests.timeout = route, route.wake_timeout
        if route.record and route.backends and self._recording is None:
            self._recording = asyncio.create_task(self._record())
        self._probe(route.starting)
        self._update_backends()
        self._on_change()

    async def close(self, linger: float = LINGER) -> None:
        self._requests.stop_holding("The model has been turned off or deleted.")
        try:
            await asyncio.sleep(linger)
        finally:
            await self.stop()

    async def stop(self) -> None:
        """Requests that are held still get a pod, or reach their timeout."""
        self._listening.cancel()
        try:
            if self._is_listening:
                self._is_listening = False
                await self._shared.network.close(self.route.port)
        finally:
            self._forget_recording()
            self._probe([])

    def has_model(self, name: str) -> bool:
        return name in self.route.models

    def answer(self, call: Call) -> Answer | None:
        return unpack(self._answers).get(call)

    def inference(self) -> AbstractContextManager[Inference]:
        return self._requests.inference()

    def _note_request(self) -> None:
        if not self._is_requested:
            self._is_requested = True
            self._on_change()

    def _why_not_awake(self) -> str:
        return (self.route.cause or "no pod is ready.") if self._shared.has_controller else NO_OPERATOR

    async def _listen(self) -> None:
        while not self._is_listening:
            try:
                await self._shared.network.listen(self.route, self)
                self._is_listening, self._listen_error = True, ""
            except OSError as error:
                self._listen_error = f"the activator cannot listen on port {self.route.port}: {error}"
            self.has_started = True
            self._on_change()
            await asyncio.sleep(0 if self._is_listening else LISTEN_AGAIN_AFTER)

    async def _record(self) -> None:
        try:
            self._answers = self._recorded = await self._shared.network.record(
                url_host(self.route.backends[0]), self.route
            )
        except RecordingError as error:
            self._record_error = str(error)
        self._on_change()

    def _forget_recording(self) -> None:
        if self._recording:
            self._recording.cancel()
            self._recording, self._recorded, self._record_error = None, "", ""

    def _probe(self, addresses: list[str]) -> None:
        """A pod that has its models takes requests at once, a second or two before its readiness probe says so."""
        for address in self._probes.keys() - addresses:
            self._probes.pop(address).cancel()
            self._started.discard(address)
        for address in set(addresses) - self._probes.keys():
            self._probes[address] = asyncio.create_task(self._await_start(address))

    async def _await_start(self, address: str) -> None:
        now = asyncio.get_running_loop().time
        began = now()
        while True:
            if await self._shared.network.has_ready_models(url_host(address), self.route.models):
                break
            await asyncio.sleep(min(max(PROBE_EVERY, (now() - began) / 100), SLOWEST_PROBE))
        self._started.add(address)
        self._update_backends()

    def _update_backends(self) -> None:
        self._requests.set_backends([url_host(address) for address in (*self.route.backends, *sorted(self._started))])

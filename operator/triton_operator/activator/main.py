"""The activator's process: its real network, the controller's WebSocket, its probes and its shutdown."""

import asyncio
import hmac
import os
from argparse import Namespace
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from aiohttp import WSMsgType, hdrs, web

from triton_operator.activator import answers
from triton_operator.activator.answers import Models, Servers
from triton_operator.activator.holding import Amount
from triton_operator.activator.routes import Shared
from triton_operator.activator.table import RouteTable
from triton_operator.api.base import size_in_bytes
from triton_operator.protocol import activator as protocol
from triton_operator.protocol.activator import Route
from triton_operator.proxy import http
from triton_operator.proxy.answering import AnsweringGrpcProxy, AnsweringHttpProxy
from triton_operator.proxy.process import GRACE, empty_page, run_until_signalled
from triton_operator.proxy.router import AnsweringRouter

CONNECTION_AGE_MS = 3000


class RealNetwork:
    """The activator's ports, and its calls to the servers."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._proxies: dict[int, tuple[AnsweringHttpProxy, AnsweringGrpcProxy]] = {}

    async def listen(self, route: Route, router: AnsweringRouter) -> None:
        session, http_port, grpc_port = self._servers
        proxies = AnsweringHttpProxy(router, session, http_port), AnsweringGrpcProxy(router, grpc_port)
        try:
            await proxies[0].start(route.port)
            await proxies[1].start(route.port + 1, CONNECTION_AGE_MS if route.retires_connections else 0)
        except BaseException:
            await proxies[0].stop(0)
            raise
        self._proxies[route.port] = proxies

    async def close(self, port: int) -> None:
        over_http, over_grpc = self._proxies.pop(port)
        await asyncio.gather(over_http.stop(GRACE), over_grpc.stop(GRACE))

    async def has_ready_models(self, host: str, models: Models) -> bool:
        return await answers.has_ready_models(self._servers, host, models)

    async def record(self, host: str, route: Route) -> str:
        return await answers.record(self._servers, host, route.models, serves_http=route.serves_http)


def application(table: RouteTable, key: str) -> web.Application:
    async def routes(request: web.Request) -> web.StreamResponse:
        given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {key}".encode()):
            raise web.HTTPUnauthorized
        socket = web.WebSocketResponse(heartbeat=protocol.HEARTBEAT, max_msg_size=protocol.MAX_MESSAGE_BYTES)
        await socket.prepare(request)
        await table.serve(partial(_receive, socket), partial(_send, socket))
        return socket

    async def ready(_: web.Request) -> web.Response:
        """An upgrade must not stop the old activators while no operator is there to give the new ones their routes."""
        return web.Response(status=HTTPStatus.OK if table.has_had_controller else HTTPStatus.SERVICE_UNAVAILABLE)

    app = web.Application()
    app.add_routes([web.get("/readyz", ready), web.get(protocol.ROUTES_PATH, routes)])
    app.add_routes([web.get("/healthz", empty_page), web.get("/metrics", empty_page)])
    return app


async def _receive(socket: web.WebSocketResponse) -> str | None:
    message = await socket.receive()
    return message.data if message.type is WSMsgType.TEXT else None


async def _send(socket: web.WebSocketResponse, text: str) -> None:
    with suppress(ConnectionError):  # `_receive` finds that out too.
        await socket.send_str(text)


def run(options: Namespace) -> None:
    """`options` are the flags that `__main__` has parsed."""
    limit = Amount(options.max_held_requests, size_in_bytes(options.max_held_size))
    run_until_signalled(partial(_run, limit, options.drain))


async def _run(limit: Amount, drain: float, stop: asyncio.Event) -> None:
    async with http.session() as session:
        table = RouteTable(Shared(RealNetwork(Servers(session)), limit))
        runner = web.AppRunner(
            application(table, os.environ[protocol.KEY_VARIABLE]), access_log=None, shutdown_timeout=0.1
        )
        await runner.setup()
        for port in (protocol.PORT, protocol.METRICS_PORT):
            await web.TCPSite(runner, port=port).start()
        await stop.wait()
        await table.stop(drain)
        await runner.cleanup()

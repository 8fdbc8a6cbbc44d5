"""The shadow proxy's process: its ports, its probes of the servers, and its shutdown."""

import asyncio
import hmac
import time
from argparse import Namespace
from contextlib import AsyncExitStack, suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web

from triton_operator.api import names
from triton_operator.api.base import url_host
from triton_operator.protocol import shadow as protocol
from triton_operator.protocol.shadow import ProxyOrder
from triton_operator.proxy import grpc, http
from triton_operator.proxy.grpc import GrpcProxy
from triton_operator.proxy.http import HttpProxy
from triton_operator.proxy.process import GRACE, empty_page, run_until_signalled
from triton_operator.proxy.router import Call
from triton_operator.shadow.backends import Backends, Reach
from triton_operator.shadow.copier import Copier
from triton_operator.shadow.proxy import ShadowProxy
from triton_operator.shadow.recorders import recorder_for
from triton_operator.shadow.worker import Worker

INTERVAL = 0.5
PROBE_TIMEOUT = 2.0
KEEP_ALIVE = 2.0  # A Triton that stops waits for idle HTTP connections.
BUSY_SHARE = 0.7  # of a core, above which requests begin to queue for the event loop
LATE_BY = 0.25


class Ports(NamedTuple):
    """Those of the proxy, or of a server."""

    http: int = names.HTTP_PORT
    grpc: int = names.GRPC_PORT
    metrics: int = names.METRICS_PORT
    control: int = protocol.PORT


class Settings(NamedTuple):
    """The flags of `triton-operator shadow`, and the ports."""

    token_digest: str
    linger: float
    serves_http: bool = True
    connection_age_ms: int = 0
    ports: Ports = Ports()
    server_ports: Ports = Ports()


async def _probe(settings: Settings, address: str) -> Reach:
    """A NetworkPolicy may admit the proxy to only one of the two ports."""
    async with grpc.caller(url_host(address), settings.server_ports.grpc, 1024, PROBE_TIMEOUT) as ask:
        answer = await ask(Call("grpc", grpc.SERVER_LIVE))
    if not grpc.is_ready(answer):
        return Reach.SILENT if answer.status == grpc.DEADLINE_EXCEEDED else Reach.GONE
    try:
        if settings.serves_http:
            async with asyncio.timeout(PROBE_TIMEOUT):
                (await asyncio.open_connection(address, settings.server_ports.http))[1].close()
    except OSError:
        return Reach.SILENT
    return Reach.LIVE


def _application(proxy: ShadowProxy, token_digest: str) -> web.Application:
    def check_token(request: web.Request) -> None:
        if not hmac.compare_digest(protocol.digest_of(request.query.get("token", "")), token_digest):
            raise web.HTTPUnauthorized

    async def order(request: web.Request) -> web.Response:
        check_token(request)
        proxy.follow(ProxyOrder.model_validate_json(await request.read()))
        return web.Response()

    async def report(request: web.Request) -> web.Response:
        check_token(request)
        return web.json_response(proxy.report().dump())

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=HTTPStatus.OK if proxy.is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    app = web.Application(client_max_size=2 * protocol.MAX_MESSAGE_BYTES)
    app.add_routes([web.post(protocol.ORDER_PATH, order), web.get(protocol.REPORT_PATH, report)])
    app.add_routes([web.get(protocol.READY_PATH, ready), web.get("/metrics", empty_page)])
    return app


async def _watch_load(proxy: ShadowProxy, over_http: HttpProxy) -> None:
    """An overloaded proxy leaves the Service, and sends its HTTP clients back to it."""
    while True:
        began, used = time.monotonic(), time.process_time()
        await asyncio.sleep(INTERVAL)
        took = time.monotonic() - began
        if time.process_time() - used > BUSY_SHARE * took or took > INTERVAL + LATE_BY:
            proxy.note_overload()
        over_http.keeps_connections = proxy.is_ready


async def _watch_servers(proxy: ShadowProxy, over_http: HttpProxy) -> None:
    while not proxy.may_end(has_connections=over_http.has_connections):
        await proxy.check()
        if not proxy.backends.addresses:
            over_http.close_connections()  # as those to the servers were
        over_http.keeps_connections = proxy.is_ready
        await asyncio.sleep(INTERVAL)


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    """Returns when the proxy is no longer needed, or some time after `stop` is set."""
    ports, servers = settings.ports, settings.server_ports
    worker = Worker(servers.http, servers.grpc)
    proxy = ShadowProxy(Backends(partial(_probe, settings)), Copier(worker.try_copy), settings.linger, time.monotonic)
    record = partial(recorder_for, proxy.copier)
    async with AsyncExitStack() as stack:
        stack.callback(worker.stop)
        stack.callback(proxy.copier.follow, None)
        stack.callback(asyncio.create_task(worker.start()).cancel)
        session = await stack.enter_async_context(http.session(KEEP_ALIVE))
        over_http = HttpProxy(proxy.backends, session, servers.http, record)
        over_grpc = GrpcProxy(proxy.backends, servers.grpc, record)
        runner = web.AppRunner(_application(proxy, settings.token_digest), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.push_async_callback(lambda: asyncio.gather(over_http.stop(GRACE), over_grpc.stop(GRACE)))
        if settings.serves_http:
            await over_http.start(ports.http)
        await over_grpc.start(ports.grpc, settings.connection_age_ms)
        for port in (ports.metrics, ports.control):
            await web.TCPSite(runner, port=port).start()

        watching, stopping = asyncio.create_task(_watch_servers(proxy, over_http)), asyncio.create_task(stop.wait())
        for task in (watching, stopping, asyncio.create_task(_watch_load(proxy, over_http))):
            stack.callback(task.cancel)
        await asyncio.wait([watching, stopping], return_when=asyncio.FIRST_COMPLETED)
        proxy.is_stopping, over_http.keeps_connections = True, False
        with suppress(TimeoutError):
            await asyncio.wait_for(watching, settings.linger)


def run(options: Namespace) -> None:
    """`options` are the flags that `__main__` has parsed."""
    settings = Settings(options.token_digest, options.linger, not options.no_http, options.connection_age_ms)
    run_until_signalled(partial(serve, settings))

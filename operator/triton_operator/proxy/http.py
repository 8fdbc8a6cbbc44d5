"""The proxy's HTTP side. A body stays with its client until a server takes it, and is then streamed as it is."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import closing
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import unquote

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from triton_operator.api import names
from triton_operator.proxy.router import (
    RETRY_AFTER,
    Call,
    Inference,
    Recorder,
    RecorderFactory,
    Router,
    UnavailableError,
    record_nothing,
)

SERVER_PATHS = ("/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/stats")
MODEL_PATHS = ("", "/ready", "/config", "/stats")
INFER = "/infer"
INFERENCE_PATHS = (INFER, "/generate", "/generate_stream")
RECONNECT_AFTER = 0.05
CHUNKED_BYTES = 2**18  # about what the proxy and the kernel take in of a body whose length is not given

_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([0-9]+))?(/[a-z_/]+)?")
_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade", "expect"}


class _WithoutRequests(logging.Filter):
    """aiohttp's error about a malformed request quotes it."""

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[0] if record.exc_info else None
        record.msg, record.args, record.exc_info = "An HTTP request ended with %s", (error and error.__name__,), None
        return True


log = logging.getLogger(__name__)
log.addFilter(_WithoutRequests())


def session(keep_alive: float = 0) -> aiohttp.ClientSession:
    """It adds, unpacks and remembers nothing, and leaves deadlines to the client."""
    reuse: dict[str, Any] = {"keepalive_timeout": keep_alive} if keep_alive else {"force_close": True}
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **reuse),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
        timeout=aiohttp.ClientTimeout(sock_connect=5),
    )


def path_of(call: Call) -> str:
    model = f"/v2/models/{call.model}" if call.model else ""
    return model + (f"/versions/{call.version}" if call.version else "") + call.name


def call_of(request: web.BaseRequest) -> Call:
    path = request.rel_url.raw_path
    found = None if path in SERVER_PATHS else _MODEL_PATH.fullmatch(path)
    return Call("http", found[3] or "", unquote(found[1]), found[2] or "") if found else Call("http", path)


class HttpProxy:
    """One port. Unless `keeps_connections` is set, each response closes its connection, so that no client stays with
    the proxy, or finds it gone."""

    _server_options: ClassVar[dict[str, Any]] = {"read_bufsize": 2**19}

    def __init__(
        self,
        router: Router,
        http: aiohttp.ClientSession,
        backend_port: int = names.HTTP_PORT,
        record: RecorderFactory = record_nothing,
    ) -> None:
        self._router, self._http, self._backend_port, self._record = router, http, backend_port, record
        self._runner: web.ServerRunner | None = None
        self._open: dict[asyncio.Task[Any], web.RequestHandler] = {}  # requests, with their connections
        self.keeps_connections = False

    @property
    def has_connections(self) -> bool:
        return bool(self._runner and self._runner.server and self._runner.server.connections)

    def close_connections(self) -> None:
        """Those that have no request."""
        for connection in self._runner.server.connections if self._runner and self._runner.server else ():
            if connection not in self._open.values():
                connection.force_close()

    async def start(self, port: int) -> None:
        """Raises OSError."""
        options = {"auto_decompress": False, "access_log": None, "logger": log, **self._server_options}
        server = web.Server(self._handle, handler_cancellation=True, **options)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, port=port, backlog=1024).start()

    async def stop(self, grace: float) -> None:
        """aiohttp's own shutdown stops reading, and so would lose the rest of a held request's body."""
        if self._runner:
            for site in self._runner.sites:
                await site.stop()
            if self._open:
                await asyncio.wait(self._open, timeout=grace)
            await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if task := asyncio.current_task():
            self._open[task] = request.protocol
            task.add_done_callback(lambda done: self._open.pop(done, None))
        headers = _end_to_end(request.headers)
        record = self._record if request.method == hdrs.METH_POST else record_nothing
        try:
            with self._router.inference() as inference, closing(record(call_of(request), headers.items())) as recorder:
                inference.add_bytes(CHUNKED_BYTES if request.content_length is None else request.content_length)
                async with await self._send(request, headers, inference, recorder) as upstream:
                    return await self._relay(upstream, request, recorder)
        except UnavailableError as error:
            response = error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            response.headers[hdrs.RETRY_AFTER] = str(RETRY_AFTER)
            return response

    async def _send(
        self, request: web.BaseRequest, headers: CIMultiDict[str], inference: Inference, recorder: Recorder
    ) -> aiohttp.ClientResponse:
        if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = _body_of(request, recorder) if request.body_exists else None
        while True:
            url = URL(f"http://{await inference.backend()}:{self._backend_port}{request.rel_url}", encoded=True)
            try:
                return await self._http.request(request.method, url, headers=headers, data=body, allow_redirects=False)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):  # Nothing was sent yet.
                await asyncio.sleep(RECONNECT_AFTER)
            except aiohttp.ClientError:
                raise UnavailableError("The server closed the connection without an answer.") from None

    async def _relay(
        self, upstream: aiohttp.ClientResponse, request: web.BaseRequest, recorder: Recorder
    ) -> web.StreamResponse:
        """An answer that has arrived whole goes out in one write."""
        headers, is_whole = _end_to_end(upstream.headers), upstream.content.is_eof()
        response = (web.Response if is_whole else web.StreamResponse)(status=upstream.status, headers=headers)
        if not self.keeps_connections:
            response.force_close()
        try:
            if isinstance(response, web.Response):
                recorder.add_response(body := await upstream.read())
                response.body = body
            else:
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    recorder.add_response(chunk)
                    await response.write(chunk)
            recorder.set_status(upstream.status, headers.items())
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.abort()  # The client must not take a part of the answer for all of it.
        return response


def _body_of(request: web.BaseRequest, recorder: Recorder) -> bytes | AsyncIterator[bytes]:
    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in request.content.iter_any():
            recorder.add_request(chunk)
            yield chunk

    if request.content.is_eof() and (request.content_length or CHUNKED_BYTES) < CHUNKED_BYTES:
        recorder.add_request(body := request.content.read_nowait())
        return body
    return chunks()


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP)


def error_response(status: HTTPStatus, message: str) -> web.StreamResponse:
    response = web.json_response({"error": message}, status=status)
    response.force_close()
    return response

"""The proxy's HTTP side. A body stays with its client until a server takes it, and is then streamed as it is."""

import asyncio
import re
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from triton_operator.api import names
from triton_operator.proxy.router import RETRY_AFTER, Call, Inference, Router, UnavailableError, unknown_model

SERVER_PATHS = ("/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/stats")
MODEL_PATHS = ("", "/ready", "/config", "/stats")
RECONNECT_AFTER = 0.05
CHUNKED_BYTES = 2**18  # about what the proxy and the kernel take in of a body whose length is not given

_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([0-9]+))?(/[a-z_/]+)?")
_INFERENCE_PATHS = ("/infer", "/generate", "/generate_stream")
_CONTROL_PATH = re.compile(r"/v2/(repository|logging|trace|(system|cuda)sharedmemory|models/.+/trace)(/.*)?")
_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade", "expect"}


def session() -> aiohttp.ClientSession:
    """It adds, unpacks and remembers nothing, and leaves deadlines to the client."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
        timeout=aiohttp.ClientTimeout(sock_connect=5),
    )


def path_of(call: Call) -> str:
    model = f"/v2/models/{call.model}" if call.model else ""
    return model + (f"/versions/{call.version}" if call.version else "") + call.name


class HttpProxy:
    """One port. Each response closes its connection, so no client stays with the proxy, or finds it gone."""

    def __init__(self, router: Router, http: aiohttp.ClientSession, backend_port: int = names.HTTP_PORT) -> None:
        self._router, self._http, self._backend_port = router, http, backend_port
        self._runner: web.ServerRunner | None = None
        self._open: set[asyncio.Task[Any]] = set()

    async def start(self, port: int) -> None:
        """Raises OSError."""
        server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False, access_log=None)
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
        path = request.rel_url.raw_path
        found = None if path in SERVER_PATHS else _MODEL_PATH.fullmatch(path)
        call = Call("http", found[3] or "", unquote(found[1]), found[2] or "") if found else Call("http", path)
        if _CONTROL_PATH.fullmatch(path):
            return _error(HTTPStatus.FORBIDDEN, f"This API is restricted, expecting header '{names.CONTROL_HEADER}'")
        if call.name not in ((*MODEL_PATHS, *_INFERENCE_PATHS) if found else SERVER_PATHS):
            return _error(HTTPStatus.NOT_FOUND, "Not Found")
        if request.method != (hdrs.METH_POST if call.name in _INFERENCE_PATHS else hdrs.METH_GET):
            return _error(HTTPStatus.METHOD_NOT_ALLOWED, "Method Not Allowed")
        if call.name in _INFERENCE_PATHS and self._router.has_model(call.model):
            return await self._infer(request)
        if answer := self._router.answer(call):
            return _closing(web.Response(status=answer.status, body=answer.body, content_type="application/json"))
        return _error(HTTPStatus.NOT_FOUND, unknown_model(call.model, call.version))

    async def _infer(self, request: web.BaseRequest) -> web.StreamResponse:
        if task := asyncio.current_task():
            self._open.add(task)
            task.add_done_callback(self._open.discard)
        try:
            with self._router.inference() as inference:
                inference.add_bytes(CHUNKED_BYTES if request.content_length is None else request.content_length)
                async with await self._send(request, inference) as upstream:
                    return await _relay(upstream, request)
        except UnavailableError as error:
            response = _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            response.headers[hdrs.RETRY_AFTER] = str(RETRY_AFTER)
            return response

    async def _send(self, request: web.BaseRequest, inference: Inference) -> aiohttp.ClientResponse:
        if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        headers, body = _end_to_end(request.headers), request.content if request.body_exists else None
        while True:
            url = URL(f"http://{await inference.backend()}:{self._backend_port}{request.rel_url}", encoded=True)
            try:
                return await self._http.post(url, headers=headers, data=body, allow_redirects=False)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):  # Nothing was sent yet.
                await asyncio.sleep(RECONNECT_AFTER)
            except aiohttp.ClientError:
                raise UnavailableError("The server closed the connection without an answer.") from None


async def _relay(upstream: aiohttp.ClientResponse, request: web.BaseRequest) -> web.StreamResponse:
    response = _closing(web.StreamResponse(status=upstream.status, headers=_end_to_end(upstream.headers)))
    try:
        await response.prepare(request)
        async for chunk in upstream.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.abort()  # The client must not take a part of the answer for all of it.
    return response


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP)


def _error(status: HTTPStatus, message: str) -> web.StreamResponse:
    return _closing(web.json_response({"error": message}, status=status))


def _closing(response: web.StreamResponse) -> web.StreamResponse:
    response.force_close()
    return response

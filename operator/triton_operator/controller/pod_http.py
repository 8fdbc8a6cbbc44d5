"""HTTP requests to pods. Model code runs in server pods, so a response is bounded, and decides nothing else."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import aiohttp

from triton_operator.controller.context import NotFoundError, Socket
from triton_operator.protocol.activator import HEARTBEAT, MAX_MESSAGE_BYTES
from triton_operator.triton.client import UnreachableError


def session() -> aiohttp.ClientSession:
    """It keeps no cookies, and unpacks nothing: a small compressed body could fill the memory."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"Accept-Encoding": "identity"},
    )


async def get(http: aiohttp.ClientSession, url: str, seconds: float, max_bytes: int) -> bytes:
    """The real `HttpGet`."""
    return await _request(http, url, None, seconds, max_bytes)


async def post(http: aiohttp.ClientSession, url: str, body: bytes, seconds: float) -> None:
    """The real `HttpPost`."""
    await _request(http, url, body, seconds, 0)


class _WebSocket:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket

    async def send(self, text: str) -> None:
        try:
            await self._socket.send_str(text)
        except ConnectionError as error:
            raise UnreachableError("the connection was closed") from error

    async def receive(self) -> str:
        if (message := await self._socket.receive()).type is not aiohttp.WSMsgType.TEXT:
            raise UnreachableError("the connection was closed")
        return str(message.data)


@asynccontextmanager
async def connect(http: aiohttp.ClientSession, url: str, token: str) -> AsyncIterator[Socket]:
    """The real `Connect`."""
    try:
        async with asyncio.timeout(HEARTBEAT):
            socket = await http.ws_connect(
                url,
                headers={"Authorization": f"Bearer {token}"},
                heartbeat=HEARTBEAT,
                max_msg_size=MAX_MESSAGE_BYTES,
                timeout=aiohttp.ClientWSTimeout(ws_close=0.5),
            )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UnreachableError(str(error) or type(error).__name__) from error
    async with socket:
        yield _WebSocket(socket)


async def _request(http: aiohttp.ClientSession, url: str, body: bytes | None, seconds: float, max_bytes: int) -> bytes:
    """A redirect is not followed, since it could lead to anything that the operator can reach."""
    where = url.partition("?")[0]  # An error is logged, and a query may have a signature.
    method, data = ("GET", None) if body is None else ("POST", io.BytesIO(body))
    timeout = aiohttp.ClientTimeout(total=seconds)
    try:
        async with http.request(method, url, data=data, timeout=timeout, allow_redirects=False) as response:
            if response.status == HTTPStatus.NOT_FOUND:
                raise NotFoundError(where)
            if response.status != HTTPStatus.OK:
                raise UnreachableError(f"{where}: status {response.status}")
            try:
                return await response.content.readexactly(max_bytes)
            except asyncio.IncompleteReadError as shorter:
                return shorter.partial
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UnreachableError(f"{where}: {type(error).__name__}") from error

"""HTTP requests to server pods. Model code runs in them, so a response is bounded, and decides nothing else."""

import asyncio
import io
from http import HTTPStatus

import aiohttp

from triton_operator.controller.context import NotFoundError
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

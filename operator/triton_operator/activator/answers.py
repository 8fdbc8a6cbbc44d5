"""A server's answers to the health, metadata and config calls, recorded before its resource falls asleep.

They are recorded without any key, so the activator tells no client more than the server would.
"""

import asyncio
import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import aiohttp

from triton_operator.api import names
from triton_operator.protocol.activator import MAX_PACKED_BYTES
from triton_operator.proxy import grpc, http
from triton_operator.proxy.router import Answer, Call

MAX_BYTES = 8 * 2**20  # of all answers together
TIMEOUT = 20.0
PROBE_TIMEOUT = 1.0

Models = Mapping[str, list[int]]


class RecordingError(Exception):
    """The message completes the sentence "It stays awake, because ..."."""


class Servers(NamedTuple):
    """How the activator reaches the server pods."""

    session: aiohttp.ClientSession
    http_port: int = names.HTTP_PORT
    grpc_port: int = names.GRPC_PORT


def _calls(protocol: Literal["http", "grpc"], models: Models) -> Iterator[Call]:
    of_server, of_model = (
        (http.SERVER_PATHS, http.MODEL_PATHS)
        if protocol == "http"
        else ((*grpc.SERVER_METHODS, grpc.STATISTICS), grpc.MODEL_METHODS)
    )
    yield from (Call(protocol, name) for name in of_server)
    for model, versions in models.items():
        yield from (Call(protocol, name, model, v) for name in of_model for v in ("", *map(str, versions)))


async def has_ready_models(servers: Servers, host: str, models: Models) -> bool:
    async with grpc.caller(host, servers.grpc_port, MAX_BYTES, PROBE_TIMEOUT) as ask:
        for model, versions in models.items():
            for version in versions:
                if not grpc.is_ready(await ask(Call("grpc", grpc.MODEL_READY, model, str(version)))):
                    return False
    return True


async def record(servers: Servers, host: str, models: Models, *, serves_http: bool) -> str:
    """Returns the packed answers."""
    rows, size = [], 0
    too_large = RecordingError("its models' configs are too large to store. Split them over several resources")
    unreachable = RecordingError(
        f"the activator gets no answer from the pod at {host}. "
        f"If it has a NetworkPolicy, let the activator reach ports {servers.http_port} and {servers.grpc_port}"
    )
    try:
        async with asyncio.timeout(TIMEOUT), grpc.caller(host, servers.grpc_port, MAX_BYTES, TIMEOUT) as ask_grpc:
            for call in (*_calls("grpc", models), *(_calls("http", models) if serves_http else ())):
                answer = await (ask_grpc if call.protocol == "grpc" else partial(_get, servers, host))(call)
                if call.protocol == "grpc" and answer.status and call.name != grpc.STATISTICS:
                    raise unreachable
                if (size := size + len(answer.body)) > MAX_BYTES:
                    raise too_large
                rows.append([*call, answer.status, answer.body.decode("latin-1")])
    except (TimeoutError, aiohttp.ClientError):
        raise unreachable from None
    text = json.dumps(rows, ensure_ascii=False).encode()
    if len(packed := base64.b64encode(zlib.compress(text))) > MAX_PACKED_BYTES or len(text) > MAX_BYTES:
        raise too_large
    return packed.decode()


async def _get(servers: Servers, host: str, call: Call) -> Answer:
    url = f"http://{host}:{servers.http_port}{http.path_of(call)}"
    async with servers.session.get(url, allow_redirects=False) as response:
        try:
            return Answer(response.status, await response.content.readexactly(MAX_BYTES + 1))
        except asyncio.IncompleteReadError as shorter:
            return Answer(response.status, shorter.partial)


@lru_cache(8)
def unpack(packed: str) -> dict[Call, Answer]:
    """Whoever can edit the ConfigMap decides this text, so what cannot be read counts as no answers."""
    try:
        rows = json.loads(zlib.decompressobj().decompress(base64.b64decode(packed), MAX_BYTES))
        return {Call(*call): Answer(int(status), body.encode("latin-1")) for *call, status, body in rows}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, zlib.error):
        return {}

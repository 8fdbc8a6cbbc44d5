"""The proxy's gRPC side. Messages stay serialized, and only a request's model name and version are read."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

import grpc
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2 as pb

from triton_operator.api import names
from triton_operator.proxy.router import RETRY_AFTER, Answer, Call, Inference, Router, UnavailableError, unknown_model
from triton_operator.triton import CHANNEL_OPTIONS, KEY_METADATA

_SERVICE = "/inference.GRPCInferenceService/"
MODEL_READY, INFER, STREAM_INFER = (_SERVICE + each for each in ("ModelReady", "ModelInfer", "ModelStreamInfer"))
STATISTICS = _SERVICE + "ModelStatistics"
SERVER_METHODS = (
    *(_SERVICE + each for each in ("ServerLive", "ServerReady", "ServerMetadata")),
    "/grpc.health.v1.Health/Check",
)
MODEL_METHODS = (MODEL_READY, STATISTICS, _SERVICE + "ModelMetadata", _SERVICE + "ModelConfig")

MAX_MESSAGE_BYTES = 128 * 2**20
CONCURRENT_READS = 2  # A request's size is known only after it was read, so this bounds what is not yet counted.
READ_TIMEOUT = 30.0
CONNECTION_AGE_MS = 3000
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Two resources must never share a port.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.bdp_probe", 0),  # A stream that is not being read then takes in 64 KiB, and no more.
    ("grpc.http2.max_ping_strikes", 0),  # Clients may ping for as long as they wait.
    ("grpc.keepalive_permit_without_calls", 1),
)


def _channel(host: str, port: int, max_bytes: int = -1) -> Any:
    options = dict(CHANNEL_OPTIONS) | {"grpc.max_receive_message_length": max_bytes}
    return grpc.aio.insecure_channel(f"{host}:{port}", list(options.items()))


class GrpcProxy(grpc.GenericRpcHandler):
    """One port. It has a channel to a server only while it has calls for that server."""

    def __init__(self, router: Router, backend_port: int = names.GRPC_PORT) -> None:
        self._router, self._backend_port = router, backend_port
        self._reading, self._reading_others = asyncio.Semaphore(CONCURRENT_READS), asyncio.Semaphore(CONCURRENT_READS)
        self._channels: dict[str, Any] = {}
        self._calls: Counter[str] = Counter()
        self._server: Any = None

    async def start(self, port: int, *, retires_connections: bool) -> None:
        """Raises OSError. A connection is retired gracefully, as Triton does it: its open calls go on."""
        age = [("grpc.max_connection_age_ms", CONNECTION_AGE_MS)] if retires_connections else []
        server = grpc.aio.server(handlers=[self], options=[*_SERVER_OPTIONS, *age])
        try:
            server.add_insecure_port(f"[::]:{port}")
        except RuntimeError as error:
            raise OSError(f"port {port} is in use") from error
        await server.start()
        self._server = server

    async def stop(self, grace: float) -> None:
        if self._server:
            await self._server.stop(grace)

    def service(self, handler_call_details: Any) -> Any:
        """gRPC asks this for a call's handler. On the wire, a unary call is a stream of one message."""
        return grpc.stream_stream_rpc_method_handler(partial(self._handle, handler_call_details.method))

    async def _handle(self, method: str, _: object, context: Any) -> None:
        if method in (INFER, STREAM_INFER):
            try:
                with self._router.inference() as inference:
                    await self._infer(method, inference, context)
            except UnavailableError as error:  # An abort would keep the error alive, and with it the request's bytes.
                context.set_trailing_metadata((("retry-after", str(RETRY_AFTER)),))
                context.set_code(grpc.StatusCode.UNAVAILABLE)
                context.set_details(str(error))
        elif method in (*SERVER_METHODS, *MODEL_METHODS):
            await self._answer(_call(method, await _read(context, self._reading_others)), context)
        elif method.startswith(_SERVICE):
            message = f"This protocol is restricted, expecting header '{KEY_METADATA}'"
            await context.abort(grpc.StatusCode.UNAVAILABLE, message)
        else:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, "")

    async def _answer(self, call: Call, context: Any) -> None:
        answer = self._router.answer(call)
        if answer is None and call.name != MODEL_READY:
            await context.abort(grpc.StatusCode.NOT_FOUND, unknown_model(call.model, call.version))
        if answer and answer.status:
            await context.abort(
                _CODES.get(answer.status, grpc.StatusCode.UNKNOWN), answer.body.decode(errors="replace")
            )
        await context.write(answer.body if answer else pb.ModelReadyResponse(ready=False).SerializeToString())

    async def _infer(self, method: str, inference: Inference, context: Any) -> None:
        request = None
        if method == INFER:
            inference.add_bytes(len(request := await _read(context, self._reading)))
        async with self._connected(await inference.backend()) as channel:
            metadata = _passed_on(context.invocation_metadata())
            call = channel.stream_stream(method)(timeout=context.time_remaining(), metadata=metadata)
            sending = asyncio.create_task(_send(call, context, request))
            try:
                await _relay(call, context)
            finally:
                sending.cancel()
                call.cancel()

    @asynccontextmanager
    async def _connected(self, host: str) -> AsyncIterator[Any]:
        if host not in self._channels:
            self._channels[host] = _channel(host, self._backend_port)
        self._calls[host] += 1
        try:
            yield self._channels[host]
        finally:
            self._calls -= Counter([host])
            if host not in self._calls:
                await self._channels.pop(host).close()


async def _read(context: Any, slots: asyncio.Semaphore) -> bytes:
    message = None
    with suppress(TimeoutError):
        async with slots, asyncio.timeout(READ_TIMEOUT):
            message = await context.read()
    if not isinstance(message, bytes):
        limits = f"within {READ_TIMEOUT:g} s, or is over {MAX_MESSAGE_BYTES // 2**20} MiB"
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"The request has not arrived {limits}.")
    return cast(bytes, message)


def _call(method: str, request: bytes) -> Call:
    """Every request about a model begins with the same two fields."""
    if method in MODEL_METHODS:
        try:
            about = pb.ModelReadyRequest.FromString(request)
        except DecodeError:
            return Call("grpc", method, "?")
        return Call("grpc", method, about.name, about.version)
    return Call("grpc", method)


async def _send(call: Any, context: Any, only: bytes | None) -> None:
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # The call has ended, and `_relay` reports how.
        if only is None:
            while isinstance(message := await context.read(), bytes):
                await call.write(message)
        else:
            await call.write(only)
        await call.done_writing()


async def _relay(call: Any, context: Any) -> None:
    with suppress(grpc.aio.AioRpcError):
        if headers := _passed_on(await call.initial_metadata()):
            await context.send_initial_metadata(headers)
        while isinstance(message := await call.read(), bytes):
            await context.write(message)
    context.set_trailing_metadata(_passed_on(await call.trailing_metadata()))
    context.set_code(await call.code())
    context.set_details(await call.details())


def _passed_on(metadata: Iterable[tuple[str, str | bytes]] | None) -> tuple[tuple[str, str | bytes], ...]:
    return tuple((key, value) for key, value in metadata or () if key != "user-agent")


@asynccontextmanager
async def caller(host: str, port: int, max_bytes: int, seconds: float) -> AsyncIterator[Any]:
    """Yields a function that makes a Call to a server, and returns its Answer."""
    async with _channel(host, port, max_bytes) as channel:

        async def ask(call: Call) -> Answer:
            request = pb.ModelReadyRequest(name=call.model, version=call.version).SerializeToString()
            try:
                return Answer(0, await channel.unary_unary(call.name)(request, timeout=seconds))
            except grpc.aio.AioRpcError as error:
                return Answer(error.code().value[0], (error.details() or "").encode())

        yield ask


def is_ready(answer: Answer) -> bool:
    return answer == Answer(0, pb.ModelReadyResponse(ready=True).SerializeToString())

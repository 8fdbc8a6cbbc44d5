"""The proxy's gRPC side. Messages stay serialized."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from typing import Any, ClassVar

import grpc
from tritonclient.grpc import service_pb2 as pb

from triton_operator.api import names
from triton_operator.proxy.router import (
    RETRY_AFTER,
    Answer,
    Call,
    Headers,
    Inference,
    Recorder,
    RecorderFactory,
    Router,
    UnavailableError,
    record_nothing,
)
from triton_operator.triton import CHANNEL_OPTIONS

SERVICE = "/inference.GRPCInferenceService/"
SERVER_LIVE, MODEL_READY, STATISTICS = (SERVICE + each for each in ("ServerLive", "ModelReady", "ModelStatistics"))
MODEL_CONFIG, INFER, STREAM_INFER = (SERVICE + each for each in ("ModelConfig", "ModelInfer", "ModelStreamInfer"))
SERVER_METHODS = (SERVER_LIVE, SERVICE + "ServerReady", SERVICE + "ServerMetadata", "/grpc.health.v1.Health/Check")
MODEL_METHODS = (MODEL_READY, STATISTICS, SERVICE + "ModelMetadata", MODEL_CONFIG)

CANCELLED, DEADLINE_EXCEEDED, UNAVAILABLE = 1, 4, 14
# Inside a cluster, a fixed window is as fast as one that gRPC measures, with a ping after most calls.
_QUICK = {"grpc.http2.bdp_probe": 0, "grpc.http2.lookahead_bytes": 2**20, "grpc.enable_channelz": 0}
_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Two resources must never share a port.
    ("grpc.http2.max_ping_strikes", 0),  # Clients may ping for as long as they wait.
    ("grpc.keepalive_permit_without_calls", 1),
)


def channel_options(max_bytes: int = -1) -> list[tuple[str, int]]:
    return list((dict(CHANNEL_OPTIONS) | _QUICK | {"grpc.max_receive_message_length": max_bytes}).items())


class GrpcProxy(grpc.GenericRpcHandler):
    """One port, and a channel to each server that it has calls for."""

    _server_options: ClassVar[dict[str, int]] = _QUICK | {"grpc.max_receive_message_length": -1}
    _idle_channels: ClassVar[int] = 16  # that it keeps for the next call

    def __init__(
        self, router: Router, backend_port: int = names.GRPC_PORT, record: RecorderFactory = record_nothing
    ) -> None:
        self._router, self._backend_port, self._record = router, backend_port, record
        self._channels: dict[str, Any] = {}
        self._calls: Counter[str] = Counter()
        self._server: Any = None

    async def start(self, port: int, connection_age_ms: int) -> None:
        """Raises OSError. A connection is retired gracefully, as Triton does it: its open calls go on. 0 is never."""
        age = [("grpc.max_connection_age_ms", connection_age_ms)] if connection_age_ms else []
        server = grpc.aio.server(handlers=[self], options=[*_SERVER_OPTIONS, *self._server_options.items(), *age])
        try:
            server.add_insecure_port(f"[::]:{port}")
        except RuntimeError as error:
            raise OSError(f"port {port} is in use") from error
        await server.start()
        self._server = server

    async def stop(self, grace: float) -> None:
        if self._server:
            await self._server.stop(grace)
        await self._close_idle_channels(0)

    def service(self, handler_call_details: Any) -> Any:
        """gRPC asks this for a call's handler. On the wire, a unary call is a stream of one message, but it is
        passed on in half the time as what it is."""
        if handler_call_details.method == INFER:
            return grpc.unary_unary_rpc_method_handler(self._infer)
        return grpc.stream_stream_rpc_method_handler(partial(self._handle, handler_call_details.method))

    async def _infer(self, request: bytes, context: Any) -> bytes:
        metadata, response = _passed_on(context.invocation_metadata()), b""
        with refusing(context), self._router.inference() as inference:
            async with self._connected(await inference.backend()) as channel:
                with closing(self._record(Call("grpc", INFER), metadata)) as recorder:
                    call = channel.unary_unary(INFER)(request, timeout=context.time_remaining(), metadata=metadata)
                    recorder.add_request(request)
                    with suppress(grpc.aio.AioRpcError):
                        recorder.add_response(response := await call)
                    await _relay_status(call, context, recorder)
        return response

    async def _handle(self, method: str, _: object, context: Any) -> None:
        with refusing(context), self._router.inference() as inference:
            await self._pass_on(method, inference, context)

    async def _pass_on(self, method: str, inference: Inference, context: Any, only: bytes | None = None) -> None:
        """`only` is the call's one request, if that has been read."""
        metadata = _passed_on(context.invocation_metadata())
        async with self._connected(await inference.backend()) as channel:
            with closing(self._record(Call("grpc", method), metadata)) as recorder:
                call = channel.stream_stream(method)(timeout=context.time_remaining(), metadata=metadata)
                sending = asyncio.create_task(_send(call, context, only, recorder))
                try:
                    await _relay(call, context, recorder)
                finally:
                    sending.cancel()
                    call.cancel()

    @asynccontextmanager
    async def _connected(self, host: str) -> AsyncIterator[Any]:
        if host not in self._channels:
            self._channels[host] = grpc.aio.insecure_channel(f"{host}:{self._backend_port}", channel_options())
        self._calls[host] += 1
        try:
            yield self._channels[host]
        finally:
            self._calls[host] -= 1
            await self._close_idle_channels(self._idle_channels)

    async def _close_idle_channels(self, kept: int) -> None:
        while len(idle := [host for host in self._channels if not self._calls[host]]) > kept:
            del self._calls[idle[0]]
            await self._channels.pop(idle[0]).close()


@contextmanager
def refusing(context: Any) -> Iterator[None]:
    """Ends a call that cannot be passed on. An abort would keep the error alive, and with it the request's bytes."""
    try:
        yield
    except UnavailableError as error:
        context.set_trailing_metadata((("retry-after", str(RETRY_AFTER)),))
        context.set_code(grpc.StatusCode.UNAVAILABLE)
        context.set_details(str(error))


async def _send(call: Any, context: Any, only: bytes | None, recorder: Recorder) -> None:
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # The call has ended, and `_relay` reports how.
        if only is None:
            while isinstance(message := await context.read(), bytes):
                recorder.add_request(message)
                await call.write(message)
        else:
            await call.write(only)
        await call.done_writing()


async def _relay(call: Any, context: Any, recorder: Recorder) -> None:
    with suppress(grpc.aio.AioRpcError):
        if headers := _passed_on(await call.initial_metadata()):
            await context.send_initial_metadata(headers)
        while isinstance(message := await call.read(), bytes):
            await context.write(message)
            recorder.add_response(message)
    await _relay_status(call, context, recorder)


async def _relay_status(call: Any, context: Any, recorder: Recorder) -> None:
    context.set_trailing_metadata(_passed_on(await call.trailing_metadata()))
    context.set_code(code := await call.code())
    context.set_details(await call.details())
    recorder.set_status(code.value[0])


def _passed_on(metadata: Headers | None) -> tuple[tuple[str, str | bytes], ...]:
    return tuple((key, value) for key, value in metadata or () if key != "user-agent")


@asynccontextmanager
async def caller(host: str, port: int, max_bytes: int, seconds: float) -> AsyncIterator[Any]:
    """Yields a function that makes a Call to a server, and returns its Answer."""
    async with grpc.aio.insecure_channel(f"{host}:{port}", channel_options(max_bytes)) as channel:

        async def ask(call: Call) -> Answer:
            request = pb.ModelReadyRequest(name=call.model, version=call.version).SerializeToString()
            try:
                return Answer(0, await channel.unary_unary(call.name)(request, timeout=seconds))
            except grpc.aio.AioRpcError as error:
                return Answer(error.code().value[0], (error.details() or "").encode())

        yield ask


def is_ready(answer: Answer) -> bool:
    """ServerLive has the same answer."""
    return answer == Answer(0, pb.ModelReadyResponse(ready=True).SerializeToString())


class BlockingChannel:
    """Serialized calls to one server, for a process that has no event loop."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, channel_options())

    def call(self, method: str, request: bytes, metadata: Headers, seconds: float) -> Answer:
        try:
            return Answer(0, self._channel.unary_unary(method, bytes, bytes)(request, seconds, tuple(metadata)))
        except grpc.RpcError as error:
            return Answer(error.code().value[0], b"")

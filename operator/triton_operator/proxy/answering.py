"""Proxies that pass on only inference, and have their router answer all else. They are no way to control a server.

A request may have to wait for a server, so they also take in as little of it as they can.
"""

import asyncio
import re
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, ClassVar, cast

import aiohttp
import grpc
from aiohttp import hdrs, web
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2 as pb

from triton_operator.api import names
from triton_operator.proxy.grpc import (
    INFER,
    MODEL_METHODS,
    MODEL_READY,
    SERVER_METHODS,
    SERVICE,
    STREAM_INFER,
    GrpcProxy,
    refusing,
)
from triton_operator.proxy.http import INFERENCE_PATHS, MODEL_PATHS, SERVER_PATHS, HttpProxy, call_of, error_response
from triton_operator.proxy.router import AnsweringRouter, Call, unknown_model
from triton_operator.triton import KEY_METADATA

MAX_MESSAGE_BYTES = 128 * 2**20
CONCURRENT_READS = 2  # A request's size is known only after it was read, so this bounds what is not yet counted.
READ_TIMEOUT = 30.0

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_CONTROL_PATH = re.compile(r"/v2/(repository|logging|trace|(system|cuda)sharedmemory|models/.+/trace)(/.*)?")


class AnsweringHttpProxy(HttpProxy):
    """One HTTP port."""

    _router: AnsweringRouter
    _server_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, router: AnsweringRouter, http: aiohttp.ClientSession, backend_port: int) -> None:
        super().__init__(router, http, backend_port)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        call = call_of(request)
        if _CONTROL_PATH.fullmatch(request.rel_url.raw_path):
            message = f"This API is restricted, expecting header '{names.CONTROL_HEADER}'"
            return error_response(HTTPStatus.FORBIDDEN, message)
        if call.name not in ((*MODEL_PATHS, *INFERENCE_PATHS) if call.model else SERVER_PATHS):
            return error_response(HTTPStatus.NOT_FOUND, "Not Found")
        if request.method != (hdrs.METH_POST if call.name in INFERENCE_PATHS else hdrs.METH_GET):
            return error_response(HTTPStatus.METHOD_NOT_ALLOWED, "Method Not Allowed")
        if call.name in INFERENCE_PATHS and self._router.has_model(call.model):
            return await super()._handle(request)
        if answer := self._router.answer(call):
            response = web.Response(status=answer.status, body=answer.body, content_type="application/json")
            response.force_close()
            return response
        return error_response(HTTPStatus.NOT_FOUND, unknown_model(call.model, call.version))


class AnsweringGrpcProxy(GrpcProxy):
    """One gRPC port. Of a request, it reads only the model's name and version."""

    _router: AnsweringRouter
    _idle_channels = 0
    _server_options: ClassVar[dict[str, int]] = {
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.http2.bdp_probe": 0,  # A stream that is not being read then takes in 64 KiB, and no more.
    }

    def __init__(self, router: AnsweringRouter, backend_port: int) -> None:
        super().__init__(router, backend_port)
        self._reading, self._reading_others = asyncio.Semaphore(CONCURRENT_READS), asyncio.Semaphore(CONCURRENT_READS)

    def service(self, handler_call_details: Any) -> Any:
        """A unary handler would read its request at once."""
        return grpc.stream_stream_rpc_method_handler(partial(self._handle, handler_call_details.method))

    async def _handle(self, method: str, _: object, context: Any) -> None:
        if method in (INFER, STREAM_INFER):
            with refusing(context), self._router.inference() as inference:
                request = await _read(context, self._reading) if method == INFER else None
                if request is not None:
                    inference.add_bytes(len(request))
                await self._pass_on(method, inference, context, request)
        elif method in (*SERVER_METHODS, *MODEL_METHODS):
            await self._answer(_call(method, await _read(context, self._reading_others)), context)
        elif method.startswith(SERVICE):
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

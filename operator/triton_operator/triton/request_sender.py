"""Sends inference requests for the profiler's load generator. They are serialized beforehand, to save CPU."""

import time
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as pb

from triton_operator.triton import CHANNEL_OPTIONS
from triton_operator.triton.client import ResponseError, UnreachableError
from triton_operator.triton.sequences import Parameters
from triton_operator.triton.tensors import with_parameters

_SERVICE = "/inference.GRPCInferenceService"
_OPTIONS = (*(each for each in CHANNEL_OPTIONS if "message" not in each[0]), ("grpc.max_receive_message_length", -1))


def serialized_parameters(parameters: Parameters) -> bytes:
    """Returns bytes to append to a serialized request, which works because protobuf merges concatenated messages."""
    return bytes(with_parameters(pb.ModelInferRequest(), parameters).SerializeToString())


class InferenceChannel:
    """One gRPC connection for inference, shared by any number of RequestSenders."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self.unary: Any = self._channel.unary_unary(f"{_SERVICE}/ModelInfer")
        self.stream: Any = self._channel.stream_stream(f"{_SERVICE}/ModelStreamInfer")

    async def close(self) -> None:
        await self._channel.close()


class RequestSender:
    """One simulated client, which has one request in flight at a time."""

    def __init__(self, channel: InferenceChannel, *, streaming: bool) -> None:
        self._channel, self._streaming = channel, streaming
        self._stream: Any = None

    async def send(self, request: bytes) -> float:
        """Waits for the request's last response. Returns the seconds spent on sending and parsing."""
        try:
            return await (self._send_on_stream(request) if self._streaming else self._send_unary(request))
        except grpc.aio.AioRpcError as error:
            self._stream = None
            raise ResponseError(error.details() or error.code().name) from None

    async def _send_unary(self, request: bytes) -> float:
        began = time.perf_counter()
        call = self._channel.unary(request)
        sent = time.perf_counter()
        response = await call
        received = time.perf_counter()
        pb.ModelInferResponse.FromString(response)
        return sent - began + time.perf_counter() - received

    async def _send_on_stream(self, request: bytes) -> float:
        began = time.perf_counter()
        if self._stream is None or self._stream.done():
            self._stream = self._channel.stream()
        await self._stream.write(request)
        handling = time.perf_counter() - began
        while (response := await self._stream.read()) is not grpc.aio.EOF:
            received = time.perf_counter()
            message = pb.ModelStreamInferResponse.FromString(response)
            handling += time.perf_counter() - received
            if message.error_message:
                await self.close()  # More responses to this request may follow.
                raise ResponseError(message.error_message)
            parameters = message.infer_response.parameters
            if "triton_final_response" not in parameters or parameters["triton_final_response"].bool_param:
                return handling
        raise UnreachableError("the server ended the stream")

    async def close(self) -> None:
        """Reads the stream to its end, since cancelling it can keep Triton from ever unloading the model."""
        stream, self._stream = self._stream, None
        try:
            if stream is not None and not stream.done():
                await stream.done_writing()
                while await stream.read() is not grpc.aio.EOF:
                    pass
        except grpc.aio.AioRpcError:
            return

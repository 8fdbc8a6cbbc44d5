"""Turns the bytes that pass through the proxy into copies."""

import asyncio
import time
from collections import deque
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2 as pb

from triton_operator.proxy import grpc, http
from triton_operator.proxy.router import Call, Headers, Recorder
from triton_operator.shadow.copier import Copier, Recording
from triton_operator.shadow.copies import Copy, Exchange, values_in


def recorder_for(copier: Copier, call: Call, headers: Headers) -> Recorder:
    if copier.trial is None:
        return Recorder()
    if call.protocol == "grpc" and call.name in (grpc.INFER, grpc.STREAM_INFER):
        return (_UnaryRecorder if call.name == grpc.INFER else _StreamRecorder)(copier, headers)
    if call.name in http.INFERENCE_PATHS and copier.note(call.model):
        if call.name != http.INFER:
            copier.skip(call.model, "generate")
        elif recording := copier.record(Copy("http", call.model, call.version, list(headers), [Exchange()])):
            return _HttpRecorder(recording)
    return Recorder()


def _parsed(message: bytes) -> Any:
    try:
        return pb.ModelInferRequest.FromString(message)
    except DecodeError:
        return pb.ModelInferRequest()


class _HttpRecorder(Recorder):
    def __init__(self, recording: Recording) -> None:
        self._recording, self._exchange, self._sent_at = recording, recording.copy.exchanges[0], time.monotonic()

    def add_request(self, data: bytes) -> None:
        self._sent_at = time.monotonic()  # A slow upload is not the model's latency.
        if self._recording.has_room_for(data):
            self._exchange.request.append(data)

    def add_response(self, data: bytes) -> None:
        self._exchange.seconds = self._exchange.seconds or time.monotonic() - self._sent_at
        if self._recording.has_room_for(data):
            self._exchange.response.append(data)

    def set_status(self, status: int, headers: Headers = ()) -> None:
        self._exchange.status, self._exchange.response_headers = status, list(headers)
        self._recording.submit()

    def close(self) -> None:
        self._recording.drop()


class _UnaryRecorder(Recorder):
    """The proxy has the whole request anyway, so it is looked at only when the server has answered."""

    def __init__(self, copier: Copier, headers: Headers) -> None:
        self._copier, self._headers, self._began = copier, headers, time.monotonic()
        self._request = self._response = b""

    def add_request(self, data: bytes) -> None:
        self._request = data

    def add_response(self, data: bytes) -> None:
        self._response = data

    def set_status(self, status: int, headers: Headers = ()) -> None:
        if status not in (grpc.CANCELLED, grpc.DEADLINE_EXCEEDED):
            exchange = Exchange([self._request], [self._response], status, seconds=time.monotonic() - self._began)
            asyncio.get_running_loop().call_soon(self._submit, exchange)  # after the client's answer has been sent

    def _submit(self, exchange: Exchange) -> None:
        request = _parsed(self._request)
        copy = Copy("grpc", request.model_name, request.model_version, self._headers, [exchange])
        recording = self._copier.record(copy) if self._copier.note(copy.model) else None
        if recording and recording.has_room_for(self._request) and recording.has_room_for(self._response):
            recording.submit()


class _Awaited(NamedTuple):
    """A request on a stream that is being recorded, and has no response yet."""

    recording: Recording
    exchange: Exchange
    sent_at: float
    is_last: bool


class _StreamRecorder(Recorder):
    """Triton answers a stream's requests in order, until one of them is for a decoupled model.

    Only a stream shows all of a sequence, since the next connection of a client may not lead through the proxy.
    """

    def __init__(self, copier: Copier, headers: Headers) -> None:
        self._copier, self._headers, self._is_in_order = copier, headers, True
        self._awaited: deque[_Awaited | None] = deque()
        self._sequences: dict[tuple[str, object], Recording] = {}  # by model and sequence id

    def add_request(self, data: bytes) -> None:
        if (trial := self._copier.trial) is None:
            self.close()
            return
        request = _parsed(data)
        if request.model_name not in trial.ordered:
            self.close()
        is_wanted = self._copier.note(request.model_name)
        if self._is_in_order:
            self._awaited.append(self._record(request, data, is_wanted=is_wanted))
        elif is_wanted:
            self._copier.skip(request.model_name, "streaming")

    def _record(self, request: Any, data: bytes, *, is_wanted: bool) -> _Awaited | None:
        assert self._copier.trial is not None
        name, parameters = request.model_name, values_in(request.parameters)
        model = self._copier.trial.models.get(name)
        key = (name, parameters.get("sequence_id") if model and model.has_sequences else None)
        is_first, is_last = (not key[1] or bool(parameters.get(flag)) for flag in ("sequence_start", "sequence_end"))
        recording = self._sequences.pop(key, None)
        if is_first:
            if recording:
                recording.drop("sequence")
            copy = Copy("stream", name, request.model_version, self._headers)
            recording = self._copier.record(copy) if is_wanted else None
        elif is_wanted and not (recording and recording.is_open):
            self._copier.skip(name, "sequence")
        if not (recording and recording.has_room_for(data)):
            return None
        recording.copy.exchanges.append(exchange := Exchange([data]))
        if not is_last:
            self._sequences = {key: recording} | {k: each for k, each in self._sequences.items() if each.is_open}
        return _Awaited(recording, exchange, time.monotonic(), is_last)

    def add_response(self, data: bytes) -> None:
        awaited = self._awaited.popleft() if self._awaited else None
        if awaited and awaited.recording.has_room_for(data):
            awaited.exchange.response, awaited.exchange.seconds = [data], time.monotonic() - awaited.sent_at
            if awaited.is_last:
                awaited.recording.submit()

    def close(self) -> None:
        for recording in self._sequences.values():
            recording.drop("sequence")
        for awaited in filter(None, self._awaited):
            awaited.recording.drop()
        self._is_in_order, self._awaited, self._sequences = False, deque(), {}

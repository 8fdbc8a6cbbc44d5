"""Sends copies to the candidate, and reads both revisions' answers. This runs in the worker process."""

import json
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, Literal, NamedTuple

from tritonclient.grpc import service_pb2 as pb

from triton_operator.api.base import Json, url_host
from triton_operator.api.checks import flat
from triton_operator.api.shadow import SkipCause
from triton_operator.protocol.shadow import ShadowedModel
from triton_operator.proxy import grpc, http
from triton_operator.proxy.router import Call, Headers
from triton_operator.shadow.judging import Criteria, Outputs, Result, fixed_dims, judge
from triton_operator.triton import tensors
from triton_operator.triton.tensors import Tensor

MAX_UNPACKED_BYTES = 64 * 2**20
CONFIG_TIMEOUT = 10.0
SLOWEST = 10  # times the serving revision's latency, if that is longer than the trial's own limit

_JSON_LENGTH = "inference-header-content-length"


@dataclass
class Exchange:
    """One request, and the serving revision's answer."""

    request: list[bytes] = field(default_factory=list)
    response: list[bytes] = field(default_factory=list)
    status: int = 0
    response_headers: Headers = ()
    seconds: float = 0


@dataclass
class Copy:
    """One request, or all those of a sequence."""

    protocol: Literal["http", "grpc", "stream"]
    model: str
    version: str
    headers: Headers
    exchanges: list[Exchange] = field(default_factory=list)


class Target(NamedTuple):
    """The hidden candidate of one model."""

    address: str
    http_port: int
    grpc_port: int
    model: ShadowedModel
    answer_within: float


class _Request(NamedTuple):
    parameters: Mapping[str, Any]
    tensors: Sequence[tuple[str, Mapping[str, Any]]]  # the inputs and the requested outputs, with their parameters
    send: Callable[[float], tuple[Outputs, float]]  # takes a timeout, and also returns the seconds that it took


class _SkippedError(Exception):
    def __init__(self, cause: SkipCause) -> None:
        self.cause = cause


def try_copy(copy: Copy, target: Target) -> list[Result]:
    """The copy is sent after the serving revision has answered, so that the two do not compete for the server."""
    results: list[Result] = []
    read = _http_request if copy.protocol == "http" else _grpc_request
    try:
        requests = [read(copy, b"".join(each.request), target) for each in copy.exchanges]
        _check_is_safe(requests, target.model)
        fixed = _fixed_dims(target.address, target.grpc_port, copy.model, target.model.loaded_as)
        is_older = copy.version not in ("", *map(str, [target.model.serving_version, *target.model.versions]))
        compare = None if is_older else target.model.compare
        for request, exchange in zip(requests, copy.exchanges, strict=True):
            serving = _serving_outputs(copy, exchange)
            candidate, seconds = request.send(max(target.answer_within, SLOWEST * exchange.seconds))
            classified = [name for name, parameters in request.tensors if parameters.get("classification")]
            results.append(judge(serving, candidate, (exchange.seconds, seconds), Criteria(fixed, compare, classified)))
    except TimeoutError:
        results.append(Result(differences=[("timeout", "")]))
    except _SkippedError as error:
        results += [Result(skipped=error.cause)] * (len(copy.exchanges) - len(results))
    return results


def _check_is_safe(requests: list[_Request], model: ShadowedModel) -> None:
    """The candidate would write into the client's shared memory, and would misread a part of a sequence."""
    if any("shared_memory_region" in parameters for each in requests for _, parameters in each.tensors):
        raise _SkippedError("sharedMemory")
    first, last = requests[0].parameters, requests[-1].parameters
    is_whole = first.get("sequence_start") and last.get("sequence_end")
    if model.has_sequences and first.get("sequence_id") and not is_whole:
        raise _SkippedError("sequence")


def _version_for(copy: Copy, model: ShadowedModel) -> str:
    """A request for a version that is dropped or unchanged is still a real request, and goes to the highest."""
    return copy.version if copy.version in map(str, model.versions) else ""


def _serving_outputs(copy: Copy, exchange: Exchange) -> Outputs:
    body = b"".join(exchange.response)
    if copy.protocol == "http":
        return _http_outputs(exchange.status, exchange.response_headers, body)
    if copy.protocol == "stream":
        response = pb.ModelStreamInferResponse.FromString(body)
        return None if response.error_message else tensors.joined([response.infer_response])
    return None if exchange.status else tensors.joined([pb.ModelInferResponse.FromString(body)])


def values_in(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a gRPC request, as they would be in JSON."""
    kinds = {name: each.WhichOneof("parameter_choice") for name, each in parameters.items()}
    return {name: getattr(parameters[name], kind) for name, kind in kinds.items() if kind}


@lru_cache(1)
def _channel(address: str, port: int) -> grpc.BlockingChannel:
    return grpc.BlockingChannel(f"{url_host(address)}:{port}")


@lru_cache
def _fixed_dims(address: str, port: int, model: str, _candidate: str) -> dict[str, list[int]]:
    """Of the serving model, as Triton has completed its config. They are read again for each candidate."""
    request = pb.ModelConfigRequest(name=model).SerializeToString()
    if (answer := _channel(address, port).call(grpc.MODEL_CONFIG, request, (), CONFIG_TIMEOUT)).status:
        raise _SkippedError("lost")
    return fixed_dims(pb.ModelConfigResponse.FromString(answer.body).config)


def _grpc_request(copy: Copy, body: bytes, target: Target) -> _Request:
    request, channel = pb.ModelInferRequest.FromString(body), _channel(target.address, target.grpc_port)
    request.model_name, request.model_version = target.model.loaded_as, _version_for(copy, target.model)

    def send(timeout: float) -> tuple[Outputs, float]:
        serialized, began = request.SerializeToString(), time.monotonic()
        answer = channel.call(grpc.INFER, serialized, copy.headers, timeout)
        took = time.monotonic() - began
        if answer.status == grpc.DEADLINE_EXCEEDED:
            raise TimeoutError
        # A model can answer UNAVAILABLE too.
        if answer.status == grpc.UNAVAILABLE and not grpc.is_ready(channel.call(grpc.SERVER_LIVE, b"", (), timeout)):
            raise _SkippedError("lost")
        return None if answer.status else tensors.joined([pb.ModelInferResponse.FromString(answer.body)]), took

    named = [(each.name, values_in(each.parameters)) for each in (*request.inputs, *request.outputs)]
    return _Request(values_in(request.parameters), named, send)


def _http_request(copy: Copy, body: bytes, target: Target) -> _Request:
    path = http.path_of(Call("http", http.INFER, target.model.loaded_as, _version_for(copy, target.model)))

    def send(timeout: float) -> tuple[Outputs, float]:
        try:
            with closing(HTTPConnection(target.address, target.http_port, timeout)) as connection:
                _connect(connection)
                began = time.monotonic()
                connection.request("POST", path, body, dict(copy.headers))
                response = connection.getresponse()
                answer, took = response.read(MAX_UNPACKED_BYTES + 1), time.monotonic() - began
        except (ConnectionError, HTTPException):
            raise _SkippedError("lost") from None
        return _http_outputs(response.status, response.getheaders(), answer), took

    try:
        head, _ = _split(copy.headers, body)
        named = [(each["name"], {**each.get("parameters", {})}) for each in _listed(head, "inputs", "outputs")]
        return _Request({**head.get("parameters", {})}, named, send)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, zlib.error):
        raise _SkippedError("refused") from None  # Triton cannot read it either.


def _connect(connection: HTTPConnection) -> None:
    """A pod that cannot be reached says nothing about the candidate."""
    try:
        connection.connect()
    except OSError:
        raise _SkippedError("lost") from None


def _listed(head: Json, *fields: str) -> Iterable[Json]:
    return (each for name in fields for each in head.get(name, ()))


def _split(headers: Headers, body: bytes) -> tuple[Json, bytes]:
    """The JSON at the start of an HTTP body, and the binary tensors that follow it."""
    lower = {name.lower(): value for name, value in headers}
    if lower.get("content-encoding") in ("gzip", "deflate") and len(body) <= MAX_UNPACKED_BYTES:
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_UNPACKED_BYTES + 1)
    if len(body) > MAX_UNPACKED_BYTES:
        raise _SkippedError("size")
    length = int(lower.get(_JSON_LENGTH, len(body)))
    return json.loads(body[:length].decode(errors="surrogateescape") or "{}"), body[length:]


def _http_outputs(status: int, headers: Headers, body: bytes) -> Outputs:
    if status != HTTPStatus.OK:
        return None
    (head, binary), outputs, start = _split(headers, body), {}, 0
    for each in _listed(head, "outputs"):
        if (size := each.get("parameters", {}).get("binary_data_size")) is not None:
            data, start = binary[start : start + size], start + size
        else:
            values = flat(each.get("data", []))
            texts = (text.encode(errors="surrogateescape") for text in values)
            data = tensors.raw(each["datatype"], texts if each["datatype"] == "BYTES" else values)
        outputs[each["name"]] = Tensor(each["name"], each["datatype"], each["shape"], data)
    return outputs

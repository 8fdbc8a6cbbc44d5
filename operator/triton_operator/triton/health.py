"""The agent's calls to the Triton in its own pod.

Their few fields are read and written by number. tritonclient's messages would bring numpy into every server pod's
sidecar, for a quarter of its memory.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from triton_operator.api import names
from triton_operator.protocol.server_metrics import QueueCounters, queues_in
from triton_operator.protocol.server_state import ServedVersion
from triton_operator.triton import CHANNEL_OPTIONS, KEY_METADATA

TIMEOUT = 2.0
YES = b"\x08\x01"  # field 1 is true
MAX_METRICS_BYTES = 16 * 2**20


def _text_field(number: int, text: str) -> bytes:
    high, low = divmod(len(data := text.encode()), 128)  # a name has at most 255 bytes
    return bytes([number << 3 | 2, *([low | 128, high] if high else [low])]) + data


def _values(message: bytes, number: int) -> list[Any]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def _value(message: bytes, number: int, default: Any = b"") -> Any:
    return next(iter(_values(message, number)), default)


def model_ready_request(name: str, version: str) -> bytes:
    """A ModelConfigRequest has the same fields."""
    return _text_field(1, name) + _text_field(2, version)


def served_version(model_config_response: bytes) -> ServedVersion:
    config = _value(model_config_response, 1)
    parameters = {_value(entry, 1): _value(_value(entry, 2), 1) for entry in _values(config, 14)}
    return ServedVersion(
        marker=parameters.get(names.MARKER.encode(), b"").decode(),
        instances=tuple(_value(group, 2, 0) for group in _values(config, 7)),
        decoupled=bool(_value(_value(config, 19), 1)),
    )


def ready_in_index(repository_index_response: bytes) -> list[tuple[str, int]]:
    models = (model for model in _values(repository_index_response, 1) if _value(model, 3) == b"READY")
    return [(_value(model, 1).decode(), int(_value(model, 2))) for model in models]


class HealthClient:
    """A blocking client. A read that fails returns what a server with no models would."""

    def __init__(
        self, address: str, control_key: Callable[[], str] = str, metrics_port: int = names.METRICS_PORT
    ) -> None:
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self._control_key, self._metrics_port = control_key, metrics_port

    def live(self, seconds: float = TIMEOUT) -> bool:
        return self._read("ServerLive", b"", seconds).startswith(YES)

    def ready(self, model: str, version: int | None = None) -> bool:
        """With no version, whether any is ready."""
        request = model_ready_request(model, "" if version is None else str(version))
        return self._read("ModelReady", request).startswith(YES)

    def served(self, model: str, version: int) -> ServedVersion | None:
        response = self._read("ModelConfig", model_ready_request(model, str(version)))
        return served_version(response) if response else None

    def failing_versions(self) -> list[tuple[str, int]]:
        """The versions that are loaded, and that Triton nevertheless answers are not ready."""

        def is_failing(model: str, version: int) -> bool:
            try:
                return not self._call("ModelReady", model_ready_request(model, str(version)), TIMEOUT).startswith(YES)
            except grpc.RpcError as error:  # No answer is not a negative one.
                return error.code() not in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)

        return [each for each in ready_in_index(self._read("RepositoryIndex", b"")) if is_failing(*each)]

    def queues(self) -> dict[tuple[str, str], QueueCounters]:
        """Triton's metrics listen on only one of the two families, that of the pod's address."""
        for loopback in ("127.0.0.1", "::1"):
            connection = HTTPConnection(loopback, self._metrics_port, timeout=TIMEOUT)
            with suppress(OSError, HTTPException, ValueError, OverflowError), closing(connection):
                connection.request("GET", "/metrics")
                return queues_in(connection.getresponse().read(MAX_METRICS_BYTES).decode(errors="replace"))
        return {}

    def load(self, model: str) -> str:
        """Returns Triton's error, which is empty for success. Raises ConnectionError if there is no answer."""
        try:
            self._call("RepositoryModelLoad", _text_field(2, model), None)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise ConnectionError(error.details()) from None
            return str(error.details() or error.code().name)
        return ""

    def _call(self, method: str, request: bytes, seconds: float | None) -> bytes:
        call = self._channel.unary_unary(f"/inference.GRPCInferenceService/{method}", bytes, bytes)
        response: bytes = call(request, seconds, metadata=((KEY_METADATA, self._control_key()),))
        return response

    def _read(self, method: str, request: bytes, seconds: float = TIMEOUT) -> bytes:
        try:
            return self._call(method, request, seconds)
        except grpc.RpcError:
            return b""

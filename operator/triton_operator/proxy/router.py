"""What the proxy asks of the program that uses it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

RETRY_AFTER = 10

Headers = Iterable[tuple[str, str | bytes]]


class Call(NamedTuple):
    """What a client asks for. `name` is a gRPC method, or an HTTP path without its model and version."""

    protocol: Literal["http", "grpc"]
    name: str
    model: str = ""
    version: str = ""


class Answer(NamedTuple):
    """An HTTP status with its body, or a gRPC code with the serialized response or the error's text."""

    status: int
    body: bytes


class UnavailableError(Exception):
    """The request cannot be passed on. The client gets the message, with 503 or UNAVAILABLE."""


class Inference(Protocol):
    """One request or stream, from its arrival to its end. Both methods raise UnavailableError."""

    def add_bytes(self, count: int) -> None: ...

    async def backend(self) -> str:
        """Waits for a server, and returns its host. It is called again if that one refuses the connection."""


class Router(Protocol):
    """Decides where the calls for one resource go."""

    def inference(self) -> AbstractContextManager[Inference]:
        """Raises UnavailableError."""


class AnsweringRouter(Router, Protocol):
    """Also answers all calls other than inference."""

    def has_model(self, name: str) -> bool: ...

    def answer(self, call: Call) -> Answer | None:
        """None if there is no such model or version."""


class Recorder:
    """Gets what passes through in one call: the chunks of an HTTP body, or gRPC messages. This one keeps nothing."""

    def add_request(self, data: bytes) -> None:
        return

    def add_response(self, data: bytes) -> None:
        return

    def set_status(self, status: int, headers: Headers = ()) -> None:
        """The server has finished its answer, with this HTTP status or gRPC code."""
        return

    def close(self) -> None:
        return


RecorderFactory = Callable[[Call, Headers], Recorder]


def record_nothing(_call: Call, _headers: Headers) -> Recorder:
    return Recorder()


def unknown_model(model: str, version: str = "") -> str:
    """In Triton's words, which some clients look for."""
    return f"Request for unknown model: '{model[:200]}'{f' version {version[:20]}' if version else ''} is not found"

"""What the proxy asks of the program that uses it."""

from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

RETRY_AFTER = 10


class Call(NamedTuple):
    """A call that is not passed on. `name` is a gRPC method, or an HTTP path without its model and version."""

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
    """Decides about the calls for one resource."""

    def has_model(self, name: str) -> bool: ...

    def answer(self, call: Call) -> Answer | None:
        """None if there is no such model or version."""

    def inference(self) -> AbstractContextManager[Inference]:
        """Raises UnavailableError."""


def unknown_model(model: str, version: str = "") -> str:
    """In Triton's words, which some clients look for."""
    return f"Request for unknown model: '{model[:200]}'{f' version {version[:20]}' if version else ''} is not found"

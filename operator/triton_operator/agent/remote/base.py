"""What every kind of store offers."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from triton_operator.agent.errors import ForbiddenError, NotFoundError, SourceError, UnreachableError, UnreadableError
from triton_operator.agent.tidying import Items
from triton_operator.api.uris import Uri

CONNECT_SECONDS = 5
SILENT_SECONDS = 20  # a store that sends nothing for this long is unreachable
CHUNK = 2**18  # larger ones cost memory, and time in page faults

Span = tuple[int, int]  # the first byte, and the one after the last


@dataclass(frozen=True)
class Access:
    """A URI, and what it takes to read it."""

    uri: Uri
    secret_name: str = ""
    secret: Mapping[str, str] = field(default_factory=dict, repr=False)
    sha256: str = ""
    commit: str = ""


@dataclass(frozen=True)
class Found:
    items: Items
    commit: str = ""


class Remote(Protocol):
    """Paths are below the URI, and failures are SourceErrors."""

    def look(self, artifact: str | None) -> Found:
        """With `artifact`, it may leave out the other parts of a model's folder."""
        ...

    def takes_spans(self, path: str) -> bool: ...

    def read(self, path: str, span: Span | None, file_version: str | None) -> Iterator[bytes]:
        """With `file_version`, only from a file that still has it."""
        ...


class Meter:
    """Bytes that are done, counted by several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.done = 0

    def add(self, count: int) -> None:
        with self._lock:
            self.done += count


_NETWORK_FAULTS = {
    "certificate": "its certificate is not trusted (give its CA as ca.crt in the Secret)",
    "refused": "the connection was refused",
    "dns error": "its name is not in DNS",
    "name or service": "its name is not in DNS",
    "name resolution": "its name is not in DNS",
    "unreachable": "there is no route to it",
    "no route": "there is no route to it",
    "timed out": "it did not answer in time",
    "timedout": "it did not answer in time",
    "timeout": "it did not answer in time",
}


def unreachable(what: Uri, said: str) -> SourceError:
    """A library's words are never passed on: they may quote a signed URL, or a header."""
    causes = (cause for sign, cause in _NETWORK_FAULTS.items() if sign in said.lower())
    return UnreachableError(f"{what}: {next(causes, 'the connection broke')}. Trying again.")


def refusal(access: Access, what: Uri, status: int, code: str = "") -> SourceError:
    answer = f"{status} {code}".strip()
    if status in (404, 410):
        return NotFoundError(f"{what} does not exist ({answer}). Mend the URI, or upload it.")
    if status in (401, 403, 407):
        return ForbiddenError(f"{what}: access is refused ({answer}). {mend_credentials(access)}.")
    if status in (408, 416, 425, 429) or status >= 500:
        return UnreachableError(f"{what}: the server answered {answer}. Trying again.")
    return UnreadableError(f"{what}: the server answered {answer}. Check the URI, the endpoint and the region.")


def mend_credentials(access: Access) -> str:
    if access.uri.query:
        return "If the URL is signed, it may have expired"
    if access.secret_name:
        return f"Mend the keys in Secret {access.secret_name}, or give them the right to list and read it"
    identity = access.uri.scheme in ("s3", "gs", "az")
    return "Name a Secret in secretRef" + (", or let the pod's identity list and read it" if identity else "")

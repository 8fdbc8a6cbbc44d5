"""The interface that every kind of remote source implements, and the error messages that they share."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from triton_operator.agent import errors
from triton_operator.agent.normalize import FileMap
from triton_operator.api.uris import Uri
from triton_operator.registry.manifests import Layer

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 20
CHUNK = 2**18  # Larger chunks cost memory, and time in page faults.

ByteRange = tuple[int, int]  # The end is exclusive.


class BodyFile(NamedTuple):
    """Where the listing of a URL leaves its body, if it had to read it and it has at most `space` bytes."""

    path: Path
    space: int


@dataclass(frozen=True)
class SourceAccess:
    """A URI with the credentials, checksum and commit that it is read with."""

    uri: Uri
    secret_name: str = ""
    secret: Mapping[str, str] = field(default_factory=dict, repr=False)
    sha256: str = ""
    commit: str = ""
    body_file: BodyFile | None = None


class RawListing(NamedTuple):
    """The files at a URI, before any archive is unpacked."""

    files: FileMap
    commit: str = ""
    layers: tuple[Layer, ...] = ()  # A registry gives these instead of files.


class RemoteSource(Protocol):
    """A client for one URI. Paths are relative to that URI, and every error is a SourceError."""

    def list_files(self, only: str | None) -> RawListing:
        """With `only` (a version, or "" for the shared files), the rest of the model's folder may be left out."""

    def supports_ranges(self, path: str) -> bool: ...

    def read(self, path: str, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        """With `file_version`, this fails if the file no longer has that version."""


class ByteCounter:
    """A thread-safe count of the bytes that have been processed."""

    def __init__(self) -> None:
        self._lock, self.done = threading.Lock(), 0

    def add(self, count: int) -> None:
        with self._lock:
            self.done += count


_NETWORK_CAUSES = {
    "certificate": "the server's certificate is not trusted (add its CA to the Secret as ca.crt)",
    "refused": "the connection was refused",
    **dict.fromkeys(("dns error", "name or service", "name resolution"), "the host name is not in DNS"),
    **dict.fromkeys(("unreachable", "no route"), "there is no route to the host"),
    **dict.fromkeys(("timed out", "timedout", "timeout"), "the server did not answer in time"),
}


def network_cause(message: str) -> str:
    """Classify a library's message without passing it on, because it may quote a signed URL or a header."""
    causes = (cause for keyword, cause in _NETWORK_CAUSES.items() if keyword in message.lower())
    return next(causes, "the connection broke")


def network_error(what: Uri, message: str) -> errors.SourceError:
    return errors.SourceUnreachableError(f"{what}: {network_cause(message)}. Trying again.")


def http_error(access: SourceAccess, what: Uri, status: int, code: str = "") -> errors.SourceError:
    answer = f"{status} {code}".strip()
    if status in (404, 410):
        return errors.SourceNotFoundError(f"{what} does not exist ({answer}). Fix the URI, or upload it.")
    if status in (401, 403, 407):
        return errors.SourceForbiddenError(f"{what}: access is refused ({answer}). {credentials_fix(access)}.")
    if status in (408, 416, 425, 429) or status >= 500:
        return errors.SourceUnreachableError(f"{what}: the server answered {answer}. Trying again.")
    return errors.SourceUnreadableError(f"{what}: the server answered {answer}. Check the URI, endpoint and region.")


def credentials_fix(access: SourceAccess) -> str:
    if access.uri.query:
        return "If the URL is signed, it may have expired"
    if access.secret_name:
        return f"Fix the credentials in Secret {access.secret_name}, or allow them to list and read it"
    has_identity = access.uri.scheme in ("s3", "gs", "az")
    return "Name a Secret in secretRef" + (", or let the pod's identity list and read it" if has_identity else "")

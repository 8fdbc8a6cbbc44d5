"""The functions that the agent runs in the worker process, apart from unpacking: list, download and verify."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from triton_operator.agent.errors import SourceForbiddenError, WrongChecksumError, disk_errors, source_changed
from triton_operator.agent.remote.base import CHUNK, ByteCounter, ByteRange, RawListing, RemoteSource, SourceAccess
from triton_operator.agent.remote.settings import StoreSettingsError
from triton_operator.protocol.file_versions import GIT

DOWNLOAD_THREADS = 8
VERIFY_THREADS = 4
PIECE_SIZE = 64 * 2**20

_clients: dict[tuple[object, ...], RemoteSource] = {}


@dataclass(frozen=True)
class FileDownload:
    """One file to download into `target`, which must already exist with its full size."""

    access: SourceAccess
    path: str
    size: int
    file_version: str | None  # This is None if a checksum is verified afterwards.
    target: Path


def _client(access: SourceAccess) -> RemoteSource:
    """Return a client that is reused, with its connections and tokens, for as long as its Secret stays the same."""
    key = (access.uri, access.sha256, access.commit, *sorted(access.secret.items()))
    if key not in _clients:
        try:
            _clients[key] = _new_client(access)
        except StoreSettingsError as error:
            where = f"in Secret {access.secret_name}" if access.secret_name else "with no secretRef"
            raise SourceForbiddenError(f"{access.uri}: {where}, {error}.") from None
    return _clients[key]


def _new_client(access: SourceAccess) -> RemoteSource:
    """Each library is imported only by a pod that needs it."""
    if access.uri.is_url:
        from triton_operator.agent.remote.urls import UrlSource

        return UrlSource(access)
    if access.uri.scheme == "hf":
        from triton_operator.agent.remote.hub import HubSource

        return HubSource(access)
    from triton_operator.agent.remote.buckets import BucketSource

    return BucketSource(access)


def list_files(access: SourceAccess, only: str | None, counter: ByteCounter) -> RawListing:
    return _client(access).list_files(only)


def download(files: Sequence[FileDownload], journal: Path, counter: ByteCounter) -> None:
    """Download the files in pieces. The journal has a line for each finished piece, so that a retry can skip it.

    At the first error this raises with threads still running, and the agent then kills the process.
    """
    with disk_errors(), journal.open("a+", buffering=1) as log:
        log.seek(0)
        finished, jobs = set(log), {}
        pieces = {f"{piece} {file.target!r}\n": (file, piece) for file in files for piece in _pieces(file)}
        threads = ThreadPoolExecutor(DOWNLOAD_THREADS)
        for line, (file, (start, end)) in pieces.items():
            if line in finished:
                counter.add(end - start)
            else:
                jobs[threads.submit(_download_piece, file, start, end, counter)] = line
        for job in as_completed(jobs):
            job.result()
            log.write(jobs[job])
        threads.shutdown()


def _pieces(file: FileDownload) -> Iterator[ByteRange]:
    client = _client(file.access)
    step = PIECE_SIZE if file.size <= PIECE_SIZE or client.supports_ranges(file.path) else file.size
    return ((start, min(start + step, file.size)) for start in range(0, file.size, step))


def _download_piece(file: FileDownload, start: int, end: int, counter: ByteCounter) -> None:
    client, left = _client(file.access), end - start
    with file.target.open("r+b") as writer:
        writer.seek(start)
        for chunk in client.read(file.path, (start, end) if left < file.size else None, file.file_version):
            if (left := left - len(chunk)) < 0:
                break
            counter.add(writer.write(chunk))
    if left:
        raise source_changed(file.access.uri.below(file.path))


def verify(files: Sequence[tuple[Path, str, str]], counter: ByteCounter) -> None:
    """Check files, each of which is given as its path, its checksum, and its name in messages."""
    threads = ThreadPoolExecutor(VERIFY_THREADS)
    for job in as_completed([threads.submit(_verify_file, *each, counter) for each in files]):
        job.result()
    threads.shutdown()


def _verify_file(file: Path, checksum: str, what: str, counter: ByteCounter) -> None:
    git_header = b"blob %d\0" % file.stat().st_size
    hasher = hashlib.sha1(git_header, usedforsecurity=False) if checksum.startswith(GIT) else hashlib.sha256()
    with file.open("rb") as reader:
        while chunk := reader.read(CHUNK):
            hasher.update(chunk)
            counter.add(len(chunk))
    kind, _, expected = checksum.partition(":")
    if (actual := hasher.hexdigest()) != expected:
        raise WrongChecksumError(f"{what} has the {kind} checksum {actual}, not {expected}. Fix the file or checksum.")

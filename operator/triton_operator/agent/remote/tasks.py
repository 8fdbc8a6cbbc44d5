"""The functions that the agent runs in the worker process, apart from unpacking: list, download and verify."""

import hashlib
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from triton_operator.agent.errors import (
    RateLimitedError,
    SourceForbiddenError,
    WrongChecksumError,
    disk_errors,
    source_changed,
)
from triton_operator.agent.remote.base import CHUNK, ByteCounter, ByteRange, RawListing, RemoteSource, SourceAccess
from triton_operator.agent.remote.journal import line_for, lines_in, pieces_of
from triton_operator.agent.remote.settings import StoreSettingsError
from triton_operator.protocol.file_versions import GIT

DOWNLOAD_THREADS = 8
VERIFY_THREADS = 4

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
    key = (access.uri, access.sha256, access.commit, access.body_file, *sorted(access.secret.items()))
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
    if access.uri.is_oci:
        from triton_operator.agent.remote.oci import RegistrySource

        return RegistrySource(access)
    if access.uri.scheme == "hf":
        from triton_operator.agent.remote.hub import HubSource

        return HubSource(access)
    from triton_operator.agent.remote.buckets import BucketSource

    return BucketSource(access)


def list_files(access: SourceAccess, only: str | None, counter: ByteCounter) -> RawListing:
    return _client(access).list_files(only)


def download(files: Sequence[FileDownload], journal: Path, counter: ByteCounter) -> None:
    """Download the files in pieces. The journal has a line for each finished piece, so that a retry can skip it.

    At the first error this raises with threads still running, and the agent then kills the process. Only at a rate
    limit does it finish the pieces that it has begun, since their requests have been counted.
    """
    with disk_errors(), journal.open("ab", buffering=0) as log:
        finished = lines_in(journal)

        def fetch(file: FileDownload, piece: ByteRange, line: str) -> None:
            _download_piece(file, *piece, counter)
            log.write(line.encode())

        def jobs() -> Iterator[Callable[[], None]]:
            for file in files:
                for start, end in _pieces(file, finished):
                    if (line := line_for(file.target, (start, end))) in finished:
                        counter.add(end - start)
                    else:
                        yield partial(fetch, file, (start, end), line)

        _run_jobs(jobs(), DOWNLOAD_THREADS)


def _run_jobs(jobs: Iterator[Callable[[], None]], count: int) -> None:
    """Each thread takes a job when it is free, so that waiting jobs cost no memory and none starts after an error."""
    taking, failed = threading.Lock(), threading.Event()

    def take() -> Callable[[], None] | None:
        with taking:
            return None if failed.is_set() else next(jobs, None)

    def work() -> None:
        try:
            for job in iter(take, None):
                job()
        except BaseException:
            failed.set()
            raise

    threads = ThreadPoolExecutor(count)
    try:
        for thread in as_completed([threads.submit(work) for _ in range(count)]):
            thread.result()
    except RateLimitedError:
        threads.shutdown()
        raise
    threads.shutdown()


def _pieces(file: FileDownload, finished: Collection[str]) -> list[ByteRange]:
    """A file that an earlier try has begun costs no request to find out how it is split."""
    client = _client(file.access)  # One thread at a time is here, so the threads do not each make a client.
    pieces = pieces_of(file.size)
    if len(pieces) <= 1 or any(line_for(file.target, piece) in finished for piece in pieces):
        return pieces
    whole = (0, file.size)
    return pieces if line_for(file.target, whole) not in finished and client.supports_ranges(file.path) else [whole]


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
    _run_jobs((partial(_verify_file, *each, counter) for each in files), VERIFY_THREADS)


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

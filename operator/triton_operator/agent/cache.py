"""Read artifacts from `server.cacheClaim`. A cache that fails costs a bounded time, and then counts as empty.

A call to a network file system can hang for ever and cannot be cancelled. Such calls are therefore made on threads
that only return bytes, and that the builder can stop waiting for.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from errno import EACCES, EDQUOT, ENOSPC, EPERM, EROFS
from functools import partial
from io import BufferedReader, RawIOBase
from itertools import islice
from typing import Any, TypeVar

from triton_operator.agent import cache_listings
from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.cache_folder import CacheFolder, DamagedEntryError, TooLargeError
from triton_operator.agent.cache_listings import PackedFile
from triton_operator.agent.cache_writer import CacheWriter, list_names, listing_name, scopes_of
from triton_operator.agent.config import AgentConfig
from triton_operator.agent.mirrors import StagedFiles
from triton_operator.agent.sources import FetchTask
from triton_operator.agent.store import ArtifactStore
from triton_operator.protocol.siblings import ChecksumList

log = logging.getLogger(__name__)

T = TypeVar("T")

READERS = 4
PIECE_SIZE = 2 * 2**20
PATIENCE = 10.0  # The cache is given up when it has fallen this many seconds behind the two rates below.
MIN_BYTES_PER_SECOND = 2**20
MIN_CALLS_PER_SECOND = 10
PAUSE = 60.0  # It is then left alone for this long, and until the call that hung has ended.
EARLIER_LISTS = 8  # This many of a model's artifacts are searched for files that a new one shares with them.


class Cache:
    """The mirror on the PVC. It never raises an error of the PVC, and logs each kind once."""

    def __init__(self, folder: CacheFolder, store: ArtifactStore) -> None:
        self._folder, self._threads = folder, ThreadPoolExecutor(READERS)
        self._warned: set[str] = set()
        self._overdue: tuple[Future[Any], float] | None = None  # a call that took too long, and when the pause ends
        self._writer = CacheWriter(folder, store, self._warn)

    def sync(self, config: AgentConfig) -> None:
        self._writer.config = config

    def lists(self, request: ArtifactRequest, task: FetchTask) -> Iterator[bytes]:
        for name in list_names(request):
            if text := self._read_list(name, task):
                yield text

    def checksums_of(self, request: ArtifactRequest, identities: Collection[str], task: FetchTask) -> dict[str, str]:
        """Return the SHA-256 of each file that an earlier artifact of the model had too, by its identity."""
        found: dict[str, str] = {}
        for name in (self._call(partial(self._folder.recent_lists, scopes_of(request)), task) or [])[:EARLIER_LISTS]:
            with suppress(ValueError):  # It is gone, or from a later release.
                files = ChecksumList.model_validate_json(self._read_list(name, task)).files.values()
                found |= {file.identity: file.sha256 for file in files if file.identity in identities}
        return found

    def restore_listing(self, packed: PackedFile, task: FetchTask) -> None:
        """Give the pod the file's index if the cache has it. Otherwise the cache gets it once the pod has made it."""
        self._writer.packed_files[name := listing_name(packed.file)] = packed
        cache_listings.restore(packed, self._read_list(name, task))

    def fill(self, files: StagedFiles, task: FetchTask) -> None:
        answers = self._results((partial(self._folder.has, file) for file in files.missing.values()), task)
        cached = {path: files.missing[path] for path, has in zip(files.missing, answers, strict=False) if has}
        offsets = {path: range(0, file.size, PIECE_SIZE) for path, file in cached.items()}
        calls = (partial(self._folder.read, cached[path], at, PIECE_SIZE) for path in cached for at in offsets[path])
        pieces, damaged = self._results(calls, task), []
        for path, file in cached.items():
            reader = _PieceReader(islice(pieces, len(offsets[path])))
            if not files.write(path, BufferedReader(reader)) and reader.skip_rest() == file.size:
                damaged.append(file)
        for error in filter(None, self._results((partial(self._folder.discard, file) for file in damaged), task)):
            self._warn(error)
        if count := len(cached.keys() - files.missing.keys()):
            log.info("Copied %d of the files of %s from the cache", count, files.request.name)

    def free_pod_disk(self, size: int) -> None:
        self._call(partial(self._folder.free_pod_disk, size), FetchTask({}, {}))

    def empty_if_on_pod_disk(self, task: FetchTask) -> bool:
        return bool(self._call(self._folder.empty_if_on_pod_disk, task))

    def _read_list(self, name: str, task: FetchTask) -> bytes:
        return self._call(partial(self._folder.read_list, name), task) or b""

    def _call(self, call: Callable[[], T], task: FetchTask) -> T | None:
        return next(self._results([call], task), None)

    def _results(self, calls: Iterable[Callable[[], T]], task: FetchTask) -> Iterator[T | None]:
        """Make a few calls ahead, and yield their results in order. None is an error, and an early end is a timeout."""
        if self._overdue and not (self._overdue[0].done() and time.monotonic() > self._overdue[1]):
            return
        futures, patience = map(self._threads.submit, calls), PATIENCE
        running = deque(islice(futures, READERS))
        while running:
            deadline = time.monotonic() + patience
            while not wait([running[0]], 0.1).done:
                task.raise_if_cancelled()
                if time.monotonic() > deadline:
                    self._overdue = running[0], time.monotonic() + PAUSE
                    self._warn(TimeoutError())
                    return
            running.extend(islice(futures, 1))
            result = self._result_of(running.popleft())
            earned = 1 / MIN_CALLS_PER_SECOND + (len(result) / MIN_BYTES_PER_SECOND if isinstance(result, bytes) else 0)
            patience = min(PATIENCE, deadline - time.monotonic() + earned)
            yield result

    def _result_of(self, future: Future[T]) -> T | None:
        try:
            return future.result()
        except FileNotFoundError:  # Another pod has just evicted it.
            return None
        except OSError as error:
            self._warn(error)
            return None

    def _warn(self, error: OSError) -> None:
        cause, fix = _explain(error)
        if fix not in self._warned:
            self._warned.add(fix)
            log.warning("The cache on server.cacheClaim %s. Models are fetched from elsewhere. %s.", cause, fix)


class _PieceReader(RawIOBase):
    """One file's pieces as a stream, which ends at a piece that could not be read."""

    def __init__(self, pieces: Iterator[bytes | None]) -> None:
        self._pieces, self._piece, self._size = pieces, memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            self._piece = memoryview(next(self._pieces, None) or b"")
            self._size += len(self._piece)
        count = min(len(buffer), len(self._piece))
        buffer[:count], self._piece = self._piece[:count], self._piece[count:]
        return count

    def skip_rest(self) -> int:
        """Return the size of all the pieces."""
        return self._size + sum(len(piece or b"") for piece in self._pieces)


def _explain(error: OSError) -> tuple[str, str]:
    if isinstance(error, TimeoutError):
        return "hangs, or is slower than 1 MiB/s", "Check the PVC's storage, or remove server.cacheClaim"
    if isinstance(error, DamagedEntryError):
        return f"has a damaged entry, {error}", "It will be replaced. If this happens again, check the PVC's storage"
    if isinstance(error, TooLargeError) or error.errno in (ENOSPC, EDQUOT):
        return f"has no room ({error})", "Use a larger PVC, or raise server.cacheSize"
    if error.errno in (EACCES, EPERM, EROFS):
        fix = "Use a writable PVC, and set an fsGroup or a runAsUser in server.podTemplate that may write to it"
        return f"cannot be written by user {os.getuid()} ({error})", fix
    return f"cannot be used ({error})", "Check the PVC's storage, or delete the cache's folder on it"

"""Copy large files from a sibling while it is still downloading them, so that the copies end soon after the download.

No checksum is known yet. A finished early copy is therefore named by its SHA-256, and becomes part of the artifact
only if the ChecksumList turns out to have that checksum. Nothing that the sibling says is used as a path.
"""

import hashlib
import logging
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedIOBase, FileIO
from itertools import islice
from pathlib import Path

from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.errors import SourceError
from triton_operator.agent.mirrors import CHUNK, EARLY_COPIES
from triton_operator.agent.remote import journal
from triton_operator.agent.sibling_client import SiblingBusyError, SiblingClient, SiblingError
from triton_operator.agent.sources import FetchTask
from triton_operator.agent.store import ArtifactStore
from triton_operator.api.base import readable_size
from triton_operator.protocol.contents import FileTree
from triton_operator.protocol.transfers import MAX_PARTIAL_FILES, PartialFile

log = logging.getLogger(__name__)


class PartialDownload:
    """The large files of the artifact that this pod is reading from its source, or did last, for its siblings."""

    def __init__(self, store: ArtifactStore, artifact: str, staging: Path, tree: FileTree) -> None:
        self._store, self.artifact, self._staging = store, artifact, staging
        large = ((path, file.size) for path, file in tree.items() if file.size > journal.PIECE_SIZE)
        self._sizes = dict(islice(large, MAX_PARTIAL_FILES))
        self._files: dict[str, PartialFile] = {}
        self._journal_size, self._lock = 0, threading.Lock()

    def files(self) -> dict[str, PartialFile]:
        """This leaves out the files that the pod already had, since its siblings have them too."""
        self.read_journal()
        return self._files

    def read_journal(self) -> None:
        """Once the journal is gone, what was read last stays."""
        file, root = self._staging / "journal", self._staging / "files"
        with self._lock, suppress(FileNotFoundError):
            if self._sizes and (journal_size := file.stat().st_size) != self._journal_size:
                lines = journal.lines_in(file)
                lengths = {p: journal.finished_length(root / p, size, lines) for p, size in self._sizes.items()}
                self._files = {p: PartialFile(self._sizes[p], length) for p, length in lengths.items() if length}
                self._journal_size = journal_size

    def open(self, path: str) -> FileIO:
        try:
            return FileIO(self._staging / "files" / path)
        except FileNotFoundError:
            return self._store.open(self.artifact, path)


class _EarlyCopy:
    def __init__(self, folder: Path, size: int) -> None:
        self.draft, self.size = folder / f"{secrets.token_hex(8)}.draft", size
        self.length, self._hasher = 0, hashlib.sha256()

    def append(self, reader: BufferedIOBase, end: int) -> Iterator[None]:
        """This yields after each chunk. Nothing else writes to the draft, so the hash is that of its bytes."""
        buffer = memoryview(bytearray(CHUNK))
        with self.draft.open("r+b") as writer:
            writer.seek(self.length)
            while count := reader.readinto(buffer[: end - self.length]):
                writer.write(buffer[:count])
                writer.flush()
                self._hasher.update(buffer[:count])
                self.length += count
                yield
        if self.length < end:
            raise ConnectionError
        if self.length == self.size:
            self.draft.rename(self.draft.with_name(self._hasher.hexdigest()))


class EarlyCopies:
    """The early copies of one artifact's files, in its staging folder. Only a SiblingBusyError is raised.

    Any other failure just ends the early copies. If its cause lasts, the copy that follows meets it too.
    """

    def __init__(self, request: ArtifactRequest, staging: Path, disk: DiskBudget) -> None:
        self._artifact, self._name, self._staging, self._disk = request.id, request.name, staging, disk
        self._folder, self._has_failed = staging / EARLY_COPIES, False
        self._copies: dict[str, _EarlyCopy] = {}

    def follow(self, sibling: SiblingClient, offered: Mapping[str, PartialFile], task: FetchTask) -> None:
        """Copy what the sibling has downloaded since the last call, unless another try has taken the space."""
        if self._has_failed or (self._staging / "files").exists():
            return
        if not self._copies:  # The agent may have restarted, and no longer knows which files these are.
            shutil.rmtree(self._folder, ignore_errors=True)
        with self._ending_on_failure(sibling):
            for path, file in offered.items():
                if path not in self._copies:
                    copy = self._copies[path] = _EarlyCopy(self._folder, file.size)
                    self._disk.reserve(self._name, {copy.draft: copy.size})
                self._extend(sibling, path, min(file.length, self._copies[path].size), task)

    def finish(self, sibling: SiblingClient, task: FetchTask) -> None:
        """Copy the rest of the files that were begun, from a sibling that has the whole artifact."""
        with self._ending_on_failure(sibling):
            for path, copy in self._copies.items():
                self._extend(sibling, path, copy.size, task)

    @contextmanager
    def _ending_on_failure(self, sibling: SiblingClient) -> Iterator[None]:
        try:
            yield
        except SiblingBusyError:
            raise
        except (SiblingError, SourceError, OSError) as error:
            log.info("Cannot copy %s from %s during its download: %s", self._name, sibling.address, error)
            for copy in self._copies.values():
                copy.draft.unlink(missing_ok=True)
            self._copies, self._has_failed = {}, True

    def _extend(self, sibling: SiblingClient, path: str, end: int, task: FetchTask) -> None:
        if (copy := self._copies[path]).length >= end:
            return
        total = sum(each.size for each in self._copies.values())
        others = sum(each.length for each in self._copies.values()) - copy.length
        with sibling.part(self._artifact, path, copy.length, end) as reader:
            for _ in copy.append(reader, end):
                task.report(f"copying {self._name}", total, others + copy.length)
        if end == copy.size:
            log.info(
                "Copied %s of %s from %s, beginning during its download",
                readable_size(end),
                self._name,
                sibling.address,
            )

"""Copy large files from a sibling while it is still downloading them, so that the copies end soon after the download.

No checksum is known yet. A finished early copy is therefore named by its SHA-256, and becomes part of the artifact
only if the ChecksumList turns out to have that checksum. Nothing that the sibling says is used as a path.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterator, Mapping
from io import BufferedIOBase, FileIO
from itertools import islice
from pathlib import Path

from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.mirrors import CHUNK, EARLY_COPIES
from triton_operator.agent.remote import journal
from triton_operator.agent.sibling_client import SiblingClient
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
        self._final: dict[str, PartialFile] | None = None

    def files(self) -> dict[str, PartialFile]:
        """This leaves out the files that the pod already had, since its siblings have them too."""
        if self._final is not None:
            return self._final
        lines, root = journal.lines_in(self._staging / "journal") if self._sizes else (), self._staging / "files"
        lengths = {path: journal.finished_length(root / path, size, lines) for path, size in self._sizes.items()}
        return {path: PartialFile(self._sizes[path], length) for path, length in lengths.items() if length}

    def finish(self) -> None:
        """Call this before the journal is removed."""
        self._final = self.files()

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
    """The early copies of one artifact's files, in its staging folder."""

    def __init__(self, request: ArtifactRequest, staging: Path, disk: DiskBudget) -> None:
        self._artifact, self._name, self._folder, self._disk = request.id, request.name, staging / EARLY_COPIES, disk
        self._copies: dict[str, _EarlyCopy] = {}

    def follow(self, sibling: SiblingClient, offered: Mapping[str, PartialFile], task: FetchTask) -> None:
        """Copy what the sibling has downloaded since the last call."""
        for path, file in offered.items():
            if path not in self._copies:
                copy = self._copies[path] = _EarlyCopy(self._folder, file.size)
                self._disk.reserve(self._name, {copy.draft: copy.size})
            self._extend(sibling, path, min(file.length, self._copies[path].size), task)

    def finish(self, sibling: SiblingClient, task: FetchTask) -> None:
        """Copy the rest of the files that were begun, from a sibling that has the whole artifact."""
        for path, copy in self._copies.items():
            self._extend(sibling, path, copy.size, task)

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

"""A mirror is a place other than the source that may have an artifact: the cache, or the pod's siblings.

Nothing that a mirror gives is trusted. Its list is checked against the digest and the artifact's id, and each file
against the list. A mirror that fails gives less, and the next mirror or the source makes up for it.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Protocol

from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.config import AgentConfig
from triton_operator.agent.errors import SourceError, disk_errors
from triton_operator.agent.normalize import check_path
from triton_operator.agent.sources import FetchTask
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import id_of_files
from triton_operator.protocol.paths import implied_folders
from triton_operator.protocol.siblings import ChecksumList, list_digest

CHUNK = 2**18  # This fits in the CPU's cache between being read, hashed and written.
VERIFIED = "verified"  # In a staging folder, this has a line with the checksum and path of each finished file.
EARLY_COPIES = "early"  # In a staging folder, this has files that are named by their SHA-256, and drafts.


class NotYetError(Exception):
    """A mirror will soon have the artifact. The job ends, so that others can run, and is started again shortly."""


class Mirror(Protocol):
    """What the builder asks of a mirror. A mirror handles its own errors, and every wait in it ends."""

    def sync(self, config: AgentConfig) -> None:
        """Take the latest config. The main loop calls this, so it must not block."""

    def lists(self, request: ArtifactRequest, task: FetchTask) -> Iterator[bytes]:
        """Yield texts that may be the artifact's ChecksumList. The next is asked for only if one was wrong."""

    def fill(self, files: "StagedFiles", task: FetchTask) -> None:
        """Write as many of the missing files as the mirror has."""


class StagedFiles:
    """The files of a ChecksumList in a staging folder, and which of them are still missing."""

    def __init__(self, request: ArtifactRequest, checksums: ChecksumList, staging: Path, task: FetchTask) -> None:
        self.request, self.checksums, self._staging, self._task = request, checksums, staging, task
        verified = verified_files(staging)
        self.missing = {path: file for path, file in checksums.files.items() if verified.get(path) != file.sha256}
        self._total = sum(file.size for file in checksums.files.values())
        self._done = self._total - sum(file.size for file in self.missing.values())
        self._activity, self._record = f"copying {request.name}", staging / VERIFIED
        self._root, self._buffer, self._has_written = staging / "files", memoryview(bytearray(CHUNK)), False

    def target(self, path: str) -> Path:
        return self._root / path

    def take_early_copies(self) -> None:
        """Move the early copies that have the right checksums to their targets, and remove the others."""
        folder = self._staging / EARLY_COPIES
        copies = {copy.name: copy for copy in folder.glob("*") if not copy.suffix}
        for path, file in list(self.missing.items()):
            if copy := copies.pop(file.sha256, None):
                self._forget_missing_files()
                self.target(path).parent.mkdir(parents=True, exist_ok=True)
                copy.rename(self.target(path))
                self._keep(path)
        shutil.rmtree(folder, ignore_errors=True)

    def write(self, path: str, reader: BufferedIOBase) -> bool:
        """Read a missing file's bytes and no more, and return whether they were right.

        The reader's errors pass through. An error of the pod's own disk is raised as a SourceError.
        """
        file, hasher, done = self.missing[path], hashlib.sha256(), 0
        self._forget_missing_files()
        with disk_errors():
            target = os.open(f"{self._root}/{path}", os.O_WRONLY)
        try:
            while done < file.size and (count := reader.readinto(self._buffer[: file.size - done])):
                hasher.update(chunk := self._buffer[:count])
                with disk_errors():
                    if os.write(target, chunk) < count:
                        return False
                done += count
                self._task.report(self._activity, self._total, self._done + done)
        finally:
            os.close(target)
        if is_right := done == file.size and hasher.hexdigest() == file.sha256:
            self._keep(path)
        return is_right

    def _keep(self, path: str) -> None:
        with disk_errors(), self._record.open("ab", buffering=0) as record:
            self.target(path).chmod(0o755)
            record.write(f"{self.missing[path].sha256} {path}\n".encode())
        self._done += self.missing.pop(path).size

    def _forget_missing_files(self) -> None:
        """They are about to be overwritten, so no later try may count on what an earlier one put in them."""
        if self._has_written:
            return
        with disk_errors():
            (self._staging / "journal").unlink(missing_ok=True)
            kept = {path: sha256 for path, sha256 in verified_files(self._staging).items() if path not in self.missing}
            self._record.write_bytes("".join(f"{sha256} {path}\n" for path, sha256 in kept.items()).encode())
        self._has_written = True


def staging_folder(root: Path, artifact: str, actual: str) -> Path:
    """`actual` is the id of the files that are fetched, which is another one if the source has changed."""
    return root / f"{artifact}.{actual}"


def verified_files(staging: Path) -> dict[str, str]:
    """Return the checksums of the files that mirrors have written, by path. A line that was cut short is left out."""
    lines = (staging / VERIFIED).read_bytes().split(b"\n")[:-1] if (staging / VERIFIED).exists() else []
    return {path: sha256 for sha256, _, path in (line.decode(errors="replace").partition(" ") for line in lines)}


def checked_list(text: bytes, request: ArtifactRequest) -> ChecksumList | None:
    """Return the list if it has the digest, describes this artifact, and is safe to write to a disk."""
    if request.list_digest and list_digest(text) != request.list_digest:
        return None
    try:
        checksums = ChecksumList.model_validate_json(text)
        identities = {path: file.identity for path, file in checksums.files.items()} | checksums.local
        for path in (*identities, *checksums.folders):
            check_path(request.name, path)
    except (ValueError, SourceError):
        return None
    folders = implied_folders([*identities, *checksums.folders])
    is_valid = (
        (checksums.format, checksums.artifact) == (FORMAT, request.id)
        and id_of_files(request.model, request.folder, identities) == request.id
        and checksums.files.keys().isdisjoint(checksums.local)
        and all(file.size >= 0 for file in checksums.files.values())
        and all(path.endswith("/") for path in checksums.folders)
        and not any(path[:-1] in identities for path in folders)
    )
    return checksums if is_valid else None

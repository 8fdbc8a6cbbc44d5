"""The artifacts on the pod's disk. An artifact is one version folder of a model, or the model's shared files.

ONNX external data must have a single name, so it is moved to /models, and the store has a symlink to it until it is
moved back. In each step of a move, the store's path leads to the bytes, so a crash loses nothing.
"""

import json
import os
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from io import FileIO
from pathlib import Path

from pydantic import Field

from triton_operator.agent.pvc import file_info
from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT

MIN_SCAN_INTERVAL = 5.0
MAX_SCAN_SHARE = 0.01  # Scans of a PVC with many files take at most this share of the time.
TRIAL_COPY = "-trial"  # After an artifact's id, this names a copy of its external data.


class ArtifactIndex(Record):
    """The record of where an artifact's files came from."""

    format: int = FORMAT
    files: dict[str, str] = Field(default_factory=dict)  # SourceFile.identity -> path in the artifact
    links: dict[str, tuple[int, str]] = Field(default_factory=dict)  # path on a PVC -> size and file version


class ArtifactStore:
    """A folder for each artifact, named by its id. Artifacts are added and removed atomically, under `lock`."""

    def __init__(self, root: Path, index_root: Path) -> None:
        self._root, self._index_root, self.lock = root, index_root, threading.RLock()
        root.mkdir(parents=True, exist_ok=True)
        index_root.mkdir(parents=True, exist_ok=True)

    def path(self, artifact: str) -> Path:
        return self._root / artifact

    def has(self, artifact: str) -> bool:
        return self.path(artifact).is_dir()

    def open(self, artifact: str, path: str) -> FileIO:
        """Open a file of an artifact, on any thread. ONNX external data may move while its symlink is followed."""
        try:
            return FileIO(f"{self._root}/{artifact}/{path}")
        except FileNotFoundError:
            with self.lock:
                return FileIO(self.path(artifact) / path)

    def artifacts(self) -> list[str]:
        return sorted(path.name for path in self._root.iterdir())

    def checksums_file(self, artifact: str) -> Path:
        """Return where the artifact's ChecksumList is, once it has one."""
        return self._index_root / f"{artifact}.checksums"

    def unhashed_file(self, artifact: str) -> Path:
        """Return where that list is for as long as it lacks checksums."""
        return self._index_root / f"{artifact}.unhashed"

    def add(
        self, artifact: str, folder: Path, index: ArtifactIndex, external_data: Sequence[str], *, drifted: bool
    ) -> None:
        with self.lock:
            for earlier in filter(self.has, (artifact + TRIAL_COPY, artifact)):
                remove_atomically(self.path(earlier), self._index_root.parent)
            for suffix in ("drifted", "external", "checksums", "unhashed"):
                (self._index_root / f"{artifact}.{suffix}").unlink(missing_ok=True)
            (self._index_root / f"{artifact}.json").write_text(index.model_dump_json(by_alias=True))
            if external_data:
                write_durably(self._index_root / f"{artifact}.external", json.dumps(external_data))
            if drifted:
                (self._index_root / f"{artifact}.drifted").touch()
            folder.rename(self.path(artifact))

    def has_external_data(self, artifact: str) -> bool:
        return self.has(artifact) and (self._index_root / f"{artifact}.external").exists()

    def external_data(self, artifact: str) -> list[str]:
        """Return the paths in the artifact of its ONNX external data."""
        if not self.has_external_data(artifact):
            return []
        paths: list[str] = json.loads((self._index_root / f"{artifact}.external").read_text())
        return paths

    def finish_move(self, artifact: str, path: str, hard_link: Path) -> None:
        """Leave `hard_link`, which is in /models, as the only name of the artifact's file."""
        file = self.path(artifact) / path
        (draft := self._index_root / "moving").unlink(missing_ok=True)
        draft.symlink_to(os.path.relpath(hard_link, file.parent))
        draft.rename(file)

    def move_back(self, doomed: Collection[Path]) -> None:
        """Take back the files that are in these files and folders of /models, which are about to be removed."""
        with self.lock:
            artifacts = [path.stem for path in self._index_root.glob("*.external")]
            paths = (self.path(artifact) / path for artifact in artifacts for path in self.external_data(artifact))
            for link in filter(Path.is_symlink, paths):
                file = Path(os.path.normpath(link.parent / link.readlink()))
                if any(path in doomed for path in (file, *file.parents)):
                    file.rename(link)

    def prune(self, keep: Collection[str]) -> None:
        with self.lock:
            for path in self._root.iterdir():
                if path.name not in keep:
                    remove_atomically(path, self._index_root.parent)
            for path in self._index_root.iterdir():
                if not self.has(path.stem):
                    path.unlink()

    def files(self, identities: Collection[str]) -> dict[str, Path]:
        """Return the files that need not be downloaded again, by their SourceFile.identity."""
        return {
            identity: self.path(artifact) / path
            for artifact, index in self.indexes()
            for identity, path in index.files.items()
            if identity in identities
        }

    def drifted(self) -> list[str]:
        """Return the artifacts whose source changed between being pinned and being fetched."""
        return sorted(path.stem for path in self._index_root.glob("*.drifted") if self.has(path.stem))

    def indexes(self) -> Iterator[tuple[str, ArtifactIndex]]:
        for artifact in self.artifacts():
            with suppress(OSError, ValueError):  # It may have been pruned meanwhile.
                yield artifact, ArtifactIndex.model_validate_json((self._index_root / f"{artifact}.json").read_bytes())


class DriftDetector:
    """A periodic scan for linked files that have changed on their PVC. It has its own thread, as a PVC can hang."""

    def __init__(self, store: ArtifactStore) -> None:
        self._store, self._thread, self._next_scan = store, ThreadPoolExecutor(1), 0.0
        self._running: Future[list[str]] | None = None
        self.drifted: list[str] = []

    def poll(self) -> bool:
        """Start a scan if one is due, and return whether `drifted` has changed."""
        before = self.drifted
        if self._running and self._running.done():
            self.drifted, self._running = self._running.result(), None
        if self._running is None and time.monotonic() >= self._next_scan:
            self._running = self._thread.submit(self._scan)
        return self.drifted != before

    def _scan(self) -> list[str]:
        began, indexes = time.monotonic(), self._store.indexes()
        drifted = [key for key, index in indexes if any(_changed(*link) for link in index.links.items())]
        self._next_scan = began + max(MIN_SCAN_INTERVAL, (time.monotonic() - began) / MAX_SCAN_SHARE)
        return drifted


def _changed(path: str, recorded: tuple[int, str]) -> bool:
    try:
        return file_info(Path(path)) != recorded
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def write_durably(file: Path, text: str) -> None:
    """Replace a file so that it has its old or its new text, also after the node has lost power."""
    with (draft := file.with_suffix(".new")).open("w") as writer:
        writer.write(text)
        writer.flush()
        os.fsync(writer.fileno())
    draft.rename(file)


def remove_atomically(path: Path, scratch: Path) -> None:
    """Move a file or a folder into `scratch` before deleting it, so that a crash leaves no partial folder behind."""
    shutil.rmtree(trash := scratch / "discarded", ignore_errors=True)
    trash.mkdir(parents=True)
    path.rename(trash / "discarded")
    shutil.rmtree(trash)

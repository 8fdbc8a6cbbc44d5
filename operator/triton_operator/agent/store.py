"""The parts that a pod has, each a folder named by its id. A part appears whole or not at all."""

import shutil
import threading
from collections.abc import Collection
from pathlib import Path

from pydantic import Field

from triton_operator.agent.claims import item_of
from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT


class ArtifactIndex(Record):
    """What is known of a part's files."""

    format: int = FORMAT
    files: dict[str, str] = Field(default_factory=dict)  # an origin's identity -> its path in the part
    links: dict[str, tuple[int, str]] = Field(default_factory=dict)  # a file on a claim -> size and stamp


class Store:
    def __init__(self, root: Path, notes: Path) -> None:
        self._root, self._notes = root, notes
        self.lock = threading.RLock()  # held while parts come or go
        root.mkdir(parents=True, exist_ok=True)
        notes.mkdir(parents=True, exist_ok=True)

    def path(self, artifact: str) -> Path:
        return self._root / artifact

    def has(self, artifact: str) -> bool:
        return self.path(artifact).is_dir()

    def add(self, artifact: str, folder: Path, ledger: ArtifactIndex, *, drifted: bool) -> None:
        with self.lock:
            if self.has(artifact):
                discard(self.path(artifact), self._notes.with_name("discarded"))
            (self._notes / f"{artifact}.drifted").unlink(missing_ok=True)
            (self._notes / f"{artifact}.json").write_text(ledger.model_dump_json(by_alias=True))
            if drifted:
                (self._notes / f"{artifact}.drifted").touch()
            folder.rename(self.path(artifact))

    def prune(self, keep: Collection[str]) -> None:
        with self.lock:
            for path in self._root.iterdir():
                if path.name not in keep:
                    discard(path, self._notes.with_name("discarded"))
            for path in self._notes.iterdir():
                if not self.has(path.stem):
                    path.unlink()

    def files(self) -> dict[str, Path]:
        """Every file that need not be downloaded again, by its origin's identity."""
        return {
            identity: self.path(artifact) / path
            for artifact, ledger in self._ledgers().items()
            for identity, path in ledger.files.items()
        }

    def drifted(self) -> list[str]:
        """Parts whose source had changed by the time that they were fetched."""
        return sorted(path.stem for path in self._notes.glob("*.drifted") if self.has(path.stem))

    def outdated(self) -> list[str]:
        """Parts that link to files on a claim, which have changed since. This may be slow."""
        return [artifact for artifact, ledger in self._ledgers().items() if not all(map(_stands, ledger.links.items()))]

    def _ledgers(self) -> dict[str, ArtifactIndex]:
        ledgers = {}
        for artifact in sorted(path.name for path in self._root.iterdir()):
            try:
                ledgers[artifact] = ArtifactIndex.model_validate_json((self._notes / f"{artifact}.json").read_bytes())
            except (OSError, ValueError):
                continue  # pruned meanwhile
        return ledgers


def _stands(link: tuple[str, tuple[int, str]]) -> bool:
    try:
        return item_of(Path(link[0])) == link[1]
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def discard(path: Path, bin_: Path) -> None:
    """Remove a file or a folder in one step, so that a crash leaves no half of it under its name."""
    shutil.rmtree(bin_, ignore_errors=True)
    bin_.mkdir(parents=True)
    path.rename(bin_ / "discarded")
    shutil.rmtree(bin_)

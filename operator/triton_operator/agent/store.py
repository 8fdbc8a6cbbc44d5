"""The parts that a pod has fetched, each a folder named by its id. A part appears whole or not at all."""

import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from triton_operator.agent.sources import SourceError, Sources, reading
from triton_operator.protocol.contents import SHARED, Origin, Recipe, Tree, assemble, part_id, part_of
from triton_operator.protocol.manifest import Part

CHUNK = 4 * 2**20
LARGE = 16 * 2**20
EVICTION_THRESHOLD = 0.1  # the kubelet's default for nodefs.available
DRIFTED = ".drifted"


class UnwantedError(Exception):
    """The part was dropped from the manifest while it was being fetched."""


class Store:
    def __init__(self, root: Path, staging: Path, sources: Sources, limit: int | None) -> None:
        self._root, self._staging, self._sources, self._limit = root, staging, sources, limit
        self.fetched = 0
        root.mkdir(parents=True, exist_ok=True)

    def path(self, part: str) -> Path:
        return self._root / part

    def has(self, part: str) -> bool:
        return self.path(part).is_dir()

    def drifted(self) -> list[str]:
        return sorted(path.stem for path in self._root.glob(f"*{DRIFTED}"))

    def prune(self, keep: Collection[str]) -> None:
        for path in self._root.iterdir():
            if path.stem not in keep:
                discard(path, self._staging.with_name("discarded"))

    def fetch(
        self, key: str, part: Part, recipe: Recipe, texts: Mapping[str, str], wanted: Callable[[], bool], serving: bool
    ) -> None:
        """Files that have changed since they were pinned are taken all the same, and reported.

        The controller fails a candidate for that. For last good, serving them is better than serving nothing.
        """

        def look() -> Tree:
            listings = {uri: self._sources.listing(uri) for uri in recipe.remote()}
            return part_of(assemble(recipe, listings, texts), part.folder)

        files = look()
        if not any(files) and part.folder != SHARED and part_id(part.model, part.folder, files) != key:
            message = f"version {part.folder} of {part.model} is gone from its source. Put it back."
            raise SourceError("SourceNotFound", message)
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir(parents=True)
        try:
            self._ensure_room(part, sum(origin.size for origin in files.values()), serving)
            for path, origin in files.items():
                self._copy(origin, path, texts, wanted)
            if {part_id(part.model, part.folder, each) for each in (files, look())} != {key}:
                self.path(key + DRIFTED).touch()
            self._staging.rename(self.path(key))
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _ensure_room(self, part: Part, size: int, serving: bool) -> None:
        """The kubelet evicts pods that outgrow their limit or fill the node. No candidate is worth that."""
        disk = shutil.disk_usage(self._root)
        room = disk.free - (int(disk.total * EVICTION_THRESHOLD) if serving and size > LARGE else 0)
        if self._limit is not None:
            room = min(room, self._limit - sum(path.lstat().st_size for path in self._root.rglob("*")))
        if size > room:
            mend = "A rollout holds two revisions: raise server.storageSize or ephemeral-storage, or free disk"
            raise SourceError("NoSpace", f"{part.model} needs {size} bytes, and {max(room, 0)} are left. {mend}.")

    def _copy(self, origin: Origin, path: str, texts: Mapping[str, str], wanted: Callable[[], bool]) -> None:
        target = self._staging / path
        if not path or path.endswith("/"):
            target.mkdir(parents=True, exist_ok=True)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if origin.uri is None:
            target.write_bytes(texts[origin.path].encode())
            return
        source = self._sources.path(origin.uri, origin.path)
        with reading(origin.uri), source.open("rb") as reader, target.open("wb") as writer:
            while chunk := reader.read(CHUNK):
                if not wanted():
                    raise UnwantedError
                self.fetched += writer.write(chunk)
            target.chmod(0o755 if source.stat().st_mode & 0o111 else 0o644)


def discard(path: Path, bin_: Path) -> None:
    """Remove a file or a folder in one step, so that a crash leaves no half of it under its name."""
    shutil.rmtree(bin_, ignore_errors=True)
    bin_.mkdir(parents=True)
    path.rename(bin_ / "discarded")
    shutil.rmtree(bin_)

"""Put one part together, out of sight, and then add it to the store.

A file that another part has is copied from there. A second hard link would change its ctime, which makes
Triton reload whatever serves it.
"""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from triton_operator.agent.claims import item_of
from triton_operator.agent.errand import Errand
from triton_operator.agent.errors import NotFoundError, SourceError, changing
from triton_operator.agent.room import Room
from triton_operator.agent.sources import Sources
from triton_operator.agent.store import ArtifactIndex, Store
from triton_operator.protocol.contents import (
    SHARED,
    ArtifactSpec,
    FileTree,
    SourceFile,
    artifact_files,
    artifact_id,
    assemble,
)
from triton_operator.protocol.manifest import Artifact

CHUNK = 4 * 2**20
LARGEST_LABELS = 4 * 2**20


@dataclass(frozen=True)
class Order:
    key: str
    artifact: Artifact
    artifact_specs: Sequence[ArtifactSpec]  # each should give the same files
    texts: Mapping[str, str]

    @property
    def name(self) -> str:
        model, folder = self.artifact.model, self.artifact.folder
        return f"the shared files of {model}" if folder == SHARED else f"version {folder} of {model}"

    def id_of(self, files: FileTree) -> str:
        return artifact_id(self.artifact.model, self.artifact.folder, files)


def _is_copied(order: Order, path: str, origin: SourceFile) -> bool:
    """From a claim. Triton refuses labels and libraries that are links, and going back needs the old code."""
    return path.endswith((".py", ".so")) or (order.artifact.folder == SHARED and origin.size <= LARGEST_LABELS)


class Assembler:
    def __init__(self, store: Store, sources: Sources, staging: Path, room: Room) -> None:
        self._store, self._sources, self._staging, self._room = store, sources, staging, room

    def sweep(self, keep: Collection[str]) -> None:
        """Remove what failed tries have left, unless a next try can go on from it."""
        for folder in self._staging.glob("*"):
            if folder.stem not in keep:
                shutil.rmtree(folder, ignore_errors=True)

    def fetch(self, order: Order, errand: Errand) -> None:
        """Files that have changed since they were pinned are taken all the same, and reported.

        The controller fails a candidate for that. For last good, serving them is better than serving nothing,
        and the pinned ones take their place in the store if they come back.
        """
        artifact_spec, files = self._choose(order, errand)
        found = order.id_of(files)
        if found != order.key and self._store.has(order.key):
            return
        work = self._staging / f"{order.key}.{found}"
        for earlier in set(self._staging.glob(f"{order.key}.*")) - {work}:
            shutil.rmtree(earlier)
        try:
            ledger = self._fill(order, files, work, errand)
            unproven = any(origin.location and not origin.checksum for origin in files.values())
            if unproven and order.id_of(self._look(order, artifact_spec, errand)) != found:
                raise changing(order.name)
        except SourceError as error:
            if error.spoils:
                shutil.rmtree(work, ignore_errors=True)
            raise
        errand.check()
        (work / "journal").unlink(missing_ok=True)
        self._store.add(order.key, work / "files", ledger, drifted=found != order.key)
        shutil.rmtree(work)

    def _choose(self, order: Order, errand: Errand) -> tuple[ArtifactSpec, FileTree]:
        """Revisions that share a part may reach it with other keys or claims, of which this pod has some."""
        changed, errors = [], []
        for artifact_spec in order.artifact_specs:
            try:
                files = self._look(order, artifact_spec, errand)
            except SourceError as error:
                errors.append(error)
                continue
            if order.id_of(files) == order.key:
                return artifact_spec, files
            if any(files) or order.artifact.folder == SHARED:
                changed.append(artifact_spec)
        if changed:
            return changed[0], self._look(order, changed[0], errand)
        gone = NotFoundError(f"{order.name} is gone from its source. Put it back.")
        raise min(errors, key=lambda error: error.permanent, default=gone)

    def _look(self, order: Order, artifact_spec: ArtifactSpec, errand: Errand) -> FileTree:
        listings = {location.key: self._sources.listing(location, errand) for location in artifact_spec.files.values()}
        if artifact_spec.source and artifact_spec.source.key not in listings:
            listings[artifact_spec.source.key] = self._sources.listing(
                artifact_spec.source, errand, order.artifact.folder
            )
        return artifact_files(assemble(artifact_spec, listings, order.texts), order.artifact.folder)

    def _fill(self, order: Order, tree: FileTree, work: Path, errand: Errand) -> ArtifactIndex:
        top, sources = work / "files", self._sources
        files = {path: origin for path, origin in tree.items() if path and not path.endswith("/")}
        for folder in {top / path for path in tree.keys() - files.keys()} | {(top / p).parent for p in files} | {top}:
            folder.mkdir(parents=True, exist_ok=True)

        on_claim = {path: sources.checked_on_claim(o, errand) for path, o in files.items() if sources.is_on_claim(o)}
        linked = {path: file for path, file in on_claim.items() if not _is_copied(order, path, files[path])}
        for path, file in linked.items():
            (top / path).unlink(missing_ok=True)
            (top / path).symlink_to(file)

        own = {path: origin for path, origin in files.items() if path not in linked}
        self._write(order, {top / path: origin for path, origin in own.items()}, work / "journal", errand)
        return ArtifactIndex(
            files={origin.identity: path for path, origin in own.items() if origin.location},
            links={str(file): item_of(file) for file in linked.values()},
        )

    def _write(self, order: Order, files: Mapping[Path, SourceFile], journal: Path, errand: Errand) -> None:
        held = self._store.files() if any(origin.location for origin in files.values()) else {}
        copies, downloads = {}, {}
        for target, origin in files.items():
            if origin.location and (source := held.get(origin.identity) or self._sources.on_disk(origin, errand)):
                copies[target] = source
            elif origin.location:
                downloads[target] = origin
        self._room.reserve(order.name, {target: origin.size for target, origin in files.items()})
        for target, origin in files.items():
            target.chmod(0o755)  # stores keep no modes, and a model may bring programs of its own
            if origin.location is None:
                target.write_bytes(order.texts[origin.path].encode())
        self._sources.download(order.name, downloads, journal, errand)

        done, total = 0, sum(files[target].size for target in copies)
        watch = partial(errand.advance, f"copying {order.name}", total)
        for target, source in copies.items():
            with source.open("rb") as reader, target.open("r+b") as writer:
                while chunk := reader.read(CHUNK):
                    watch(done := done + writer.write(chunk))

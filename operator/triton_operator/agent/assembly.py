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
from triton_operator.agent.store import Ledger, Store
from triton_operator.protocol.contents import SHARED, Origin, Recipe, Tree, assemble, part_id, part_of
from triton_operator.protocol.manifest import Part

CHUNK = 4 * 2**20
LARGEST_LABELS = 4 * 2**20


@dataclass(frozen=True)
class Order:
    key: str
    part: Part
    recipes: Sequence[Recipe]  # each should give the same files
    texts: Mapping[str, str]

    @property
    def name(self) -> str:
        model, folder = self.part.model, self.part.folder
        return f"the shared files of {model}" if folder == SHARED else f"version {folder} of {model}"

    def id_of(self, files: Tree) -> str:
        return part_id(self.part.model, self.part.folder, files)


def _is_copied(order: Order, path: str, origin: Origin) -> bool:
    """From a claim. Triton refuses labels and libraries that are links, and going back needs the old code."""
    return path.endswith((".py", ".so")) or (order.part.folder == SHARED and origin.size <= LARGEST_LABELS)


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
        recipe, files = self._choose(order, errand)
        found = order.id_of(files)
        if found != order.key and self._store.has(order.key):
            return
        work = self._staging / f"{order.key}.{found}"
        for earlier in set(self._staging.glob(f"{order.key}.*")) - {work}:
            shutil.rmtree(earlier)
        try:
            ledger = self._fill(order, files, work, errand)
            unproven = any(origin.place and not origin.checksum for origin in files.values())
            if unproven and order.id_of(self._look(order, recipe, errand)) != found:
                raise changing(order.name)
        except SourceError as error:
            if error.spoils:
                shutil.rmtree(work, ignore_errors=True)
            raise
        errand.check()
        (work / "journal").unlink(missing_ok=True)
        self._store.add(order.key, work / "files", ledger, drifted=found != order.key)
        shutil.rmtree(work)

    def _choose(self, order: Order, errand: Errand) -> tuple[Recipe, Tree]:
        """Revisions that share a part may reach it with other keys or claims, of which this pod has some."""
        changed, errors = [], []
        for recipe in order.recipes:
            try:
                files = self._look(order, recipe, errand)
            except SourceError as error:
                errors.append(error)
                continue
            if order.id_of(files) == order.key:
                return recipe, files
            if any(files) or order.part.folder == SHARED:
                changed.append(recipe)
        if changed:
            return changed[0], self._look(order, changed[0], errand)
        gone = NotFoundError(f"{order.name} is gone from its source. Put it back.")
        raise min(errors, key=lambda error: error.lasting, default=gone)

    def _look(self, order: Order, recipe: Recipe, errand: Errand) -> Tree:
        listings = {place.key: self._sources.listing(place, errand) for place in recipe.files.values()}
        if recipe.source and recipe.source.key not in listings:
            listings[recipe.source.key] = self._sources.listing(recipe.source, errand, order.part.folder)
        return part_of(assemble(recipe, listings, order.texts), order.part.folder)

    def _fill(self, order: Order, tree: Tree, work: Path, errand: Errand) -> Ledger:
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
        return Ledger(
            files={origin.identity: path for path, origin in own.items() if origin.place},
            links={str(file): item_of(file) for file in linked.values()},
        )

    def _write(self, order: Order, files: Mapping[Path, Origin], journal: Path, errand: Errand) -> None:
        held = self._store.files() if any(origin.place for origin in files.values()) else {}
        copies, downloads = {}, {}
        for target, origin in files.items():
            if origin.place and (source := held.get(origin.identity) or self._sources.on_disk(origin, errand)):
                copies[target] = source
            elif origin.place:
                downloads[target] = origin
        self._room.reserve(order.name, {target: origin.size for target, origin in files.items()})
        for target, origin in files.items():
            target.chmod(0o755)  # stores keep no modes, and a model may bring programs of its own
            if origin.place is None:
                target.write_bytes(order.texts[origin.path].encode())
        self._sources.download(order.name, downloads, journal, errand)

        done, total = 0, sum(files[target].size for target in copies)
        watch = partial(errand.advance, f"copying {order.name}", total)
        for target, source in copies.items():
            with source.open("rb") as reader, target.open("r+b") as writer:
                while chunk := reader.read(CHUNK):
                    watch(done := done + writer.write(chunk))

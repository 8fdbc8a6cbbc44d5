"""The layers of oci:// sources on the pod's disk, so that a new version downloads only the layers that changed.

An artifact's file is listed from the manifest, and downloaded like any store's. Any other layer must be unpacked to be
listed. Its index, and the small files that a listing reads, then stay for as long as a revision has that layer.
"""

import json
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from triton_operator.agent.cache_listings import PackedFile
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.errors import SourceError
from triton_operator.agent.normalize import FOLDER, FileInfo, FileMap, ListingBudget, is_version
from triton_operator.agent.remote.archives import blob_path
from triton_operator.agent.remote.base import RawListing
from triton_operator.agent.remote.oci_layers import LayerIndex, as_model, index_of_file, path_of, stack, unpack_layer
from triton_operator.agent.remote.worker import WorkerClient
from triton_operator.agent.store import write_durably
from triton_operator.api.uris import Uri
from triton_operator.protocol.contents import SourceFile, is_read_for_listing
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.paths import implied_folders
from triton_operator.registry.manifests import Layer, LayerKind

if TYPE_CHECKING:
    from triton_operator.agent.sources import FetchTask

Download = Callable[[str, Mapping[Path, SourceFile], Path, "FetchTask"], None]
Restore = Callable[[PackedFile, "FetchTask"], None]


class LayerCache:
    """The manifests that were listed, the indexes of their layers, and files by their checksums."""

    def __init__(
        self, root: Path, disk: DiskBudget, worker: WorkerClient, download: Download, restore: Restore
    ) -> None:
        self._root, self._disk, self._worker, self._download = root, disk, worker, download
        self._files, self._staging, self._restore = root / "files", root / "staging", restore
        self._listed: dict[str, RawListing] = {}  # This has the last listing of each location, by its key.
        self._pruned_to: object = None

    def list_files(self, location: SourceLocation, found: RawListing, only: str | None, task: "FetchTask") -> FileMap:
        """With `only`, the folders of other versions are not downloaded."""
        uri, layers, location = location.parsed, found.layers, location.replace(commit=found.commit)
        self._listed[location.key], self._pruned_to = found, None
        self._files.mkdir(parents=True, exist_ok=True)
        if self._layers(found.commit) != layers:
            write_durably(self._root / f"{found.commit}.json", json.dumps(layers))
        skipped = _other_folders(uri, layers, only)
        indexes = self._indexes(location, [layer for layer in layers if layer not in skipped], task)
        targets, folders = {path for index in indexes.values() for path in index.links.values()}, {*skipped.values()}
        if _with_parents(targets) & folders or _with_parents(folders) & targets:  # A link needs a skipped folder.
            indexes = self._indexes(location, layers, task)
        in_order = (indexes.get(layer) or LayerIndex({f"{skipped[layer]}/": FOLDER}, {}, []) for layer in layers)
        files = stack(uri, in_order, is_image=any(layer.kind is LayerKind.IMAGE for layer in layers))
        return as_model(files) if location.unpack else files

    def local_path(self, file: SourceFile, task: "FetchTask") -> Path | None:
        """Return where a listed file is, after unpacking its layer again, or None if it is a blob of its own."""
        if not (file.location and (listed := self._listed.get(file.location.key))):
            return None
        if (path := blob_path(self._files, info := FileInfo(file.size, file.file_version))).exists():
            return path
        for layer in listed.layers:
            if layer.kind is not LayerKind.FILE and (index := self._index(layer)) and info in index.files.values():
                self._unpack(file.location.replace(commit=listed.commit), [layer], task)
                return path
        return None

    def add(self, file: SourceFile, verified: Path) -> Path:
        """Take a small file that a listing has read, so that neither the fetch nor a later listing downloads it."""
        return verified.rename(blob_path(self._files, FileInfo(file.size, file.file_version)))

    def prune(self, locations: Collection[SourceLocation]) -> None:
        """Keep what is needed to list these locations. Call this when nothing is left to fetch.

        A manifest that was listed and is not pinned yet keeps all its files, since its rollout is about to need them.
        """
        keys, pinned = {each.key for each in locations}, {each.commit for each in locations if each.commit}
        if not self._root.exists() or self._pruned_to == (keys, pinned):
            return
        self._listed = {key: listed for key, listed in self._listed.items() if key in keys}
        keep = {self._files}
        for digest in pinned | {listed.commit for listed in self._listed.values()}:
            keep.add(self._root / f"{digest}.json")
            for layer in self._layers(digest):
                keep.add(self._index_path(layer))
                index = self._index(layer) or LayerIndex({layer.title: FileInfo(layer.size, layer.digest)}, {}, [])
                for path, info in index.files.items():
                    if digest not in pinned or is_read_for_listing(path.rpartition("/")[2], info.size):
                        keep.add(blob_path(self._files, info))
        shutil.rmtree(self._staging, ignore_errors=True)
        for file in {*self._root.iterdir(), *self._files.glob("*")} - keep:
            file.unlink()
        self._pruned_to = keys, pinned

    def _layers(self, digest: str) -> tuple[Layer, ...]:
        with suppress(FileNotFoundError, ValueError):
            stored = json.loads((self._root / f"{digest}.json").read_text())
            return tuple(Layer(blob, size, LayerKind(kind), title) for blob, size, kind, title in stored)
        return ()

    def _index_path(self, layer: Layer) -> Path:
        return self._root / f"{layer.digest}.{layer.kind}.json"

    def _index(self, layer: Layer) -> LayerIndex | None:
        """Return None if the layer has to be unpacked, which also repairs a damaged index."""
        with suppress(FileNotFoundError, ValueError):
            files, links, removed = json.loads(self._index_path(layer).read_text())
            return LayerIndex({path: FileInfo(*info) for path, info in files.items()}, links, removed)
        return None

    def _indexes(self, location: SourceLocation, layers: Sequence[Layer], task: "FetchTask") -> dict[Layer, LayerIndex]:
        def index(layer: Layer) -> LayerIndex | None:
            return index_of_file(location.parsed, layer) if layer.kind is LayerKind.FILE else self._index(layer)

        for layer in (layer for layer in layers if index(layer) is None):
            file = SourceFile(location, layer.title, layer.size, f"{layer.digest}.{layer.kind}")
            self._restore(PackedFile(file, self._index_path(layer), self._files), task)
        self._unpack(location, [layer for layer in dict.fromkeys(layers) if index(layer) is None], task)
        indexes, budget = {}, ListingBudget(f"{location.uri}, in all its layers together,", sources=2)
        for layer in layers:
            if found := index(layer):
                indexes[layer] = found
                for path in (*found.files, *found.links, *found.removed):
                    budget.spend(path + found.links.get(path, ""))
        return indexes

    def _unpack(self, location: SourceLocation, layers: Sequence[Layer], task: "FetchTask") -> None:
        if not layers:
            return
        blobs, folder = {self._staging / layer.digest: layer for layer in layers}, self._staging / "files"
        files = {blob: SourceFile(location, layer.title, layer.size, layer.digest) for blob, layer in blobs.items()}
        try:
            self._disk.reserve(location.uri, {blob: layer.size for blob, layer in blobs.items()})
            self._download(f"the layers of {location.uri}", files, self._staging / "journal", task)
            (self._staging / "journal").unlink(missing_ok=True)
            folder.mkdir(exist_ok=True)
            for blob, layer in blobs.items():
                what = f"layer {layer.digest[:19]} of {location.uri}"
                self._disk.make_room(2 * layer.size)
                report, budget = partial(task.report, f"unpacking {what}", 0), self._disk.for_unpacking()
                index = self._worker.run(report, unpack_layer, blob, layer, what, folder, budget)
                for file in folder.iterdir():
                    file.rename(self._files / file.name)
                write_durably(self._index_path(layer), json.dumps(index))
                blob.unlink()
        except SourceError as error:
            if not error.resumable:
                shutil.rmtree(self._staging, ignore_errors=True)
            raise


def _with_parents(paths: set[str]) -> set[str]:
    return paths | {folder.removesuffix("/") for folder in implied_folders(paths)}


def _overlap(one: str, other: str) -> bool:
    """Whether one path is the other, or is inside it."""
    return not (one and other) or f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _other_folders(uri: Uri, layers: Sequence[Layer], only: str | None) -> dict[Layer, str]:
    """The folders, with their paths, that are outside the URI's path or belong to another version."""
    paths = {layer: path_of(uri, layer) for layer in layers if layer.kind is not LayerKind.IMAGE}
    may_be_wrapped = not uri.path and len({path.partition("/")[0] for path in paths.values()}) == 1

    def is_other(path: str) -> bool:
        top = path[len(uri.path) :].lstrip("/").partition("/")[0]
        is_other_version = only not in (None, top) and is_version(top) and not may_be_wrapped
        return is_other_version or not _overlap(path, uri.path)

    return {layer: path for layer, path in paths.items() if layer.kind is LayerKind.FOLDER and is_other(path)}

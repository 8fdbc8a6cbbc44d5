"""Unpack a registry's layers, and stack them into a listing. As with archives, no name is ever used on the disk."""

import gzip
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from triton_operator.agent import normalize
from triton_operator.agent.errors import SourceNotFoundError, SourceUnreadableError
from triton_operator.agent.normalize import FOLDER, FileInfo, FileMap
from triton_operator.agent.remote import archives
from triton_operator.agent.remote.base import ByteCounter
from triton_operator.api.uris import ARCHIVES, Uri
from triton_operator.protocol.paths import implied_folders
from triton_operator.registry.manifests import Layer, LayerKind

MODELS = "models"  # KServe's modelcars have their files in this folder.
WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"
MAX_ZSTD_WINDOW = 64 * 2**20


class LayerIndex(NamedTuple):
    """What a layer adds to those below it, and what it takes from them."""

    files: FileMap
    links: dict[str, str]  # The targets are relative to the root.
    removed: list[str]  # With a slash at its end, a path stands for only what is inside it.


def unpack_layer(
    blob: Path, layer: Layer, what: str, folder: Path, budget: archives.UnpackBudget, counter: ByteCounter
) -> LayerIndex:
    """Write the layer's files into `folder`, under their checksums. Of an image, only /models is looked at."""
    index, listing = LayerIndex({}, {}, []), normalize.ListingBudget(what)
    is_image, limit = layer.kind is LayerKind.IMAGE, archives.size_limit(layer.size)
    with archives.archive_errors(what, "tar, tar.gz or tar.zst", "Push it again"), _open_layer(blob) as archive:
        for info in archives.tar_infos(archive):
            counter.add(info.offset_data - info.offset)
            archives.check_size(what, counter.done + info.size, limit)
            if is_image and not _concerns_models(info.name):
                counter.add(info.size)
                continue
            listing.spend(info.name + info.linkname)
            path = archives.member_path(what, info.name.lstrip("/") if is_image else info.name)
            if is_image and (removed := _removed_by(path)) is not None:
                index.removed.append(removed)
            elif info.isfile() and path:
                budget.spend(what, folder, info.size)
                index.files[path] = archives.write_blob(partial(archive.extractfile, info), info.size, folder, counter)
                index.links.pop(path, None)
            elif path:
                _add_without_data(index, what, path, info, is_image=is_image)
    return index


@contextmanager
def _open_layer(blob: Path) -> Iterator[Any]:
    """This goes by the first bytes, because tools disagree about media types."""
    import zstandard  # The agent's own process imports this module too.

    with blob.open("rb") as file:
        plain: Any = file
        magic = file.read(4)
        file.seek(0)
        if magic.startswith(b"\x1f\x8b"):
            plain = gzip.GzipFile(fileobj=file)
        elif magic == zstandard.FRAME_HEADER:
            decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_ZSTD_WINDOW)
            plain = decompressor.stream_reader(file, read_across_frames=True)
        try:
            with plain, archives.open_tar(plain) as archive:
                yield archive
        except zstandard.ZstdError as error:
            raise tarfile.ReadError(error) from None


def _concerns_models(name: str) -> bool:
    top = next((each for each in name.split("/") if each not in ("", ".")), "")
    return top in (MODELS, WHITEOUT + MODELS, OPAQUE)


def _removed_by(path: str) -> str | None:
    folder, slash, name = path.rpartition("/")
    if not name.startswith(WHITEOUT):
        return None
    return folder + slash + ("" if name == OPAQUE else name.removeprefix(WHITEOUT))


def _add_without_data(index: LayerIndex, what: str, path: str, info: tarfile.TarInfo, *, is_image: bool) -> None:
    if info.isdir():
        index.files[f"{path}/"] = FOLDER
    elif info.issym() or info.islnk():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path) if info.issym() else "", info.linkname))
        target = target.lstrip("/") if is_image else target
        if info.islnk() and target in index.files:  # It keeps these bytes when a later layer replaces its target.
            index.files[path] = index.files[target]
        else:
            index.links[path] = target
            index.files.pop(path, None)
    else:
        raise SourceUnreadableError(f"{what}: {path[:200]!r} is not a file, folder or link. Remove it.")


def path_of(uri: Uri, layer: Layer) -> str:
    """The path of an artifact's file or folder. It is empty for the folder of `oras push REFERENCE .`."""
    if layer.title.startswith(("/", "../")):
        fix = "Push it again from a folder that has the model in it, with relative paths"
        raise SourceUnreadableError(f"{uri}: the path {layer.title[:200]!r} leads out of the folder. {fix}.")
    return archives.member_path(str(uri), layer.title)


def index_of_file(uri: Uri, layer: Layer) -> LayerIndex:
    return LayerIndex({path_of(uri, layer): FileInfo(layer.size, layer.digest)}, {}, [])


def stack(uri: Uri, indexes: Iterable[LayerIndex], *, is_image: bool) -> FileMap:
    """The files at the URI, with each link replaced by what it leads to. The lowest layer comes first."""
    what, budget = str(uri), normalize.ListingBudget(uri)
    files: FileMap = {}
    links: dict[str, str] = {}
    for index in indexes:
        if is_image:
            _remove_what_is_hidden(files, links, index)
        for path in (*index.files, *index.links):
            if path not in files:
                budget.spend(path + index.links.get(path, ""))
        files |= index.files
        links |= {path: to for path, to in index.links.items() if not any(map(normalize.is_ignored, path.split("/")))}
    root = f"{MODELS}/" if is_image else ""
    for path, target in links.items():
        if target.startswith(("/", "../")) or target == ".." or not f"{target}/".startswith(root):
            raise SourceUnreadableError(f"{what}: the link {path} leads out of the folder. Pack the file itself.")
    files = normalize.normalize(what, archives.resolve_links(what, files, links).items())
    if is_image and not (files := _inside(files, root)):
        raise SourceUnreadableError(f"{what} is an image with nothing in /{MODELS}. Copy the model's folder there.")
    if not uri.path:
        return files
    if found := {"": files[uri.path]} if uri.path in files else _inside(files, f"{uri.path}/"):
        return found
    raise SourceNotFoundError(f"{what} does not exist: there is no {uri.path} in it. Fix the URI.")


def as_model(files: FileMap) -> FileMap:
    """Remove the folders around a model, which `oras push REFERENCE models/ranker` records. A lone archive is kept."""
    leaves = files.keys() - implied_folders(path.removesuffix("/") for path in files)
    if len(leaves) == 1 and (name := min(leaves)).lower().endswith(ARCHIVES):
        return {"": files[name]}
    common = posixpath.commonpath([posixpath.dirname(path) for path in leaves] or [""])
    wrappers = [f"{name}/" for name in takewhile(lambda name: not normalize.is_version(name), common.split("/"))]
    wrapped = _inside(files, "".join(wrappers[:-1]))
    return files if (model := normalize.strip_wrapper(wrapped)) is wrapped else model


def _inside(files: FileMap, folder: str) -> FileMap:
    return {path[len(folder) :]: info for path, info in files.items() if path.startswith(folder) and path != folder}


def _remove_what_is_hidden(files: FileMap, links: dict[str, str], above: LayerIndex) -> None:
    """A whiteout, a file or a link hides whatever was at its path. A folder hides only a file or a link."""
    entries = [*above.files, *above.links]
    hidden = {*above.removed, *(path for path in entries if not path.endswith("/"))}
    emptied = {path if path.endswith("/") or not path else f"{path}/" for path in hidden}
    hidden |= {folder[:-1] for folder in implied_folders(entries)}
    for lower in (files, links):
        for path in list(lower):
            if path in hidden or not emptied.isdisjoint(["", *implied_folders([path])]):
                del lower[path]

"""Turn a folder into layers. Each file is one, so that a change of one file uploads and downloads only that file.

A manifest has a size limit, and each layer costs requests. So where a folder has many small files, they share a layer.
"""

import gzip
import hashlib
import re
import tarfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile

from triton_operator.agent import normalize
from triton_operator.agent.errors import SourceError
from triton_operator.cli import files
from triton_operator.cli.output import CommandError
from triton_operator.protocol.paths import implied_folders
from triton_operator.registry.manifests import Layer, LayerKind

SMALL_FILE_SIZE = 2**20
MAX_SMALL_FILES = 100  # in a folder and its subfolders, before they are packed

_IN_A_MODEL = re.compile(r"([^/]+/)?(config\.pbtxt$|[0-9]+/)")


def list_files(folder: Path, *, force: bool) -> dict[str, int]:
    """The sizes of the files and the empty folders, by path. What an agent would refuse is refused here."""
    if (tree := files.list_tree(folder)) is None:
        raise CommandError(f"{folder} has more than {files.MAX_ENTRIES} files. Name a model's folder.")
    for parent in ("", *(path for path in tree if path.endswith("/"))):
        for child in (folder / parent).iterdir():
            if not (files.is_litter(child.name) or {parent + child.name, f"{parent}{child.name}/"} & tree.keys()):
                raise CommandError(f"{child} is a broken or circular link, a pipe or a device. Remove it.")
    filled = set(implied_folders(path.removesuffix("/") for path in tree))
    sizes = {path: size for path, size in tree.items() if path not in filled}
    try:
        normalize.normalize(folder, ((path, normalize.FileInfo(size, "")) for path, size in sizes.items()))
    except SourceError as error:
        raise CommandError(str(error)) from None
    if not sizes:
        raise CommandError(f"{folder} is empty. Name a model's folder.")
    if not (force or any(map(_IN_A_MODEL.match, sizes))):
        cause = "has no config.pbtxt and no version folder, such as 1/, and neither has any folder in it"
        raise CommandError(f"{folder} {cause}. Name a model's folder, or pass --force to push it for use in `files`.")
    return sizes


def plan(sizes: Mapping[str, int]) -> dict[str, list[str]]:
    """The paths in each layer, by its title. A folder's title ends in a slash, and oras can extract it over others."""
    layers = {path: [path] for path, size in sizes.items() if size >= SMALL_FILE_SIZE}
    small: dict[str, list[str]] = defaultdict(list)
    for path in sizes.keys() - layers.keys():
        small[_parent(path)].append(path)
    for folder in sorted(implied_folders(sizes), reverse=True):  # Each comes before the folder that it is in.
        if len(paths := small.pop(folder, [])) > MAX_SMALL_FILES:
            layers[folder] = sorted(paths)
        else:
            small[_parent(folder)] += paths
    return dict(sorted((layers | {path: [path] for path in small[""]}).items()))


def _parent(path: str) -> str:
    return path[: path.removesuffix("/").rfind("/") + 1]


def build(folder: Path, title: str, paths: Collection[str], scratch: Path) -> tuple[Layer, Path]:
    """Return the layer, and the file that has its bytes."""
    kind = LayerKind.FOLDER if title.endswith("/") else LayerKind.FILE
    blob = _pack(folder, title, paths, scratch) if kind is LayerKind.FOLDER else folder / title
    with blob.open("rb") as reader:
        digest = hashlib.file_digest(reader, "sha256").hexdigest()
        return Layer(f"sha256:{digest}", reader.tell(), kind, title.removesuffix("/")), blob


def _pack(folder: Path, title: str, paths: Collection[str], scratch: Path) -> Path:
    """It has no times, owners or modes of this machine, so that the same files give the same bytes."""
    entries = sorted(path for path in {*paths, *implied_folders(paths)} if path.startswith(title))
    with (
        NamedTemporaryFile(dir=scratch, delete=False) as blob,
        gzip.GzipFile("", "wb", 6, blob, mtime=0) as plain,
        tarfile.open(fileobj=plain, mode="w", encoding="utf-8") as archive,
    ):
        for path in entries:
            info = tarfile.TarInfo(path)
            info.mode = 0o755
            if path.endswith("/"):
                info.type = tarfile.DIRTYPE
                archive.addfile(info)
                continue
            info.size = (folder / path).stat().st_size
            with (folder / path).open("rb") as reader:
                archive.addfile(info, reader)
    return Path(blob.name)

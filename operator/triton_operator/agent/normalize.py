"""Turn the raw entries of a store, a PVC or an archive into a listing that is safe to write to a disk."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from triton_operator.agent.errors import SourceTooLargeError, SourceUnreadableError
from triton_operator.protocol.paths import implied_folders, is_too_long

# These bound the agent's memory, which benchmarks/agent_memory.py measures.
MAX_ENTRIES = 50_000
MAX_PATHS_SIZE = 8 * 2**20
MEMORY_PER_SOURCE = 256 * 2**20  # The agent's limit must have this much for each source of the largest size.

_FIX = "Point each URI at one model's folder, and pack a Python environment as one file"
# A name that is added here changes the ids of artifacts that are already pinned, unless a source with it was refused.
_IGNORED = (
    r"Icon\r|__pycache__|lost\+found|\.ipynb_checkpoints|\.git|\.DS_Store|__MACOSX|\._.*|Thumbs\.db|.*_\$folder\$"
)


class FileInfo(NamedTuple):
    """A file's size and version. It is like ListedFile, but the worker process can use it without pydantic."""

    size: int
    file_version: str


FOLDER = FileInfo(0, "")
FileMap = dict[str, FileInfo]  # A source that is a single file has the path "", and a folder's path ends in a slash.


def is_ignored(name: str) -> bool:
    return bool(re.fullmatch(_IGNORED, name))


def is_version(name: str) -> bool:
    return bool(re.fullmatch("0|[1-9][0-9]*", name))


def check_count(what: object, count: int) -> None:
    if count > MAX_ENTRIES:
        raise SourceTooLargeError(f"{what} has more than {MAX_ENTRIES} files. {_FIX}.")


class ListingBudget:
    """The entries that a listing may still get, and the memory that their paths may take."""

    def __init__(self, what: object, sources: int = 1, fix: str = _FIX) -> None:
        self._what, self._max_entries, self._max_size = what, sources * MAX_ENTRIES, sources * MAX_PATHS_SIZE
        self._entries, self._size, self._fix = 0, 0, fix

    def spend(self, text: str, entries: int = 1) -> None:
        """Python may take four bytes for every character of a text that is not ASCII."""
        self._entries += entries
        self._size += len(text) * (1 if text.isascii() else 4)
        if self._entries > self._max_entries:
            raise SourceTooLargeError(f"{self._what} has more than {self._max_entries} files. {self._fix}.")
        if self._size > self._max_size:
            raise SourceTooLargeError(
                f"{self._what} has more than {self._max_size // 2**20} MiB of paths. {self._fix}."
            )


def check_path(what: object, path: str) -> None:
    names = path.removesuffix("/").split("/")
    if {"", ".", ".."} & set(names):
        raise SourceUnreadableError(f"{what}: the path {path[:200]!r} leads out of the folder. Rename it.")
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", path):
        raise SourceUnreadableError(f"{what}: the name {path[:200]!a} has unprintable characters. Rename it.")
    if is_too_long(path):
        raise SourceUnreadableError(f"{what}: the path {path[:200]!r}... is too long for a file system. Shorten it.")


def normalize(what: object, entries: Iterable[tuple[str, FileInfo]]) -> FileMap:
    """Check every path, drop the files that tools leave behind, and turn folder markers into folders."""
    files: FileMap = {}
    budget = ListingBudget(what)
    for path, info in entries:
        budget.spend(path)
        if not any(map(is_ignored, path.split("/"))):
            check_path(what, path)
            files[path] = info
    folders = _folders(what, files)
    for path, info in list(files.items()):
        # Object stores and their consoles mark a folder with an object of zero bytes, or of one.
        if (info.size <= 1 and f"{path}/" in folders) or (info.size == 0 and is_version(path)):
            del files[path]
            files[f"{path}/"] = FOLDER
        elif f"{path}/" in folders:
            raise SourceUnreadableError(f"{what}: {path} is both a file and a folder. Remove one of them.")
    return files


def _folders(what: object, files: FileMap) -> set[str]:
    """Return the folders that the paths imply. They have a budget of their own, as one path can imply hundreds."""
    folders, budget = set[str](), ListingBudget(f"{what}, counting only folders,")
    for folder in implied_folders(files):
        budget.spend(folder)
        folders.add(folder)
    return folders


def strip_wrapper(files: FileMap) -> FileMap:
    """Remove the single top-level folder in which an archive may wrap a model."""
    tops = {path.partition("/")[0] for path in files}
    if len(tops) != 1:
        return files
    inside = {rest: info for path, info in files.items() if (rest := path.partition("/")[2])}
    looks_like_model = ["config.pbtxt" in inside, any(re.match("[0-9]+/", path) for path in inside)]
    return inside if (all(looks_like_model) if tops.pop().isdecimal() else any(looks_like_model)) else files

"""Make a folder's listing out of what a store or an archive holds. Pure."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from triton_operator.agent.errors import TooLargeError, UnreadableError

MOST_ENTRIES = 50_000
LONGEST_NAME = 255  # bytes, on every Linux file system
LONGEST_PATH = 1024

_LITTER = re.compile(
    r"__pycache__|lost\+found|\.ipynb_checkpoints|\.git|\.DS_Store|__MACOSX|\._.*|Thumbs\.db|.*_\$folder\$"
)


class Item(NamedTuple):
    size: int
    file_version: str


FOLDER = Item(0, "")
Items = dict[str, Item]  # a lone file has the path "", and a folder's path ends in a slash


def is_litter(name: str) -> bool:
    """What tools leave behind, and is no part of a model."""
    return bool(_LITTER.fullmatch(name))


def is_version(name: str) -> bool:
    return bool(re.fullmatch("0|[1-9][0-9]*", name))


def too_many(what: object) -> TooLargeError:
    return TooLargeError(f"{what} holds over {MOST_ENTRIES} files. Point it at one model's folder.")


def check_path(what: object, path: str) -> None:
    names = path.removesuffix("/").split("/")
    if {"", ".", ".."} & set(names):
        raise UnreadableError(f"{what}: the path {path[:200]!r} leads out of the folder. Rename it.")
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", path):
        raise UnreadableError(f"{what}: the name {path[:200]!a} is not text. Rename it.")
    if len(path.encode()) > LONGEST_PATH or any(len(name.encode()) > LONGEST_NAME for name in names):
        raise UnreadableError(f"{what}: the path {path[:200]!r}... is too long for a disk. Shorten it.")


def tidy(what: object, found: Iterable[tuple[str, Item]]) -> Items:
    items: Items = {}
    for count, (path, item) in enumerate(found, 1):
        if count > MOST_ENTRIES:
            raise too_many(what)
        if not any(map(is_litter, path.split("/"))):
            check_path(what, path)
            items[path] = item
    folders = {path[: end + 1] for path in items for end, char in enumerate(path) if char == "/"}
    for path, item in list(items.items()):
        # An object of no bytes, or one, is how stores and their consoles mark a folder.
        if (item.size <= 1 and f"{path}/" in folders) or (item.size == 0 and is_version(path)):
            del items[path]
            items[f"{path}/"] = FOLDER
        elif f"{path}/" in folders:
            raise UnreadableError(f"{what}: {path} is both a file and a folder. Remove one of them.")
    return items


def unwrapped(items: Mapping[str, Item]) -> Items:
    """Without the one folder in which an archive may wrap a model."""
    tops = {path.partition("/")[0] for path in items}
    if len(tops) != 1:
        return dict(items)
    (top,) = tops
    inside = {rest: item for path, item in items.items() if (rest := path.partition("/")[2])}
    signs = ["config.pbtxt" in inside, any(re.match("[0-9]+/", path) for path in inside)]
    return inside if (all(signs) if top.isdecimal() else any(signs)) else dict(items)

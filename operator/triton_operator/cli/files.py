"""Reads the user's files and folders within limits, because a path may be huge, endless, circular or unreadable."""

import os
import re
import stat
import sys
from pathlib import Path

from triton_operator.documents.diagnostics import MAX_FILE_SIZE, DocumentError

STDIN = Path("-")
MAX_ENTRIES = 100_000

_LITTER = re.compile(
    r"""\.DS_Store | \._.* | __MACOSX | \.AppleDouble | \.Spotlight-V100 | \.fseventsd | \.TemporaryItems | Icon\r
    | (?i: (eh)?thumbs\.db | desktop\.ini | \$RECYCLE\.BIN ) | System\ Volume\ Information | .*:Zone\.Identifier
    | lost\+found | \.Trash(es|-[0-9]+)? | \.directory | \.nfs[0-9a-f]{8,} | @eaDir | \.\.data | \.\.[0-9_.]+
    | \..*\.sw[a-p] | .*~ | \#.*\# | \.\#.* | ~\$.* | \.~lock\..* | .*\.(py|pbtxt|json|ya?ml)\.(bak|orig|rej)
    | __pycache__ | \.(git|hg|svn|idea|vscode|ipynb_checkpoints|mypy_cache|pytest_cache|ruff_cache)""",
    re.VERBOSE,
)


def is_litter(name: str) -> bool:
    """Whether a desktop, an editor or another tool has left this file or folder behind."""
    return bool(_LITTER.fullmatch(name))


def label(path: Path) -> str:
    return "<stdin>" if path == STDIN else str(path)


def read(path: Path) -> bytes:
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(MAX_FILE_SIZE + 1)
        else:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise _unreadable(path, error) from None
    if len(data) > MAX_FILE_SIZE:
        message = "the file is larger than 8 MiB, the limit for a config, a manifest or a request. Check the path."
        raise DocumentError(label(path), None, "too-large", message)
    return data


def list_folder(folder: Path) -> dict[str, os.stat_result]:
    """Returns the files and folders in it by name. Links are followed; broken ones and pipes are left out."""
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise _unreadable(folder, error) from None
    found = {}
    for child in children:
        try:
            status = child.stat()
        except PermissionError as error:
            raise _unreadable(child, error) from None
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
            found[child.name] = status
    return found


def list_tree(top: Path) -> dict[str, int] | None:
    """Returns each relative path's size, without litter, or None if there are too many. A folder's ends in a slash."""
    sizes: dict[str, int] = {}
    pending: list[tuple[str, frozenset[tuple[int, int]]]] = [
        ("", frozenset(map(_identity, [top, *top.resolve().parents])))
    ]
    while pending:
        prefix, ancestors = pending.pop()
        for name, status in list_folder(top / prefix).items():
            identity = status.st_dev, status.st_ino
            if is_litter(name):
                continue
            if stat.S_ISREG(status.st_mode):
                sizes[prefix + name] = status.st_size
            elif identity not in ancestors:
                sizes[f"{prefix}{name}/"] = 0
                pending.append((f"{prefix}{name}/", ancestors | {identity}))
        if len(sizes) > MAX_ENTRIES:
            return None
    return dict(sorted(sizes.items()))


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _unreadable(path: Path, error: OSError) -> DocumentError:
    message = f"it cannot be read: {error.strerror}. Check the path and its permissions."
    return DocumentError(label(path), None, "unreadable", message)

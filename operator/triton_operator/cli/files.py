"""Bounded reading of files and folders. A path may be huge, endless, circular or closed to us."""

import os
import stat
import sys
from pathlib import Path

from triton_operator.documents.diagnostics import MAX_FILE_SIZE, Diagnostic, DocumentError

STDIN = Path("-")
MAX_ENTRIES = 100_000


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
        raise _closed(path, error) from None
    if len(data) > MAX_FILE_SIZE:
        message = "the file is larger than 8 MiB, too much for a config or a manifest. Check the path."
        raise DocumentError(Diagnostic.error(label(path), None, "too-large", message))
    return data


def entries(folder: Path) -> dict[str, os.stat_result]:
    """The files and folders in a folder, by name. Links are followed; broken ones and pipes are left out."""
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise _closed(folder, error) from None
    found = {}
    for child in children:
        try:
            status = child.stat()
        except PermissionError as error:
            raise _closed(child, error) from None
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
            found[child.name] = status
    return found


def listing(top: Path) -> dict[str, int] | None:
    """Relative path -> size, with a slash after each folder. None if there are too many to list."""
    sizes: dict[str, int] = {}
    pending: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
    while pending:
        prefix, above = pending.pop()
        for name, status in entries(top / prefix).items():
            identity = status.st_dev, status.st_ino
            if stat.S_ISREG(status.st_mode):
                sizes[prefix + name] = status.st_size
            elif identity not in above:
                sizes[f"{prefix}{name}/"] = 0
                pending.append((f"{prefix}{name}/", above | {identity}))
        if len(sizes) > MAX_ENTRIES:
            return None
    return dict(sorted(sizes.items()))


def _closed(path: Path, error: OSError) -> DocumentError:
    message = f"it cannot be read: {error.strerror}. Check the path and its permissions."
    return DocumentError(Diagnostic.error(label(path), None, "unreadable", message))

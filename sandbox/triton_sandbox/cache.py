"""Folders in the cache that are filled once, by one process at a time.

An entry is named after a digest of its inputs, so a changed version makes a new folder and never disturbs pods that use
the old one. It is filled in place, because environments record their own path. It is used only once its marker file
exists, so an interrupted download starts again.
"""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from triton_sandbox.commands import report
from triton_sandbox.errors import PrerequisiteError
from triton_sandbox.folders import CACHE_VARIABLE, cache_folder


def entries_folder() -> Path:
    """The parent of every entry. Containers see it read-only."""
    return cache_folder() / "programs"


def entry(name: str, inputs: Iterable[str], fill: Callable[[Path], None]) -> Path:
    """Return the folder for these inputs, and call `fill` on it first if it is not complete."""
    folder = entries_folder() / f"{name}-{fingerprint(inputs)}"
    marker = folder / ".complete"
    if marker.exists():
        return folder
    with lock(folder.name):
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            for each in (folder.parent, folder):
                each.mkdir(exist_ok=True)
                each.chmod(0o755)
            fill(folder)
            marker.touch()
    return folder


def fingerprint(inputs: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]


@contextmanager
def lock(name: str) -> Iterator[None]:
    """Exclude other processes. The kernel releases the lock when its process dies, so no lock goes stale."""
    path = cache_folder() / "locks" / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("w")
    except OSError as error:
        raise PrerequisiteError(
            f"The cache folder {cache_folder()} cannot be written: {error.strerror}. "
            f"Set {CACHE_VARIABLE} to a folder of your own."
        ) from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report(f"waiting for another process that is working on {name}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield

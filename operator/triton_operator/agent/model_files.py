"""Opens a file below /models for the controller, and nothing else that the agent can read, such as a Secret."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO


def open_within(folder: Path, path: str, volumes: Iterable[Path]) -> BinaryIO | None:
    """`path` must stay in `folder`. It may be a link, as to a PVC, but only to a regular file on one of `volumes`.

    Others can write a PVC, so this asks the kernel what it has opened, and not where the path led a moment before.
    """
    if not (file := Path(os.path.normpath(folder / path))).is_relative_to(folder):
        return None
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would block.
    except (OSError, ValueError):
        return None
    opened = Path(f"/proc/self/fd/{descriptor}").readlink()
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and any(opened.is_relative_to(each.resolve()) for each in volumes):
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    return None

"""Paths in a model's folder, and the limits that both the spec and the sources must keep to."""

from collections.abc import Iterable, Iterator

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024


def is_too_long(path: str) -> bool:
    data = path.encode(errors="replace")
    return len(data) > MAX_PATH_BYTES or any(len(name) > MAX_NAME_BYTES for name in data.split(b"/"))


def implied_folders(paths: Iterable[str]) -> Iterator[str]:
    """Each folder that the paths are in, once, and with a slash at its end."""
    seen: set[str] = set()
    for path in paths:
        end = len(path)
        while (end := path.rfind("/", 0, end)) > 0 and (folder := path[: end + 1]) not in seen:
            seen.add(folder)
            yield folder

"""The limits on a file's path in a model's folder, which both the spec and the sources must keep to."""

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024


def is_too_long(path: str) -> bool:
    data = path.encode(errors="replace")
    return len(data) > MAX_PATH_BYTES or any(len(name) > MAX_NAME_BYTES for name in data.split(b"/"))

"""Read a mounted Secret. It is read for every use, so a rotated one needs no restart."""

from pathlib import Path

from triton_operator.agent.errors import ForbiddenError, NoCredentialsError


def read_secret(root: Path, name: str) -> dict[str, str]:
    """The kubelet swaps the `..data` link, so one target is one consistent view."""
    try:
        files = (root / name / "..data").resolve().iterdir()
        keys = {file.name: file.read_bytes().decode("utf-8-sig", "replace") for file in files}
    except PermissionError:
        raise ForbiddenError(f"Secret {name} cannot be read. Leave its volume's mode as it is.") from None
    except OSError:
        keys = {}
    if not keys:
        # Going on without it would use the pod's own identity, which is not what was asked for.
        raise NoCredentialsError(f"Secret {name} does not exist, or is empty. Create it. Trying again.")
    return keys

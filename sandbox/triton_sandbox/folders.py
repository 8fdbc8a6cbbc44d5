"""The only two folders on the host that the sandbox writes to.

Neither depends on where the checkout is, so that every clone shares one set of downloads.
"""

import os
from pathlib import Path

CACHE_VARIABLE = "TRITON_SANDBOX_CACHE"
STATE_VARIABLE = "TRITON_SANDBOX_STATE"


def cache_folder() -> Path:
    """Downloaded programs. They outlive the cluster."""
    return _folder(CACHE_VARIABLE, "XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    """The running cluster's keys, data and logs. `down` deletes it."""
    return _folder(STATE_VARIABLE, "XDG_STATE_HOME", ".local/state")


def _folder(variable: str, xdg_variable: str, under_home: str) -> Path:
    base = Path(os.environ.get(xdg_variable) or Path.home() / under_home)
    return Path(os.environ.get(variable) or base / "triton-sandbox").expanduser().resolve()

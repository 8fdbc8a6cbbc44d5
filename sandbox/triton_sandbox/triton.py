"""A real Triton without NVIDIA's image.

The nvidia-pytriton wheel contains a `tritonserver` (2.51) with the Python backend and the local response
cache, and needs no GPU. It pins an old numpy, so it gets an environment of its own.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_sandbox.commands import Command
from triton_sandbox.errors import SandboxError
from triton_sandbox.fetch import environments
from triton_sandbox.fetch.environments import PYTHON_VERSION, SITE_PACKAGES

REQUIREMENTS = Path(__file__).with_name("triton-requirements.txt")

# The oldest Triton that the operator supports, and one that is too old, each with the wheel that contains it.
OLD_WHEELS = {"2.42": "nvidia-pytriton==0.5.1", "2.49": "nvidia-pytriton==0.5.11"}

# Both are relative to the environment.
SERVER = f"{SITE_PACKAGES}/pytriton/tritonserver"
LIBPYTHON = "libpython"


def tritonserver_command(args: Sequence[str] = ()) -> Command:
    """The command that runs Triton on this machine with no cluster. The first call fetches it."""
    return command_in(environment(), args, os.environ)


def command_in(folder: Path, args: Sequence[str], env: Mapping[str, str]) -> Command:
    server = folder / SERVER
    # Triton takes the last of a repeated flag, so the caller's own win.
    defaults = [f"--backend-directory={server / 'backends'}", f"--cache-directory={server / 'caches'}"]
    # The backend's stub ignores PYTHONPATH: it adopts the environment of the first python3 on PATH.
    first = {"PATH": folder / "bin", "LD_LIBRARY_PATH": folder / LIBPYTHON}
    paths = {name: f"{path}:{env[name]}" if env.get(name) else str(path) for name, path in first.items()}
    return Command([str(server / "bin/tritonserver"), *defaults, *args], {**env, **paths})


def environment() -> Path:
    return environments.virtualenv("triton", REQUIREMENTS, _make_runnable)


def old_environment(version: str) -> Path:
    """An environment with only the server of an older Triton. Its models use the packages of `environment()`."""
    if version not in OLD_WHEELS:
        raise SandboxError(f"The sandbox has no old Triton {version}. Ask for {' or '.join(OLD_WHEELS)}.")
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as requirements:
        print(OLD_WHEELS[version], file=requirements, flush=True)
        return environments.virtualenv(f"triton-{version}", Path(requirements.name), _make_runnable)


def _make_runnable(folder: Path) -> None:
    server = folder / SERVER
    stub = "triton_python_backend_stub"
    shutil.copyfile(server / "python_backend_stubs" / PYTHON_VERSION / stub, server / "backends/python" / stub)
    # The interpreter's library gets a folder to itself: its neighbours would shadow the system's.
    (folder / LIBPYTHON).mkdir()
    library = environments.python() / f"lib/libpython{PYTHON_VERSION}.so.1.0"
    (folder / LIBPYTHON / library.name).symlink_to(os.path.relpath(library, folder / LIBPYTHON))
    for path in (server / "bin/tritonserver", server / "backends/python" / stub, folder / LIBPYTHON):
        path.chmod(0o755)

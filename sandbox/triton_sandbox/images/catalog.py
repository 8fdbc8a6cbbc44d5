"""Defines the contents of each image.

Every container has the host's /usr and the cache's programs mounted read-only under /host, so these
images are mostly links into there and take a moment to make. Other images keep their own /usr.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from triton_sandbox import cache, triton
from triton_sandbox.commands import run
from triton_sandbox.fetch import environments
from triton_sandbox.fetch.environments import SITE_PACKAGES
from triton_sandbox.folders import cache_folder
from triton_sandbox.images import pause
from triton_sandbox.images.archive import Folder, Image, Link, TarEntry
from triton_sandbox.source import OperatorSource

PAUSE_IMAGE = "localhost/pause:sandbox"
TRITON_IMAGE = "localhost/tritonserver:sandbox"
NEXT_TRITON_IMAGE = "localhost/tritonserver:sandbox-next"  # for tests of an image change
OPERATOR_REPOSITORY = "localhost/triton-operator"

PROGRAMS = "/host/programs"
VENV = "opt/venv"

SYSTEM: dict[str, TarEntry] = {
    "usr": Link("host/usr"),
    **{name: Link(f"usr/{name}") for name in ("bin", "sbin", "lib", "lib64")},
    "tmp": Folder(0o1777),
    "etc/passwd": b"root:x:0:0::/tmp:/bin/sh\n",  # as in the real image, no other user has a name
    "etc/group": b"root:x:0:\n",
}

OPERATOR_LAUNCHER = f"""\
#!/{VENV}/bin/python3
import sys
from triton_operator.__main__ import main
if __name__ == "__main__":
    sys.exit(main())
"""


def host_mounts() -> dict[str, Path]:
    """The host's folders that every container mounts, by mount point."""
    return {"/host/usr": Path("/usr"), PROGRAMS: cache.entries_folder()}


def fixed_images() -> dict[str, Image]:
    """The images that do not depend on the operator's code, by name."""
    server = _triton_image(triton.environment())
    return {
        PAUSE_IMAGE: Image({"pause": pause.executable()}, entrypoint=["/pause"]),
        TRITON_IMAGE: server,
        NEXT_TRITON_IMAGE: replace(server, env={**server.env, "TRITON_SANDBOX_EDITION": "next"}),
    }


def old_triton_image(version: str) -> tuple[str, Image]:
    """The name and the image of an older Triton."""
    return f"localhost/tritonserver:{version}", _triton_image(triton.old_environment(version))


def operator_image(source: OperatorSource) -> Image:
    """The operator's code as it is now, with the user and the entrypoint that the Dockerfile gives it."""
    dependencies = environments.virtualenv("operator", source.requirements)
    files = {
        **SYSTEM,
        **_virtualenv(dependencies),
        **_compiled(source.package),
        "etc/ssl/certs/ca-certificates.crt": Link(f"{_in_container(dependencies)}/{SITE_PACKAGES}/certifi/cacert.pem"),
        f"{VENV}/bin/triton-operator": OPERATOR_LAUNCHER.encode(),
    }
    # This kubelet evicts no pod under disk pressure, so the agent does not have to keep any of the disk free.
    env = {"PATH": f"/{VENV}/bin:/usr/bin", "PYTHONUNBUFFERED": "1", "KEEP_FREE_PERCENT": "0"}
    return Image(files, env, entrypoint=["triton-operator"], user="65532:65532")


def _triton_image(server: Path) -> Image:
    inside = _in_container(server)
    # Triton looks for backends and caches under /opt/tritonserver, where NVIDIA's image has them.
    parts = ("bin/tritonserver", "backends", "caches")
    links = {f"opt/tritonserver/{part}": Link(f"{inside}/{triton.SERVER}/{part}") for part in parts}
    env = {"PATH": f"/opt/tritonserver/bin:/{VENV}/bin:/usr/bin", "LD_LIBRARY_PATH": f"{inside}/{triton.LIBPYTHON}"}
    return Image({**SYSTEM, **_virtualenv(triton.environment()), **links}, env)


def _virtualenv(environment: Path) -> dict[str, TarEntry]:
    """A virtual environment that has the packages of one in the cache, whose own paths are the host's."""
    home = f"{_in_container(environments.python())}/bin"
    return {
        f"{VENV}/pyvenv.cfg": f"home = {home}\n".encode(),
        f"{VENV}/bin/python3": Link(f"{home}/python3"),
        f"{VENV}/bin/python": Link("python3"),
        f"{VENV}/{SITE_PACKAGES}/cache.pth": f"{_in_container(environment)}/{SITE_PACKAGES}\n".encode(),
    }


def _compiled(package: Path) -> dict[str, TarEntry]:
    """A package's files with their bytecode, which a pod with a read-only root cannot write itself."""
    installed = f"{VENV}/{SITE_PACKAGES}/{package.name}"
    with tempfile.TemporaryDirectory(prefix="image-", dir=cache_folder()) as scratch:
        copy = Path(scratch, package.name)
        shutil.copytree(package, copy, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        compileall = (environments.python() / "bin/python3", "-m", "compileall", "-q")
        # No timestamps, no scratch path and no random set order: the same code gives the same image.
        repeatable = ("--invalidation-mode=unchecked-hash", "-d", f"/{installed}")
        run(*compileall, *repeatable, copy, env={"PYTHONHASHSEED": "0"})
        files = (path for path in copy.rglob("*") if path.is_file())
        return {f"{installed}/{path.relative_to(copy)}": path.read_bytes() for path in files}


def _in_container(entry: Path) -> str:
    return f"{PROGRAMS}/{entry.name}"

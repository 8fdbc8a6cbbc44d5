"""Fetches containerd, nft and ip, which conda-forge does not have.

They come from the distribution, in the version it carries. The packages are only unpacked into the
cache, with apt's lists kept there too, so this needs no root and starts no service.
"""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

from triton_sandbox import cache
from triton_sandbox.commands import report, run
from triton_sandbox.errors import PrerequisiteError
from triton_sandbox.folders import cache_folder

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PACKAGE_OF = {"containerd": "containerd", "nft": "nftables", "ip": "iproute2"}

# The hooks of `apt-get update` tidy the system's own caches, which are not ours to touch.
APT_CONFIG = """\
Dir::State::Lists "{folder}/lists";
Dir::Cache "{folder}";
Debug::NoLocking "true";
APT::Install-Recommends "false";
APT::Update::Error-Mode "any";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def search_path() -> str:
    """A PATH that has all three programs on it, the system's own where it has them."""
    missing = [package for name, package in PACKAGE_OF.items() if not shutil.which(name, path=SYSTEM_PATH)]
    if not missing:
        return SYSTEM_PATH
    folder = unpacked(*missing)
    return f"{folder}/launchers:{folder}/usr/bin:{SYSTEM_PATH}"


def unpacked(*packages: str) -> Path:
    """A folder in the cache with the files of these packages."""
    if not shutil.which("apt-get"):
        raise PrerequisiteError(
            f"The sandbox needs {', '.join(packages)}, and there is no apt-get here to fetch packages with. "
            "Install them with this system's package manager."
        )
    release = Path("/etc/os-release").read_text()
    return cache.entry("debian", [release, *packages], lambda folder: _unpack(list(packages), folder))


def new_packages(simulation: str) -> list[str]:
    """What `apt-get install --simulate` would add. Upgrades, which show the old version, are left out."""
    return re.findall(r"^Inst (\S+) \(", simulation, re.MULTILINE)


def _unpack(packages: list[str], folder: Path) -> None:
    report(f"fetching {', '.join(packages)}")
    with tempfile.TemporaryDirectory(prefix="apt-", dir=cache_folder()) as name:
        scratch = Path(name)
        for part in ("lists", "archives"):
            (scratch / part / "partial").mkdir(parents=True)
        (scratch / "apt.conf").write_text(APT_CONFIG.format(folder=scratch))
        apt = ("apt-get", "--config-file", scratch / "apt.conf")
        run(*apt, "update")
        # containerd needs only runc, which is pinned elsewhere; the others need their libraries.
        linked = [package for package in packages if package != "containerd"]
        wanted = {*packages, *new_packages(run(*apt, "install", "--simulate", *linked))}
        run(*apt, "download", *sorted(wanted), cwd=scratch)
        for archive in scratch.glob("*.deb"):
            run("dpkg-deb", "--extract", archive, folder)
    _write_launchers(folder)


def _write_launchers(folder: Path) -> None:
    """Write scripts that run nft and ip with their unpacked libraries, which no other program should load."""
    libraries = shlex.quote(f"{folder}/usr/lib/x86_64-linux-gnu:{folder}/lib/x86_64-linux-gnu")
    folders = ":".join(f"{folder}/{part}" for part in ("usr/bin", "bin", "usr/sbin", "sbin"))
    (folder / "launchers").mkdir()
    for name in ("nft", "ip"):
        if program := shutil.which(name, path=folders):
            launcher = folder / "launchers" / name
            launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.quote(program)} "$@"\n')
            launcher.chmod(0o755)

"""Checks that the host can run the sandbox, before anything is downloaded or started."""

import os
import platform
import shutil
from pathlib import Path

from triton_sandbox.commands import run
from triton_sandbox.errors import PrerequisiteError, SandboxError
from triton_sandbox.folders import CACHE_VARIABLE, STATE_VARIABLE, cache_folder, state_folder
from triton_sandbox.node import ids
from triton_sandbox.node.isolation import REPLACED_FOLDERS


def check_prerequisites(*, ipv6: bool = False) -> None:
    """Raise PrerequisiteError unless a cluster can run here."""
    check_platform()
    check_programs()
    check_folder(cache_folder(), CACHE_VARIABLE)
    check_folder(state_folder(), STATE_VARIABLE)
    ids.id_maps()
    check_namespaces()
    if ipv6 and not Path("/proc/sys/net/ipv6").exists():
        raise PrerequisiteError(
            "This kernel has no IPv6, so it cannot run an IPv6 cluster. Boot it without the option ipv6.disable=1."
        )


def check_platform() -> None:
    found = f"{platform.system()} on {platform.machine()}"
    if found != "Linux on x86_64":
        raise PrerequisiteError(
            f"The sandbox's programs are built for Linux on x86_64, and this is {found}. "
            "Use a Linux virtual machine on x86_64."
        )


def check_programs() -> None:
    packages = {"unshare": "util-linux", "nsenter": "util-linux", "setsid": "util-linux", "mount": "mount"}
    if os.geteuid() != 0:
        packages |= {"newuidmap": "uidmap", "newgidmap": "uidmap"}
    missing = {name: package for name, package in packages.items() if not shutil.which(name)}
    if missing:
        raise PrerequisiteError(
            f"The sandbox cannot find {', '.join(missing)} on PATH. "
            f"On Debian and Ubuntu, run: sudo apt-get install {' '.join(sorted(set(missing.values())))}"
        )


def check_folder(folder: Path, variable: str) -> None:
    for replaced in REPLACED_FOLDERS:
        if folder.is_relative_to(replaced):
            raise PrerequisiteError(
                f"The node cannot see {folder}, because it has its own {replaced}. "
                f"Set {variable} to a folder elsewhere."
            )


def check_namespaces() -> None:
    try:
        run("unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true")
    except SandboxError as error:
        raise PrerequisiteError(
            f"This user may not create the Linux namespaces that the node runs in: {error}\n"
            "Ubuntu 24.04 and later allow them only to root, or with the sysctl "
            "kernel.apparmor_restrict_unprivileged_userns=0. Elsewhere, user.max_user_namespaces must be "
            "above 0, and a container must be privileged."
        ) from None

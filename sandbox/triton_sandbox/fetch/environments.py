"""The pinned programs: Kubernetes, its clients, and a Python for Triton and the operator.

The Python is not the caller's own, because Triton's Python backend needs one exact minor version
with a shared library, and because pods must be able to read it wherever the caller's is kept.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from triton_sandbox import cache
from triton_sandbox.commands import report, run
from triton_sandbox.folders import cache_folder
from triton_sandbox.prerequisites import check_platform
from triton_sandbox.shape import DEFAULT_KUBERNETES, KUBERNETES_RELEASES

PYTHON_VERSION = "3.11"
SITE_PACKAGES = f"lib/python{PYTHON_VERSION}/site-packages"

CLIENTS = (
    f"kubernetes-client=={KUBERNETES_RELEASES[DEFAULT_KUBERNETES]}",
    "kubernetes-helm==4.2.0",
    "kustomize==5.8.1",
)
OTHER_SERVERS = ("etcd==3.4.16", "runc==1.4.1", "cni-plugins==1.3.0", "coredns==1.8.4")
PYTHON = (f"python=={PYTHON_VERSION}.17", "pip")


def programs(name: str, *specs: str) -> Path:
    """A prefix in the cache with these conda-forge packages."""
    return cache.entry(name, specs, lambda prefix: _install_conda(prefix, specs))


def clients() -> Path:
    """A folder for PATH, with kubectl, helm and kustomize."""
    return programs("clients", *CLIENTS) / "bin"


def servers(kubernetes: str) -> Path:
    """The prefix that contains the control plane, the node's programs and the CNI plugins."""
    release = KUBERNETES_RELEASES[kubernetes]
    return programs("servers", f"kubernetes-server=={release}", f"kubernetes-node=={release}", *OTHER_SERVERS)


def python() -> Path:
    """The prefix of the interpreter that every environment here is made from."""

    def fill(prefix: Path) -> None:
        _install_conda(prefix, PYTHON)
        # Pods cannot write bytecode, and would otherwise compile the library at every start.
        library = prefix / SITE_PACKAGES / ".."
        run(prefix / "bin/python3", "-Im", "compileall", "-qj0", "-x", "/tests?/|/pip/", library.resolve())

    return cache.entry("python", PYTHON, fill)


def virtualenv(name: str, requirements: Path, finish: Callable[[Path], None] | None = None) -> Path:
    """An environment with exactly the packages of a lock file."""
    interpreter = python() / "bin/python3"

    def fill(folder: Path) -> None:
        report(f"fetching the Python packages for {name}")
        run(interpreter, "-Im", "venv", "--without-pip", folder)
        pip = (interpreter, "-Im", "pip", "--python", folder / "bin/python3")
        run(*pip, "install", "--quiet", "--no-cache-dir", "--no-deps", "--requirement", requirements)
        if finish:
            finish(folder)

    return cache.entry(name, [str(interpreter), requirements.read_text()], fill)


def _install_conda(prefix: Path, specs: Sequence[str]) -> None:
    check_platform()
    report(f"fetching {', '.join(specs)}")
    with cache.lock("conda"):  # every prefix is filled from one folder of downloads
        run(sys.executable, "-m", "triton_sandbox.fetch.conda", prefix, cache_folder() / "conda", *specs)

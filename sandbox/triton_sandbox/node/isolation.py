"""The node's view of the file system, arranged so that Kubernetes cannot change the host."""

from pathlib import Path

from triton_sandbox.commands import run

# The kubelet and containerd have paths under these built in.
REPLACED_FOLDERS = ("/run", "/var/lib", "/var/log")

# The kubelet insists on these values. They are global to the machine, and a user namespace does not
# protect them from the host's root, so files that already have these values are mounted over the real ones.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def set_up(node_folder: Path) -> None:
    run("mount", "--no-mtab", "-t", "proc", "proc", "/proc")
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run")
    for name in ("var/lib", "var/log"):
        (node_folder / name).mkdir(parents=True, exist_ok=True)
        _bind(node_folder / name, Path("/", name))
    _protect_cgroups()
    _protect_sysctls()
    # Volumes reach containers by mount propagation. unshare has already cut the link to the host.
    run("mount", "--make-rshared", "/")


def _protect_cgroups() -> None:
    for line in Path("/proc/mounts").read_text().splitlines():
        _, point, kind, *_ = line.split()
        if kind in ("sysfs", "cgroup", "cgroup2") and point.startswith("/sys"):
            _make_read_only(Path(point))


def _protect_sysctls() -> None:
    sysctls = Path("/proc/sys")
    _bind(sysctls, sysctls)
    _bind(sysctls / "net", sysctls / "net")  # stays writable: it belongs to our network namespace
    _make_read_only(sysctls)
    for name, value in KUBELET_SYSCTLS.items():
        replacement = Path("/run/sysctl", name)
        replacement.parent.mkdir(parents=True, exist_ok=True)
        replacement.write_text(f"{value}\n")
        _bind(replacement, sysctls / name)


def _bind(source: Path, target: Path) -> None:
    # Recursive, because a user namespace may not uncover what the host has mounted over.
    run("mount", "--rbind", source, target)


def _make_read_only(point: Path) -> None:
    run("mount", "-o", "remount,bind,ro", point)

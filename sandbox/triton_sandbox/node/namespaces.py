"""Creates, enters and destroys the node's Linux namespaces.

Even root gets a user namespace. The node then makes no cgroup, and all that it has (processes, mounts,
interfaces, firewall rules) disappears with its first process.
"""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_sandbox.commands import READABLE_UMASK, tail, wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.node import ids

# Only the parent can write the id maps, and only an exec after that grants root's capabilities.
AWAIT_MAPS = 'echo && read -r _ && exec "$@"'

# The forked child is PID 1 of the new namespace, and no one's child once setsid has left.
DETACH_AS_INIT = ("unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "setsid", "--fork")


@dataclass(frozen=True)
class Process:
    """A process, identified by its pid and its start time (`birth`), so that a reused pid is not mistaken for it."""

    pid: int
    birth: str | None

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid, _start_time(pid))

    def is_alive(self) -> bool:
        return self.birth is not None and _start_time(self.pid) == self.birth

    def kill(self) -> None:
        """Kill it and wait. For a PID 1, that means every process of its namespace."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        wait_until(lambda: not self.is_alive(), f"process {self.pid} to end", timeout=60)

    def shares(self, namespace: str) -> bool:
        """Whether the caller is already in this namespace of the process."""
        return Path(f"/proc/{self.pid}/ns/{namespace}").samefile(f"/proc/self/ns/{namespace}")

    def nsenter(self, *namespaces: str) -> list[str]:
        """The start of a command that runs as the node's root, in these of its namespaces."""
        user = [] if self.shares("user") else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self.pid}", *user, *(f"--{name}" for name in namespaces), "--"]


def start_init(command: Sequence[str], env: Mapping[str, str], log: Path, pass_fd: int) -> Process:
    """Start PID 1 of a new set of namespaces. The first line that it prints must be its pid on the host."""
    with log.open("wb") as errors, _spawn([*DETACH_AS_INIT, *command], errors.fileno(), env, [pass_fd]) as launcher:
        assert launcher.stdout
        pid = launcher.stdout.readline()
    return _started(pid, log)


def start_nested_init(outer: Process, command: Sequence[str], env: Mapping[str, str], log: Path) -> Process:
    """Like `start_init`, but inside the user and pid namespaces of another PID 1, with which it then ends."""
    argv = [*outer.nsenter("pid"), *DETACH_AS_INIT, *command]
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=env,
            cwd="/",
            umask=READABLE_UMASK,
            text=True,
        ) as launcher,
    ):
        assert launcher.stdout
        pid = launcher.stdout.readline()
    return _started(pid, log)


def _started(pid: str, log: Path) -> Process:
    if not pid:
        raise SandboxError(f"The node did not start:\n{tail(log.read_text())}")
    return Process.of(int(pid))


def run_as_mapped_root(*command: str | Path) -> None:
    """Run a command as root of the node's user namespace, so that it may change files that the node's users own."""
    with _spawn(command, subprocess.STDOUT) as process:
        assert process.stdout
        output = process.stdout.read()
    if process.returncode != 0:
        raise SandboxError(f"`{command[0]}` failed in a user namespace:\n{tail(output)}")


def _spawn(
    command: Sequence[str | Path], stderr: int, env: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> "subprocess.Popen[str]":
    process = subprocess.Popen(
        ["unshare", "--user", "sh", "-c", AWAIT_MAPS, "sh", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=env,
        cwd="/",
        pass_fds=pass_fds,
        umask=READABLE_UMASK,
        text=True,
    )
    assert process.stdin
    assert process.stdout
    with process.stdin:
        if process.stdout.readline() == "\n":
            ids.write_maps(process.pid)
            process.stdin.write("\n")
    return process


def _start_time(pid: int) -> str | None:
    """The boot and the clock tick in which a process started, or None if it has ended."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return None
    fields = stat.rpartition(")")[2].split()
    status, threads, tick = fields[0], int(fields[17]), fields[19]
    if status in "ZX" and threads <= 1:  # a zombie's last thread may still be clearing its namespace
        return None
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{tick}"

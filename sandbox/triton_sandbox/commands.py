"""Runs other programs and waits for them, with errors that show what they printed.

Nothing here writes to stdout, which is reserved for Triton, for `exec`'s command and for `env`'s exports.
"""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_sandbox.errors import SandboxError

# Pods read the cache as other users, whatever the caller's own umask is.
READABLE_UMASK = 0o022


@dataclass(frozen=True)
class Command:
    """A command line with its environment, for `subprocess.Popen(command.argv, env=command.env)`."""

    argv: list[str]
    env: dict[str, str]


def report(progress: str) -> None:
    print(f"sandbox: {progress}", file=sys.stderr, flush=True)


def run(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
    timeout: float = 1800,
) -> str:
    """Run a command to its end, and return its standard output."""
    shown = shlex.join(map(str, command))
    try:
        done = subprocess.run(
            command, env=env, cwd=cwd, input=stdin, capture_output=True, timeout=timeout, umask=READABLE_UMASK
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"`{shown}` did not end within {timeout:.0f} s.") from None
    except OSError as error:
        raise SandboxError(f"`{shown}` could not start: {error.strerror}.") from None
    if done.returncode != 0:
        output = (done.stdout + done.stderr).decode(errors="replace")
        raise SandboxError(f"`{shown}` exited with {done.returncode}:\n{tail(output)}")
    return done.stdout.decode(errors="replace")


def tail(output: str, lines: int = 25) -> str:
    """The end of a program's output, indented for printing below a message."""
    return "\n".join(f"    {line}" for line in output.strip().splitlines()[-lines:])


def wait_until(condition: Callable[[], bool], what: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise SandboxError(f"Timed out after {timeout:.0f} s while waiting for {what}.")
        time.sleep(0.2)

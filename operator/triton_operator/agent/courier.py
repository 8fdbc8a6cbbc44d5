"""The agent's end of the worker process, which starts when it is first needed."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from triton_operator.agent.errors import SourceError, UnreachableError

T = TypeVar("T")


class Courier:
    def __init__(self) -> None:
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run(self, task: Callable[..., T], *arguments: Any, watch: Callable[[int], None]) -> T:
        """`watch` is told how many bytes are done, several times a second. If it raises, the task ends."""
        try:
            outcome: T = self._converse(task, arguments, watch)
            if isinstance(outcome, SourceError):
                raise outcome
        except BaseException:
            self.dismiss()
            raise
        return outcome

    def _converse(self, task: object, arguments: object, watch: Callable[[int], None]) -> Any:
        _, line = self._worker = self._worker or _start()
        try:
            line.send((task, arguments))
            while True:
                done, ended = line.recv()
                watch(done)
                if ended:
                    return ended[0]
        except (EOFError, ConnectionError):
            mend = "If the agent has a memory limit, raise it in server.podTemplate"
            raise UnreachableError(f"the process that downloads was killed. {mend}. Trying again.") from None

    def dismiss(self) -> None:
        if self._worker:
            (process, line), self._worker = self._worker, None
            process.kill()
            process.wait()
            line.close()


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    """Its output is dropped, since libraries log URLs."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-m", "triton_operator.agent.remote.worker", str(theirs.fileno())]
        quiet = subprocess.DEVNULL
        env = os.environ | {"MALLOC_ARENA_MAX": "1"}  # or each thread keeps buffers of its own
        process = subprocess.Popen(
            command, env=env, stdin=quiet, stdout=quiet, stderr=quiet, pass_fds=[theirs.fileno()]
        )
        return process, Connection(ours.detach())

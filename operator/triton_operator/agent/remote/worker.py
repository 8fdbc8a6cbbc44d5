"""The worker process, which runs one function at a time until the agent disconnects, and the agent's client for it."""

import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from multiprocessing.connection import Connection
from subprocess import DEVNULL, Popen
from typing import Any, TypeVar

from triton_operator.agent.errors import SourceError, SourceUnreachableError, SourceUnreadableError, disk_errors
from triton_operator.agent.remote.base import ByteCounter

T = TypeVar("T")

PROGRESS_INTERVAL = 0.1
_MALLOC_SETTINGS = {
    "MALLOC_ARENA_MAX": "1",  # Otherwise each thread keeps buffers of its own.
    # Otherwise the memory of a chunk goes back to the kernel, and the next chunk costs page faults.
    "MALLOC_MMAP_THRESHOLD_": str(2 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(16 * 2**20),
}


class WorkerClient:
    """The agent's handle on the worker process, which starts on first use and is killed after any error."""

    def __init__(self) -> None:
        self._worker: tuple[Popen[bytes], Connection] | None = None

    def run(self, on_progress: Callable[[int], None], function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(*arguments, counter)` in the worker. `on_progress` gets its count, and cancels by raising."""
        try:
            _, connection = self._worker = self._worker or start_worker()
            result: T = _call(connection, on_progress, (function, arguments))
            if isinstance(result, SourceError):
                raise result
        except BaseException:
            self.stop()
            raise
        return result

    def stop(self) -> None:
        if self._worker:
            (process, connection), self._worker = self._worker, None
            process.kill()
            process.wait()
            connection.close()


def start_worker() -> tuple[Popen[bytes], Connection]:
    """Start the process. Its output is discarded, because libraries log URLs, which may be signed."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        env = os.environ | _MALLOC_SETTINGS
        process = Popen(command, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, pass_fds=[theirs.fileno()])
        return process, Connection(ours.detach())


def _call(connection: Connection, on_progress: Callable[[int], None], request: object) -> Any:
    try:
        connection.send(request)
        while True:
            done, results = connection.recv()
            on_progress(done)
            if results:
                return results[0]
    except (EOFError, ConnectionError):
        fix = "If the agent container has a memory limit, raise it in server.podTemplate"
        raise SourceUnreachableError(f"the agent's download process was killed. {fix}. Trying again.") from None


def serve(connection: Connection) -> None:
    thread = ThreadPoolExecutor(1)
    while True:
        function, arguments = connection.recv()
        counter = ByteCounter()
        job = thread.submit(partial(function, *arguments, counter))
        while not wait([job], PROGRESS_INTERVAL).done:
            connection.send((counter.done, []))
        connection.send((counter.done, [_result_or_error(job)]))


def _result_or_error(job: Future[Any]) -> Any:
    try:
        with disk_errors():
            return job.result()
    except SourceError as error:
        return error
    except BaseException as error:  # A panic in Rust is not an Exception, and its message may quote credentials.
        fix = "Check the URI, and the endpoint and credentials in its Secret"
        return SourceUnreadableError(f"reading a source failed with {type(error).__name__}. {fix}.")


if __name__ == "__main__":
    try:
        os.nice(10)  # Answering the probe has priority.
        serve(Connection(int(sys.argv[1])))
    finally:
        os._exit(0)  # This does not wait for threads that are still downloading.

"""The worker process: it runs one task at a time, and ends when the agent hangs up."""

import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from triton_operator.agent.errors import SourceError, UnreadableError, writing
from triton_operator.agent.remote.base import Meter

HEARTBEAT = 0.1


def serve(line: Connection) -> None:
    thread = ThreadPoolExecutor(1)
    while True:
        task, arguments = line.recv()
        meter = Meter()
        job = thread.submit(partial(task, *arguments, meter))
        while not wait([job], HEARTBEAT).done:
            line.send((meter.done, None))
        line.send((meter.done, [_outcome(job)]))


def _outcome(job: Future[Any]) -> Any:
    try:
        with writing():
            return job.result()
    except SourceError as error:
        return error
    except BaseException as error:  # a panic in Rust is no Exception, and its words may quote a key
        mend = "Check the URI, and the endpoint and keys in its Secret"
        return UnreadableError(f"reading a source failed with {type(error).__name__}. {mend}.")


if __name__ == "__main__":
    try:
        os.nice(10)  # the probe's answer comes first
        serve(Connection(int(sys.argv[1])))
    finally:
        os._exit(0)  # without waiting for threads that are still downloading

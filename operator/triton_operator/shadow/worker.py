"""The process that sends copies and compares answers, so that neither takes time from a client's request."""

import asyncio
import logging
import multiprocessing
import os
import signal
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

from triton_operator.api import names
from triton_operator.protocol.shadow import ShadowTrial
from triton_operator.shadow.copies import Copy, Target, try_copy
from triton_operator.shadow.judging import Result

log = logging.getLogger(__name__)

NICENESS = 5


def _prepare() -> int:
    os.setpriority(os.PRIO_PROCESS, 0, max(NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
    return os.getpid()


class Worker:
    """It is started when it is needed, and again after it has died."""

    def __init__(self, http_port: int = names.HTTP_PORT, grpc_port: int = names.GRPC_PORT) -> None:
        self._ports = http_port, grpc_port
        self._pool: ProcessPoolExecutor | None = None
        self._pid: int | None = None

    async def start(self) -> ProcessPoolExecutor:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        if self._pid is None:
            self._pid = await asyncio.wrap_future(self._pool.submit(_prepare))
        return self._pool

    def stop(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)  # It may be waiting for a candidate that hangs.
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._pool = self._pid = None

    async def try_copy(self, copy: Copy, trial: ShadowTrial) -> list[Result]:
        target = Target(trial.address, *self._ports, trial.models[copy.model], trial.answer_within)
        try:
            return await asyncio.wrap_future((await self.start()).submit(try_copy, copy, target))
        except asyncio.CancelledError:
            self.stop()
            raise
        except Exception as error:  # Its message may quote the request.
            log.warning("A copy for %s could not be compared, because of a %s", copy.model, type(error).__name__)
            if isinstance(error, BrokenExecutor):
                self._pid = None
                self.stop()
            return [Result(skipped="lost")] * len(copy.exchanges)

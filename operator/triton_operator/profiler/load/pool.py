"""The worker processes, seen from the profiler."""

import asyncio
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from triton_operator.profiler import ProfileError
from triton_operator.profiler.windows import Window


@dataclass(frozen=True)
class LoadSpec:
    address: str
    streams: list[list[bytes]]
    streaming: bool
    concurrency: int  # requests in flight: always with no rate, and at most with one
    rate: float = 0
    poisson: bool = False
    phase: float = 0  # the share of an interval by which this worker follows the first
    sequence_ids: range | None = None
    sequence_length: int = 0  # 0 if each stream is a sequence
    named_sequences: bool = False


class WorkerCommand(Enum):
    CUT = auto()
    STOP = auto()  # answered when no request is left in the server


def encode(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(8) + data


async def receive(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


def default_max_workers() -> int:
    """The server may need the other half of the cores."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(cores // 2, min(cores, 2))


def split_load(spec: LoadSpec, workers: int) -> list[LoadSpec]:
    count = min(workers, spec.concurrency)
    return [
        replace(
            spec,
            concurrency=len(range(number, spec.concurrency, count)),
            rate=spec.rate / count,
            phase=number / count,
            sequence_ids=spec.sequence_ids and spec.sequence_ids[number::count],
        )
        for number in range(count)
    ]


class WorkerPool:
    def __init__(self) -> None:
        self._processes: list[asyncio.subprocess.Process] = []
        self._active = 0

    async def grow(self, count: int) -> None:
        """In sessions of their own, so that Ctrl-C reaches only the profiler. They end when it does."""
        while len(self._processes) < count:
            command = (sys.executable, "-P", "-m", "triton_operator.profiler.load.worker")
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
            self._processes.append(process)

    async def kill(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
        await asyncio.gather(*(process.wait() for process in processes))

    async def start(self, specs: Sequence[LoadSpec]) -> None:
        await self.grow(len(specs))
        self._active = len(specs)
        await self._send(specs)

    async def cut(self) -> list[Window]:
        return await self._send([WorkerCommand.CUT] * self._active)

    async def stop(self) -> None:
        await self._send([WorkerCommand.STOP] * self._active)

    async def _send(self, messages: Sequence[object]) -> list[Window]:
        windows = []
        for process, message in zip(self._processes, messages, strict=False):
            assert process.stdin
            process.stdin.write(encode(message))
        for process in self._processes[: len(messages)]:
            assert process.stdout
            try:
                windows.append(await receive(process.stdout))
            except asyncio.IncompleteReadError:
                cause = f"a process of the load generator ended with code {await process.wait()}"
                raise ProfileError(f"{cause}. Check that there is memory for it, and run this again.") from None
        return windows

"""The processes that send the requests. They do nothing else, so that drawing a progress bar delays no response.

The pool sends a worker a LoadSpec to start it, and then commands. The worker answers each message with a Window.
"""

import asyncio
import gc
import itertools
import os
import pickle
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from triton_operator.profiler import ProfileError
from triton_operator.profiler.windows import Window, bucket
from triton_operator.triton.client import TritonError
from triton_operator.triton.request_sender import InferenceChannel, RequestSender, serialized_parameters
from triton_operator.triton.sequences import Sequencing

DELAY_AFTER_ERROR = 0.01
_WORKER_MAIN = f"import asyncio, {__name__} as workers; asyncio.run(workers.run_worker())"


@dataclass(frozen=True)
class LoadSpec:
    """The requests that a worker sends, and how fast it sends them."""

    address: str
    streams: list[list[bytes]]
    streaming: bool
    concurrency: int  # requests in flight; with a rate, their maximum
    rate: float = 0
    poisson: bool = False
    phase: float = 0  # the delay after the first worker, as a fraction of the interval between requests
    sequence_ids: range | None = None
    sequence_length: int = 0  # 0 if each stream is a sequence
    sequencing: Sequencing = field(default_factory=Sequencing)


class _WorkerCommand(Enum):
    CUT = auto()  # Ends the current window, and starts the next.
    STOP = auto()  # It is answered when no request is in flight.


def _encode(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(8) + data


async def _receive(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


def default_max_workers() -> int:
    """Half of the cores, since the server may need the other half."""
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
    """The worker processes of the load generator."""

    def __init__(self) -> None:
        self._processes: list[asyncio.subprocess.Process] = []
        self._active = 0

    async def grow(self, count: int) -> None:
        """Each worker has its own process session, so that Ctrl-C reaches only the profiler. It exits on EOF."""
        while len(self._processes) < count:
            command = (sys.executable, "-P", "-c", _WORKER_MAIN)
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
        return await self._send([_WorkerCommand.CUT] * self._active)

    async def stop(self) -> None:
        await self._send([_WorkerCommand.STOP] * self._active)

    async def _send(self, messages: Sequence[object]) -> list[Window]:
        windows = []
        for process, message in zip(self._processes, messages, strict=False):
            assert process.stdin
            process.stdin.write(_encode(message))
        for process in self._processes[: len(messages)]:
            assert process.stdout
            try:
                windows.append(await _receive(process.stdout))
            except asyncio.IncompleteReadError:
                cause = f"a process of the load generator ended with code {await process.wait()}"
                raise ProfileError(f"{cause}. Check that enough memory is free, and run this command again.") from None
        return windows


class _WindowCounters:
    """What a worker has counted since its current window began."""

    def __init__(self) -> None:
        self.latencies: Counter[int] = Counter()
        self.latency = self.handling = self.cycle = 0.0
        self.due, self.errors, self.error = 0, 0, ""
        self._began, self._cpu_time = time.perf_counter(), time.process_time()

    def window(self) -> Window:
        seconds = time.perf_counter() - self._began
        return Window(
            seconds=seconds,
            latencies=self.latencies,
            errors=self.errors,
            due=self.due,
            error=self.error,
            client={"latency": self.latency, "handling": self.handling, "cycle": self.cycle},
            busy=(time.process_time() - self._cpu_time) / seconds,
        )


class _LoadDriver:
    """The tasks that send one LoadSpec, from its start until `stop`."""

    def __init__(self, spec: LoadSpec) -> None:
        self._spec, self._channel, self._counters = spec, InferenceChannel(spec.address), _WindowCounters()
        self._stopping = False
        self._streams = itertools.cycle(spec.streams)
        self._requests = itertools.cycle([request for stream in spec.streams for request in stream])
        self._sequence_count = itertools.count()
        self._due: asyncio.Queue[float | None] = asyncio.Queue()
        self._idle = 0
        senders = 0 if spec.rate else spec.concurrency  # At a rate, senders are added as they are needed.
        self._senders = [asyncio.create_task(self._send_requests()) for _ in range(senders)]
        self._scheduler = asyncio.create_task(self._schedule_requests()) if spec.rate else None

    def cut(self) -> Window:
        counters, self._counters = self._counters, _WindowCounters()
        return counters.window()

    async def stop(self) -> None:
        self._stopping = True
        if self._scheduler:
            self._scheduler.cancel()
        for _ in self._senders:
            self._due.put_nowait(None)
        await asyncio.gather(*self._senders)
        await self._channel.close()

    async def _schedule_requests(self) -> None:
        spec, rng = self._spec, random.Random()
        due = time.perf_counter() + spec.phase / spec.rate
        while True:
            await asyncio.sleep(due - time.perf_counter())
            while due <= time.perf_counter():
                if self._due.qsize() >= self._idle and len(self._senders) < spec.concurrency:
                    self._senders.append(asyncio.create_task(self._send_requests()))
                self._due.put_nowait(due)
                self._counters.due += 1
                due += rng.expovariate(spec.rate) if spec.poisson else 1 / spec.rate

    async def _send_requests(self) -> None:
        sender, last = RequestSender(self._channel, streaming=self._spec.streaming), time.perf_counter()
        for request in self._sequences() if self._spec.sequence_ids else self._single_requests():
            began = await self._wait_until_due()
            try:
                handling = await sender.send(request)
            except TritonError as error:
                self._counters.errors += 1
                self._counters.error = str(error)
                await asyncio.sleep(DELAY_AFTER_ERROR)
            else:
                counters, now = self._counters, time.perf_counter()
                counters.latencies[bucket(now - began)] += 1
                counters.latency += now - began
                counters.handling += handling
                counters.cycle += now - last
                last = now
        await sender.close()

    async def _wait_until_due(self) -> float:
        """Returns when the request's latency starts. If it had to wait for a free sender, that is when it was due."""
        if not self._spec.rate or self._stopping:
            return time.perf_counter()
        overdue = not self._due.empty() and len(self._senders) == self._spec.concurrency
        self._idle += 1
        due = await self._due.get()
        self._idle -= 1
        return due if due and overdue else time.perf_counter()

    def _single_requests(self) -> Iterator[bytes]:
        while not self._stopping:
            yield next(self._requests)

    def _sequences(self) -> Iterator[bytes]:
        """A sequence that is stopped early still gets its end flag, or it would keep its slot in the server."""
        spec = self._spec
        assert spec.sequence_ids
        while not self._stopping:
            number = spec.sequence_ids[next(self._sequence_count) % len(spec.sequence_ids)]
            stream = next(self._streams)
            length = spec.sequence_length or len(stream)
            for step in range(length):
                end = step == length - 1 or self._stopping
                parameters = spec.sequencing.parameters(number, start=step == 0, end=end)
                yield stream[step % len(stream)] + serialized_parameters(parameters)
                if end:
                    break


async def run_worker() -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    gc.freeze()  # A full collection of the imported modules would show in the tail latencies.

    def answer(window: Window) -> None:
        sys.stdout.buffer.write(_encode(window))
        sys.stdout.buffer.flush()

    with suppress(asyncio.IncompleteReadError, BrokenPipeError):  # The profiler has exited.
        while True:
            driver = _LoadDriver(await _receive(reader))
            answer(Window())
            while await _receive(reader) is _WorkerCommand.CUT:
                answer(driver.cut())
            await driver.stop()
            answer(Window())
    os._exit(0)

"""A process that sends requests. It does nothing else, so that drawing a progress bar delays no response."""

import asyncio
import gc
import itertools
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from triton_operator.profiler.load.pool import LoadSpec, WorkerCommand, encode, receive
from triton_operator.profiler.windows import Window, bucket
from triton_operator.triton.client import TritonError
from triton_operator.triton.request_sender import InferenceChannel, RequestSender, sequence_parameters

DELAY_AFTER_ERROR = 0.01


class WindowCounters:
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


class LoadDriver:
    def __init__(self, spec: LoadSpec) -> None:
        self._spec, self._channel, self._counters = spec, InferenceChannel(spec.address), WindowCounters()
        self._stopping = False
        self._streams = itertools.cycle(spec.streams)
        self._requests = itertools.cycle([request for stream in spec.streams for request in stream])
        self._sequence_count = itertools.count()
        self._due: asyncio.Queue[float | None] = asyncio.Queue()
        self._idle = 0
        self._senders = (
            [] if spec.rate else [asyncio.create_task(self._send_requests()) for _ in range(spec.concurrency)]
        )
        self._scheduler = asyncio.create_task(self._schedule_requests()) if spec.rate else None

    def cut(self) -> Window:
        counters, self._counters = self._counters, WindowCounters()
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
        """When a request's latency starts: now, or if no lane was free when it fell due, then."""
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
        """A sequence that is cut short still gets its end, or it would keep its slot in the server."""
        spec = self._spec
        assert spec.sequence_ids
        while not self._stopping:
            number = spec.sequence_ids[next(self._sequence_count) % len(spec.sequence_ids)]
            stream = next(self._streams)
            length = spec.sequence_length or len(stream)
            for step in range(length):
                end = step == length - 1 or self._stopping
                sequence_id = str(number) if spec.named_sequences else number
                yield stream[step % len(stream)] + sequence_parameters(sequence_id, start=step == 0, end=end)
                if end:
                    break


async def serve() -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    gc.freeze()  # a full collection of the imported modules would show in the tail of the latencies

    def answer(window: Window) -> None:
        sys.stdout.buffer.write(encode(window))
        sys.stdout.buffer.flush()

    with suppress(asyncio.IncompleteReadError, BrokenPipeError):  # the profiler has gone
        while True:
            driver = LoadDriver(await receive(reader))
            answer(Window())
            while await receive(reader) is WorkerCommand.CUT:
                answer(driver.cut())
            await driver.stop()
            answer(Window())
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(serve())

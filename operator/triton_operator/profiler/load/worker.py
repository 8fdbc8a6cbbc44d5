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

from triton_operator.profiler.load.orders import Ask, Order, framed, receive
from triton_operator.profiler.windows import Window, bucket
from triton_operator.triton.client import TritonError
from triton_operator.triton.lanes import Lane, Road, sequence_marks

AFTER_AN_ERROR = 0.01


class Tally:
    def __init__(self) -> None:
        self.latencies: Counter[int] = Counter()
        self.latency = self.handling = self.cycle = 0.0
        self.due, self.errors, self.error = 0, 0, ""
        self._began, self._used = time.perf_counter(), time.process_time()

    def window(self) -> Window:
        seconds = time.perf_counter() - self._began
        return Window(
            seconds=seconds,
            latencies=self.latencies,
            errors=self.errors,
            due=self.due,
            error=self.error,
            client={"latency": self.latency, "handling": self.handling, "cycle": self.cycle},
            busy=(time.process_time() - self._used) / seconds,
        )


class Run:
    def __init__(self, order: Order) -> None:
        self._order, self._road, self._tally = order, Road(order.address), Tally()
        self._stopping = False
        self._streams = itertools.cycle(order.streams)
        self._requests = itertools.cycle([request for stream in order.streams for request in stream])
        self._begun = itertools.count()
        self._due: asyncio.Queue[float | None] = asyncio.Queue()
        self._idle = 0
        self._lanes = [] if order.rate else [asyncio.create_task(self._drive()) for _ in range(order.lanes)]
        self._clock = asyncio.create_task(self._keep_time()) if order.rate else None

    def cut(self) -> Window:
        tally, self._tally = self._tally, Tally()
        return tally.window()

    async def stop(self) -> None:
        self._stopping = True
        if self._clock:
            self._clock.cancel()
        for _ in self._lanes:
            self._due.put_nowait(None)
        await asyncio.gather(*self._lanes)
        await self._road.close()

    async def _keep_time(self) -> None:
        order, chance = self._order, random.Random()
        due = time.perf_counter() + order.phase / order.rate
        while True:
            await asyncio.sleep(due - time.perf_counter())
            while due <= time.perf_counter():
                if self._due.qsize() >= self._idle and len(self._lanes) < order.lanes:
                    self._lanes.append(asyncio.create_task(self._drive()))
                self._due.put_nowait(due)
                self._tally.due += 1
                due += chance.expovariate(order.rate) if order.poisson else 1 / order.rate

    async def _drive(self) -> None:
        lane, last = Lane(self._road, streaming=self._order.streaming), time.perf_counter()
        for request in self._sequences() if self._order.sequence_ids else self._singles():
            began = await self._turn()
            try:
                handling = await lane.exchange(request)
            except TritonError as error:
                self._tally.errors += 1
                self._tally.error = str(error)
                await asyncio.sleep(AFTER_AN_ERROR)
            else:
                tally, now = self._tally, time.perf_counter()
                tally.latencies[bucket(now - began)] += 1
                tally.latency += now - began
                tally.handling += handling
                tally.cycle += now - last
                last = now
        await lane.close()

    async def _turn(self) -> float:
        """When a request's latency starts: now, or if no lane was free when it fell due, then."""
        if not self._order.rate or self._stopping:
            return time.perf_counter()
        overdue = not self._due.empty() and len(self._lanes) == self._order.lanes
        self._idle += 1
        due = await self._due.get()
        self._idle -= 1
        return due if due and overdue else time.perf_counter()

    def _singles(self) -> Iterator[bytes]:
        while not self._stopping:
            yield next(self._requests)

    def _sequences(self) -> Iterator[bytes]:
        """A sequence that is cut short still gets its end, or it would keep its slot in the server."""
        order = self._order
        assert order.sequence_ids
        while not self._stopping:
            number = order.sequence_ids[next(self._begun) % len(order.sequence_ids)]
            stream = next(self._streams)
            length = order.sequence_length or len(stream)
            for step in range(length):
                end = step == length - 1 or self._stopping
                identity = str(number) if order.named_sequences else number
                yield stream[step % len(stream)] + sequence_marks(identity, start=step == 0, end=end)
                if end:
                    break


async def serve() -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    gc.freeze()  # a full collection of the imported modules would show in the tail of the latencies

    def answer(window: Window) -> None:
        sys.stdout.buffer.write(framed(window))
        sys.stdout.buffer.flush()

    with suppress(asyncio.IncompleteReadError, BrokenPipeError):  # the profiler has gone
        while True:
            run = Run(await receive(reader))
            answer(Window())
            while await receive(reader) is Ask.CUT:
                answer(run.cut())
            await run.stop()
            answer(Window())
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(serve())

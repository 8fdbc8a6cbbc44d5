"""The worker processes, seen from the profiler."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from triton_operator.profiler import ProfileError
from triton_operator.profiler.load.orders import Ask, Order, framed, receive
from triton_operator.profiler.windows import Window


def most_workers() -> int:
    """The server may need the other half of the cores."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(cores // 2, min(cores, 2))


def shares(order: Order, workers: int) -> list[Order]:
    count = min(workers, order.lanes)
    return [
        replace(
            order,
            lanes=len(range(number, order.lanes, count)),
            rate=order.rate / count,
            phase=number / count,
            sequence_ids=order.sequence_ids and order.sequence_ids[number::count],
        )
        for number in range(count)
    ]


class Crew:
    def __init__(self) -> None:
        self._processes: list[asyncio.subprocess.Process] = []
        self._working = 0

    async def hire(self, count: int) -> None:
        """In sessions of their own, so that Ctrl-C reaches only the profiler. They end when it does."""
        while len(self._processes) < count:
            command = (sys.executable, "-P", "-m", "triton_operator.profiler.load.worker")
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
            self._processes.append(process)

    async def dismiss(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
        await asyncio.gather(*(process.wait() for process in processes))

    async def start(self, orders: Sequence[Order]) -> None:
        await self.hire(len(orders))
        self._working = len(orders)
        await self._ask(orders)

    async def cut(self) -> list[Window]:
        return await self._ask([Ask.CUT] * self._working)

    async def stop(self) -> None:
        await self._ask([Ask.STOP] * self._working)

    async def _ask(self, messages: Sequence[object]) -> list[Window]:
        windows = []
        for process, message in zip(self._processes, messages, strict=False):
            assert process.stdin
            process.stdin.write(framed(message))
        for process in self._processes[: len(messages)]:
            assert process.stdout
            try:
                windows.append(await receive(process.stdout))
            except asyncio.IncompleteReadError:
                cause = f"a process of the load generator ended with code {await process.wait()}"
                raise ProfileError(f"{cause}. Check that there is memory for it, and run this again.") from None
        return windows

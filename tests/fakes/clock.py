"""Virtual time, which jumps from one event to the next.

The fakes schedule plain callbacks on the clock. The operator has an event loop of its own on the same clock, so that
a test can freeze or kill it while the cluster goes on.
"""

import asyncio
import heapq
import itertools
import math
import selectors
from random import Random

EPOCH = 1_800_000_000.0
MAX_ITERATIONS = 20_000  # of the event loop, while no time passes


class Timer:
    """A scheduled callback."""

    def __init__(self, when, callback):
        self.when, self.callback = when, callback

    def cancel(self):
        self.callback = None


class FakeClock:
    """The time in seconds since the test began, the fakes' timers, and the randomness of their delays."""

    def __init__(self, seed=None):
        self.now = 0.0
        self._random, self.varies = Random(seed), seed is not None
        self._timers, self._order = [], itertools.count()

    def wall_time(self):
        return EPOCH + self.now

    def choose(self, options):
        """Unless it `varies`, this is always the first option, so that a test's timing is easy to follow."""
        return self._random.choice(options) if self.varies else options[0]

    def call_later(self, delay, callback):
        timer = Timer(round(self.now + delay, 6), callback)
        heapq.heappush(self._timers, (timer.when, next(self._order), timer))
        return timer

    def advance(self, limit):
        """Moves to the next timer, or to `limit` if that is earlier."""
        self.now = max(self.now, min(limit, self._timers[0][0] if self._timers else math.inf))

    def due_callbacks(self):
        while self._timers and self._timers[0][0] <= self.now:
            if callback := heapq.heappop(self._timers)[2].callback:
                yield callback


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """An event loop that reads a FakeClock, and returns to its caller when it would otherwise sleep."""

    def __init__(self, clock):
        self._clock, self._iterations = clock, 0
        self.next_wakeup = clock.now
        selector = selectors.SelectSelector()
        selector.select = self._select
        super().__init__(selector)

    def time(self):
        return self._clock.now

    def run_until_idle(self):
        self._iterations = 0
        self.run_forever()

    def kill(self):
        """Cancels every task, also those that a cancelled one starts, and closes the loop."""
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_idle()
        self.close()

    def _select(self, timeout):
        self._iterations += 1
        assert self._iterations < MAX_ITERATIONS, "the operator is in a busy loop"
        if timeout != 0:
            self.next_wakeup = math.inf if timeout is None else self._clock.now + timeout
            self.stop()
        return []

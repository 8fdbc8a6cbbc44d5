"""A simulated server, since the searches must be tested on more latency curves than real time allows."""

import asyncio
import heapq
import itertools
import math
import random
from collections import Counter, deque
from dataclasses import dataclass, replace

import yaml

from tests.profiler.sleeping_models import config
from triton_operator import modelconfig
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.config import plan as plans
from triton_operator.profiler.measurements import MeasurementCache
from triton_operator.profiler.run import search, summarize
from triton_operator.profiler.variants import LoadedVariant, VariantError
from triton_operator.profiler.windows import PHASES, Window, bucket, with_duration

OVERHEAD = 0.001  # the server's seconds for each batch
TURNAROUND = 0.0003  # the client's seconds for each request
LOAD_SECONDS = 0.35


@dataclass(frozen=True)
class Machine:
    """What the machine adds to a model's own time."""

    drift: float = 0  # Each measurement is slower by about this share.
    jitter: float = 0  # Each batch is slower by about this share.
    stalls: float = 0  # So many times a second, everything stops for about 5 ms.
    contention: float = 0  # Each other batch that is running makes a batch slower by this share.
    busy_spell: tuple[float, float] = (0, 0)  # A measurement that begins between these seconds is 60% slower.


IDEAL, NOISY = Machine(), Machine(drift=0.01, jitter=0.02, stalls=0.5)


def batches(curve, settings, load, machine, rng):
    """Yields the time at which each batch ends, its requests' latencies, and the sum of their queue times."""
    batcher, batching = settings.dynamic_batching, settings.HasField("dynamic_batching")
    size = max(max(batcher.preferred_batch_size, default=settings.max_batch_size) // load.items, 1) if batching else 1
    delay, count = batcher.max_queue_delay_microseconds / 1e6, settings.instance_group[0].count
    most = settings.max_batch_size // load.items if delay else size  # As in Triton, a waiting batch keeps growing.
    order, events, queue = itertools.count(), [], deque()
    device = client = resumed = running = 0
    drift = 1 + abs(rng.gauss(0, machine.drift))

    def at(time, event):
        heapq.heappush(events, (time, next(order), event))

    for number in range(1 if load.by_rate else int(load.level)):
        at(number * TURNAROUND, "arrival")
    at(rng.expovariate(machine.stalls) if machine.stalls else math.inf, "stall")
    while True:
        due, _, event = heapq.heappop(events)
        now = max(due, resumed)
        if event == "stall":
            resumed = now + rng.expovariate(200)
            at(resumed + rng.expovariate(machine.stalls), "stall")
        elif event == "arrival":
            queue.append(now)
            if delay:
                at(now + delay, "delay over")
            if load.by_rate:
                at(due + 1 / load.level, "arrival")
        elif event != "delay over":
            running, (event, started) = running - 1, event
            returns = [client := max(client, now) + TURNAROUND for _ in event]
            for time in () if load.by_rate else returns:
                at(time, "arrival")
            yield (
                now,
                [time - sent for time, sent in zip(returns, event, strict=True)],
                sum(started - sent for sent in event),
            )
        while running < count and queue and (len(queue) >= size or now >= queue[0] + delay):
            batch = [queue.popleft() for _ in range(min(most, len(queue)))]
            own = curve.milliseconds(len(batch) * load.items) + curve.slow_by * (rng.random() < curve.slow_share)
            slower = drift * (1 + machine.jitter * rng.expovariate(1)) * (1 + machine.contention * running)
            device, running = (max(now, device) if curve.one_device else now) + own * slower / 1000, running + 1
            at(device + OVERHEAD, (batch, now))


def simulate(curve, settings, load, policy, machine=IDEAL, rng=None):
    """Returns the windows of one measurement, which begin after a warm-up as the real ones do, and its seconds."""
    stream, now = batches(curve, settings, load, machine, rng or random.Random(0)), 0.0

    def window(seconds, requests):
        nonlocal now
        began, latencies, executions, queued = now, [], 0, 0
        while now < began + seconds or len(latencies) < requests:
            now, batch, waits = next(stream)
            queued += waits
            latencies += batch
            executions += 1
        server = {"requests": len(latencies), "items": len(latencies) * load.items, "executions": executions}
        counted = Window(
            latencies=Counter(map(bucket, latencies)),
            client={"latency": sum(latencies), "cycle": sum(latencies), "handling": 0},
            due=round(load.level * (now - began)) if load.by_rate else 0,
            server=server | dict.fromkeys(PHASES, 0),
            waits={"m": queued},
        )
        return with_duration(counted, load, now - began)

    clients = 1 if load.by_rate else int(load.level)
    window(policy.seconds / 5, 2 * clients)
    return [window(policy.seconds, max(policy.requests, 3 * clients)) for _ in range(policy.windows)], now


class FakeMeasurer:
    """A Measurer for the model "m" on a simulated server. Variants for which `fits` is false fail to load."""

    def __init__(self, curve, machine=IDEAL, *, seed=0, fits=lambda settings: True, **more):
        base = config(**{"instance_group": [{"kind": "KIND_CPU", "count": 1}], **more})
        self.bases = self.completed = {"m": modelconfig.overlay(modelconfig.ModelConfig(), base)}
        self.curve, self.loads, self.measurements = curve, [], 0
        self.seconds = 0  # of simulated time
        self._machine, self._fits, self._random = machine, fits, random.Random(seed)

    def is_loaded(self, patches):
        return self.loads[-1:] == [patches]

    async def load_variant(self, patches):
        settings = modelconfig.overlay(self.bases["m"], patches.get("m", {}))
        if not self._fits(settings):
            raise VariantError("out of memory.")
        self._settings = settings
        self.loads.append(patches)
        self.seconds += LOAD_SECONDS
        return LoadedVariant.of("m", {"m": settings}, {"m": [1]})

    async def measure(self, load, policy):
        curve, (start, end) = self.curve, self._machine.busy_spell
        if start <= self.seconds < end:
            curve = replace(curve, fixed=1.6 * curve.fixed, per_item=1.6 * curve.per_item)
        windows, seconds = simulate(curve, self._settings, load, policy, self._machine, self._random)
        self.measurements += 1
        self.seconds += seconds
        return windows


def tune(measurer, checkpoint=None, **job):
    plan = plans.read("job", yaml.safe_dump(job))
    cache = MeasurementCache(plan.task("m"), measurer, checkpoint or Checkpoint(None), lambda progress: None)
    asyncio.run(search(cache))
    return summarize(cache)

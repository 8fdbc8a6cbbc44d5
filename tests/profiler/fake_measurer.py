"""A simulated server, since the searches must be tested on more latency curves than real time allows."""

import asyncio
import heapq
import itertools
import random
from collections import Counter, deque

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
TURNAROUND = 0.0002  # the client's seconds for each request


def simulate(curve, settings, load, requests, tail=1):
    """Returns the window in which `requests` are answered, after every client has been answered twice.

    One request in twenty takes `tail` times as long.
    """
    batcher, batching = settings.dynamic_batching, settings.HasField("dynamic_batching")
    max_requests = (
        max(max(batcher.preferred_batch_size, default=settings.max_batch_size) // load.items, 1) if batching else 1
    )
    delay, idle = batcher.max_queue_delay_microseconds / 1e6, settings.instance_group[0].count
    clients = 1 if load.by_rate else int(load.level)
    order, events, queue = itertools.count(), [], deque()
    device = client = began = 0.0
    latencies, executions, skipped = [], 0, 0

    def at(time, event):
        heapq.heappush(events, (time, next(order), event))

    for number in range(clients):
        at(number * TURNAROUND, "arrival")
    while len(latencies) < requests:
        now, _, event = heapq.heappop(events)
        if event == "arrival":
            queue.append(now)
            at(now + delay, "delay over")
            if load.by_rate:
                at(now + 1 / load.level, "arrival")
        elif event != "delay over":
            idle += 1
            if skipped < 2 * clients:
                skipped, began = skipped + len(event), now
            else:
                latencies += [now - sent + TURNAROUND for sent in event]
                executions += 1
            for _ in () if load.by_rate else event:
                at(client := max(client, now) + TURNAROUND, "arrival")
        while idle and queue and (len(queue) >= max_requests or now >= queue[0] + delay):
            batch = [queue.popleft() for _ in range(min(max_requests, len(queue)))]
            start = max(now, device) if curve.one_device else now
            device, idle = start + curve.milliseconds(len(batch) * load.items) / 1000, idle - 1
            at(device + OVERHEAD, batch)
    server = {"requests": len(latencies), "items": len(latencies) * load.items, "executions": executions}
    window = Window(
        latencies=Counter(bucket(each if n % 20 else each * tail) for n, each in enumerate(latencies)),
        client={"latency": sum(latencies), "cycle": sum(latencies), "handling": 0},
        due=round(load.level * (now - began)) if load.by_rate else 0,
        server=server | dict.fromkeys(PHASES, 0),
    )
    return with_duration(window, load, now - began)


class FakeMeasurer:
    """A Measurer for the model "m" on a simulated server. Variants for which `fits` is false fail to load."""

    def __init__(self, curve, *, noise=0.0, tail=1, seed=0, fits=lambda settings: True, **more):
        base = config(**{"instance_group": [{"kind": "KIND_CPU", "count": 1}], **more})
        self.bases = self.completed = {"m": modelconfig.overlay(modelconfig.ModelConfig(), base)}
        self.loads, self.measurements, self._tail = [], 0, tail
        self._curve, self._noise, self._fits, self._random = curve, noise, fits, random.Random(seed)

    def is_loaded(self, patches):
        return self.loads[-1:] == [patches]

    async def load_variant(self, patches):
        settings = modelconfig.overlay(self.bases["m"], patches.get("m", {}))
        if not self._fits(settings):
            raise VariantError("out of memory.")
        self._settings = settings
        self.loads.append(patches)
        return LoadedVariant.of("m", {"m": settings}, {"m": [1]})

    async def measure(self, load, policy):
        self.measurements += 1
        requests = max(policy.requests, 100 if load.by_rate else 3 * int(load.level))
        return [
            simulate(self._noisy_curve(), self._settings, load, requests, self._tail) for _ in range(policy.windows)
        ]

    def _noisy_curve(self):
        curve, slower = self._curve, 1 + abs(self._random.gauss(0, self._noise))
        return type(curve)(curve.fixed * slower, curve.per_item * slower, curve.one_device)


def tune(measurer, checkpoint=None, **job):
    plan = plans.read("job", yaml.safe_dump(job))
    cache = MeasurementCache(plan.task("m"), measurer, checkpoint or Checkpoint(None), lambda progress: None)
    asyncio.run(search(cache))
    return summarize(cache)

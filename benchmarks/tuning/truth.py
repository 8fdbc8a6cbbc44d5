"""Finds the true best config of a model, measured only by perf_analyzer so that neither search grades itself."""

import itertools
import json
import statistics
from typing import NamedTuple

from tritonclient.grpc import InferenceServerClient

from benchmarks.tuning.peers import Measurement, perf_analyzer
from tests.profiler.sleeping_models import config

INSTANCES, BATCH, CONCURRENCY = 4, 8, 32
DELAYS = (5000, 20000)
SCAN_WINDOW, FINAL_WINDOW = 250, 700
ROUNDS = 3
NEAR = 1.1  # a scan is short, so a p99 this far over the budget may still turn out to meet it


class Choice(NamedTuple):
    """A config, and the concurrency to run it at."""

    config: str  # in JSON
    concurrency: int

    def __str__(self):
        settings = json.loads(self.config)
        batcher = settings.get("dynamic_batching")
        size = 1 if batcher is None else max(batcher.get("preferred_batch_size", [settings["max_batch_size"]]))
        delay = (batcher or {}).get("max_queue_delay_microseconds", 0)
        return f"{settings['instance_group'][0].get('count', 1)}x{size}, {delay} us, c={self.concurrency}"


class Reference:
    """Measures the configs of one model with perf_analyzer."""

    def __init__(self, tools, address, model, curve):
        self._tools, self._address, self._model, self._curve = tools, address, model, curve
        self._scanned, self._loaded = {}, None

    def measure(self, choice, window):
        if self._loaded != choice.config:
            with InferenceServerClient(self._address) as client:
                client.load_model(self._model, config=choice.config)
            self._loaded = choice.config
        return perf_analyzer(self._tools, self._address, self._model, choice.concurrency, window)

    def _max_throughput(self, count, size):
        return 1000 * size * (1 if self._curve.one_device else count) / self._curve.milliseconds(size)

    def _choices(self, count, size, budget):
        """A backlog fills batches at once. Without one, they need a queue delay."""
        for load in sorted({min(batches * size, CONCURRENCY) for batches in (count, count + 1, 2 * count)}):
            if 1000 * load / self._max_throughput(count, size) > budget:  # the lowest mean latency, by Little's law
                continue
            for delay in DELAYS if size > 1 and load < (count + 1) * size else (0,):
                groups, batcher = [{"kind": "KIND_CPU", "count": count}], {"max_queue_delay_microseconds": delay}
                settings = config(max_batch_size=size, instance_group=groups, dynamic_batching=batcher)
                yield Choice(json.dumps(settings), load)

    def candidates(self, budget):
        """Scans every config that the model's sleep time does not rule out, and returns the best few."""

        def passing(limit):
            found = [choice for choice, measured in self._scanned.items() if measured.p99 <= limit]
            return sorted(found, key=lambda choice: -self._scanned[choice].throughput)

        shapes = itertools.product(range(1, INSTANCES + 1), range(1, BATCH + 1))
        for count, size in sorted(shapes, key=lambda shape: -self._max_throughput(*shape)):
            best = max((self._scanned[choice].throughput for choice in passing(budget)), default=0)
            if self._max_throughput(count, size) > best and self._curve.p99(size) <= budget:
                for choice in self._choices(count, size, budget):
                    if choice not in self._scanned:
                        self._scanned[choice] = self.measure(choice, SCAN_WINDOW)
        return list(dict.fromkeys([*passing(budget * NEAR)[:1], *passing(budget)[:2], *passing(budget / NEAR)[:1]]))

    def interleaved(self, choices):
        """Measures the choices in turns, and returns each one's rounds."""
        rounds = {choice: [] for choice in choices}
        for _, choice in itertools.product(range(ROUNDS), rounds):
            rounds[choice].append(self.measure(choice, FINAL_WINDOW))
        return rounds


def median(rounds):
    return Measurement(*map(statistics.median, zip(*rounds, strict=True)))

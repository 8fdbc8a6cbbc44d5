"""What a config really does, and which is really the best: measured by perf_analyzer alone."""

import itertools
import json
import statistics
from typing import NamedTuple

from tritonclient.grpc import InferenceServerClient

from benchmarks.tuning.peers import Figures, perf_analyzer
from tests.profiler.standins import config

INSTANCES, BATCH, CONCURRENCY = 4, 8, 32
DELAYS = (0, 5000)
SCAN_WINDOW, FINAL_WINDOW = 300, 1000
FINALISTS, ROUNDS = 3, 3
NEAR = 1.1  # a scan is short, so a p99 this far over the budget may still turn out to meet it


class Answer(NamedTuple):
    config: str  # in JSON
    concurrency: int

    def __str__(self):
        settings = json.loads(self.config)
        batcher = settings.get("dynamic_batching")
        size = 1 if batcher is None else max(batcher.get("preferred_batch_size", [settings["max_batch_size"]]))
        delay = (batcher or {}).get("max_queue_delay_microseconds", 0)
        return f"{settings['instance_group'][0].get('count', 1)}x{size}, {delay} us, c={self.concurrency}"


class Judge:
    def __init__(self, tools, address, model, curve):
        self._tools, self._address, self._model, self._curve = tools, address, model, curve
        self._scanned, self._loaded = {}, None

    def measure(self, answer, window):
        if self._loaded != answer.config:
            with InferenceServerClient(self._address) as client:
                client.load_model(self._model, config=answer.config)
            self._loaded = answer.config
        return perf_analyzer(self._tools, self._address, self._model, answer.concurrency, window)

    def _ceiling(self, count, size):
        return 1000 * size * (1 if self._curve.one_device else count) / self._curve.milliseconds(size)

    def candidates(self, budget):
        """The best of a scan of every shape whose sleep alone does not rule it out."""

        def passing(limit):
            found = [answer for answer, figures in self._scanned.items() if figures.p99 <= limit]
            return sorted(found, key=lambda answer: -self._scanned[answer].throughput)

        shapes = itertools.product(range(1, INSTANCES + 1), range(1, BATCH + 1))
        for count, size in sorted(shapes, key=lambda shape: -self._ceiling(*shape)):
            best = max((self._scanned[answer].throughput for answer in passing(budget)), default=0)
            if self._ceiling(count, size) <= best or self._curve.milliseconds(size) > budget:
                continue
            loads = sorted({min(batches * size, CONCURRENCY) for batches in (count, count + 1, 2 * count)})
            for delay, load in itertools.product(DELAYS if size > 1 else DELAYS[:1], loads):
                groups, batcher = [{"kind": "KIND_CPU", "count": count}], {"max_queue_delay_microseconds": delay}
                settings = config(max_batch_size=size, instance_group=groups, dynamic_batching=batcher)
                if (answer := Answer(json.dumps(settings), load)) not in self._scanned:
                    self._scanned[answer] = self.measure(answer, SCAN_WINDOW)
        return list(
            dict.fromkeys(
                [*passing(budget * NEAR)[:FINALISTS], *passing(budget)[:FINALISTS], *passing(budget / NEAR)[:1]]
            )
        )

    def in_turn(self, answers):
        rounds = [
            {answer: self.measure(answer, FINAL_WINDOW) for answer in dict.fromkeys(answers)} for _ in range(ROUNDS)
        ]
        return {
            answer: Figures(*map(statistics.median, zip(*(each[answer] for each in rounds), strict=True)))
            for answer in answers
        }

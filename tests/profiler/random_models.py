"""Tunes models of random shapes on the simulated server, and measures each answer again at length.

`python -m tests.profiler.random_models 0 99` prints the figures of those seeds.
"""

import itertools
import math
import random
import statistics
import sys
from dataclasses import replace
from typing import NamedTuple

from tests.profiler.fake_measurer import NOISY, FakeMeasurer, simulate, tune
from tests.profiler.sleeping_models import Curve
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.windows import ClientLoad, WindowPolicy

BOUNDS = {
    "run_config_search_max_instance_count": 4,
    "run_config_search_max_model_batch_size": 8,
    "run_config_search_max_concurrency": 32,
}
ROOM = 0.12  # A config that is closer to the budget than this may not be confirmed.


class Outcome(NamedTuple):
    share: float  # of the best throughput within the budget; 0 without a winner
    share_with_room: float  # of the best throughput whose p99 is at least ROOM below the budget
    is_over_budget: bool
    seconds: float  # of simulated time


def random_case(seed):
    """Returns a curve, a machine and a p99 budget that at least one config meets."""
    rng = random.Random(seed)
    curve = Curve(rng.uniform(1, 20), rng.choice([0.2, 0.5, 1, 2, 6]), one_device=rng.random() < 0.3)
    machine, shape = NOISY, rng.choice(["smooth", "steps", "contention", "tail"])
    if shape == "steps":
        curve = replace(curve, step=rng.choice([2, 3, 4, 5]))
    elif shape == "contention":
        machine = replace(machine, contention=rng.choice([0.2, 0.5, 1.5]))
    elif shape == "tail":
        curve = replace(curve, slow_share=rng.uniform(0.02, 0.08), slow_by=curve.milliseconds(1) * rng.uniform(0.3, 1))
    budget = (curve.milliseconds(1) + curve.slow_by + 2) * rng.uniform(1.3, 2.5)
    return curve, machine, budget if rng.random() < 0.75 else math.inf


def remeasured(curve, machine, settings, clients, batches=2000):
    load, policy = ClientLoad(clients), WindowPolicy(seconds=0, requests=batches * min(clients, 8))
    (window,), _ = simulate(curve, settings, load, policy, replace(machine, drift=0))
    return window.values(load)


def true_best(curve, machine, budget):
    """The highest throughput within the budget, from a short measurement of a grid and long ones of its best."""
    grid = []
    for count, size in itertools.product(range(1, 5), range(1, 9)):
        for clients, delay in ((count * size, 10**5), (count * size + size, 0), (2 * count * size, 0)):
            batcher = {"max_queue_delay_microseconds": delay}
            settings = ModelConfig(max_batch_size=size, instance_group=[{"count": count}], dynamic_batching=batcher)
            run = settings, min(clients, 32)
            values = remeasured(replace(curve, slow_by=0), replace(machine, stalls=0, jitter=0), *run, batches=20)
            grid += [(values[THROUGHPUT], run)] if values[P99] + 0.9 * curve.slow_by <= budget else []
    best_first = (remeasured(curve, machine, *run) for _, run in sorted(grid, key=lambda each: -each[0]))
    return next(values[THROUGHPUT] for values in best_first if values[P99] <= budget)


def outcome(curve, machine, budget, seed=0):
    measurer = FakeMeasurer(curve, machine, seed=seed)
    result = tune(measurer, latency_budget=budget if budget < math.inf else None, **BOUNDS)
    if not result.winner:
        return Outcome(0, 0, False, measurer.seconds)
    real = remeasured(curve, machine, result.configs(result.winner.variant)["m"], int(result.winner.level))
    shares = (real[THROUGHPUT] / true_best(curve, machine, limit) for limit in (budget, budget * (1 - ROOM)))
    return Outcome(*shares, real[P99] > budget, measurer.seconds)


def main(first, last):
    outcomes = []
    for seed in range(first, last + 1):
        outcomes.append(found := outcome(*random_case(seed), seed))
        if found.share_with_room < 0.95 or found.is_over_budget:
            print(seed, found, *random_case(seed))
    shares, with_room, over, seconds = zip(*outcomes, strict=True)
    for name, each in (("the best", shares), ("the best with room", with_room)):
        print(f"{sum(share >= 0.95 for share in each)} of {len(each)} within 5% of {name}; the lowest {min(each):.0%}")
    print(f"{sum(over)} over budget; {statistics.median(seconds):.1f} s in the median, {max(seconds):.0f} s at most")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

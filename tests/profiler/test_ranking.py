import itertools
import random
from collections import Counter

import pytest

from triton_operator.profiler import ranking
from triton_operator.profiler.metrics import ERRORS, P99, THROUGHPUT
from triton_operator.profiler.ranking import Constraint, Goal
from triton_operator.profiler.variants import LoadedVariant, Variant
from triton_operator.profiler.windows import ClientLoad, Window, WindowPolicy, bucket, pooled

FASTEST = Goal(weights={THROUGHPUT: 1}, constraints=[])


def window(rate, milliseconds=10, errors=0):
    client = {"latency": rate * milliseconds / 1000, "handling": 0}
    return Window(seconds=1, latencies={bucket(milliseconds / 1000): rate}, client=client, errors=errors)


def point(name, *rates, instances=1, milliseconds=10, errors=0, confirmed=True, goal=FASTEST):
    loaded = LoadedVariant(
        identity=name, instances=instances, instance_group="", max_batch_size=8, largest_batch=1, delay=0
    )
    variant = Variant(name, {} if name == "default" else {"m": {}}, loaded)
    windows = [window(rate, milliseconds, errors) for rate in rates]
    measured = ranking.MeasuredPoint(variant, ClientLoad(1), windows, rounds=2 if confirmed else 0)
    return ranking.judged(measured, goal, max_rounds=2) if confirmed else measured


def order(points, goal=FASTEST):
    orders = {tuple(p.variant.name for p in ranking.ranked(each, goal)) for each in itertools.permutations(points)}
    (only,) = orders
    return " ".join(only)


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([point("one", 100), point("two", 101, instances=2)], "one two"),
        ([point("one", 100), point("two", 104, instances=2)], "two one"),
        ([point("one", 90, 100, 110), point("two", 96, 106, 116, instances=2)], "one two"),
        ([point("default", 100), point("other", 101)], "default other"),
        ([point("default", 300, 600, 900, instances=2), point("noisy", 200, 400, 600)], "default noisy"),
        ([point("default", 90, 105, 120, instances=2), point("fewer", 100)], "fewer default"),
        ([point("sure", 100), point("lucky", 120, confirmed=False)], "sure lucky"),
        ([point("sound", 100), point("failing", 900, errors=1)], "sound failing"),
    ],
)
def test_a_tie_goes_to_the_cheaper(points, expected):
    assert order(points) == expected


def test_a_point_that_violates_a_constraint_never_wins_and_the_nearest_comes_first():
    goal = FASTEST.replace(constraints=[Constraint(tag=P99, side="max", value=20)])
    slow = [point("default", 900, milliseconds=90, goal=goal), point("near", 500, milliseconds=21, goal=goal)]
    assert order([*slow, point("good", 50, goal=goal)], goal) == "good near default"
    assert (order(slow, goal), ranking.winner(slow, goal)) == ("near default", None)


def test_a_metric_with_a_minimum_and_a_maximum_needs_a_margin_on_both_sides():
    def confirmation(low, high):
        limits = [Constraint(tag="gpu_utilization", side=side, value=v) for side, v in (("min", low), ("max", high))]
        windows = [window(100).replace(gauges={"gpu_utilization": percent}) for percent in (49, 51)]
        measured = ranking.MeasuredPoint(Variant("v", {}), ClientLoad(1), windows, rounds=2)
        return ranking.judged(measured, FASTEST.replace(constraints=limits), max_rounds=2).confirmation.name

    assert [confirmation(*each) for each in ((47, 53), (49, 90), (10, 51))] == ["CONFIRMED", "REJECTED", "REJECTED"]


def test_equality_passes_and_what_was_not_measured_does_not():
    goal = FASTEST.replace(constraints=[Constraint(tag="gpu_used_memory", side="max", value=2.5)])
    assert [bool(goal.violated({"gpu_used_memory": used})) for used in (2.5, 2.6)] == [False, True]
    assert goal.violated({})
    assert not FASTEST.replace(constraints=[Constraint(tag=ERRORS, side="max", value=1)]).violated({ERRORS: 0.5})


def test_equal_weights_order_points_as_throughput_over_latency_does():
    rng, goal = random.Random(1), Goal(weights={THROUGHPUT: 1, P99: 1}, constraints=[])
    values = [{THROUGHPUT: rng.uniform(1, 999), P99: rng.uniform(1, 99)} for _ in range(200)]
    assert sorted(values, key=goal.score) == sorted(values, key=lambda each: each[THROUGHPUT] / each[P99])


def test_a_gpu_objective_counts():
    goal = Goal(weights={"gpu_used_memory": 1}, constraints=[])
    assert goal.score({"gpu_used_memory": 1000}) > goal.score({"gpu_used_memory": 9000})


def test_pooled_percentiles_are_those_of_all_the_requests():
    rng = random.Random(2)
    parts = [[rng.lognormvariate(-4, 1) for _ in range(500)] for _ in range(4)]
    whole = pooled([Window(latencies=Counter(map(bucket, part))) for part in parts])
    exact = sorted(itertools.chain(*parts))
    for percent in (50, 90, 99):
        assert whole.percentile(percent) == pytest.approx(1000 * exact[20 * percent - 1], rel=0.0021)


@pytest.mark.parametrize(
    ("windows", "stable"),
    [
        ([window(100), window(100)], False),
        ([window(20), window(100), window(109), window(100)], True),
        ([window(100), window(112), window(100)], False),
        ([window(100), window(100, milliseconds=12), window(100)], False),
    ],
)
def test_the_last_three_windows_must_agree(windows, stable):
    assert WindowPolicy(1, 1, windows=3, tolerance=0.1).is_stable(windows) is stable

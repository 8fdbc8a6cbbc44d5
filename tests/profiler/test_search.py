"""The searches on a simulated server, compared with the best result of an exhaustive search."""

import itertools
import math

import pytest

from tests.profiler.fake_measurer import NOISY, FakeMeasurer, Machine, tune
from tests.profiler.random_models import BOUNDS, outcome, random_case
from tests.profiler.sleeping_models import Curve
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.ranking import MIN_ROUNDS

CURVES = [
    Curve(10, 1), Curve(0, 12), Curve(10, 1, one_device=True), Curve(40, 0.2), Curve(40, 4, one_device=True),
    Curve(2, 0.2, one_device=True), Curve(2, 4), Curve(4, 3.5, step=3), Curve(10, 2, slow_share=0.05, slow_by=8),
]  # fmt: skip
ENOUGH_CLIENTS = {"run_config_search_max_concurrency": 64}  # to fill every batch without a queue delay


def instances(result):
    return result.variants[result.winner.variant].loaded.instances


@pytest.mark.parametrize("slack", [math.inf, pytest.param(2.7, marks=pytest.mark.slow)])
@pytest.mark.parametrize("curve", CURVES, ids=str)
def test_the_default_search_comes_within_five_percent_in_few_steps(curve, slack):
    found = outcome(curve, Machine(drift=0.01), slack * curve.milliseconds(1) + 2)
    assert (found.share_with_room >= 0.95, found.is_over_budget) == (True, False)
    assert found.seconds < 15 + 0.4 * curve.milliseconds(1)  # of simulated time


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 48), marks=pytest.mark.slow)], ids=str)
def test_on_a_noisy_machine_no_winner_of_a_random_model_is_over_its_budget(seeds):
    outcomes = {seed: outcome(*random_case(seed), seed) for seed in seeds}
    assert [seed for seed, found in outcomes.items() if found.is_over_budget or found.share < 0.5] == []
    assert sum(found.share_with_room >= 0.95 for found in outcomes.values()) >= 0.95 * len(seeds)


@pytest.mark.parametrize("loads", [{}, {"concurrency": [16, 32], "run_config_search_max_concurrency": 1024}])
def test_where_the_clients_only_just_fill_the_batches_smaller_ones_keep_the_instances_busy(loads):
    result = tune(FakeMeasurer(Curve(6, 2)), **BOUNDS | loads)
    full = max(row.values[THROUGHPUT] for row in result.rows if result.variants[row.variant].loaded.max_batch_size == 8)
    assert (result.overlays["m"]["max_batch_size"], result.winner.level) == (7, 32)
    assert result.winner.values[THROUGHPUT] > 1.02 * full


def test_instances_that_gain_nothing_are_not_kept():
    assert instances(tune(FakeMeasurer(Curve(100, 1, one_device=True)), **BOUNDS)) == 1


def test_a_latency_objective_with_a_minimum_throughput():
    result = tune(FakeMeasurer(Curve(10, 1)), objectives=[P99], min_throughput=500, **BOUNDS)
    assert result.winner.values[THROUGHPUT] >= 500
    assert result.winner.values[P99] < 15  # four batches of two


def test_the_search_stays_below_what_does_not_load():
    result = tune(FakeMeasurer(Curve(10, 1), fits=lambda settings: settings.instance_group[0].count < 3), **BOUNDS)
    assert instances(result) == 2
    assert [each.failure for each in result.variants.values() if each.failure] == ["out of memory."]


def test_max_batch_size_grows_as_far_as_it_loads_and_is_lowered_only_within_given_bounds():
    grown = tune(FakeMeasurer(Curve(40, 0.2), fits=lambda settings: settings.max_batch_size <= 32))
    assert grown.overlays["m"]["max_batch_size"] == 32
    small = tune(FakeMeasurer(Curve(10, 4)), latency_budget=26.3)
    assert small.configs(small.winner.variant)["m"].max_batch_size == 8
    bounded = tune(FakeMeasurer(Curve(10, 4)), latency_budget=26.3, **BOUNDS)
    assert bounded.overlays["m"]["max_batch_size"] == 3
    assert "The winner lowers max_batch_size of m to 3: requests with more items will be refused." in bounded.notes


@pytest.mark.slow
def test_a_request_rate_is_searched_up_to_the_budget():
    result = tune(FakeMeasurer(Curve(10, 1)), request_rate_search_enable=True, latency_budget=25, **BOUNDS)
    assert all(row.by_rate for row in result.rows)
    assert result.winner.values[THROUGHPUT] > 900


def test_a_request_rate_that_overloads_the_server_does_not_pass():
    result = tune(FakeMeasurer(Curve(10, 1)), run_config_search_disable=True, request_rate=[40, 70, 120])
    assert [(row.level, row.passes) for row in result.rows] == [(70, True), (40, True), (120, False)]


def test_brute_tries_the_whole_grid():
    result = tune(FakeMeasurer(Curve(10, 1)), run_config_search_mode="brute", **BOUNDS | ENOUGH_CLIENTS)
    grid = [(each.loaded.instances, each.loaded.max_batch_size) for each in list(result.variants.values())[1:]]
    assert sorted(grid) == list(itertools.product((1, 2, 3, 4), (1, 2, 4, 8)))
    assert result.overlays["m"] == {"instance_group": [{"kind": "KIND_CPU", "count": 4}], "dynamic_batching": {}}


def test_only_the_listed_loads_are_reported_and_equal_variants_are_measured_once():
    sweep = {"model_config_parameters": {"version_policy": {"specific": {"versions": [[1]]}}}}
    result = tune(FakeMeasurer(Curve(), NOISY), concurrency=[1, 3], profile_models={"m": sweep})
    default, pinned = ({row.level: row.values for row in result.rows if row.variant == n} for n in result.variants)
    assert (default, result.is_unchanged, result.ties) == (pinned, True, ["m_config_0"])
    assert {row.level for row in tune(FakeMeasurer(Curve()), concurrency=[3, 5]).rows} == {3, 5}


def test_a_run_resumes_from_any_byte_of_its_checkpoint(tmp_path):
    file, first = tmp_path / "checkpoint", FakeMeasurer(Curve())
    whole = tune(first, Checkpoint(file), **BOUNDS)
    saved, needed = file.read_bytes(), []
    for length in (0, len(saved) // 3, len(saved) - 1, len(saved)):
        file.write_bytes(saved[:length])
        measurer = FakeMeasurer(Curve())
        assert tune(measurer, Checkpoint(file), **BOUNDS) == whole
        needed.append(measurer.measurements)
    assert first.measurements == needed[0] > needed[1] > needed[2] > needed[3] == MIN_ROUNDS + 1  # and a warm-up

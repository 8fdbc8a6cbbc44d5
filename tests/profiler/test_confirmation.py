"""Only a point that meets every constraint with a margin, when it is measured again, is ever recommended."""

import json

import pytest

from tests.cluster.models import manifest
from tests.profiler.fake_measurer import FakeMeasurer, Machine, tune
from tests.profiler.random_models import BOUNDS, remeasured
from tests.profiler.sleeping_models import Curve
from tests.profiler.test_reports import exported
from triton_operator.api.profile import InferenceProfile
from triton_operator.cli.profile.write import ManifestEditor
from triton_operator.profiler import margins
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.metrics import MEAN, P90, P99, THROUGHPUT
from triton_operator.profiler.results import Results
from triton_operator.profiler.status import finished
from triton_operator.profiler.windows import ClientLoad, Window, bucket

BATCHERS = {"max_batch_size": [2, 4, 8], "dynamic_batching": {"max_queue_delay_microseconds": [0, 20000]}}
SEARCHES = {
    "default": {},
    "brute": {"run_config_search_mode": "brute"},
    "listed": {"profile_models": {"m": {"model_config_parameters": BATCHERS}}},
}
ONLY_CURRENT = {"run_config_search_disable": True, "concurrency": 1}


class SlowerWhenConfirmed(FakeMeasurer):
    """Its first measurements are lucky. When a point is measured again at length, each batch is 50% slower."""

    def __init__(self):
        super().__init__(Curve(10, 1))
        self._seen = []

    async def measure(self, load, policy):
        is_again = policy.windows > 1 and (self.loads[-1], load) in self._seen
        self._seen.append((self.loads[-1], load))
        self.curve = Curve(15, 1.5) if is_again else Curve(10, 1)
        return await super().measure(load, policy)


class WithOneStall(FakeMeasurer):
    """In the first window of the confirmation, two requests take 200 ms."""

    has_stalled = False

    async def measure(self, load, policy):
        first, *rest = await super().measure(load, policy)
        if rest and self.measurements > 1 and not self.has_stalled:
            self.has_stalled, first = True, first.replace(latencies=first.latencies | {bucket(0.2): 2})
        return [first, *rest]


def status_of(result):
    profile = InferenceProfile.model_validate({"metadata": {"name": "p"}, "spec": {"modelRef": {"name": "web"}}})
    return finished(profile, Results.unpacked(Results(outcomes=[result]).packed()), 0)


def winner_remeasured(result, curve):
    return remeasured(curve, Machine(), result.configs(result.winner.variant)["m"], int(result.winner.level), 200)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(("tag", "limit"), [(P99, 28), (P90, 28), (MEAN, 24)])
def test_a_lucky_measurement_never_wins_and_the_search_falls_back(search, tag, limit):
    result = tune(SlowerWhenConfirmed(), constraints={tag: {"max": limit}}, **BOUNDS, **SEARCHES[search])
    assert winner_remeasured(result, Curve(15, 1.5))[tag] <= limit
    assert result.winner.confirmed
    assert result.winner.values[tag] < result.winner.bounds[tag] <= limit


@pytest.mark.parametrize("search", SEARCHES)
def test_a_throughput_that_only_lucky_measurements_reach_has_no_winner(search):
    job = BOUNDS | SEARCHES[search] | {"run_config_search_max_instance_count": 1}
    assert tune(FakeMeasurer(Curve(10, 1)), min_throughput=330, **job).winner
    result = tune(SlowerWhenConfirmed(), min_throughput=330, **job)
    assert not any(row.passes for row in result.rows)


def test_the_search_goes_on_when_its_only_candidate_misses_the_margin():
    best = tune(FakeMeasurer(Curve(10, 1)), latency_budget=1000, **BOUNDS).winner
    result = tune(FakeMeasurer(Curve(10, 1)), latency_budget=best.values[P99] * 1.01, min_throughput=1200, **BOUNDS)
    assert 1200 < result.winner.values[THROUGHPUT] < best.values[THROUGHPUT]


def test_a_point_without_a_margin_is_recommended_nowhere(tmp_path):
    p99 = tune(FakeMeasurer(Curve()), **ONLY_CURRENT).winner.values[P99]
    assert tune(FakeMeasurer(Curve()), latency_budget=p99 * 1.09, **ONLY_CURRENT).winner

    result = tune(FakeMeasurer(Curve()), latency_budget=p99 * 1.07, **ONLY_CURRENT)

    (verdict,) = result.verdict()
    assert verdict.startswith("No variant could be confirmed to meet the constraints. The nearest is m_config_default")
    assert f"With a margin for noise, its p99 Latency is {p99 * 1.08:.1f} ms." in verdict
    files = exported(tmp_path, result)
    assert (json.loads(files["best.json"]), ",Yes," in files["metrics-model-inference.csv"]) == ({}, False)
    (file := tmp_path / "web.json").write_text(json.dumps(manifest({"m": {"config": {"max_batch_size": 2}}})))
    assert not ManifestEditor(file, None).write([result])
    status = status_of(result)
    assert (status.models, status.conditions[-1].reason, status.message) == ({}, "ConstraintsNotMet", f"m: {verdict}")


def test_the_status_says_under_which_terms_the_winner_meets_the_budget():
    status = status_of(tune(FakeMeasurer(Curve(10, 1)), latency_budget=28, **BOUNDS))
    assert "A request that arrives alone may not" in status.message


def warns_of_drift(result):
    assert result.winner
    return any("differed by up to" in note for note in result.notes)


@pytest.mark.parametrize(("spell", "budget", "warns"), [((0, 0), 28, False), ((0, 5), 28, True), ((0, 5), 900, False)])
def test_the_results_say_when_the_machine_varied_by_more_than_the_winners_room(spell, budget, warns):
    measurer = FakeMeasurer(Curve(), Machine(busy_spell=spell))
    limits = {"perf_latency_p99": {"max": budget}, "perf_error_rate": {"max": 0}}
    assert warns_of_drift(tune(measurer, constraints=limits, **ONLY_CURRENT)) == warns


def test_neither_an_overloaded_rate_nor_a_models_own_tail_counts_as_the_machines_drift():
    assert not warns_of_drift(tune(FakeMeasurer(Curve()), request_rate_search_enable=True, latency_budget=60, **BOUNDS))
    assert not warns_of_drift(
        tune(FakeMeasurer(Curve(10, 2, slow_share=0.02, slow_by=40)), latency_budget=70, **BOUNDS)
    )


def test_a_winner_at_a_request_rate_may_share_its_measurements_with_an_equal_variant():
    same = {"m": {"model_config_parameters": {"max_batch_size": [8]}}}
    assert not warns_of_drift(tune(FakeMeasurer(Curve()), profile_models=same, request_rate=[20], latency_budget=30))


def test_a_resumed_run_confirms_its_winner_again(tmp_path):
    job = BOUNDS | {"latency_budget": 28}
    before = tune(FakeMeasurer(Curve(10, 1)), Checkpoint(tmp_path / "checkpoint"), **job)
    after = tune(FakeMeasurer(slower := Curve(15, 1.5)), checkpoint := Checkpoint(tmp_path / "checkpoint"), **job)
    assert checkpoint.reused > 5
    assert winner_remeasured(after, slower)[P99] <= 28 < winner_remeasured(before, slower)[P99]


def test_one_stall_counts_but_more_rounds_can_outweigh_it():
    calm, stalled = FakeMeasurer(Curve()), WithOneStall(Curve())
    assert all(tune(each, latency_budget=20, **ONLY_CURRENT).winner for each in (calm, stalled))
    assert stalled.measurements > calm.measurements
    brief = {"max-trials": 2}
    assert not tune(WithOneStall(Curve()), latency_budget=20, perf_analyzer_flags=brief, **ONLY_CURRENT).winner


@pytest.mark.parametrize("seed", range(10))
def test_a_tail_that_a_short_measurement_misses_is_found(seed):
    rare = Curve(10, 1, slow_share=0.025, slow_by=30)
    assert not tune(FakeMeasurer(rare, seed=seed), latency_budget=30, **ONLY_CURRENT).winner


def winner_after_a_busy_spell(start, end):
    """Returns its instances and its batch size. On a quiet machine, the largest variant wins."""
    result = tune(FakeMeasurer(Curve(10, 1), Machine(busy_spell=(start, end))), latency_budget=26.3, **BOUNDS)
    settings = result.configs(result.winner.variant)["m"]
    return settings.instance_group[0].count, settings.max_batch_size


@pytest.mark.parametrize("spell", [(0, 0), (1, 2), (2.5, 3.5), (3, 4), (3.4, 4.4), (4, 5)], ids=str)
def test_a_busy_spell_among_the_short_measurements_does_not_change_the_winner(spell):
    assert winner_after_a_busy_spell(*spell) == (4, 8)


@pytest.mark.parametrize("spell", [(4.5, 5.5), (5, 6), (5, 8)], ids=str)
def test_a_variant_that_a_busy_spell_has_put_over_the_budget_does_not_win(spell):
    assert winner_after_a_busy_spell(*spell) == (4, 7)


@pytest.mark.parametrize(
    ("executions", "waits", "expected"),
    [(40, {"m": 0}, 40), (40, {"m": 2}, 20), (40, {"m": 99}, 10), (360, {"pre": 0, "m": 0}, 10), (0, {}, 10)],
    ids=["four instances", "with a queue", "a long queue", "an ensemble", "no statistics"],
)
def test_a_batch_and_the_requests_behind_it_are_one_chance_to_be_slow(executions, waits, expected):
    server = {"executions": executions}
    window = Window(seconds=0.25, latencies={bucket(0.025): 320}, client={"latency": 8}, server=server, waits=waits)
    assert margins.chances(window) == expected


def test_a_request_rate_just_above_the_capacity_does_not_win():
    result = tune(FakeMeasurer(Curve(9, 0)), run_config_search_disable=True, request_rate=[90, 101], latency_budget=99)
    assert [(row.level, row.passes) for row in result.rows] == [(90, True), (101, False)]
    assert result.rows[1].values[P99] < 30  # so far


def test_a_winner_says_what_its_confirmation_does_not_show():
    brief = {"max-trials": 2}
    notes = " ".join(tune(FakeMeasurer(Curve(10, 1)), latency_budget=25, perf_analyzer_flags=brief, **BOUNDS).notes)
    assert "measured too briefly" in notes
    assert "A request that arrives alone may not" in notes


def window(latencies, clients=1):
    seconds = sum(milliseconds * count for milliseconds, count in latencies.items()) / 1000
    counts = {bucket(milliseconds / 1000): count for milliseconds, count in latencies.items()}
    return Window(seconds=seconds / clients, latencies=counts, client={"latency": seconds, "handling": 0})


@pytest.mark.parametrize(
    ("windows", "tag", "sign", "expected"),
    [
        ([window({10: 995, 50: 5})], P99, 1, 10.8),
        ([window({10: 992, 50: 8})], P99, 1, 50),
        ([window({10: 995, 50: 5}, clients=8)], P99, 1, 50),  # Eight requests in flight are only one sample.
        ([window({10: 100})] * 2, THROUGHPUT, -1, 97),
        ([window({9: 100}), window({11: 100})], MEAN, 1, 12),
    ],
)
def test_the_margin_grows_with_the_noise(windows, tag, sign, expected):
    assert margins.with_margin(tag, windows, ClientLoad(1), sign) == pytest.approx(expected, rel=0.003)

"""The policy on fake servers. One instance can answer 10 requests a second."""

import itertools

import pytest

from tests.autoscaling.fake_servers import FakeServers
from triton_operator.api.autoscaling import Autoscaling, ScaledModel, ScalingState
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.decision import PodReadings, ScalingInput
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.protocol.server_state import Usage


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


seeds = pytest.mark.parametrize("seed", [0, *slow(1, 2, 3)])


def reversals(steps):
    """How often it went from scaling up to scaling down, or back."""
    return len(list(itertools.groupby(step.endswith("Added") for step in steps))) - 1


def kinds(steps):
    return [step for step, _ in itertools.groupby(steps)]


@seeds
def test_a_step_in_load_adds_instances_then_pods_and_removes_them_in_reverse(seed):
    servers = FakeServers(seed)
    servers.run(10, 70)
    assert servers.size[1] > 1
    servers.run(900, 70)
    assert servers.mean_wait(300) < 0.05
    assert (servers.size[1], servers.steps(since=600)) == (4, [])
    servers.run(900, 0)
    assert servers.size == (1, 1)
    assert kinds(servers.steps()) == ["InstancesAdded", "PodsAdded", "PodsRemoved", "InstancesRemoved"]


@pytest.mark.parametrize("rate", [4, *slow(1, 2, 6, 8, 11, 15, 21, 28, 36, 45)])
def test_a_steady_load_settles(rate):
    servers = FakeServers(seed=rate)
    servers.run(1800, rate)
    assert reversals(servers.steps()) <= 1
    assert servers.mean_wait(600) < 0.05
    assert servers.size[0] * servers.size[1] <= max(rate * 0.4, 3)


@pytest.mark.slow
@seeds
def test_a_ramp_is_followed_up_and_down(seed):
    servers = FakeServers(seed)
    for rate in [*range(100), *range(100, 0, -1), *[0] * 60]:
        servers.run(12, rate)
    assert (reversals(servers.steps()), servers.size) == (1, (1, 1))
    assert servers.mean_wait(servers.now) < 0.1


@seeds
@pytest.mark.parametrize(("pause", "max_reversals"), [(60, 0), (150, 2), pytest.param(400, 4, marks=pytest.mark.slow)])
def test_repeated_bursts_delay_the_scale_down(seed, pause, max_reversals):
    servers = FakeServers(seed, maxReplicas=None)
    for _ in range(8):
        servers.run(pause, 0)
        servers.run(20, 25)
    assert reversals(servers.steps()) <= max_reversals
    assert servers.size == (1, 4)


@seeds
def test_instances_that_do_not_help_are_tried_once(seed):
    servers = FakeServers(seed, one_device=True)
    servers.run(1800, 20)
    assert kinds(servers.steps()) == ["InstancesAdded", "InstancesDidNotHelp", "PodsAdded"]
    assert servers.size[1] == 1
    assert servers.mean_wait(600) < 0.07


def test_instances_that_do_not_load_end_at_the_most_that_do():
    servers = FakeServers(max_loadable=3)
    servers.run(300, 50)
    assert servers.steps()[:5] == ["InstancesAdded", "InstancesAdded", "InstancesFailed", "InstancesAdded", "PodsAdded"]
    assert (servers.size[1], servers.steps().count("InstancesFailed")) == (3, 1)


@pytest.mark.parametrize("fault", [{"boot": "second"}, {"silent": True}])
def test_instances_that_kill_their_first_pod_reach_no_other(fault):
    servers = FakeServers()
    while servers.state.growth is None:
        servers.run(1, 30)
    vars(servers.pods[0]).update(fault, free=[0])
    servers.run(40, 0)
    assert (servers.steps()[:2], servers.state.counts()) == (["InstancesAdded", "InstancesFailed"], {})


def test_a_queue_in_which_nothing_ends_is_too_long():
    servers = FakeServers()
    servers.pods[0].stuck = True
    servers.run(30, 5)
    assert kinds(servers.steps()) == ["InstancesAdded", "PodsAdded"]


def test_counters_that_start_again_and_a_new_leader_change_nothing():
    servers = FakeServers()
    servers.run(600, 60)
    state = servers.state
    for _ in range(20):
        servers.pods[0].usage = Usage(instances=4)
        servers.run(7, 60)
        servers.meter = Meter()
        servers.run(7, 60)
    assert (servers.state, state.replicas > 1) == (state, True)


def test_nothing_is_taken_away_while_a_pod_does_not_answer():
    servers = FakeServers()
    servers.run(300, 60)
    size, servers.pods[1].silent = servers.size, True
    servers.run(600, 0)
    assert servers.size == size
    servers.pods[1].silent = False
    servers.run(130, 0)
    assert servers.size < size


@pytest.mark.parametrize(("rollout", "pods"), [("in place", 2), ("on new pods", 1)])
def test_a_rollout_keeps_the_instance_counts(rollout, pods):
    servers = FakeServers(maxReplicas=2)
    servers.run(60, 9)
    (_, instances), servers.rollout = servers.size, rollout
    servers.run(60, 70)
    servers.run(600, 0)
    assert (servers.size, instances > 1) == ((pods, instances), True)


def test_at_its_limits_it_says_so_once_and_lower_limits_hold_at_once():
    servers = FakeServers(maxReplicas=2)
    servers.run(300, 100)
    assert [reason for _, reason in servers.events].count("ScalingLimited") == 1
    assert "Raise maxInstances or maxReplicas" in servers.state.limited
    servers.policy = Autoscaling.model_validate({"maxInstances": {"m": 2}})
    servers.run(1, 100)
    assert servers.size == (1, 2)


def test_a_batchers_own_delay_is_no_queue_time():
    meter = Meter()
    for second in range(3):
        meter = meter.with_readings(
            second, {("pod", "m"): Reading(1, Usage(requests=10 * second, queued=second, delay=0.08))}
        )
    assert meter.over(2)["m"].queue_time == pytest.approx(0.02)


def test_sequences_that_wait_for_a_slot_count_before_they_end():
    meter = Meter()
    for second in range(3):
        meter = meter.with_readings(second, {("pod", "m"): Reading(1, Usage(requests=5 * second), waiting=4)})
    assert meter.over(2)["m"].queue_times == [0.6, 0.6]


def test_figures_from_before_a_gap_or_a_new_pod_are_dropped():
    readings, meter = {("pod", "m"): Reading(1, Usage(), waiting=4)}, Meter()
    for second in range(6):
        meter = meter.with_readings(second, readings)
    assert meter.with_readings(6, readings).over(5)
    assert (
        meter.with_readings(60, readings).over(2) == meter.with_readings(6, readings, frozenset({"new"})).over(2) == {}
    )


def test_an_idle_model_gives_its_instances_back_while_another_needs_the_pods():
    limits = Autoscaling.model_validate({"maxInstances": {"idle": 4}, "maxReplicas": 2})
    state, meter = ScalingState(replicas=2, models={"idle": ScaledModel(instances=4, least=1)}), Meter()
    for now in range(300):
        busy = Reading(1, Usage(requests=now, queued=now, executions=now, busy=now))
        readings = {"busy": busy, "idle": Reading(state.models["idle"].instances, Usage())}
        pods = [PodReadings(name, readings=readings) for name in "ab"]
        decision = policy.decide(ScalingInput(now, limits, 1, "r", {"busy": 1, "idle": 1}, pods), state, meter)
        state, meter = decision.state, decision.meter
    assert (state.replicas, state.counts(), "busy wait too long" in state.limited) == (2, {}, True)

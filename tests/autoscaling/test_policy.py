"""The policy on a fake fleet. One instance can answer 10 requests a second."""

import itertools

import pytest

from tests.autoscaling.fake_fleet import FakeFleet
from triton_operator.api.autoscaling import Autoscaling, ScaledModel, ScalingState
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.autoscaling.scene import Member, Scene
from triton_operator.protocol.server_state import Usage

seeds = pytest.mark.parametrize("seed", range(4))


def turns(steps):
    """How often it went from growing to shrinking, or back."""
    return len(list(itertools.groupby(step.endswith("Added") for step in steps))) - 1


def kinds(steps):
    return [step for step, _ in itertools.groupby(steps)]


@seeds
def test_a_step_is_met_by_instances_then_pods_and_undone_in_the_other_order(seed):
    fleet = FakeFleet(seed)
    fleet.run(10, 70)
    assert fleet.size[1] > 1
    fleet.run(900, 70)
    assert fleet.mean_wait(300) < 0.05
    assert (fleet.size[1], fleet.steps(since=600)) == (4, [])
    fleet.run(900, 0)
    assert fleet.size == (1, 1)
    assert kinds(fleet.steps()) == ["InstancesAdded", "PodsAdded", "PodsRemoved", "InstancesRemoved"]


@seeds
@pytest.mark.parametrize("rate", [1, 4, 8, 15, 28, 45])
def test_a_steady_load_comes_to_rest(seed, rate):
    fleet = FakeFleet(seed)
    fleet.run(1800, rate)
    assert turns(fleet.steps()) <= 1
    assert fleet.mean_wait(600) < 0.05
    assert fleet.size[0] * fleet.size[1] <= max(rate * 0.4, 3)


@seeds
def test_a_ramp_is_followed_up_and_down(seed):
    fleet = FakeFleet(seed)
    for rate in [*range(100), *range(100, 0, -1), *[0] * 60]:
        fleet.run(12, rate)
    assert (turns(fleet.steps()), fleet.size) == (1, (1, 1))
    assert fleet.mean_wait(fleet.now) < 0.1


@seeds
@pytest.mark.parametrize(("pause", "most_turns"), [(60, 0), (150, 2), (400, 4)])
def test_bursts_teach_it_to_stay(seed, pause, most_turns):
    fleet = FakeFleet(seed, maxReplicas=None)
    for _ in range(8):
        fleet.run(pause, 0)
        fleet.run(20, 25)
    assert turns(fleet.steps()) <= most_turns
    assert fleet.size == (1, 4)


@seeds
def test_instances_that_do_not_help_are_tried_once(seed):
    fleet = FakeFleet(seed, one_device=True)
    fleet.run(1800, 20)
    assert kinds(fleet.steps()) == ["InstancesAdded", "InstancesDidNotHelp", "PodsAdded"]
    assert fleet.size[1] == 1
    assert fleet.mean_wait(600) < 0.07


def test_instances_that_do_not_load_end_at_the_most_that_do():
    fleet = FakeFleet(room=3)
    fleet.run(300, 50)
    assert fleet.steps()[:5] == ["InstancesAdded", "InstancesAdded", "InstancesFailed", "InstancesAdded", "PodsAdded"]
    assert (fleet.size[1], fleet.steps().count("InstancesFailed")) == (3, 1)


@pytest.mark.parametrize("fault", [{"boot": "second"}, {"silent": True}])
def test_instances_that_kill_their_first_pod_reach_no_other(fault):
    fleet = FakeFleet()
    while fleet.state.growth is None:
        fleet.run(1, 30)
    vars(fleet.pods[0]).update(fault, free=[0])
    fleet.run(40, 0)
    assert (fleet.steps()[:2], fleet.state.counts()) == (["InstancesAdded", "InstancesFailed"], {})


def test_a_queue_in_which_nothing_ends_is_too_long():
    fleet = FakeFleet()
    fleet.pods[0].stuck = True
    fleet.run(30, 5)
    assert kinds(fleet.steps()) == ["InstancesAdded", "PodsAdded"]


def test_counters_that_start_again_and_a_new_leader_change_nothing():
    fleet = FakeFleet()
    fleet.run(600, 60)
    state = fleet.state
    for _ in range(20):
        fleet.pods[0].usage = Usage(instances=4)
        fleet.run(7, 60)
        fleet.meter = Meter()
        fleet.run(7, 60)
    assert (fleet.state, state.replicas > 1) == (state, True)


def test_nothing_is_taken_away_while_a_pod_does_not_answer():
    fleet = FakeFleet()
    fleet.run(300, 60)
    size, fleet.pods[1].silent = fleet.size, True
    fleet.run(600, 0)
    assert fleet.size == size
    fleet.pods[1].silent = False
    fleet.run(130, 0)
    assert fleet.size < size


@pytest.mark.parametrize(("rollout", "pods"), [("in place", 2), ("on new pods", 1)])
def test_a_rollout_holds_the_instances(rollout, pods):
    fleet = FakeFleet(maxReplicas=2)
    fleet.run(60, 9)
    (_, instances), fleet.rollout = fleet.size, rollout
    fleet.run(60, 70)
    fleet.run(600, 0)
    assert (fleet.size, instances > 1) == ((pods, instances), True)


def test_at_its_limits_it_says_so_once_and_lower_limits_hold_at_once():
    fleet = FakeFleet(maxReplicas=2)
    fleet.run(300, 100)
    assert [reason for _, reason in fleet.said].count("ScalingLimited") == 1
    assert "Raise maxInstances or maxReplicas" in fleet.state.limited
    fleet.policy = Autoscaling.model_validate({"maxInstances": {"m": 2}})
    fleet.run(1, 100)
    assert fleet.size == (1, 2)


def test_a_batchers_own_delay_is_no_queue_time():
    meter = Meter()
    for second in range(3):
        meter = meter.fed(second, {("pod", "m"): Reading(1, Usage(requests=10 * second, queued=second, delay=0.08))})
    assert meter.over(2)["m"].queue_time == pytest.approx(0.02)


def test_sequences_that_wait_for_a_slot_count_before_they_end():
    meter = Meter()
    for second in range(3):
        meter = meter.fed(second, {("pod", "m"): Reading(1, Usage(requests=5 * second), waiting=4)})
    assert meter.over(2)["m"].queue_times == [0.6, 0.6]


def test_figures_from_before_a_gap_or_a_new_pod_are_dropped():
    readings, meter = {("pod", "m"): Reading(1, Usage(), waiting=4)}, Meter()
    for second in range(6):
        meter = meter.fed(second, readings)
    assert meter.fed(6, readings).over(5)
    assert meter.fed(60, readings).over(2) == meter.fed(6, readings, frozenset({"new"})).over(2) == {}


def test_an_idle_model_gives_its_instances_back_while_another_needs_the_pods():
    limits = Autoscaling.model_validate({"maxInstances": {"idle": 4}, "maxReplicas": 2})
    state, meter = ScalingState(replicas=2, models={"idle": ScaledModel(instances=4, least=1)}), Meter()
    for now in range(300):
        busy = Reading(1, Usage(requests=now, queued=now, executions=now, busy=now))
        readings = {"busy": busy, "idle": Reading(state.models["idle"].instances, Usage())}
        members = [Member(name, readings=readings) for name in "ab"]
        scene = policy.decide(Scene(now, limits, state, meter, 1, "r", {"busy": 1, "idle": 1}, members))
        state, meter = scene.state, scene.meter
    assert (state.replicas, state.counts(), "busy wait too long" in state.limited) == (2, {}, True)

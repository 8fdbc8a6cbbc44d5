"""A failure that a pod had before a change is not the candidate's. The pod is replaced, and the change goes on."""

import pytest

from tests.fakes.specs import PAUSE, Model
from triton_operator.controller import metrics
from triton_operator.workloads import template

NO_WATCHDOG = {"server": {"watchdog": {"unresponsiveAfter": "0s"}}}
LONG_LOADS = {"loadTimeout": "1h"}
FAULTS = {"frozen": lambda pod: pod.freeze_triton(), "hung start": lambda pod: pod.hang_in_start()}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("earlier", [0, 20], ids=["just before", "well before"])
def test_a_good_change_succeeds_despite_a_pod_that_does_not_answer(env, fault, replicas, earlier):
    web = env.serve(replicas=replicas, rollout=LONG_LOADS | {"progressDeadline": "1m"}, patch=NO_WATCHDOG)
    fault(broken := web.pods[0])
    env.run(earlier)
    web.release("works 1")
    assert (web.settle(), len(web.pods_serving("works 1"))) == ("Serving", replicas)
    assert broken not in web.pods


def test_a_change_moves_to_new_pods_if_its_only_pod_hangs_in_the_start_of_the_old_revision(env):
    web = env.serve(replicas=1, rollout=LONG_LOADS)
    web.pods[0].hold_volume(5)
    web.release("works 1")
    env.run_until(lambda: web.selected_pods)
    web.pods[0].delete()
    env.run_until(lambda: web.pods)
    web.pods[0].hang_in_start()
    assert (web.settle(), len(web.pods_serving("works 1"))) == ("Serving", 1)


def test_a_paused_rollout_leaves_a_frozen_pod_to_its_watchdog(env):
    web = env.serve(rollout=PAUSE)
    web.release("works 1")
    web.settle()
    (other,) = set(web.pods) - set(web.selected_pods)
    other.freeze_triton()
    env.run_until(lambda: "ServerRestarted" in web.event_reasons)
    assert other in web.pods


def test_a_start_that_hangs_ends_after_the_load_timeout(env):
    web = env.serve(rollout={"loadTimeout": "2m"})
    (broken := web.pods[0]).hang_in_start()
    env.run(115)
    assert broken in web.pods
    assert (web.settle(), broken in web.pods) == ("Serving", False)


@pytest.mark.parametrize("change", ["removal", "version", "instances"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_model_that_hangs_in_a_request_can_be_changed_and_its_pod_is_replaced(env, change, restart):
    web = env.serve(models={"a": Model(), "b": Model()})
    (broken := web.pods[0]).hang_in_a_request("b")
    env.run(5)
    changed = {"removal": {}, "version": {"b": Model(2, "works 1")}, "instances": {"b": Model(instances=2)}}[change]
    web.update(models={"a": Model()} | changed)
    if restart:
        env.run(5)
        env.operator.restart()
    assert (web.settle(), broken in web.pods) == ("Serving", False)
    assert "RolledBack" not in web.event_reasons


def test_one_hung_request_that_no_counter_shows_does_not_fail_a_change_of_instances(env):
    web = env.serve(replicas=1)
    (broken := web.pods[0]).hang_in_a_request("a", has_queue=False)
    web.update_model(instances=2)
    assert (web.settle(), broken in web.pods) == ("Serving", False)


@pytest.mark.parametrize(
    ("decoupled", "busy", "stuck_after"),
    [("b", "b", None), ("b", "chain", None), ("a", "b", None), ("", "b", "2h"), ("", "b", "0s")],
    ids=["a stream", "its ensemble", "its callee", "a long request", "no limit"],
)
def test_a_request_that_may_rightly_outlast_the_load_timeout_keeps_its_pod(env, decoupled, busy, stuck_after):
    models = {"a": Model(calls=True, decoupled=decoupled == "a"), "b": Model(decoupled=decoupled == "b")}
    web = env.serve(models=models, ensemble="floating", patch={"server": {"watchdog": {"stuckAfter": stuck_after}}})
    pods = web.pods
    pods[0].hang_in_a_request(busy)
    web.update(models={"a": Model()}, ensemble=None, rollout={"strategy": "InPlace"})
    env.run_until(lambda: pods[0].triton.unloading)
    env.operator.restart()
    assert (web.settle(), web.pods) == ("Serving", pods)


def test_the_crash_of_a_first_candidate_is_not_held_against_its_fix(env):
    web = env.create(Model(inline="crashes 1"), replicas=1)
    env.run_until(lambda: web.reason == "Crashed")
    web.release("works 2")
    assert web.settle() == "Serving"


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_rollback_is_not_reported_while_a_candidate_with_a_dead_process_takes_traffic(env, replicas):
    web = env.serve(replicas=replicas, rollout=PAUSE)
    web.release("works 1")
    web.settle()
    web.selected_pods[0].kill_python_process()
    env.run_until(lambda: "RolledBack" in web.event_reasons)
    assert not any(pod.ready for pod in web.pods_serving("works 1"))
    assert (web.settle(), web.pods_serving("works 1")) == ("BackendDied", [])


def test_restarts_by_a_watchdog_are_reported_once_also_if_no_operator_saw_them(env):
    web = env.serve(patch={"server": {"watchdog": {"unresponsiveAfter": "20s"}}})
    pods, counter = web.pods, metrics.RESTARTS.labels("Unresponsive")._value
    before = counter.get()
    env.operator.stop()
    for _ in range(2):
        pods[0].freeze_triton()
        env.run(30)
    env.operator.start()
    web.settle()
    env.operator.restart()
    assert (web.settle(), web.pods) == ("Serving", pods)
    assert (web.event_reasons.count("ServerRestarted"), counter.get() - before) == (2, 2)


def test_a_change_of_the_watchdog_reaches_the_running_pods(env):
    web = env.serve(rollout=PAUSE)
    pods, revision = web.pods, web.status.current_revision
    web.update(patch={"server": {"watchdog": {"stuckAfter": "3m"}}})
    assert (web.settle(), web.pods, web.status.current_revision) == ("Serving", pods, revision)
    assert {(pod.agent.watchdog.unresponsive_after, pod.agent.watchdog.stuck_after) for pod in pods} == {("2m", "3m")}


def test_the_operator_replaces_a_frozen_pod_whose_agent_has_no_watchdog(env, monkeypatch):
    build = template.build
    monkeypatch.setattr(template, "build", lambda *args: build(*args).replace(has_watchdog=None))
    web = env.serve(patch={"server": {"watchdog": {"stuckAfter": "3m"}}})
    assert "too old for watchdog.stuckAfter" in web.message
    (broken := web.pods[0]).freeze_triton(has_watchdog=False)
    env.run(110)
    assert broken in web.pods
    assert (web.settle(), broken in web.pods) == ("Serving", False)


@pytest.mark.parametrize(("watchdog", "warns"), [({}, True), ({"stuckAfter": "0s"}, False)])
def test_without_a_limit_a_stuck_model_gives_a_warning_after_ten_minutes(env, watchdog, warns):
    web = env.serve(replicas=1, patch={"server": {"watchdog": watchdog}})
    (pod,) = web.pods
    pod.hang_in_a_request("a")
    env.run(590)
    assert "ModelStuck" not in web.conditions
    env.run(45)
    assert ("ModelStuck" in web.conditions, web.event_reasons.count("ModelStuck")) == (warns, warns)
    assert (web.reason, web.pods) == ("Serving", [pod])

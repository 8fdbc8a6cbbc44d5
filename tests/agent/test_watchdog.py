"""The real watchdog and ordered start, with a fake of the connection to Triton and a clock that the test moves."""

from dataclasses import replace

import pytest

from tests.cluster.models import check, code, config, model, warmup
from tests.revisions.building import resource, revision
from triton_operator.agent.ordered_start import OrderedStart
from triton_operator.agent.watchdog import Watchdog
from triton_operator.agent.web import is_ready
from triton_operator.protocol.manifest import WatchdogSettings
from triton_operator.protocol.server_metrics import QueueCounters
from triton_operator.protocol.server_state import ServedVersion
from triton_operator.revisions import trial
from triton_operator.revisions.calls import loaded_in_order
from triton_operator.revisions.layouts import layout_of, with_counts

DRAIN = 8
HOUR = 3600


class FakeTritonConnection:
    def __init__(self):
        self.is_live, self.versions, self.failing, self.counters = True, {}, [], {}
        self.loads, self.needs = [], {}

    def live(self, _seconds=0):
        return self.is_live

    def ready(self, *_):
        return self.is_live

    def served(self, name, version):
        return self.versions.get((name, version))

    def failing_versions(self):
        return self.failing

    def queues(self):
        return self.counters

    def load(self, name):
        if (needed := self.needs.get(name)) and needed not in self.loads:
            return f"{name} needs\n{needed}"
        self.loads.append(name)
        return ""


class WatchedPod:
    """A pod that serves version 1 of `m`, and has a candidate with version 2."""

    def __init__(self, pod, unresponsive_after="2m", stuck_after="0s"):
        self.pod, self.triton, self.now = pod, FakeTritonConnection(), 0
        self.good, changed = revision({"m": model(2)}), {"m": model(2, 3, checks=[check(3)])}
        self.candidate = revision(changed, self.good)
        self.trial = trial.on_serving_pod(resource(changed).spec, self.candidate, self.good, layout_of(self.good))
        self.configure(unresponsive_after, stuck_after)
        pod.start_triton()
        self.serve_the_disk()
        self.restart_watchdog()

    def configure(self, unresponsive_after, stuck_after):
        settings = WatchdogSettings(unresponsive_after=unresponsive_after, stuck_after=stuck_after)
        self.pod.publish(self.good, self.candidate, layouts=[self.trial.rendered], watchdog=settings)
        self.pod.agent.tick()

    def restart_watchdog(self):
        self._watchdog = Watchdog(self.pod.agent, self.triton, DRAIN, lambda: self.now)

    def serve_the_disk(self):
        folders = self.pod.agent.status.layout.folders
        self.triton.versions = {(f.name, n): ServedVersion(f.marker) for f in folders for n in f.versions}

    def set_processes(self, text):
        (self.pod.volumes.start / f"{self.pod.agent.status.boot}.processes").write_text(text)

    def run(self, seconds, every=1, before_each=lambda: None):
        """Returns the reason of the fault, and whether Triton has been ended."""
        for _ in range(seconds // every):
            before_each()
            self._watchdog.check()
            self.now += every
        status = self.pod.agent.status
        return status.health.fault and status.health.fault.reason, self.pod.agent.script.is_ending(status.boot)


HEALTHY = (None, False)


@pytest.mark.parametrize("restarts", [["Unresponsive"], []], ids=["frozen", "exited by itself"])
def test_a_frozen_triton_is_restarted_once_and_the_restart_is_remembered(pod, restarts):
    watched = WatchedPod(pod)
    watched.run(1)
    watched.triton.is_live = False
    assert watched.run(120) == HEALTHY
    assert watched.run(6) == ("Unresponsive", False)
    assert watched.run(1) == ("Unresponsive", True)
    if restarts:
        (pod.volumes.start / f"{pod.agent.status.boot}.killed").touch()
    watched.run(30)
    pod.restart_agent()
    pod.start_triton()
    status = pod.agent.status
    assert (status.restart_count, [each.reason for each in status.restarts]) == (len(restarts), restarts)
    assert status.health.fault is None


def test_an_agent_that_restarts_beside_a_frozen_triton_still_restarts_it(pod):
    watched = WatchedPod(pod)
    assert is_ready(pod.agent.state_file, watched.triton)
    watched.triton.is_live = False
    pod.restart_agent()
    watched.restart_watchdog()
    assert watched.run(130) == ("Unresponsive", True)


def test_a_triton_that_is_still_starting_or_that_sometimes_answers_is_left_alone(pod):
    watched = WatchedPod(pod)
    watched.triton.is_live = False
    assert watched.run(HOUR, every=60) == HEALTHY
    assert watched.run(HOUR, 10, lambda: setattr(watched.triton, "is_live", watched.now % 100 == 0)) == HEALTHY


def test_the_limits_apply_live_and_zero_turns_them_off(pod):
    watched = WatchedPod(pod, "0s")
    watched.run(1)
    watched.triton.is_live = False
    assert watched.run(HOUR, every=60) == HEALTHY
    watched.configure("30s", "0s")
    assert watched.run(7) == ("Unresponsive", True)


def test_a_stuck_model_drains_before_the_restart(pod):
    watched = WatchedPod(pod, stuck_after="1m")
    watched.triton.counters = {("m", "1"): QueueCounters(3, 50)}
    assert watched.run(60) == HEALTHY
    assert watched.run(6 + DRAIN) == ("ModelStuck", False)
    assert watched.run(1) == ("ModelStuck", True)


def test_instances_that_are_being_added_to_a_stuck_model_do_not_prevent_the_restart(pod):
    watched = WatchedPod(pod, stuck_after="1m")
    scaled = with_counts(layout_of(watched.good), {"m": 2})
    pod.publish(watched.good, layouts=[scaled], watchdog=pod.agent.config.manifest.watchdog)
    pod.lay_out(scaled.layout)
    watched.triton.counters = {("m", "1"): QueueCounters(3, 50)}
    assert watched.run(80) == ("ModelStuck", True)


def test_a_stuck_hidden_model_restarts_nothing(pod):
    watched = WatchedPod(pod, stuck_after="1m")
    pod.lay_out(layout := watched.trial.rendered.layout)
    hidden = layout.folders[-1]
    watched.triton.versions[hidden.name, hidden.versions[0]] = ServedVersion(hidden.marker, (1,))
    watched.triton.counters = {(hidden.name, str(hidden.versions[0])): QueueCounters(3, 50)}
    assert watched.run(200) == HEALTHY


def test_a_request_that_ends_during_the_drain_calls_the_restart_off(pod):
    watched = WatchedPod(pod, stuck_after="1m")
    watched.triton.counters = {("m", "1"): QueueCounters(3, 50)}
    assert watched.run(65) == ("ModelStuck", False)
    watched.triton.counters = {("m", "1"): QueueCounters(2, 51)}
    assert watched.run(30) == HEALTHY


@pytest.mark.parametrize(
    ("counters", "is_idle"),
    [({"2": QueueCounters(0, 0)}, True), ({"1": QueueCounters(0, 51)}, False), ({"1": QueueCounters(1, 50)}, False)],
    ids=["a version is loaded", "a request has ended", "a request waits"],
)
def test_a_server_is_idle_while_its_counters_show_no_request(pod, counters, is_idle):
    watched = WatchedPod(pod)
    watched.run(10)
    assert not pod.agent.health.is_idle  # It has no metrics.
    watched.triton.counters = {("m", "1"): QueueCounters(0, 50)}
    watched.run(10)
    assert pod.agent.health.is_idle
    watched.triton.counters |= {("m", version): each for version, each in counters.items()}
    watched.run(1)
    assert pod.agent.health.is_idle == is_idle


@pytest.mark.parametrize("state", ["without stuckAfter", "busy", "idle", "streaming", "loading", "unloading"])
def test_a_server_that_only_looks_stuck_is_never_restarted(pod, state):
    watched = WatchedPod(pod, stuck_after="0s" if state == "without stuckAfter" else "1m")
    triton = watched.triton
    if state == "streaming":
        triton.versions["m", 1] = replace(triton.versions["m", 1], decoupled=True)
    if state in ("loading", "unloading"):
        pod.lay_out(layout_of(watched.candidate).layout)
    if state == "unloading":
        watched.serve_the_disk()

    def count():
        triton.counters = {("m", "1"): QueueCounters(9 * (state != "idle"), watched.now // 50 * (state == "busy"))}

    assert watched.run(HOUR, 10, count) == HEALTHY
    assert (pod.agent.status.health.stuck_for.get("m", 0) > 600) == (state not in ("busy", "idle"))


@pytest.mark.parametrize(
    ("periods", "verdict"),
    [
        ([("5Z", 3)], HEALTHY),
        ([("5Z", 4)], ("BackendDied", False)),
        ([("5Z 6", 17)], ("BackendDied", False)),
        ([("5Z", 10), ("5Z 6Z", 8)], ("BackendDied", True)),
        ([("5Z", 5), ("6", 20)], HEALTHY),
        ([("5Z", 2), ("6Z", 2), ("7Z", 2)], HEALTHY),
    ],
    ids=["ending", "dead", "draining", "drained", "collected", "one after another"],
)
def test_a_lasting_zombie_makes_the_pod_unready_and_then_restarts_triton(pod, periods, verdict):
    watched = WatchedPod(pod)
    for processes, seconds in periods:
        watched.set_processes(processes)
        found = watched.run(seconds)
    assert found == verdict


@pytest.mark.parametrize("during", ["trial", "load"])
@pytest.mark.parametrize(("processes", "of_the_candidate"), [("5 6Z", True), ("5Z 6", False)])
def test_only_the_death_of_a_serving_process_restarts_triton(pod, during, processes, of_the_candidate):
    watched = WatchedPod(pod)
    watched.set_processes("5")
    watched.run(1)
    pod.lay_out(watched.trial.rendered.layout if during == "trial" else layout_of(watched.candidate).layout)
    watched.set_processes(processes)
    assert watched.run(60) == (HEALTHY if of_the_candidate else ("BackendDied", True))
    assert pod.agent.status.health.load_died == of_the_candidate


def test_a_candidates_process_that_dies_after_its_load_restarts_triton(pod):
    watched = WatchedPod(pod)
    pod.lay_out(layout_of(watched.candidate).layout)
    watched.set_processes("6")
    watched.run(1)
    watched.serve_the_disk()
    watched.set_processes("6Z")
    assert watched.run(60) == ("BackendDied", True)


@pytest.mark.parametrize(("seconds", "verdict"), [(2, HEALTHY), (20, ("BackendDied", True))])
def test_a_newer_triton_shows_a_dead_process_as_a_loaded_model_that_is_not_ready(pod, seconds, verdict):
    watched = WatchedPod(pod)
    watched.triton.failing = [("m", 1)]
    watched.run(seconds)
    watched.triton.failing = watched.triton.failing * (seconds > 2)
    assert watched.run(5) == verdict


def warmed(text):
    return model(text, config=config(**warmup()))


def start_in_order(pod, models):
    good, triton = revision(models), FakeTritonConnection()
    pod.publish(good, load_in_order=loaded_in_order(good.models))
    on_command_line = pod.start_triton()
    return on_command_line, triton, OrderedStart(pod.agent.state_file, pod.agent.script, triton)


def test_callers_are_loaded_after_the_start_and_the_pod_is_unready_until_then(pod):
    models = {"a": warmed(code(2, on_request="'b'")), "b": warmed(code(2, on_request="'c'")), "c": model(2)}
    on_command_line, triton, _ = start_in_order(pod, models)
    assert (on_command_line, pod.agent.status.starting, is_ready(pod.agent.state_file, triton)) == (["c"], True, False)
    pod.restart_agent()
    OrderedStart(pod.agent.state_file, pod.agent.script, triton).load_remaining()
    assert (triton.loads, pod.agent.status.starting, is_ready(pod.agent.state_file, triton)) == (
        ["b", "a"],
        False,
        True,
    )


@pytest.mark.parametrize(("callee", "loads", "ending"), [("b", ["b", "a"], ""), ("gone", ["b"], "a needs gone\n")])
def test_a_failed_model_is_tried_again_while_others_load_and_then_ends_triton(pod, callee, loads, ending):
    _, triton, start = start_in_order(pod, {"a": warmed(code(2)), "b": warmed(code(3))})
    triton.needs = {"a": callee}
    for _ in range(3):
        start.load_remaining()
    assert triton.loads == loads
    assert "".join(path.read_text() for path in pod.volumes.start.glob("*.end")) == ending

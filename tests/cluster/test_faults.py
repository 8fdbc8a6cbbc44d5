"""Faults under load. Each must end converged, and fail no request but those to a killed process."""

import signal

import pytest

from tests.agent.test_s3 import noise
from tests.cluster.harness import condition, eventually, holds
from tests.cluster.models import KILL_AGENT, KILL_BACKEND, check, code, manifest, model
from tests.cluster.test_stores import CONFIG, set_secret
from tests.stores.packing import sha256
from triton_sandbox.faults import NodeClient
from triton_sandbox.traffic import Traffic

PAUSE = {"steps": [{"pods": 1, "pause": True}]}

# A load says that it has begun, and then waits for as long as its gate is shut.
GATED = """
        gate = "/tmp/" + ("load" if args["model_name"] == "m" else "trial")
        open(gate + "-begun", "w").close()
        while os.path.exists(gate + "-shut"): time.sleep(0.1)"""


def shut(web, gate):
    for pod in web.pods():
        web.in_pod(pod, f"rm -f /tmp/{gate}-begun; touch /tmp/{gate}-shut")


def await_at(web, gate):
    eventually(lambda: any(web.in_pod(pod, f"ls /tmp/{gate}-begun || true") for pod in web.pods()), f"a {gate}")


def open_up(web, gate):
    for pod in web.pods():
        web.in_pod(pod, f"rm /tmp/{gate}-shut")


def from_bucket(ns, minio, bucket, wire, files, replicas):
    bucket.put({"config.pbtxt": CONFIG, **files})
    set_secret(ns, "keys", minio.keys(wire.url))
    source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}
    return ns.serve(manifest({"m": {"source": source, "version": 1}}, replicas))


def await_pods(ns, web):
    names = [pod["metadata"]["name"] for pod in web.pods()]
    ns.kubectl("wait", "pods", *names, "--for=condition=Ready", "--timeout=180s")


@pytest.mark.alone
def test_the_operator_is_killed_in_each_phase_of_a_rollout(ns, operator, faults, minio, bucket, wire):
    web = from_bucket(ns, minio, bucket, wire, {f"{n}/model.py": code(n + 1, GATED) for n in (1, 2, 3)}, 2)
    lives, killed_in = web.lives(), []

    def kill():
        status = web.status()
        killed_in.append("Paused" if holds({"status": status}, "Paused") else status["rollout"]["attempt"]["phase"])
        operator.settle()
        operator.kill_leader(faults)

    def kill_at(gate):
        await_at(web, gate)
        kill()
        open_up(web, gate)

    with operator.running(2, "--lease-seconds=6"), web.traffic() as traffic:
        shut(web, "trial")
        shut(web, "load")
        wire.hold_after(0)
        web.patch(models={"m": {"version": 2, "checks": [check(3)]}}, rollout=PAUSE).reason("Resolving")
        kill()
        wire.revive()
        kill_at("trial")
        kill_at("load")
        web.paused()
        kill()
        assert web.answers() == [2, 3]
        web.annotate("promote", web.status()["updateRevision"]).ready()
        assert web.answers() == [3, 3]

        web.patch(models={"m": {"version": 3, "checks": None}}).paused()
        shut(web, "load")
        web.patch(models={"m": {"version": 2}})
        kill_at("load")
        web.ready()
        assert web.answers() == [3, 3]
    assert killed_in == ["Resolving", "Trying", "Rolling", "Paused", "RollingBack"]
    assert (traffic.failures, web.lives()) == ([], lives)


@pytest.mark.alone
def test_without_the_operator_a_deleted_pod_and_a_killed_triton_come_back_on_last_good(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2))
    web.patch(models={"m": {"version": 2}}).ready()
    web.patch(models={"m": {"version": 3}}, rollout=PAUSE).paused()
    canary, other = web.pod_that_answers(4), web.pod_that_answers(3)

    with web.traffic() as traffic:
        with operator.down():
            ns.kubectl("delete", "pod", other["metadata"]["name"])
            await_pods(ns, web)
            assert (web.answers(), traffic.failures) == ([3, 4], [])

            faults.signal(canary, "triton", signal.SIGKILL)
            eventually(lambda: sorted(web.lives().values()) == [[0, 0], [0, 1]], "a restart")
            await_pods(ns, web)
            assert web.answers() == [3, 3]
            traffic.next_replies(2)
            lost = traffic.failures
        assert web.stalled()["reason"] == "Crashed"
        assert traffic.answers() == {3}
    assert traffic.failures == lost
    assert [each for each in lost if "onnect" not in each.error and "UNAVAILABLE" not in each.error] == []


def test_the_agent_is_killed_in_mid_download(ns, minio, bucket, wire):
    files = {"1/model.py": code(2), "2/model.py": code(3), "2/weights": (weights := noise(2**25))}
    web = from_bucket(ns, minio, bucket, wire, files, 1)
    lives, (pod,) = web.lives(), web.pods()
    with web.traffic() as traffic:
        wire.hold_after(2**24)
        web.patch(models={"m": {"version": 2}}).reason("Fetching")
        eventually(lambda: wire.sent >= wire.allowance, "half of a download")
        web.in_pod(pod, KILL_AGENT, container="agent")
        wire.revive()
        web.ready()
        assert traffic.answers() == {3}
    assert "starting it again" in ns.kubectl("logs", pod["metadata"]["name"], "-c", "agent")
    assert web.in_pod(pod, "sha256sum </models/m/2/weights").split()[0] == sha256(weights)
    assert int(web.in_pod(pod, "du -sb /data", container="agent").split()[0]) < 1.1 * len(weights)
    assert (traffic.failures, web.lives()) == ([], lives)


@pytest.mark.alone
def test_the_api_server_restarts_in_mid_rollout_and_children_vanish_meanwhile(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2))
    web.patch(models={"m": {"version": 2}}, rollout=PAUSE).paused()
    lives, before = web.lives(), [pod["status"]["containerStatuses"] for pod in operator.pods()]
    with Traffic(NodeClient(faults.sandbox), web.host, "m") as traffic:
        with faults.api_server_down():
            faults.erase(f"configmaps/{ns.name}/web-config")
            faults.erase(f"poddisruptionbudgets/{ns.name}/web")
            traffic.next_replies(900)  # These 45 s outlast the leader's Lease and three liveness probes.
        eventually(
            lambda: ns.kubectl("get", "cm/web-config", "pdb/web", "--ignore-not-found").count("web") == 2, "both"
        )
        web.annotate("promote", web.status()["updateRevision"]).ready()
        assert traffic.answers() == {3}
    assert (traffic.failures, web.lives()) == ([], lives)
    assert [pod["status"]["containerStatuses"] for pod in operator.pods()] == before


@pytest.mark.alone
def test_an_operator_that_is_cut_off_says_so_and_rolls_nothing_back(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, code(3, GATED), version=1)}, 2))
    lives = web.lives()
    shut(web, "load")
    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}}, rollout={"progressDeadline": "15s", "loadTimeout": "15s"})
        await_at(web, "load")
        with faults.cut_off(web.pods(), operator.pods()):
            open_up(web, "load")
            assert "NetworkPolicies" in web.reason("Unreachable")["message"]
            traffic.next_replies(800)  # for over twice as long as either time allows
            assert condition({"status": web.status()}, "Ready")["reason"] == "Unreachable"
            assert web.answers() == [2, 3]
        web.ready()
        assert web.answers() == [3, 3]
    assert {each["status"]["rollout"].get("attempt", {}).get("failure") for each in web.states()} == {None}
    assert (traffic.failures, web.lives()) == ([], lives)


@pytest.mark.alone
def test_a_load_whose_answer_is_cut_off_is_repeated_on_a_new_connection(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, code(3, GATED), version=1)}))
    lives, (pod,), leader = web.lives(), web.pods(), operator.leader()
    shut(web, "load")
    web.patch(models={"m": {"version": 2}}, rollout={"loadTimeout": "1h"})
    await_at(web, "load")
    ends = leader, pod["status"]["podIP"], 8001
    earlier = operator.connections(*ends)
    eventually(lambda: operator.connections(*ends) - earlier, "Triton to retire the load's connection")
    assert earlier & operator.connections(*ends)
    with faults.cut_off([pod], operator.pods()):
        open_up(web, "load")
        eventually(lambda: not earlier & operator.connections(*ends), "the connection to be given up", every=1)
    web.ready()
    assert (web.answers(), web.lives()) == ([3], lives)


def test_a_killed_python_process_is_mended_by_its_pod_and_costs_other_models_nothing(ns):
    # It is killed in a request. Its own child ends and is never collected, which is no fault.
    busy = code(2, on_load="os.fork() or os._exit(0)", on_request="time.sleep(0.04)")
    web = ns.serve(manifest({"m": model(busy), "other": model(5)}, 2))
    web.patch(suspend=True).ready()
    victim, before = web.pods()[0], web.processes()
    (process,) = (who.rpartition("/")[2] for who in before if who.startswith(victim["metadata"]["name"]))
    with web.traffic("other") as others, web.traffic() as traffic:
        traffic.next_replies(120)
        assert (traffic.failures, list(web.lives().values())) == ([], [[0, 0]] * 2)
        web.in_pod(victim, f"kill -9 {process}")
        eventually(lambda: sorted(web.lives().values()) == [[0, 0], [0, 1]], "Triton to start again")
        await_pods(ns, web)
        traffic.next_replies(2)
        lost = traffic.failures
        assert (web.answers(), traffic.answers()) == ([2, 2], {2})
    assert (others.failures, traffic.failures) == ([], lost)
    assert web.in_pod(victim, "ls /dev/shm").count("shm_region") == 2
    assert "Python model's process died" in ns.kubectl("logs", victim["metadata"]["name"], "--previous")


def test_a_python_process_that_dies_at_rest_is_reported(ns):
    web = ns.serve(manifest({"m": model(2)}, rollout={"drain": "10s"}))
    (pod,) = web.pods()
    web.from_now_on().in_pod(pod, KILL_BACKEND)
    told = web.reason("BackendDied")["message"]
    assert pod["metadata"]["name"] in told
    eventually(lambda: ("BackendDied", told) in web.events(), "an Event")
    eventually(lambda: holds(ns.get("im", "web"), "Ready"), "it to be mended")
    assert web.answers() == [2]


def test_a_candidate_whose_process_dies_is_rolled_back(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}, 2))
    lives = web.lives()
    dies_at_once = {"1/model.py": {"inline": code(2, on_load="os.kill(os.getpid(), 9)")}}
    assert web.patch(models={"m": {"files": dies_at_once}}).stalled()["reason"] == "LoadFailed"

    web.patch(models={"m": model(2, 3, version=2)}, rollout=PAUSE).paused()
    assert web.lives() == lives
    web.in_pod(web.pod_that_answers(3), KILL_BACKEND)
    assert web.stalled()["reason"] == "BackendDied"
    await_pods(ns, web)
    assert web.answers() == [2, 2]

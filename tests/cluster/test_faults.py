"""Faults under load. The resource must converge after each, and only requests to a killed process may fail."""

import signal

import pytest

from tests.cluster.harness import condition, eventually, is_true
from tests.cluster.models import CONFIG_PBTXT, KILL_AGENT, KILL_BACKEND, check, code, manifest, model, random_bytes
from tests.stores.packing import sha256
from triton_sandbox.faults import NodeClient
from triton_sandbox.traffic import Traffic

PAUSE = {"steps": [{"pods": 1, "pause": True}]}

# Model code that creates a file when a load or a trial starts, and then waits while a second file exists.
BLOCKABLE = """
        stage = "/tmp/" + ("load" if args["model_name"] == "m" else "trial")
        open(stage + "-begun", "w").close()
        while os.path.exists(stage + "-blocked"): time.sleep(0.1)"""


def block(web, stage):
    for pod in web.pods():
        web.shell(pod, f"rm -f /tmp/{stage}-begun; touch /tmp/{stage}-blocked")


def wait_until_blocked(web, stage):
    eventually(lambda: any(web.shell(pod, f"ls /tmp/{stage}-begun || true") for pod in web.pods()), f"a {stage}")


def unblock(web, stage):
    for pod in web.pods():
        web.shell(pod, f"rm /tmp/{stage}-blocked")


def serve_from_bucket(ns, minio, bucket, minio_proxy, files, replicas):
    bucket.put({"config.pbtxt": CONFIG_PBTXT, **files})
    ns.set_secret("keys", minio.keys(minio_proxy.url))
    source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}
    return ns.serve(manifest({"m": {"source": source, "version": 1}}, replicas))


def wait_for_pods(ns, web):
    names = [pod["metadata"]["name"] for pod in web.pods()]
    ns.kubectl("wait", "pods", *names, "--for=condition=Ready", "--timeout=180s")


@pytest.mark.alone
def test_the_operator_is_killed_in_each_phase_of_a_rollout(ns, operator, faults, minio, bucket, minio_proxy):
    web = serve_from_bucket(
        ns, minio, bucket, minio_proxy, {f"{n}/model.py": code(n + 1, BLOCKABLE) for n in (1, 2, 3)}, 2
    )
    restarts, killed_in = web.restart_counts(), []

    def kill():
        status = web.status()
        killed_in.append("Paused" if is_true({"status": status}, "Paused") else status["rollout"]["attempt"]["phase"])
        operator.wait_rolled_out()
        operator.kill_leader(faults)

    def kill_at(stage):
        wait_until_blocked(web, stage)
        kill()
        unblock(web, stage)

    with operator.running(2, "--lease-seconds=6"), web.traffic() as traffic:
        block(web, "trial")
        block(web, "load")
        minio_proxy.hold_after(0)
        web.patch(models={"m": {"version": 2, "checks": [check(3)]}}, rollout=PAUSE).wait_for_reason("Resolving")
        kill()
        minio_proxy.revive()
        kill_at("trial")
        kill_at("load")
        web.wait_paused()
        kill()
        assert web.answers() == [2, 3]
        web.annotate("promote", web.status()["updateRevision"]).wait_ready()
        assert web.answers() == [3, 3]

        web.patch(models={"m": {"version": 3, "checks": None}}).wait_paused()
        block(web, "load")
        web.patch(models={"m": {"version": 2}})
        kill_at("load")
        web.wait_ready()
        assert web.answers() == [3, 3]
    assert killed_in == ["Resolving", "Trying", "Rolling", "Paused", "RollingBack"]
    assert (traffic.failures, web.restart_counts()) == ([], restarts)


@pytest.mark.alone
def test_without_the_operator_pods_restart_on_the_last_good_revision(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2))
    web.patch(models={"m": {"version": 2}}).wait_ready()
    web.patch(models={"m": {"version": 3}}, rollout=PAUSE).wait_paused()
    canary, other = web.pod_that_answers(4), web.pod_that_answers(3)

    with web.traffic() as traffic:
        with operator.stopped():
            ns.kubectl("delete", "pod", other["metadata"]["name"])
            wait_for_pods(ns, web)
            assert (web.answers(), traffic.failures) == ([3, 4], [])

            faults.signal(canary, "triton", signal.SIGKILL)
            eventually(lambda: sorted(web.restart_counts().values()) == [[0, 0], [0, 1]], "a restart")
            wait_for_pods(ns, web)
            assert web.answers() == [3, 3]
            traffic.next_replies(2)
            lost = traffic.failures
        assert web.wait_stalled()["reason"] == "Crashed"
        assert traffic.answers() == {3}
    assert traffic.failures == lost
    assert [each for each in lost if "onnect" not in each.error and "UNAVAILABLE" not in each.error] == []


def test_the_agent_is_killed_in_mid_download(ns, minio, bucket, minio_proxy):
    files = {"1/model.py": code(2), "2/model.py": code(3), "2/weights": (weights := random_bytes(2**25))}
    web = serve_from_bucket(ns, minio, bucket, minio_proxy, files, 1)
    restarts, (pod,) = web.restart_counts(), web.pods()
    with web.traffic() as traffic:
        minio_proxy.hold_after(2**24)
        web.patch(models={"m": {"version": 2}}).wait_for_reason("Fetching")
        eventually(lambda: minio_proxy.sent >= minio_proxy.allowance, "half of a download")
        web.shell(pod, KILL_AGENT, container="agent")
        minio_proxy.revive()
        web.wait_ready()
        assert traffic.answers() == {3}
    assert "starting it again" in ns.kubectl("logs", pod["metadata"]["name"], "-c", "agent")
    assert web.shell(pod, "sha256sum </models/m/2/weights").split()[0] == sha256(weights)
    assert int(web.shell(pod, "du -sb /data", container="agent").split()[0]) < 1.1 * len(weights)
    assert (traffic.failures, web.restart_counts()) == ([], restarts)


@pytest.mark.alone
def test_a_rollout_survives_an_api_server_outage_in_which_owned_objects_are_deleted(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2))
    web.patch(models={"m": {"version": 2}}, rollout=PAUSE).wait_paused()
    restarts, before = web.restart_counts(), [pod["status"]["containerStatuses"] for pod in operator.pods()]
    with Traffic(NodeClient(faults.sandbox), web.host, "m") as traffic:
        with faults.api_server_down():
            faults.erase(f"configmaps/{ns.name}/web-config")
            faults.erase(f"poddisruptionbudgets/{ns.name}/web")
            traffic.next_replies(900)  # These 45 s outlast the leader's Lease and three liveness probes.
        eventually(
            lambda: ns.kubectl("get", "cm/web-config", "pdb/web", "--ignore-not-found").count("web") == 2, "both"
        )
        web.annotate("promote", web.status()["updateRevision"]).wait_ready()
        assert traffic.answers() == {3}
    assert (traffic.failures, web.restart_counts()) == ([], restarts)
    assert [pod["status"]["containerStatuses"] for pod in operator.pods()] == before


def test_a_network_partition_is_reported_and_rolls_nothing_back(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, code(3, BLOCKABLE), version=1)}, 2))
    restarts = web.restart_counts()
    block(web, "load")
    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}}, rollout={"progressDeadline": "15s", "loadTimeout": "15s"})
        wait_until_blocked(web, "load")
        with faults.cut_off(web.pods(), operator.pods()):
            unblock(web, "load")
            assert "NetworkPolicies" in web.wait_for_reason("Unreachable")["message"]
            traffic.next_replies(800)  # for over twice as long as either time allows
            assert condition({"status": web.status()}, "Ready")["reason"] == "Unreachable"
            assert web.answers() == [2, 3]
        web.wait_ready()
        assert web.answers() == [3, 3]
    assert {each["status"]["rollout"].get("attempt", {}).get("failure") for each in web.states()} == {None}
    assert (traffic.failures, web.restart_counts()) == ([], restarts)


def test_a_load_whose_answer_is_lost_is_repeated_on_a_new_connection(ns, operator, faults):
    web = ns.serve(manifest({"m": model(2, code(3, BLOCKABLE), version=1)}))
    restarts, (pod,), leader = web.restart_counts(), web.pods(), operator.leader()
    block(web, "load")
    web.patch(models={"m": {"version": 2}}, rollout={"loadTimeout": "1h"})
    wait_until_blocked(web, "load")
    ends = leader, pod["status"]["podIP"], 8001
    earlier = operator.connections(*ends)
    eventually(lambda: operator.connections(*ends) - earlier, "Triton to retire the load's connection")
    assert earlier & operator.connections(*ends)
    with faults.cut_off([pod], operator.pods()):
        unblock(web, "load")
        eventually(lambda: not earlier & operator.connections(*ends), "the connection to be given up", every=1)
    web.wait_ready()
    assert (web.answers(), web.restart_counts()) == ([3], restarts)


def test_a_pod_recovers_from_a_killed_python_process_and_other_models_lose_no_request(ns):
    # The process is killed during a request. It also has a zombie child, which must not be mistaken for its death.
    busy = code(2, on_load="os.fork() or os._exit(0)", on_request="time.sleep(0.04)")
    web = ns.serve(manifest({"m": model(busy), "other": model(5)}, 2))
    web.patch(suspend=True).wait_ready()
    victim, before = web.pods()[0], web.processes()
    (process,) = (who.rpartition("/")[2] for who in before if who.startswith(victim["metadata"]["name"]))
    with web.traffic("other") as others, web.traffic() as traffic:
        traffic.next_replies(120)
        assert (traffic.failures, list(web.restart_counts().values())) == ([], [[0, 0]] * 2)
        web.shell(victim, f"kill -9 {process}")
        eventually(lambda: sorted(web.restart_counts().values()) == [[0, 0], [0, 1]], "Triton to start again")
        wait_for_pods(ns, web)
        traffic.next_replies(2)
        lost = traffic.failures
        assert (web.answers(), traffic.answers()) == ([2, 2], {2})
    assert (others.failures, traffic.failures) == ([], lost)
    assert web.shell(victim, "ls /dev/shm").count("shm_region") == 2
    assert "Python model's process died" in ns.kubectl("logs", victim["metadata"]["name"], "--previous")


def test_a_python_process_that_dies_outside_a_rollout_is_reported(ns):
    web = ns.serve(manifest({"m": model(2)}, rollout={"drain": "10s"}))
    (pod,) = web.pods()
    web.from_now_on().shell(pod, KILL_BACKEND)
    message = web.wait_for_reason("BackendDied")["message"]
    assert pod["metadata"]["name"] in message
    eventually(lambda: ("BackendDied", message) in web.events(), "an Event")
    eventually(lambda: is_true(ns.get("im", "web"), "Ready"), "it to recover")
    assert web.answers() == [2]


def test_a_candidate_whose_process_dies_is_rolled_back(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}, 2))
    restarts = web.restart_counts()
    dies_at_once = {"1/model.py": {"inline": code(2, on_load="os.kill(os.getpid(), 9)")}}
    assert web.patch(models={"m": {"files": dies_at_once}}).wait_stalled()["reason"] == "LoadFailed"

    web.patch(models={"m": model(2, 3, version=2)}, rollout=PAUSE).wait_paused()
    assert web.restart_counts() == restarts
    web.shell(web.pod_that_answers(3), KILL_BACKEND)
    assert web.wait_stalled()["reason"] == "BackendDied"
    wait_for_pods(ns, web)
    assert web.answers() == [2, 2]

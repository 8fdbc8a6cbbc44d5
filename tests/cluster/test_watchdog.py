"""A server restarts itself when it hangs, and never when it is only busy, loading or streaming."""

import pytest

from tests.cluster.harness import eventually
from tests.cluster.models import FREEZE_TRITON, calls, code, config, instances, manifest, model, warmup
from tests.cluster.streams import Streams, streaming_model

HANGS_ON_DEMAND = code(2, on_request="os.path.exists('/tmp/hang') and (os.remove('/tmp/hang'), time.sleep(9999))")
QUICK_STOP = {"args": ["--exit-timeout-secs=1"]}


def triton_restarts(web):
    return sum(triton for _, triton in web.restart_counts().values())


def wait_for_event(web, reason):
    return eventually(lambda: dict(web.events()).get(reason), reason)


@pytest.mark.alone
def test_servers_heal_and_start_in_order_with_no_operator(ns, operator):
    models = {"m": model(calls("slow", 2), config=config(**warmup())), "slow": model(code(3, on_load="time.sleep(3)"))}
    web = ns.serve(manifest(models, server={"watchdog": {"unresponsiveAfter": "3s"}}))
    with operator.stopped():
        (frozen,) = web.pods()
        web.shell(frozen, FREEZE_TRITON)
        eventually(lambda: triton_restarts(web) == 1, "the restart")
        ns.kubectl("wait", "pod", frozen["metadata"]["name"], "--for=condition=Ready", "--timeout=120s")
        assert (web.answers(), triton_restarts(web)) == ([6], 1)
        ended = web.pods()[0]["status"]["containerStatuses"][0]["lastState"]["terminated"]
        assert "no health call was answered for 3s" in ended["message"]
    assert frozen["metadata"]["name"] in wait_for_event(web, "ServerRestarted")
    assert operator.metric(operator.leader(), 'triton_operator_server_restarts_total{reason="Unresponsive"}') == 1


def test_a_stuck_model_is_restarted_once_the_limit_is_set(ns):
    web = ns.serve(manifest({"m": model(HANGS_ON_DEMAND)}, rollout={"drain": "1s"}))
    (uid,), (pod,) = web.restart_counts(), web.pods()
    with web.traffic():
        web.shell(pod, "touch /tmp/hang")
        web.patch(server={"watchdog": {"stuckAfter": "3s"}})
        assert "requests waited for m" in web.wait_for_reason("ModelStuck")["message"]
        assert "none finished for 3s" in wait_for_event(web, "ServerRestarted")
    eventually(lambda: web.restart_counts() == {uid: [0, 1]}, "the restart")
    ns.kubectl("wait", "pod", pod["metadata"]["name"], "--for=condition=Ready", "--timeout=120s")
    assert web.answers() == [2]


def test_a_server_that_is_busy_loading_or_streaming_is_never_restarted(ns):
    """Each lasts for several times the limits, with the restart's delay on top."""
    slow_start = model(code(2, on_load="time.sleep(15)"))
    models = {
        "m": model(code(2, on_request="time.sleep(0.5)")),
        "late": slow_start,
        "s": streaming_model(in_a_thread=False),
    }
    limits = {"watchdog": {"unresponsiveAfter": "4s", "stuckAfter": "4s"}}
    web = ns.serve(manifest(models, server=limits, rollout={"drain": "0s"}))
    with web.traffic(interval=0, extra_clients=4) as traffic:
        with Streams(web, "s", count=2) as streams:  # The second waits for the only instance.
            streams.wait_for_responses(80)
        web.patch(models={"late": {"config": instances(2)}}).wait_ready()
    assert (traffic.failures, streams.incomplete, triton_restarts(web)) == ([], [], 0)
    assert all(state["status"]["readyReplicas"] for state in web.states())


def test_a_frozen_pod_does_not_stop_a_change(ns):
    web = ns.serve(manifest({"m": model(2)}, 2, server=QUICK_STOP | {"watchdog": {"unresponsiveAfter": "0s"}}))
    frozen = web.pods()[0]
    web.shell(frozen, FREEZE_TRITON)
    web.patch(models={"m": model(2, 3)}).wait_ready()
    assert web.answers() == [3, 3]
    assert frozen["metadata"]["name"] in dict(web.events())["PodReplaced"]


def test_a_model_that_hangs_in_a_request_can_be_removed_and_leaks_no_process(ns):
    def serving(**models):
        return manifest({"m": model(2), **models}, server=QUICK_STOP, rollout={"loadTimeout": "15s"})

    web = ns.serve(serving(hangs=model(HANGS_ON_DEMAND)))
    (pod,) = web.pods()
    with web.traffic() as traffic:
        with web.traffic("hangs"):
            web.shell(pod, "touch /tmp/hang; while [ -e /tmp/hang ]; do sleep 0.1; done")
        assert list(web.apply(serving()).wait_ready()["models"]) == ["m"]
        assert "version 1 of hangs" in wait_for_event(web, "PodReplaced")
        eventually(lambda: len(ns.get("pods")["items"]) == 1, "the old pod to go")
    assert traffic.failures == []
    assert "RolledBack" not in dict(web.events())

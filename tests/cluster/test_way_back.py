"""Going back, and what makes a revision good, on the real API server and Triton. tests/controller has more cases."""

from tests.cluster.harness import eventually, is_true
from tests.cluster.models import check, code, config, instances, manifest, model

ALWAYS_ERRS = code(3, on_request="return pb.InferenceResponse(error=pb.TritonError('broken'))")


def test_the_way_back_from_a_fast_broken_version_and_from_a_lost_status(ns, pvc):
    pvc.write({"m/1/model.py": code(2, on_request="time.sleep(0.02)")})
    rollout = {"steps": [{"pods": 1, "pause": True}] * 2, "analysis": {"minRequests": 10}, "rollbackWindow": 1}

    def latest(count):
        return manifest(
            {"m": {"source": {"uri": "pvc://models/m"}, "config": config(**instances(count))}}, 2, rollout=rollout
        )

    web = ns.serve(latest(1))
    good, restarts = web.status()["currentRevision"], web.restart_counts()
    pvc.write({"m/2/model.py": ALWAYS_ERRS})
    with web.traffic() as traffic:
        assert "changed in their source: m/2/." in web.apply(latest(2)).wait_paused()["message"]
        ns.tritonctl("rollout", "promote", "web", "--full")
        web.wait_until(lambda state: is_true(state, "Ready"), "Ready")
        assert web.status()["models"]["m"]["versions"] == [2]

        assert web.apply(latest(1)).wait_ready()["currentRevision"] == good
        assert traffic.answers() == {2}

    ns.kubectl("patch", "im/web", "--subresource=status", "--type=json", "-p", '[{"op": "remove", "path": "/status"}]')
    eventually(lambda: "StatusRecovered" in dict(web.events()), "the status to be recovered")
    assert web.from_now_on().wait_ready()["currentRevision"] == good
    assert (web.answers(), web.restart_counts()) == ([2, 2], restarts)


def test_a_model_that_exits_on_import_fails_long_before_the_load_timeout(ns):
    settings = {"server": {"args": ["--exit-timeout-secs=1"]}, "rollout": {"loadTimeout": "1h"}}
    web = ns.serve(manifest({"m": model(2)}, **settings))
    with web.traffic() as traffic:
        for checks in ([], [check(3)]):
            stalled = web.apply(
                manifest({"m": model(2, "import os; os._exit(3)", checks=checks)}, **settings)
            ).wait_stalled()
            assert (stalled["reason"], "process of m exited" in stalled["message"]) == ("LoadFailed", True), stalled
    assert traffic.failures == []


def test_pods_that_never_become_ready_are_rolled_back_even_with_none_to_keep(ns):
    rollout = {"maxUnavailable": 1, "drain": "0s"}
    web = ns.serve(manifest({"m": model(2)}, rollout=rollout))
    good, gated = (
        web.status()["currentRevision"],
        {"spec": {"readinessGates": [{"conditionType": "example.com/never"}]}},
    )
    web.patch(server={"podTemplate": gated}).wait_for_reason("PodsNotReady")
    stalled = web.patch(rollout={"progressDeadline": "1s"}).wait_stalled()
    assert (stalled["reason"], "example.com/never" in stalled["message"]) == ("PodsNotReady", True)
    web.wait_until(lambda state: is_true(state, "Available"), "a pod of the last good revision")
    assert (web.status()["currentRevision"], web.answers()) == (good, [2])

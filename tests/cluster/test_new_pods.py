"""Changes that replace pods, and pods that come and go."""

import json

from tests.cluster.harness import eventually
from tests.cluster.models import NEXT_IMAGE, check, code, config, instances, manifest, model


def test_an_image_and_a_model_change_together_and_replicas_go_up_and_down(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}, replicas=3))
    before = set(web.restart_counts())
    with web.traffic() as traffic:
        web.patch(server={"image": NEXT_IMAGE}, models={"m": {"version": 2, "checks": [check(3)]}}).wait_ready()
        assert traffic.answers() == {3}
        assert {pod["spec"]["containers"][0]["image"] for pod in web.pods()} == {NEXT_IMAGE}
        assert not before & set(web.restart_counts())

        revision = web.status()["currentRevision"]
        for replicas in (5, 2):
            ns.kubectl("scale", "im/web", f"--replicas={replicas}")
            assert web.from_now_on().wait_ready()["currentRevision"] == revision
            assert web.answers() == [3] * replicas
        eventually(lambda: len(ns.get("pods")["items"]) == 2, "the others to be gone", every=1)
        traffic.next_replies(5)
    assert traffic.failures == []


def test_a_service_takes_no_connection_before_its_first_model_is_loaded(ns):
    web = ns.model(manifest({"m": model(code(2, on_load="time.sleep(3)"))}, replicas=2))
    with web.traffic() as traffic:
        web.wait_ready()
        assert traffic.answers() == {2}
    assert traffic.failures == []


def test_bad_pod_templates_are_rolled_back(ns):
    web = ns.serve(manifest({"m": model(2)}))
    restarts, template = web.restart_counts(), ns.get("deployment", "web")["spec"]["template"]
    absent = {"image": "localhost/tritonserver:nonesuch"}
    bad = [
        (absent, 2, "ImagePullFailed", "tritonserver:nonesuch"),
        ({"args": ["--log-verbose=loud"]}, 2, "Crashed", "exited with code"),
        ({"resources": {"limits": {"cpu": "much"}}}, 2, "Rejected", "quantit"),
        ({"podTemplate": {"spec": {"toleratons": [{}]}}}, 2, "Rejected", "toleratons"),
        ({"args": ["--model-control=poll"]}, 2, "InvalidSpec", "the operator decides"),
        ({"image": NEXT_IMAGE}, "import nonesuch", "LoadFailed", "nonesuch"),
        ({"podTemplate": {"spec": {"hostNetwork": True}}}, 2, "PodsNotCreated", "PodSecurity"),
    ]
    with web.traffic() as traffic:
        for server, version, reason, cause in bad:
            rollout = {"progressDeadline": "5s"} if reason == "PodsNotCreated" else {}
            stalled = web.apply(manifest({"m": model(version)}, server=server, rollout=rollout)).wait_stalled()
            assert (stalled["reason"], cause in stalled["message"]) == (reason, True), stalled
            assert ns.get("deployment", "web")["spec"]["template"] == template
            assert web.restart_counts() == restarts
    assert traffic.failures == []


def test_a_surge_pod_without_a_gpu_is_reported_and_the_suggested_fix_works(gpus, ns):
    server = {"resources": {"limits": {"nvidia.com/gpu": gpus // 3}}}
    web = ns.serve(
        manifest(
            {"m": model(2, 3, version=1, config=config(**instances(1)))}, 3, server=server, rollout={"drain": "2s"}
        )
    )
    restarts = web.restart_counts()

    web.patch(models={"m": {"version": 2}}, rollout={"strategy": "RollingUpdate", "progressDeadline": "5s"})
    assert "maxUnavailable" in web.wait_for_reason("NoSpareGpu")["message"]
    assert web.wait_stalled()["reason"] == "NoSpareGpu"
    assert web.restart_counts() == restarts

    web.patch(rollout={"maxUnavailable": 2, "progressDeadline": None}).wait_ready()
    assert web.answers() == [3, 3, 3]


def test_features_that_need_a_flag_get_it(ns):
    web = ns.serve(manifest({"m": model(code("self.calls"))}, rollout={"drain": "1s"}))
    assert web.answers() + web.answers() == [1, 2]

    limited = [{"kind": "KIND_CPU", "rate_limiter": {"resources": [{"name": "R", "count": 1}]}}]
    cached = config(response_cache={"enable": True}, instance_group=limited)
    web.patch(models={"m": {"config": cached}}).wait_ready()
    assert web.answers() + web.answers() == [1, 1]
    assert "--rate-limit=execution_count" in web.pods()[0]["spec"]["containers"][0]["args"]

    web.patch(models={"m": {"files": {"1/model.py": {"inline": code(9)}}}}).wait_ready()
    assert web.answers() == [9]  # in place, the cache would have gone on saying 1


def test_a_single_replica_can_be_evicted_and_zero_replicas_are_ready(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}))
    (pod,) = web.pods()
    eventually(lambda: ns.get("pdb", "web")["status"]["disruptionsAllowed"] == 1, "the budget")
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{ns.name}/pods/{name}/eviction"
    ns.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
    assert pod["metadata"]["uid"] not in web.restart_counts()

    assert web.patch(replicas=0).wait_ready()["models"] == {}
    web.patch(models={"m": {"version": 2}}).wait_ready()
    web.patch(replicas=1).wait_ready()
    assert web.answers() == [3]

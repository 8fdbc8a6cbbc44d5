"""Namespaces with quotas and limits, OpenShift's rules, and what a server pod gets without asking."""

import json

import pytest

from tests.cluster import fake_openshift
from tests.cluster.harness import condition, eventually, is_true
from tests.cluster.models import FIND_TRITON, code, config, instances, manifest, model
from tests.cluster.operator import CHART
from tests.cluster.test_profiles import QUICK_FLAGS, profile, wait_until_finished

ONCE = {"run_config_search_disable": True, "concurrency": 1, "perf_analyzer_flags": QUICK_FLAGS}


def core(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "team"}, "spec": spec}


def assert_profiles(ns):
    ns.apply(profile("tune", ONCE))
    assert is_true(done := wait_until_finished(ns, "tune"), "Ready"), condition(done, "Ready")


@pytest.mark.parametrize("kind", ["ResourceQuota", "LimitRange"])
def test_a_namespace_with_limits_admits_servers_and_profiles(ns, kind):
    if kind == "ResourceQuota":
        hard = {"requests.cpu": "1", "requests.memory": "2Gi", "limits.cpu": "6", "limits.memory": "6Gi"}
        ns.apply(core(kind, hard=hard))
        eventually(lambda: ns.get("resourcequota", "team")["status"].get("used"), "the quota to be counted")
    else:
        bounds = {"min": {"cpu": "20m", "memory": "128Mi"}, "max": {"cpu": "300m", "memory": "400Mi"}}
        ns.apply(core(kind, limits=[{"type": "Container", **bounds, "maxLimitRequestRatio": {"cpu": 6, "memory": 2}}]))
    resources = {"requests": {"cpu": "20m", "memory": "200Mi"}, "limits": {"cpu": "100m", "memory": "400Mi"}}
    web = ns.serve(manifest({"m": model(2)}, server={"resources": resources}))
    assert web.answers() == [2]
    assert_profiles(ns)


@pytest.mark.alone
def test_everything_runs_under_the_uid_that_openshift_assigns(ns, operator, listener):
    def restart_operator():
        operator.kubectl("delete", "pods", "--all")
        operator.wait_rolled_out()

    try:
        with fake_openshift.enforced(ns.cluster, listener, [ns.name, operator.namespace]):
            restart_operator()
            writes = code(2, on_load="[open(f'{os.environ[\"HOME\"]}/a', 'w'), open('/tmp/a', 'w')]")
            web = ns.serve(manifest({"m": model(writes, 3, version=1)}))
            assert web.patch(models={"m": {"version": 2}}).wait_ready()["models"]["m"]["versions"] == [2]
            assert web.answers() == [3]
            users = [web.shell(web.pods()[0], "id -u; id -g", each) for each in ("triton", "agent")]
            users.append(operator.kubectl("exec", operator.leader()["metadata"]["name"], "--", "id", "-u"))
            assert [each.split()[0] for each in users] == [str(fake_openshift.UID)] * 3
            assert_profiles(ns)
    finally:
        restart_operator()


def test_a_pod_without_a_gpu_has_them_hidden_and_may_write_where_it_asks(ns):
    writes = code(2, on_load="open('/opt/backend/cache/engine', 'w')")
    web = ns.model(manifest({"m": model(writes)}))
    assert web.wait_stalled()["reason"] == "LoadFailed"
    web.patch(server={"writablePaths": ["/opt/backend/cache"]}).wait_ready()
    environment = web.shell(web.pods()[0], f"{FIND_TRITON}; cat /proc/$triton/environ").split("\0")
    assert {"NVIDIA_VISIBLE_DEVICES=void", "MALLOC_MMAP_THRESHOLD_=131072"} <= set(environment)


def test_a_model_that_triton_puts_on_the_cpu_of_a_gpu_pod_gets_no_traffic(gpus, ns):
    """No device is behind the sandbox's GPUs, which is what Triton sees when the node's driver is too old."""
    web = ns.serve(manifest({"m": model(2)}, rollout={"drain": "1s"}))
    restarts = web.restart_counts()
    with web.traffic() as traffic:
        web.patch(models={"m": model(3)}, server={"resources": {"limits": {"nvidia.com/gpu": 1}}})
        stalled = web.wait_stalled()
    assert (stalled["reason"], "CUDA reported" in stalled["message"]) == ("RunsOnCpu", True), stalled
    assert ({reply.answer for reply in traffic.replies}, traffic.failures, web.restart_counts()) == ({2}, [], restarts)
    web.patch(models={"m": {"config": config(**instances(1))}}).wait_ready()
    assert web.answers() == [3]


def test_the_charts_network_policies_are_valid_and_select_the_right_pods(ns, cluster):
    ns.serve(manifest({"m": model(2)}, replicas=0))
    values = json.dumps({"networkPolicy": {"enabled": True, "namespaces": [ns.name]}})
    only = "--show-only=templates/networkpolicy.yaml"
    text = cluster.run("helm", "template", "other", str(CHART), "-n", ns.name, only, "-f=-", stdin=values).stdout
    _, servers = json.loads(ns.kubectl("apply", "--dry-run=server", "-o=json", "-f=-", stdin=text))["items"]
    (selector,) = servers["spec"]["podSelector"]["matchExpressions"]
    assert selector["key"] in ns.get("deployment", "web")["spec"]["template"]["metadata"]["labels"]

"""The main path on a cluster whose pods and Services have only IPv6."""

from ipaddress import ip_address

import pytest

from tests.cluster.harness import is_true
from tests.cluster.models import check, manifest, model
from tests.cluster.test_profiles import QUICK_FLAGS, profile, wait_until_finished

pytestmark = pytest.mark.shape(ipv6=True)

METRICS = """
import json, sys, urllib.request
print(json.dumps(urllib.request.urlopen(f"http://{sys.argv[1]}:8002/metrics", timeout=20).read().decode()))
"""


def families(pod):
    return [ip_address(each["ip"]).version for each in pod["status"]["podIPs"]]


def test_the_operator_answers_its_probes_and_gives_its_metrics(operator):
    leader = operator.leader()
    assert (families(leader), is_true(leader, "Ready")) == ([6], True)
    assert operator.metric(leader, "triton_operator_leader") == 1


def test_a_model_is_served_changed_in_place_and_profiled(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}, replicas=2))
    restarts = web.restart_counts()
    assert (list(map(families, web.pods())), ns.get("service", "web")["spec"]["ipFamilies"]) == ([[6], [6]], ["IPv6"])

    with web.traffic() as traffic:
        assert {(reply.protocol, reply.answer) for reply in traffic.next_replies(3)} == {("grpc", 2), ("http", 2)}
        assert 'nv_inference_request_success{model="m"' in ns.python(METRICS, web.host)
        web.patch(models={"m": {"version": 2, "checks": [check(3)]}}).wait_ready()
        assert (web.answers(), traffic.answers()) == ([3, 3], {3})
    print(f"{len(traffic.replies)} requests")
    assert (traffic.failures, web.restart_counts()) == ([], restarts)

    ns.apply(profile("once", {"run_config_search_disable": True, "concurrency": 1, "perf_analyzer_flags": QUICK_FLAGS}))
    done = wait_until_finished(ns, "once")
    assert is_true(done, "Ready"), done["status"]

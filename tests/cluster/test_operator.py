"""Several operators in one cluster: releases for separate namespaces, and a leader with its standby."""

import json

import pytest

from tests.cluster.harness import Namespace, eventually
from tests.cluster.models import manifest, model
from tests.cluster.operator import CHART, count_writes

pytestmark = pytest.mark.alone


def test_two_namespaced_releases_share_a_cluster_and_take_over_running_servers(ns, cluster, client, operator):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}))
    restarts, other = web.restart_counts(), Namespace(cluster, f"{ns.name}-other", client)
    values = operator.values()
    values |= {"crds": {"install": False}, "rbac": {"aggregate": False}, "replicas": 1}

    def install(team):
        own = json.dumps(values | {"watchNamespaces": [team.name]})
        cluster.run("helm", "install", "team", str(CHART), "-n", team.name, "--values=-", "--wait", stdin=own)

    with operator.stopped():
        try:
            waiting = other.model(manifest({"m": model(2)}, replicas=0))
            install(ns)
            web.patch(models={"m": {"version": 2}}).wait_ready()
            assert waiting.status()["observedGeneration"] == -1
            install(other)
            waiting.wait_ready()
            account = f"--as=system:serviceaccount:{ns.name}:team-triton-operator"
            asked = [("kubectl", "auth", "can-i", "list", "pods", account, "-n", each.name) for each in (ns, other)]
            assert [cluster.run(*each, check=False).stdout for each in asked] == ["yes\n", "no\n"]
        finally:
            for team in (ns, other):
                cluster.run("helm", "uninstall", "team", "-n", team.name, "--ignore-not-found", "--wait")
                team.kubectl("delete", "pods", "-l", "app.kubernetes.io/instance=team")
            other.close()
    assert (web.answers(), web.restart_counts()) == ([3], restarts)


def test_a_standby_takes_over_and_writes_nothing(ns, cluster, operator, request):
    web = ns.serve(manifest({"m": model(2)}))

    def versions():
        everything = [*ns.owned_by("web").values(), *web.pods(), ns.get("im", "web")]
        return [each["metadata"]["resourceVersion"] for each in everything], len(web.events())

    # This Lease does not expire during the test, so the standby can lead only if the leader releases it.
    request.addfinalizer(operator.shorten_lease)
    with operator.running(2, "--lease-seconds=3000"):
        leader = operator.leader()["metadata"]["name"]
        (standby,) = (pod for pod in operator.pods() if pod["metadata"]["name"] != leader)
        assert operator.metric(standby, "triton_operator_leader") == 0
        before, sent = versions(), count_writes(cluster)
        operator.kubectl("delete", "pod", leader)
        eventually(lambda: operator.metric(standby, "triton_operator_reconcile_seconds_count"), "its first reconcile")
        assert operator.metric(standby, "triton_operator_leader") == 1
        assert (versions(), count_writes(cluster)) == (before, sent)
        web.patch(replicas=0).wait_ready()

"""The operator itself is upgraded, removed, shared out and replaced by its standby."""

import json

import pytest

from tests.cluster.harness import Namespace, eventually
from tests.cluster.models import code, manifest, model
from tests.cluster.operator import CHART, writes
from tests.cluster.test_ownership import owned

pytestmark = pytest.mark.alone


def test_a_new_leader_finishes_a_rollout_and_an_upgrade_restarts_nothing(ns, operator):
    web = ns.serve(manifest({"m": model(2, code(3, on_load="time.sleep(5)"), 4, version=1)}, 2))
    lives = web.lives()
    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}}).reason("RollingOut")
        with operator.running(1, "--agent-image=localhost/triton-operator:newer"):
            web.ready()
            web.patch(models={"m": {"version": 3}}).ready()
        assert web.answers() == [4, 4]
    assert traffic.failures == []
    assert web.lives() == lives


def test_two_releases_with_roles_alone_share_a_cluster_and_take_over_running_servers(ns, cluster, client, operator):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}))
    lives, other = web.lives(), Namespace(cluster, f"{ns.name}-other", client)
    values = operator.values()
    values |= {"crds": {"install": False}, "rbac": {"aggregate": False}, "replicas": 1}

    def install(team):
        own = json.dumps(values | {"watchNamespaces": [team.name]})
        cluster.run("helm", "install", "team", str(CHART), "-n", team.name, "--values=-", "--wait", stdin=own)

    with operator.down():
        try:
            waiting = other.model(manifest({"m": model(2)}, replicas=0))
            install(ns)
            web.patch(models={"m": {"version": 2}}).ready()
            assert waiting.status()["observedGeneration"] == -1
            install(other)
            waiting.ready()
            account = f"--as=system:serviceaccount:{ns.name}:team-triton-operator"
            asked = [("kubectl", "auth", "can-i", "list", "pods", account, "-n", each.name) for each in (ns, other)]
            assert [cluster.run(*each, check=False).stdout for each in asked] == ["yes\n", "no\n"]
        finally:
            for team in (ns, other):
                cluster.run("helm", "uninstall", "team", "-n", team.name, "--ignore-not-found", "--wait")
                team.kubectl("delete", "pods", "-l", "app.kubernetes.io/instance=team")
            other.close()
    assert (web.answers(), web.lives()) == ([3], lives)


def test_a_standby_takes_over_and_writes_nothing(ns, cluster, operator, request):
    web = ns.serve(manifest({"m": model(2)}))

    def versions():
        everything = [*owned(ns).values(), *web.pods(), ns.get("im", "web")]
        return [each["metadata"]["resourceVersion"] for each in everything], len(web.events())

    # With so long a Lease, only one that is handed over changes hands.
    request.addfinalizer(operator.shorten_lease)
    with operator.running(2, "--lease-seconds=3000"):
        leader = operator.leader()["metadata"]["name"]
        (standby,) = (pod for pod in operator.pods() if pod["metadata"]["name"] != leader)
        assert operator.metric(standby, "triton_operator_leader") == 0
        before, sent = versions(), writes(cluster)
        operator.kubectl("delete", "pod", leader)
        eventually(lambda: operator.metric(standby, "triton_operator_reconcile_seconds_count"), "its first pass")
        assert operator.metric(standby, "triton_operator_leader") == 1
        assert (versions(), writes(cluster)) == (before, sent)
        web.patch(replicas=0).ready()

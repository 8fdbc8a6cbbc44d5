"""The operator itself goes down, comes back and is upgraded."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cluster.harness import eventually
from tests.cluster.models import code, manifest, model
from tests.cluster.test_ownership import owned

CHART = Path(__file__).parents[2] / "charts/triton-operator"

pytestmark = pytest.mark.alone


class Operator:
    def __init__(self, cluster):
        self.cluster = cluster
        (self.deployment,) = cluster.get("deployments", "-A", "-l", "app.kubernetes.io/name=triton-operator")["items"]
        self.target = ("-n", self.deployment["metadata"]["namespace"])
        self.name = f"deployment/{self.deployment['metadata']['name']}"

    def pods(self):
        return self.cluster.get(*self.target, "pods", "-l", "app.kubernetes.io/name=triton-operator")["items"]

    def scale(self, replicas):
        self.cluster.kubectl(*self.target, "scale", self.name, f"--replicas={replicas}")
        self.settle(replicas)

    def settle(self, replicas):
        self.cluster.kubectl(*self.target, "rollout", "status", self.name, "--timeout=180s")
        eventually(lambda: len(self.pods()) == replicas, f"{replicas} operator pods")

    @contextmanager
    def down(self):
        self.scale(0)
        try:
            yield
        finally:
            self.scale(self.deployment["spec"]["replicas"])

    def run_with(self, args):
        patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": args}]
        self.cluster.kubectl(*self.target, "patch", self.name, "--type=json", "-p", json.dumps(patch))
        self.settle(self.deployment["spec"]["replicas"])

    def metric(self, pod, name):
        path = f"/api/v1/namespaces/{self.target[1]}/pods/{pod['metadata']['name']}:8080/proxy/metrics"
        lines = self.cluster.kubectl("get", "--raw", path).splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


@pytest.fixture
def operator(cluster, turn):
    return Operator(cluster)


def test_serving_does_not_need_the_operator(ns, operator):
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2))
    web.patch(models={"m": {"version": 2}}).ready()
    web.patch(models={"m": {"version": 3}}, rollout={"steps": [{"pods": 1, "pause": True}]}).paused()
    canary, other = web.pod_that_answers(4), web.pod_that_answers(3)

    with operator.down():
        assert web.answers() == [3, 4]
        web.in_pod(canary, "kill 1")
        ns.kubectl("delete", "pod", other["metadata"]["name"], "--wait=false")
        eventually(lambda: sorted(web.lives().values()) == [[0, 0], [0, 1]], "a restart, and a new pod")
        names = [pod["metadata"]["name"] for pod in web.pods()]
        ns.kubectl("wait", "pods", *names, "--for=condition=Ready", "--timeout=180s")
        assert web.answers() == [3, 3]

    web.reason("Crashed")


def test_a_new_leader_finishes_a_rollout_and_an_upgrade_restarts_nothing(ns, operator):
    web = ns.serve(manifest({"m": model(2, code(3, on_load="time.sleep(5)"), 4, version=1)}, 2))
    lives = web.lives()
    args = operator.deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}}).reason("RollingOut")
        try:
            operator.run_with([*args, "--agent-image=localhost/triton-operator:newer"])
            web.ready()
            web.patch(models={"m": {"version": 3}}).ready()
        finally:
            operator.run_with(args)
        assert web.answers() == [4, 4]
    assert traffic.failures == []
    assert web.lives() == lives


def test_limited_to_a_namespace_and_then_removed_and_brought_back(ns, cluster, operator):
    release = operator.deployment["metadata"]["annotations"]["meta.helm.sh/release-name"]
    installed = json.loads(cluster.run("helm", "status", release, *operator.target, "-o=json").stdout)["version"]
    web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}))
    lives = web.lives()
    try:
        limited = ("--reuse-values", f"--set=watchNamespaces={{{ns.name}}}", "--force-conflicts")
        cluster.run("helm", "upgrade", release, str(CHART), *operator.target, *limited)
        operator.settle(1)
        account = f"--as=system:serviceaccount:{operator.target[1]}:{operator.deployment['metadata']['name']}"
        may = [
            cluster.run("kubectl", "auth", "can-i", "list", "pods", account, "-n", each, check=False).stdout
            for each in (ns.name, "default")
        ]
        assert may == ["yes\n", "no\n"]
        web.patch(models={"m": {"version": 2}}).ready()

        cluster.run("helm", "uninstall", release, *operator.target, "--keep-history", "--wait")
        eventually(lambda: not operator.pods(), "the operator to go")
        web.patch(models={"m": {"version": 3}})
        assert web.answers() == [3]
    finally:
        cluster.run("helm", "rollback", release, str(installed), *operator.target, "--force-conflicts")
        operator.settle(operator.deployment["spec"]["replicas"])
    web.ready()
    assert (web.answers(), web.lives()) == ([4], lives)


def writes(cluster):
    """Every write request that the API server has had for what the operator owns, no-ops too."""
    kinds = ("inferencemodels", "services", "configmaps", "secrets", "controllerrevisions", "deployments")
    return sum(
        float(line.split()[-1])
        for line in cluster.kubectl("get", "--raw", "/metrics").splitlines()
        if line.startswith("apiserver_request_total{")
        and 'verb="APPLY"' in line
        and any(f'resource="{kind}"' in line for kind in kinds)
    )


def test_a_standby_takes_over_and_writes_nothing(ns, cluster, operator):
    web = ns.serve(manifest({"m": model(2)}))

    def versions():
        everything = [*owned(ns).values(), *web.pods(), ns.get("im", "web")]
        return [each["metadata"]["resourceVersion"] for each in everything], len(web.events())

    def leaders():
        return [pod for pod in operator.pods() if operator.metric(pod, "triton_operator_leader")]

    operator.scale(2)
    try:
        (leader,) = leaders()
        (standby,) = (pod for pod in operator.pods() if pod["metadata"] != leader["metadata"])
        before, sent = versions(), writes(cluster)
        cluster.kubectl(*operator.target, "delete", "pod", leader["metadata"]["name"])
        operator.settle(2)
        (leader,) = eventually(leaders, "a new leader")
        eventually(lambda: operator.metric(leader, "triton_operator_reconcile_seconds_count"), "its first pass")
        assert leader["metadata"]["name"] == standby["metadata"]["name"]
        assert (versions(), writes(cluster)) == (before, sent)
        web.patch(replicas=0).ready()
    finally:
        operator.scale(operator.deployment["spec"]["replicas"])

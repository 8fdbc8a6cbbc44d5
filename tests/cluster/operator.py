"""Inspects, reconfigures and stops the installed operator, as its administrator would."""

import json
import signal
import socket
import sys
from contextlib import contextmanager

from tests.cluster.harness import ROOT, eventually

CHART = ROOT / "charts/triton-operator"
SELECTOR = "--selector=app.kubernetes.io/name=triton-operator"


class Operator:
    """The operator's Deployment and Helm release."""

    def __init__(self, cluster):
        self.cluster = cluster
        (self.deployment,) = cluster.get("deployments", "-A", SELECTOR)["items"]
        metadata = self.deployment["metadata"]
        self.namespace, self.name = metadata["namespace"], metadata["name"]
        self.release = metadata["annotations"]["meta.helm.sh/release-name"]
        self.account = f"system:serviceaccount:{self.namespace}:{self.name}"
        self.args = self.deployment["spec"]["template"]["spec"]["containers"][0]["args"]

    def kubectl(self, *args):
        return self.cluster.kubectl("-n", self.namespace, *args)

    def helm(self, verb, *args):
        return self.cluster.run("helm", verb, self.release, *args, "-n", self.namespace).stdout

    def values(self):
        return json.loads(
            self.cluster.run("helm", "get", "values", self.release, "-n", self.namespace, "-o=json").stdout
        )

    def pods(self):
        return self.cluster.get("-n", self.namespace, "pods", SELECTOR)["items"]

    def diagnostics(self):
        asked = ("get", "pods,leases", "-o=wide"), ("logs", SELECTOR, "--tail=30", "--prefix")
        return "".join(self.cluster.run("kubectl", "-n", self.namespace, *each, check=False).stdout for each in asked)

    def lease_holder(self):
        return self.kubectl("get", "lease", self.name, "-o=jsonpath={.spec.holderIdentity}")

    def shorten_lease(self):
        """Make the Lease expire soon, in case its holder ended without releasing it."""
        self.kubectl("patch", "lease", self.name, "--type=merge", "-p", '{"spec": {"leaseDurationSeconds": 15}}')

    def leader(self):
        def leader_pod():
            holder = self.lease_holder()
            return next((pod for pod in self.pods() if pod["metadata"]["name"] == holder), None)

        return eventually(leader_pod, "a leader")

    def wait_rolled_out(self):
        self.kubectl("rollout", "status", "deployment", self.name, "--timeout=180s")
        replicas = int(self.kubectl("get", "deployment", self.name, "-o=jsonpath={.spec.replicas}"))
        eventually(lambda: len(self.pods()) == replicas, f"{replicas} operator pods")

    def _run(self, replicas, args):
        changes = {"/spec/replicas": replicas, "/spec/template/spec/containers/0/args": args}
        patch = [{"op": "replace", "path": path, "value": value} for path, value in changes.items()]
        self.kubectl("patch", "deployment", self.name, "--type=json", "-p", json.dumps(patch))
        self.wait_rolled_out()

    @contextmanager
    def running(self, replicas, *args):
        """Run the operator with this many replicas and these extra arguments, and restore it afterwards."""
        spec = self.cluster.get("-n", self.namespace, "deployment", self.name)["spec"]
        before = spec["template"]["spec"]["containers"][0]["args"]
        try:
            self._run(replicas, [*before, *args])
            yield
        finally:
            self._run(spec["replicas"], before)

    def move_to(self, node):
        """Have the operator's pod on this node, with nothing that keeps it there."""
        if {pod["spec"].get("nodeName") for pod in self.pods()} != {node}:
            others = f"--selector=kubernetes.io/hostname!={node}"
            self.cluster.kubectl("cordon", others)
            try:
                self.kubectl("delete", "pods", SELECTOR)
                self.wait_rolled_out()
            finally:
                self.cluster.kubectl("uncordon", others)
        assert self.leader()["spec"]["nodeName"] == node

    def stopped(self):
        return self.running(0)

    def kill_leader(self, faults):
        """Kill the leader so that it cannot release the Lease, and wait until another pod is the leader."""
        pod = self.leader()
        faults.signal(pod, "operator", signal.SIGSTOP)  # or the kubelet would restart it under the same name
        self.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=1", "--wait=false")
        eventually(lambda: self.lease_holder() not in ("", pod["metadata"]["name"]), "another leader")

    def metric(self, pod, name):
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod['metadata']['name']}:8080/proxy/metrics"
        lines = self.cluster.kubectl("get", "--raw", path).splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def connections(self, pod, address, port):
        """The local addresses of the pod's established connections to an address, over IPv4 or mapped into IPv6."""
        remote = f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X} 01 "
        table = self.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", "cat /proc/net/tcp*")
        return {line.split()[1] for line in table.splitlines() if remote in line}

    def can_i(self, *what):
        return (
            self.cluster.run("kubectl", "auth", "can-i", *what, f"--as={self.account}", check=False).stdout == "yes\n"
        )


def count_writes(cluster):
    """Count the API server's writes, no-ops included, to the kinds that only the operator writes in an idle cluster."""
    verbs = {
        "inferencemodels": ("PATCH",),
        "secrets": ("POST", "PUT"),
        **dict.fromkeys(("services", "configmaps", "controllerrevisions"), ("APPLY",)),
        **dict.fromkeys(("deployments", "poddisruptionbudgets"), ("APPLY",)),
    }
    return sum(
        float(line.split()[-1])
        for line in cluster.kubectl("get", "--raw", "/metrics").splitlines()
        if line.startswith("apiserver_request_total{")
        for kind, wanted in verbs.items()
        if f'resource="{kind}"' in line and any(f'verb="{verb}"' in line for verb in wanted)
    )

"""How long a change of version takes on 3 pods: ours, a stock Deployment's rolling update, and bare calls.

All of them run on one sandbox with the same model and the same traffic, and take turns, so that the ratios
hold even where the seconds do not. Run it on a quiet machine: `make bench`.
"""

import json
import os
import secrets
import statistics
import time
from contextlib import ExitStack

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace, eventually
from tests.cluster.models import IMAGE, code, config, manifest, model
from tests.cluster.pvc import Pvc
from triton_operator import modelconfig
from triton_sandbox.traffic import ClientPod, Traffic, client_pod

PODS = 3
ROUNDS = 10
FACTORS = {1: 2, 2: 3}
TARGET_SPEEDUP = 2.5
TARGET_OVERHEAD = 0.4

# One pod and then the other two, as the operator's default steps go.
BARE_CALLS = """
import json, sys, time, tritonclient.grpc
from concurrent.futures import ThreadPoolExecutor
clients = [tritonclient.grpc.InferenceServerClient(f"{address}:8001") for address in sys.argv[2:]]
began = time.monotonic()
for step in (clients[:1], clients[1:]):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda client: client.load_model("m", config=sys.argv[1]), step))
print(time.monotonic() - began)
"""


def pinned(version):
    return config(version_policy={"specific": {"versions": [version]}})


def timed(*steps):
    began = time.monotonic()
    for step in steps:
        step()
    return time.monotonic() - began


class OperatorRollout:
    """From `kubectl patch` until `kubectl wait` sees Ready."""

    def __init__(self, ns, name, spec):
        self.ns, self.name = ns, name
        self._model = ns.serve(manifest({"m": spec}, PODS, name))
        self.patch_seconds = []  # Most of this is the start of kubectl, which the bare calls do not have.

    def change(self, version):
        return timed(
            lambda: self.patch_seconds.append(timed(lambda: self._model.patch(models={"m": {"version": version}}))),
            lambda: self.ns.kubectl("wait", f"im/{self.name}", "--for=condition=Ready", "--timeout=180s"),
        )


class DeploymentRollout:
    """A hand-kept Deployment with Kubernetes' defaults, and a readiness probe every second.

    From `kubectl patch` until `kubectl rollout status` ends.
    """

    def __init__(self, ns, name):
        self.ns, self.name = ns, name
        files = {f"{version}.py": code(factor) for version, factor in FACTORS.items()}
        for version in FACTORS:
            files[f"{version}.pbtxt"] = modelconfig.to_text(
                modelconfig.overlay(modelconfig.ModelConfig(), pinned(version))
            )
        ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": files})
        ns.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": self._spec()})
        ns.kubectl("expose", f"deployment/{name}")
        self._wait_rolled_out()

    def _spec(self):
        copy = "for v in 1 2; do mkdir -p /models/m/$v; cp /files/$v.py /models/m/$v/model.py; done"
        confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("files", "models")]
        common = {"image": IMAGE, "securityContext": confined}
        fetch = {
            "name": "fetch",
            "command": ["sh", "-c", f"{copy}; cp /files/$VERSION.pbtxt /models/m/config.pbtxt"],
            "env": [{"name": "VERSION", "value": "1"}],
            "volumeMounts": mounts,
        }
        triton = {
            "name": "triton",
            "command": ["tritonserver", "--model-repository=/models", "--model-control-mode=explicit"],
            "args": ["--load-model=m", "--strict-readiness=false"],
            "ports": [{"containerPort": 8000}, {"containerPort": 8001}],
            "readinessProbe": {"httpGet": {"path": "/v2/models/m/ready", "port": 8000}, "periodSeconds": 1},
            "volumeMounts": [*mounts, {"name": "shm", "mountPath": "/dev/shm"}],
        }
        pod = {
            "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
            "initContainers": [fetch | common],
            "containers": [triton | common],
            "volumes": [
                {"name": "files", "configMap": {"name": self.name}},
                {"name": "models", "emptyDir": {}},
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
            ],
        }
        labels = {"app": self.name}
        return {
            "replicas": PODS,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }

    def _wait_rolled_out(self):
        self.ns.kubectl("rollout", "status", f"deployment/{self.name}", "--timeout=180s")

    def pods(self):
        return self.ns.get("pods", "-l", f"app={self.name}")["items"]

    def change(self, version):
        variable = {"name": "fetch", "env": [{"name": "VERSION", "value": str(version)}]}
        patch = json.dumps({"spec": {"template": {"spec": {"initContainers": [variable]}}}})
        took = timed(lambda: self.ns.kubectl("patch", f"deployment/{self.name}", "-p", patch), self._wait_rolled_out)
        eventually(lambda: len(self.pods()) == PODS, "the old pods to go", every=1)
        return took


class BareLoadCalls(DeploymentRollout):
    """The load calls alone, on pods that already have both versions' files: the least that it can take."""

    def change(self, version):
        addresses = [pod["status"]["podIP"] for pod in self.pods()]
        return self.ns.python(BARE_CALLS, json.dumps(pinned(version)), *addresses)


def measure(methods, client):
    results = {title: {"seconds": [], "sent": 0, "failed": 0} for title in methods}
    for round_number in range(ROUNDS):
        version = 2 - round_number % 2
        for title, method in methods.items():
            with Traffic(client, f"{method.name}.{method.ns.name}.svc", "m") as traffic:
                traffic.next_replies(20)
                results[title]["seconds"].append(method.change(version))
                eventually(lambda t=traffic, v=version: t.answers() == {FACTORS[v]}, f"{title} to answer anew")
            results[title]["sent"] += len(traffic.replies)
            results[title]["failed"] += len(traffic.failures)
        print(f"round {round_number + 1} of {ROUNDS}", flush=True)
    return results


def show(results, methods):
    print(f"\n{PODS} pods, {ROUNDS} changes each, {os.cpu_count()} cores")
    print(f"{'':24}{'median':>8}{'least':>8}{'most':>8}   failed requests")
    median = {title: statistics.median(result["seconds"]) for title, result in results.items()}
    for title, result in results.items():
        seconds = (median[title], min(result["seconds"]), max(result["seconds"]))
        columns = "".join(f"{each:7.2f}s" for each in seconds)
        print(f"{title:24}{columns}   {result['failed']} of {result['sent']}")
    for title in (title for title in results if title.startswith("ours")):
        speedup, overhead = (median["rolling update"] / median[title], median[title] - median["bare load calls"])
        print(
            f"\n{title}: {speedup:.2f}x as fast as the rolling update"
            f" (target {TARGET_SPEEDUP}x: {'met' if speedup >= TARGET_SPEEDUP else 'MISSED'}),"
            f"\n  and {overhead:.2f} s behind the bare calls"
            f" (target {TARGET_OVERHEAD:g} s: {'met' if overhead <= TARGET_OVERHEAD else 'MISSED'}),"
            f"\n  of which `kubectl patch` itself takes {statistics.median(methods[title].patch_seconds):.2f} s"
        )


def main():
    with ExitStack() as cleanup:
        if not triton_sandbox.is_up():
            cleanup.callback(triton_sandbox.down)
        cluster, name = Cluster(triton_sandbox.up().env), f"bench-{secrets.token_hex(3)}"
        client = ClientPod(name, "client", cluster.env)
        ns = Namespace(cluster, name, client)
        cleanup.callback(ns.close)
        ns.apply(client_pod("client", IMAGE))
        pvc = Pvc(ns)
        cleanup.callback(pvc.close)
        pvc.write({f"m/{version}/model.py": code(factor) for version, factor in FACTORS.items()})
        methods = {
            "ours, inline files": OperatorRollout(ns, "inline", model(*FACTORS.values(), version=1)),
            "ours, from a PVC": OperatorRollout(ns, "pvc", model(source={"uri": "pvc://models/m"}, version=1)),
            "rolling update": DeploymentRollout(ns, "stock"),
            "bare load calls": BareLoadCalls(ns, "bare"),
        }
        show(measure(methods, client), methods)


if __name__ == "__main__":
    main()

"""Drives a cluster through kubectl, as a user would, so that the tests work on any cluster."""

import json
import os
import subprocess
import sysconfig
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import triton_sandbox
from triton_sandbox.traffic import Traffic

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
OWNED_KINDS = "deployments,services,configmaps,secrets,poddisruptionbudgets,controllerrevisions"

# No test measures speed. This only decides how long a broken test takes to fail.
TIMEOUT = int(os.environ.get("TRITON_TEST_PATIENCE", "180"))
TRITONCTL = str(Path(sysconfig.get_path("scripts")) / "tritonctl")
INTERRUPTIBLE = ("env", "--default-signal=INT", TRITONCTL)  # a shell's background job ignores Ctrl-C


def eventually(probe, what, every=0.2):
    deadline = time.monotonic() + TIMEOUT
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return result


def running_shape():
    return triton_sandbox.current().shape if triton_sandbox.is_up() else None


def condition(resource, kind):
    return next((each for each in resource["status"].get("conditions", []) if each["type"] == kind), {})


def is_true(resource, kind):
    return condition(resource, kind).get("status") == "True"


@dataclass(frozen=True)
class Cluster:
    """A cluster, reached with the kubeconfig and the kubectl that `env` names."""

    env: dict

    def run(self, *command, stdin=None, check=True):
        done = subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, timeout=400)
        assert not check or done.returncode == 0, f"{command[:8]} failed:\n{done.stdout}{done.stderr}"
        return done

    def kubectl(self, *args, stdin=None):
        return self.run("kubectl", *args, stdin=stdin).stdout

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "-o", "json"))

    def apply(self, body, *args):
        return json.loads(self.kubectl("apply", "-f", "-", "-o", "json", *args, stdin=json.dumps(body)))

    @contextmanager
    def proxy(self):
        """Run `kubectl proxy`, and yield its URL."""
        with subprocess.Popen(["kubectl", "proxy", "--port=0"], env=self.env, stdout=subprocess.PIPE) as process:
            try:
                yield f"http://{process.stdout.readline().decode().split()[-1]}"
            finally:
                process.kill()

    def create_namespace(self, name):
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.kubectl("wait", "--for=create", "serviceaccount/default", "-n", name, f"--timeout={TIMEOUT}s")


class Namespace:
    """A new namespace, with a watch that records every state of its InferenceModels in `history`."""

    def __init__(self, cluster, name, client):
        self.cluster, self.name, self.client = cluster, name, client
        self.history = []
        cluster.create_namespace(name)
        self._closed, self._watch = threading.Event(), self._start_watch()
        self._reader = threading.Thread(target=self._record, daemon=True)
        self._reader.start()

    def _start_watch(self):
        # From any version: with etcd 3.4, a watch from the latest can time out waiting for the server's cache.
        path = f"/apis/triton-operator.dev/v1alpha1/namespaces/{self.name}/inferencemodels?watch=1&resourceVersion=0"
        return subprocess.Popen(
            ["kubectl", "get", "--raw", path], env=self.cluster.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def _record(self):
        """A watch ends when the API server restarts, and by itself within an hour."""
        while True:
            with self._watch as watch:
                events = (json.loads(line) for line in watch.stdout if line.endswith(b"\n"))
                for event in events:
                    if event["type"] != "ERROR":
                        self.history.append(event["object"])
            if self._closed.wait(0.5):
                return
            self._watch = self._start_watch()

    def close(self):
        self._closed.set()
        while self._reader.is_alive():  # it may just be starting another watch
            self._watch.kill()
            self._reader.join(0.1)
        self.kubectl("delete", "inferencemodels,deployments", "--all", "--wait=false")
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
        self.cluster.kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *args, stdin=None):
        return self.cluster.kubectl("-n", self.name, *args, stdin=stdin)

    def get(self, *args):
        return self.cluster.get("-n", self.name, *args)

    def tritonctl(self, *args, check=True):
        return self.cluster.run(TRITONCTL, *args, "-n", self.name, check=check)

    def tritonctl_error(self, *args):
        """Run a tritonctl command that must fail without a traceback, and return its error message."""
        done = self.tritonctl(*args, check=False)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done
        return done.stderr

    def apply(self, body):
        return self.cluster.apply(body, "-n", self.name)

    def set_secret(self, name, data):
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})

    def owned_by(self, name):
        """The objects that the operator has created for an InferenceModel, by kind."""
        return {each["kind"]: each for each in self.get(OWNED_KINDS, "-l", f"triton-operator.dev/name={name}")["items"]}

    def serve(self, manifest):
        """Apply a manifest, and wait until it is Ready."""
        model = self.model(manifest)
        model.wait_ready()
        return model

    def model(self, manifest):
        return ModelHandle(self, self.apply(manifest))

    def python(self, code, *args):
        """Run code in the client pod, and return the JSON that it prints."""
        return json.loads(self.cluster.run(*self.client.python(code, *args), stdin="").stdout)

    def diagnostics(self):
        return self.kubectl("get", "inferencemodels,pods", "-o", "wide") + self.kubectl("events")

    def assert_status_invariants(self):
        """Check what kstatus (Flux, Helm) relies on, in every status that was ever stored."""
        for resource in self.history:
            status = resource["status"]
            assert -1 <= status["observedGeneration"] <= resource["metadata"]["generation"]
            # The API server adds these to a resource that is being deleted.
            assert resource["metadata"].get("finalizers") in (None, ["orphan"], ["foregroundDeletion"])
            if status["observedGeneration"] == -1:
                continue
            states = [kind for kind in ("Ready", "Reconciling", "Stalled") if is_true(resource, kind)]
            assert len(states) == 1 or (not states and is_true(resource, "Suspended")), status
            assert not is_true(resource, "Paused") or states == ["Reconciling"], status
            assert is_true(resource, "Available") == (status["readyReplicas"] > 0), status
            assert {each["observedGeneration"] for each in status["conditions"]} == {status["observedGeneration"]}
            if states == ["Ready"] and status["observedGeneration"] == resource["metadata"]["generation"]:
                sleep, reason = status.get("sleep", {}), condition(resource, "Ready")["reason"]
                if sleep.get("phase", "Awake") != "Awake" or sleep.get("forChange") or reason == "Waking":
                    assert status["currentRevision"] == status["updateRevision"], status
                elif "autoscaling" in status:
                    assert min(status["updatedReplicas"], status["readyReplicas"]) >= resource["spec"]["replicas"], (
                        status
                    )
                else:
                    assert status["updatedReplicas"] == status["replicas"] == resource["spec"]["replicas"], status
                assert not status["replicas"] or status["currentRevision"] == status["updateRevision"], status


class ModelHandle:
    """A test's handle on one InferenceModel. Its waits look only at the states since the last change."""

    def __init__(self, ns, applied):
        self.ns, self.name = ns, applied["metadata"]["name"]
        self.host = f"{self.name}.{ns.name}.svc"
        self._changed = applied

    def apply(self, manifest):
        self._changed = self.ns.apply(manifest)
        return self

    def patch(self, **spec):
        patch = json.dumps({"spec": spec})
        self._changed = json.loads(self.ns.kubectl("patch", "im", self.name, "--type=merge", "-p", patch, "-o=json"))
        return self

    def from_now_on(self):
        """Make later waits ignore earlier states. Call it after a change that was not made through this handle."""
        self._changed = self.ns.get("im", self.name)
        return self

    def states(self):
        since = self._changed["metadata"]
        return [
            each
            for each in list(self.ns.history)
            if each["metadata"]["uid"] == since["uid"]
            and int(each["metadata"]["resourceVersion"]) >= int(since["resourceVersion"])
            and each["status"]["observedGeneration"] >= since["generation"]
        ]

    def wait_until(self, test, what):
        """Wait for the first state that passes the test, and return it."""
        return eventually(lambda: next(filter(test, self.states()), None), f"{self.name}: {what}", every=0.05)

    def _wait_for_condition(self, kind, others):
        state = self.wait_until(lambda each: any(is_true(each, k) for k in (kind, *others)), kind)
        assert is_true(state, kind), f"not {kind}: {condition(state, 'Ready')}"
        return state

    def wait_ready(self):
        return self._wait_for_condition("Ready", ["Stalled"])["status"]

    def wait_stalled(self):
        return condition(self._wait_for_condition("Stalled", ["Ready"]), "Stalled")

    def wait_paused(self):
        return condition(self._wait_for_condition("Paused", ["Ready", "Stalled"]), "Paused")

    def wait_for_reason(self, reason):
        state = self.wait_until(lambda each: condition(each, "Ready")["reason"] == reason, reason)
        return condition(state, "Ready")

    def status(self):
        return self.ns.get("im", self.name)["status"]

    def pods(self):
        """The server pods that are not terminating."""
        pods = self.ns.get("pods", "-l", f"triton-operator.dev/name={self.name},!triton-operator.dev/shadow")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def restart_counts(self):
        """The containers' restart counts by pod UID. They stay equal only if no pod is replaced or restarted."""
        return {
            pod["metadata"]["uid"]: [
                each["restartCount"]
                for kind in ("initContainerStatuses", "containerStatuses")
                for each in pod["status"].get(kind, [])
            ]
            for pod in self.pods()
        }

    def events(self):
        events = self.ns.get("events", "--field-selector", "involvedObject.kind=InferenceModel")["items"]
        return [(each["reason"], each["message"]) for each in events if each["involvedObject"]["name"] == self.name]

    def traffic(self, model="m", version="", interval=0.05, extra_clients=0):
        return Traffic(self.ns.client, self.host, model, version, interval, extra_clients)

    def _infer_on_each_pod(self, model, output):
        return self.ns.python(INFER_ON_EACH_POD, model, output, *(pod["status"]["podIP"] for pod in self.pods()))

    def answers(self, model="m"):
        """Send an input of 1 to each pod's own address, and return the sorted outputs."""
        return self._infer_on_each_pod(model, "OUT")

    def processes(self, model="m"):
        """Every process that serves the model: each pod is called until all its instances have answered."""
        return set(self._infer_on_each_pod(model, "WHO"))

    def shell(self, pod, script, container="triton"):
        return self.ns.kubectl("exec", pod["metadata"]["name"], "-c", container, "--", "sh", "-c", script)

    def pod_that_answers(self, answer):
        return next(
            pod
            for pod in self.pods()
            if self.ns.python(INFER_ON_EACH_POD, "m", "OUT", pod["status"]["podIP"]) == [answer]
        )

    def annotate(self, request, value):
        self.ns.kubectl("annotate", "im", self.name, f"triton-operator.dev/{request}={value}", "--overwrite")
        handled = {"promote": "promoted", "retry": "retried"}[request]
        self._changed = self.wait_until(lambda each: each["status"]["rollout"][handled] == value, f"its {request}")
        return self


INFER_ON_EACH_POD = """
import json, sys, urllib.request
body = json.dumps({"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}).encode()
def infer(address):
    with urllib.request.urlopen(f"http://{address}:8000/v2/models/{sys.argv[1]}/infer", body, 20) as reply:
        return next(each["data"][0] for each in json.load(reply)["outputs"] if each["name"] == sys.argv[2])
def all_instances(address):
    # Triton picks the instance that has run least, so it can take many requests to reach an old one.
    config = json.load(urllib.request.urlopen(f"http://{address}:8000/v2/models/{sys.argv[1]}/config"))
    found, groups = set(), config["instance_group"]
    for number in range(3000):
        found.add(infer(address))
        if number >= 20 and len(found) >= sum(group["count"] for group in groups):
            break
    return found
hosts = [f"[{address}]" if ":" in address else address for address in sys.argv[3:]]
answers = [all_instances(host) if sys.argv[2] == "WHO" else [infer(host)] for host in hosts]
print(json.dumps(sorted(each for some in answers for each in some)))
"""

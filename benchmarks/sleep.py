"""Scale to zero: the time to wake beside a plain Deployment's, a burst, many cycles, and 500 sleeping resources.

Run it on a quiet machine: `make bench`, or `python -m benchmarks.sleep [wake] [burst] [cycles] [many]`.
"""

import secrets
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import triton_sandbox
from benchmarks.capacity.measuring import IDLE, ApiClient, MeasuredOperator, in_parallel
from benchmarks.rollout import DeploymentRollout
from tests.cluster import harness
from tests.cluster.harness import Cluster, Namespace, eventually
from tests.cluster.models import CONFIG_PBTXT, IMAGE, code, manifest, model, random_bytes
from tests.cluster.pvc import Pvc
from tests.cluster.sleeping import Client, sleep_of
from tests.stores.fakes import FakeWire
from tests.stores.servers import Minio
from triton_operator.api import names
from triton_operator.api.base import timestamp
from triton_operator.api.resource import InferenceModel
from triton_operator.kube.kinds import CONFIG_MAP, CONTROLLER_REVISION, INFERENCE_MODEL
from triton_operator.protocol.activator import ROUTE_PORTS
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import review
from triton_operator.workloads import activation, objects
from triton_operator.workloads.defaults import PodDefaults
from triton_sandbox.traffic import ClientPod, client_pod

ROUNDS, BURST, CYCLES, CYCLING_RESOURCES, MANY = 7, 200, 100, 4, 500
TARGET_RATIO, MAX_MEGABYTES, MAX_IDLE_CPU = 1.25, 200, 0.02
DRAIN = 2

harness.TIMEOUT = 900

# It says when it is ready, and on a line of input sends its requests. With "retry", it tries until one is answered.
REQUESTS = """
import json, socket, sys, time, urllib.request, numpy as np, tritonclient.grpc as grpc
from concurrent.futures import ThreadPoolExecutor
host, port, count, retry = socket.gethostbyname(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "retry"
body = json.dumps({"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}).encode()
tensor = grpc.InferInput("IN", [1, 4], "FP32")
tensor.set_data_from_numpy(np.ones((1, 4), np.float32))
def send(number):
    for _ in range(3000 if retry else 1):
        try:
            if number % 2:
                return bool(grpc.InferenceServerClient(f"{host}:{port + 1}").infer("m", [tensor], client_timeout=120))
            return bool(urllib.request.urlopen(f"http://{host}:{port}/v2/models/m/infer", body, 0.2 if retry else 120))
        except Exception as error:
            time.sleep(0.02) if retry else print(error, file=sys.stderr)
    return False
print(flush=True)
sys.stdin.readline()
with ThreadPoolExecutor(count) as threads:
    print(sum(threads.map(send, range(count))), flush=True)
"""


def verdict(is_met):
    return "met" if is_met else "MISSED"


def sleepy(name, spec=None, idle_after="2s", **server):
    policy, server = {"scaleToZero": {"idleAfter": idle_after}}, {"args": ["--exit-timeout-secs=5"], **server}
    return manifest({"m": spec or model(2)}, 1, name, server, autoscaling=policy, rollout={"drain": f"{DRAIN}s"})


def wait_asleep(web):
    return web.from_now_on().wait_until(lambda state: sleep_of(state).get("freedAt"), "sleep")


def timed_requests(ns, name, count=1, before=None, address=None):
    """Returns the seconds from `before`, or from the first request, to the last answer, and the number of answers."""
    host, port = address or (f"{name}.{ns.name}.svc", names.HTTP_PORT)
    command = ns.client.python(REQUESTS, host, str(port), str(count), "retry" if before else "once")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=ns.cluster.env, text=True, bufsize=1, **pipes) as client:
        client.stdout.readline()
        began = time.monotonic()
        if before:
            before()
        client.stdin.write("\n")
        answered = int(client.stdout.readline())
        return time.monotonic() - began, answered


class PlainDeployment(DeploymentRollout):
    """The quickest to start: its model is mounted from a ConfigMap, so it has no init container."""

    def _spec(self):
        spec = super()._spec()
        pod = spec["template"]["spec"]
        items = [{"key": "1.py", "path": "m/1/model.py"}, {"key": "1.pbtxt", "path": "m/config.pbtxt"}]
        pod["volumes"][1] = {"name": "models", "configMap": {"name": self.name, "items": items}}
        del pod["initContainers"]
        return spec


def measure_wake(ns, api, cleanup):
    sandbox = triton_sandbox.current()
    minio = cleanup.enter_context(Minio(Path(cleanup.enter_context(TemporaryDirectory()))))
    wire, bucket = cleanup.enter_context(FakeWire(minio.port, sandbox.listen())), minio.new_bucket()
    bucket.put({"config.pbtxt": CONFIG_PBTXT, "1/model.py": code(2), "1/weights": random_bytes(2**26)})
    ns.set_secret("keys", minio.keys(wire.url))
    pvc = cleanup.enter_context(closing(Pvc(ns)))
    pvc.python("import os; os.chmod('/claim', 0o777)")
    source = {"source": {"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}}
    ours = {
        "inline": ns.serve(sleepy("inline")),
        "64 MiB from S3": ns.serve(sleepy("bucket", source)),
        "64 MiB from a warm cacheClaim": ns.serve(sleepy("cached", source, "5s", cacheClaim=pvc.name)),
    }
    plain, scale = PlainDeployment(ns, "plain"), f"/apis/apps/v1/namespaces/{ns.name}/deployments/plain/scale"
    times = {name: [] for name in ("plain", *ours)}

    def measure(name, *args, **options):
        api.send("PATCH", scale, {"spec": {"replicas": 0}})
        eventually(lambda: not plain.pods(), "the plain pod to go", every=1)
        for web in ours.values():
            wait_asleep(web)
        seconds, answered = timed_requests(ns, *args, **options)
        assert answered == 1
        times[name].append(seconds)

    for _ in range(ROUNDS):
        measure("plain", "plain", before=lambda: api.send("PATCH", scale, {"spec": {"replicas": 1}}))
        for name, web in ours.items():
            measure(name, web.name)
            web.wait_until(lambda state: sleep_of(state)["phase"] == "Awake", "the wake to end")
    for name, each in times.items():
        ratio = statistics.median(each) / statistics.median(times["plain"])
        judged = f": {verdict(ratio <= TARGET_RATIO)}" if name == "inline" else ""
        print(f"{name:30}{statistics.median(each):5.2f} s ({min(each):.2f} to {max(each):.2f}), {ratio:.2f}x{judged}")


def measure_burst(ns, *_):
    wait_asleep(web := ns.serve(sleepy("burst")))
    seconds, answered = timed_requests(ns, web.name, BURST)
    wakes = sleep_of(wait_asleep(web))["wakes"]
    print(
        f"{answered} of {BURST} requests in {seconds:.1f} s, {wakes} wake: {verdict((answered, wakes) == (BURST, 1))}"
    )


def measure_cycles(ns, *_):
    """Each pause is random, from before the resource starts to fall asleep until after its pod has gone."""

    def cycle(number):
        random, results, web = Random(number), [], ns.serve(sleepy(f"cycling-{number}", idle_after="1s"))
        wait_asleep(web)
        with Client(web) as client:
            while sleep_of(web.states()[-1])["wakes"] < CYCLES / CYCLING_RESOURCES:
                results += [client(random.choice(["http", "grpc"])) for _ in range(random.choice([1, 1, 3]))]
                time.sleep(random.uniform(0.5, 5 + 4 * DRAIN))
        return results, sleep_of(web.states()[-1])["wakes"]

    results, wakes = zip(*in_parallel(cycle, range(CYCLING_RESOURCES)), strict=True)
    failed = [each for some in results for each in some if each != 2]
    print(
        f"{sum(wakes)} wakes, {sum(map(len, results))} requests, {len(failed)} failed: {verdict(not failed)}", *failed
    )


def measure_many(ns, api, _):
    """One resource really falls asleep. The others are stored as copies of it, since 500 pods would not fit."""
    wait_asleep(first := ns.serve(sleepy("first")))
    answers = activation.answers_in(api.send("GET", CONFIG_MAP.path(ns.name, names.activator("first"))))
    operator, asleep = MeasuredOperator(ns.cluster), first.status()["sleep"]
    ports = [port for port in ROUTE_PORTS if port != asleep["port"]]
    agent = next(each.removeprefix("--agent-image=") for each in operator.args if each.startswith("--agent-image="))

    def create(number):
        resource = InferenceModel.model_validate(
            api.send("POST", INFERENCE_MODEL.path(ns.name), sleepy(f"web-{number}"))
        )
        revision = resolve(resource, review(resource.spec, {}), {}, PodDefaults(agent))
        stored = objects.controller_revision(resource, revision.dump(), 1, {names.OUTCOME: "Succeeded"})
        api.send("POST", CONTROLLER_REVISION.path(ns.name), stored)
        api.send("POST", CONFIG_MAP.path(ns.name), activation.answers_config_map(resource, answers))
        sleep = asleep | {"port": ports[number], "since": timestamp(time.time())}
        path = f"{INFERENCE_MODEL.path(ns.name, resource.metadata.name)}/status"
        api.send("PATCH", path, {"status": {"currentRevision": revision.id, "sleep": sleep}})

    with operator.stopped():
        in_parallel(create, range(MANY - 1))
    slices = f"/apis/discovery.k8s.io/v1/namespaces/{ns.name}/endpointslices?labelSelector={names.ACTIVATOR}"
    eventually(lambda: len(api.send("GET", slices)["items"]) == MANY, "the activator in every Service", every=10)
    operator.wait_until_idle()
    processes = {"operator": operator.name, "activator": f"{operator.name}-activator"}
    before = {name: operator.read(deployment) for name, deployment in processes.items()}
    time.sleep(IDLE)
    for name, deployment in processes.items():
        after = operator.read(deployment)
        share = (after.cpu - before[name].cpu) / (after.at - before[name].at)
        is_met = share < MAX_IDLE_CPU and (name == "operator" or after.peak < MAX_MEGABYTES)
        print(f"{MANY} asleep: the {name} takes {share:.2%} of a core and {after.peak:.0f} MB: {verdict(is_met)}")
    states = api.send("GET", INFERENCE_MODEL.path(ns.name))["items"]
    assert {(sleep_of(each)["phase"], sleep_of(each)["wakes"]) for each in states} == {("Asleep", 0)}
    # In a user namespace, kube-proxy cannot send the kernel the rules of this many Services.
    activator = api.send("GET", slices)["items"][0]["endpoints"][0]["addresses"][0]
    seconds, answered = timed_requests(ns, None, address=(activator, ports[MANY // 2]))
    assert answered == 1
    print(f"One of them answered after {seconds:.1f} s.")


def main(*chosen):
    parts = {"wake": measure_wake, "burst": measure_burst, "cycles": measure_cycles, "many": measure_many}
    sys.stdout.reconfigure(line_buffering=True)
    with ExitStack() as outer:
        if not triton_sandbox.is_up():
            outer.callback(triton_sandbox.down)
        cluster = Cluster(triton_sandbox.up().env)
        api = ApiClient(outer.enter_context(cluster.proxy()))
        for part in chosen or parts:
            with ExitStack() as cleanup:
                name = f"sleep-{secrets.token_hex(3)}"
                ns = cleanup.enter_context(closing(Namespace(cluster, name, ClientPod(name, "client", cluster.env))))
                ns.apply(client_pod("client", IMAGE))
                ns.kubectl("wait", "pod/client", "--for=condition=Ready", "--timeout=300s")
                parts[part](ns, api, cleanup)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What pods gain, and what they pay, by getting files from each other.

`python -m benchmarks.sharing [reads] [time]` runs both parts, or one: the bytes that are read from each kind of source,
and the time that 1 GiB takes to reach 4 pods, with what serving those files costs a pod.
"""

import base64
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import triton_sandbox
from benchmarks.sharing.sources import LimitedWire, Sources
from tests.cluster.harness import ROOT, Cluster, Namespace, eventually
from tests.cluster.models import IMAGE, NEXT_IMAGE, code, config, instances, manifest
from tests.cluster.pvc import Pvc
from tests.stores.servers import Minio
from triton_operator.api import names
from triton_operator.protocol.manifest import AGENT_KEY, MANIFEST_KEY, Manifest
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings
from triton_sandbox.traffic import ClientPod, client_pod

SMALL, LARGE = 2**24, 2**30
PODS, LARGE_PODS = 3, 4
RATE = 50e6
TARGET_READS, TARGET_SPEEDUP, TARGET_SLOWDOWN = 1.2, 2.5, 0.1
NO_MODEL_BYTES = 0.001  # A listing is allowed.

SEPARATE_DOWNLOADS = """
import sys, time, urllib.request
from concurrent.futures import ThreadPoolExecutor
def download(url):
    with urllib.request.urlopen(url) as response:
        while response.read(2**20): pass
began = time.monotonic()
with ThreadPoolExecutor(len(sys.argv)) as threads:
    list(threads.map(download, sys.argv[1:]))
print(time.monotonic() - began)
"""


def verdict(is_met):
    return "met" if is_met else "MISSED"


def is_warm(ns, web):
    """Whether the cache has a list for each artifact, and nothing is being written."""
    siblings = Siblings.model_validate_json(ns.get("configmap", names.config_map(web.name))["data"][SIBLINGS_KEY])
    files = ns.kubectl("exec", "writer", "--", "find", "/claim", "-type", "f").split()
    suffixes = [Path(file).suffix for file in files]
    return suffixes.count(".list") >= len(siblings.checksums) and ".draft" not in suffixes


def bytes_read(sandbox, ns, folder):
    with Sources(sandbox, ns, folder) as sources, closing(Pvc(ns, "cache")) as cache:
        print(f"\nBytes read from each source, as a multiple of its model of {SMALL >> 20} MiB, for {PODS} pods")

        def count(title, target):
            web.wait_ready()
            reads = {name: wire.sent / SMALL for name, wire in sources.wires.items()}
            print(f"{title} (target {target:g}): {verdict(max(reads.values()) <= target)}")
            print("  " + ", ".join(f"{name} {read:.3f}" for name, read in reads.items()), flush=True)
            for wire in sources.wires.values():
                wire.sent = 0

        web = ns.model(manifest(sources.models(1, SMALL), PODS))
        count("first deployment", TARGET_READS)
        web.apply(manifest(sources.models(2, SMALL), PODS))
        count("in place", TARGET_READS)
        web.patch(replicas=PODS + 1)
        count("scale-up", NO_MODEL_BYTES)

        cache.python("import os; os.chmod('/claim', 0o777)")
        server = {"image": NEXT_IMAGE, "cacheClaim": cache.name}
        web.apply(manifest(sources.models(3, SMALL), PODS, server=server, rollout={"maxSurge": PODS}))
        count("on new pods that start together", TARGET_READS)
        eventually(lambda: is_warm(ns, web), "a warm cache")
        web.patch(replicas=0).wait_ready()
        eventually(lambda: not ns.get("pods", "-l", names.NAME)["items"], "the pods to go")
        web.patch(replicas=1)
        count("from the cache", NO_MODEL_BYTES)
    ns.kubectl("delete", "im", web.name, "--cascade=foreground")


def large_model(sandbox, ns, folder):
    """The operator is timed from `kubectl patch` to Ready, and its peer only for the downloads, which it discards."""
    with Minio(folder) as minio, LimitedWire(minio.port, sandbox.listen(), RATE) as wire:
        bucket, program = minio.new_bucket(), code(2, on_request="sum(range(300_000))")
        bucket.put({f"{version}/model.py": program for version in (1, 2, 3)})
        for version in (2, 3):
            bucket.put({f"{version}/weights": os.urandom(LARGE)})
        bucket.make_public()
        ns.set_secret("keys", minio.keys(wire.url))
        source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}
        model = {"source": source, "version": 1, "config": config(**instances(2))}
        web = ns.serve(manifest({"m": model}, LARGE_PODS, "large"))

        def change(version):
            began, wire.sent = time.monotonic(), 0
            web.patch(models={"m": {"version": version}}).wait_ready()
            return time.monotonic() - began, wire.sent / LARGE

        theirs = ns.python(SEPARATE_DOWNLOADS, *[f"{wire.url}/{bucket.name}/m/2/weights"] * LARGE_PODS)
        ours = {"idle pods": change(2)}
        with web.traffic(interval=0.1):
            ours["pods with requests"] = change(3)
    print(f"\n1 GiB to {LARGE_PODS} pods at {RATE / 1e6:g} MB/s; separate downloads take {theirs:.1f} s")
    for title, (seconds, read) in ours.items():
        print(
            f"{title}: {seconds:.1f} s, reading it {read:.2f} times; {theirs / seconds:.2f}x as fast"
            f" (target {TARGET_SPEEDUP}x): {verdict(theirs / seconds >= TARGET_SPEEDUP)}"
        )
    inference_while_serving(sandbox, ns, web)


def inference_while_serving(sandbox, ns, web):
    key = ns.get("secret", names.control_secret(web.name))["data"][AGENT_KEY]
    stored = Manifest.model_validate_json(ns.get("configmap", names.config_map(web.name))["data"][MANIFEST_KEY])
    (artifact,) = (key for key, each in stored.artifacts.items() if each.folder == "3")
    pod = {"address": web.pods()[0]["status"]["podIP"], "key": base64.b64decode(key).decode()}
    command = sandbox.command([sys.executable, "-m", "benchmarks.sharing.serving"])
    print("\nOne pod's inference, without and with a sibling that copies from it")
    for title, clients in {"one client": 1, "saturated": 6}.items():
        arguments = json.dumps(pod | {"artifact": artifact, "size": LARGE, "clients": clients})
        output = subprocess.check_output(command.argv, env=command.env, cwd=ROOT, input=arguments, text=True)
        (rate, p99), (serving_rate, serving_p99), served = json.loads(output)
        slowdown = 1 - serving_rate / rate
        print(
            f"{title}: {rate:.0f} and {serving_rate:.0f} a second, p99 {p99 * 1e3:.1f} and {serving_p99 * 1e3:.1f} ms,"
            f" serving {served / 1e6:.0f} MB/s; {slowdown:.1%} slower (target {TARGET_SLOWDOWN:.0%}):"
            f" {verdict(served > 0 and slowdown <= TARGET_SLOWDOWN)}"
        )


def main(*parts):
    with ExitStack() as cleanup:
        if not triton_sandbox.is_up():
            cleanup.callback(triton_sandbox.down)
        sandbox, name = triton_sandbox.up(), f"bench-{secrets.token_hex(3)}"
        ns = cleanup.enter_context(
            closing(Namespace(Cluster(sandbox.env), name, ClientPod(name, "client", sandbox.env)))
        )
        ns.apply(client_pod("client", IMAGE))
        for part in parts or ("reads", "time"):
            with tempfile.TemporaryDirectory(dir=sandbox.state.folder) as folder:
                {"reads": bytes_read, "time": large_model}[part](sandbox, ns, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])

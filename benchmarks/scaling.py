"""How long queues stay too long after a step in load: with instances added in place, and with pods alone.

The same autoscaler does both, on one sandbox, in turns. Run it on a quiet machine: `make bench`.
"""

import secrets
import statistics
from contextlib import ExitStack

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace, eventually
from tests.cluster.models import IMAGE, code, manifest, model
from triton_sandbox.traffic import ClientPod, client_pod

SERVICE_SECONDS = 0.1
RATE = 12  # one instance can do 10, so one more instance or one more pod is enough
TARGET = 0.1
SECONDS = 40
RECOVERY_WINDOW = 3
ROUNDS = 3
TARGET_SPEEDUP = 2
TARGET_REACTION = 10
SCENARIOS = {"instances": {"maxInstances": {"m": 2}}, "pods alone": {"maxReplicas": 2}}

# Requests leave on time whatever the answers do, each on a new connection.
STEP = """
import json, sys, time, urllib.request
from concurrent.futures import ThreadPoolExecutor
url, rate, seconds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
body = json.dumps({"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}).encode()
def ask(due):
    with urllib.request.urlopen(url, body, 60) as reply:
        return due, time.time() - began - due, json.load(reply)["outputs"]
began, asked = time.time(), []
with ThreadPoolExecutor(500) as threads:
    for number in range(rate * seconds):
        time.sleep(max(began + number / rate - time.time(), 0))
        asked.append(threads.submit(ask, number / rate))
who = lambda outputs: next(each["data"][0] for each in outputs if each["name"] == "WHO")
print(json.dumps([began, [(due, took, who(outputs)) for due, took, outputs in (each.result() for each in asked)]]))
"""


def recovery(replies):
    """The start of the first window in which requests wait less than the target on average."""

    def has_recovered(start):
        waits = [took - SERVICE_SECONDS for due, took, _ in replies if start <= due < start + RECOVERY_WINDOW]
        return statistics.mean(waits) <= TARGET

    return next(due for due, _, _ in replies if due <= SECONDS - RECOVERY_WINDOW and has_recovered(due))


def step(ns, name, limits):
    """Seconds until the decision, until the new instance's first answer, and until the queue is short."""
    sleeper = model(code(2, on_request=f"time.sleep({SERVICE_SECONDS})"))
    served = ns.serve(manifest({"m": sleeper}, name=name, autoscaling={"targetQueueTime": f"{TARGET}s", **limits}))
    began, replies = ns.python(STEP, f"http://{served.host}:8000/v2/models/m/infer", str(RATE), str(SECONDS))
    events = ns.get("events", "--field-selector", f"involvedObject.name={name}")["items"]
    decided = min(
        int(each["metadata"]["name"].rpartition(".")[2], 16) / 1e9
        for each in events
        if each["reason"].endswith("Added")
    )
    answered = min(due + took for due, took, who in replies if who != replies[0][2])
    ns.kubectl("delete", "im", name)
    eventually(lambda: len(ns.get("pods")["items"]) == 1, "its pods to go")
    return decided - began, answered, recovery(replies)


def main():
    with ExitStack() as cleanup:
        if not triton_sandbox.is_up():
            cleanup.callback(triton_sandbox.down)
        cluster, name = Cluster(triton_sandbox.up().env), f"bench-{secrets.token_hex(3)}"
        ns = Namespace(cluster, name, ClientPod(name, "client", cluster.env))
        cleanup.callback(ns.close)
        ns.apply(client_pod("client", IMAGE))
        rounds = [
            [step(ns, f"web-{round_number}-{number}", limits) for number, limits in enumerate(SCENARIOS.values())]
            for round_number in range(ROUNDS)
        ]
    medians = []
    for scenario, runs in zip(SCENARIOS, zip(*rounds, strict=True), strict=True):
        medians.append([statistics.median(each) for each in zip(*runs, strict=True)])
        times = ", ".join(f"{run[2]:.1f}" for run in runs)
        print(
            "{}: decided after {:.1f} s, answering after {:.1f} s, recovered after {:.1f} s".format(
                scenario, *medians[-1]
            ),
            f"({times})",
        )
    (_, answered, ours), (_, _, theirs) = medians
    print(f"more instances within {TARGET_REACTION} s: {'met' if answered <= TARGET_REACTION else 'MISSED'}")
    print(f"{theirs / ours:.1f}x sooner: {'met' if theirs / ours >= TARGET_SPEEDUP else 'MISSED'}")


if __name__ == "__main__":
    main()

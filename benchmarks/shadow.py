"""The shadow trial: what it adds to a request, which versions it stops, and what an overload or a killed proxy costs.

Run it on a quiet machine: `make bench`, or `python -m benchmarks.shadow [latency] [verdicts] [overload] [kill]`.
"""

import secrets
import signal
import statistics
import sys
import time
from contextlib import ExitStack, closing

import triton_sandbox
from benchmarks.sleep import verdict
from tests.cluster.harness import Cluster, Namespace, eventually, is_true
from tests.cluster.models import IMAGE, code, config, manifest, model, tensor
from tests.cluster.shadowing import BAD_VERSIONS, endpoints, proxy_pods, shadow_of, until_compared
from triton_sandbox.faults import Faults
from triton_sandbox.traffic import ClientPod, client_pod

SIZES = {"small": (4, 2.0), "600 KB": (150_000, 5.0)}  # values, and the target in milliseconds
GOOD_CHANGES, KILLS, LOAD_SECONDS = 20, 3, 8

# Blocks of requests go straight to the server and through the proxy in turn. Each copy ends before the next request.
TIMED = """
import json, statistics, sys, time, numpy as np, tritonclient.grpc as grpc, tritonclient.http as http
library, port = (grpc, 8001) if sys.argv[1] == "grpc" else (http, 8000)
tensor = library.InferInput("IN", [1, int(sys.argv[2])], "FP32")
tensor.set_data_from_numpy(np.ones((1, int(sys.argv[2])), np.float32))
options = {"channel_args": [("grpc.per_rpc_retry_buffer_size", 2**30)]} if library is grpc else {}
clients = [library.InferenceServerClient(f"{host}:{port}", **options) for host in sys.argv[3:]]
times = [[] for _ in clients]
for _ in range(10):
    for client, some in zip(clients, times):
        for _ in range(30):
            began = time.perf_counter()
            client.infer("m", [tensor])
            some.append((time.perf_counter() - began) * 1000)
            time.sleep(0.015)
print(json.dumps([[statistics.median(some), statistics.quantiles(some, n=100)[98]] for some in times]))
"""

# The CPU time of Triton and of its Python processes, in clock ticks of 10 ms.
SERVER_TICKS = "for f in /proc/[0-9]*/stat; do read -r l <$f && set -- ${l##*) } && echo $((${12} + ${13})); done; true"


def endless_trial(ns, replicas=1):
    """A resource whose shadow trial runs until the part ends. Its model answers with the first four values."""
    versions = [code(factor, on_request="x = x[:, :4]") for factor in (2, 3)]
    spec = model(*versions, version=1, config=config(input=[tensor("IN", dims=[-1])]))
    web = ns.serve(manifest({"m": spec}, replicas, rollout={"shadow": {"requests": 1_000_000}}))
    return web, lambda: web.patch(models={"m": {"version": 2}}) and ready_proxy(web)


def ready_proxy(web):
    return eventually(lambda: next((pod for pod in proxy_pods(web) if is_true(pod, "Ready")), None), "the proxy")


def counts_of(web):
    return shadow_of(web.states()[-1])["models"]["m"]


def measure_latency(ns):
    web, start = endless_trial(ns)
    (pod,) = web.pods()
    server = pod["status"]["podIP"]
    is_direct = endpoints(web) == {server} and not proxy_pods(web)
    print(f"Outside a trial, the Service leads only to the server: {verdict(is_direct)}")
    proxy = start()["status"]["podIP"]

    def server_milliseconds(protocol, values, host):
        before = sum(map(int, web.shell(pod, SERVER_TICKS).split()))
        ns.python(TIMED, protocol, str(values), host)
        return (sum(map(int, web.shell(pod, SERVER_TICKS).split())) - before) * 10 / 300

    for name, (values, target) in SIZES.items():
        for protocol in ("http", "grpc"):
            direct, proxied = ns.python(TIMED, protocol, str(values), server, proxy)
            alone, copied = (server_milliseconds(protocol, values, host) for host in (server, proxy))
            added = proxied[0] - direct[0]
            print(
                f"{name:7}{protocol:5} direct {direct[0]:.2f} ms (p99 {direct[1]:.1f}), proxied {proxied[0]:.2f} ms"
                f" (p99 {proxied[1]:.1f}), added {added:.2f}: {verdict(added <= target)};"
                f" the server's CPU time {alone:.1f} ms a request, and {copied:.1f} ms with its copy"
            )
    print(counts_of(web))


def measure_verdicts(ns):
    good = [code(number) for number in range(3, 3 + GOOD_CHANGES)]
    spec = model(2, *(each.code for each in BAD_VERSIONS.values()), *good, version=1)
    web = ns.serve(manifest({"m": spec}, 2, rollout={"shadow": {}}))
    restarts, times = web.restart_counts(), []
    with web.traffic(interval=0.02, extra_clients=1) as traffic:
        for version, (name, bad) in enumerate(BAD_VERSIONS.items(), 2):
            began = time.monotonic()
            web.patch(models={"m": {"version": version}}, rollout={"shadow": {"compare": bad.compare}})
            message = web.wait_stalled()["message"]
            print(f"{name:15} stopped after {time.monotonic() - began:4.1f} s: {message.partition('.')[0]}")
        wrong = [reply for reply in traffic.replies if reply.answer != 2]
        print(f"{len(wrong)} of {len(traffic.replies)} answers were not the serving revision's: {verdict(not wrong)}")
        for number in range(1, GOOD_CHANGES + 1):
            began = time.monotonic()
            web.patch(models={"m": {"version": version + number}}, rollout={"shadow": {"compare": None}})
            assert web.wait_ready()["rollout"]["shadow"]["outcome"] == "Passed"
            times.append(time.monotonic() - began)
        eventually(lambda: not proxy_pods(web), "the proxy to end")
    is_met = not traffic.failures and web.restart_counts() == restarts
    print(
        f"{GOOD_CHANGES} good changes passed, in a median of {statistics.median(times):.1f} s."
        f" {len(traffic.failures)} of {len(traffic.replies)} requests failed, and no pod restarted: {verdict(is_met)}",
        *traffic.failures[:3],
    )


def measure_overload(ns):
    """Eight clients send as fast as they can, which saturates the machine."""
    web, start = endless_trial(ns)

    def load(when):
        with web.traffic(interval=0, extra_clients=6) as traffic:
            time.sleep(LOAD_SECONDS)
        p50, p99 = (statistics.quantiles([1000 * r.seconds for r in traffic.replies], n=100)[n] for n in (49, 98))
        rate = len(traffic.replies) / LOAD_SECONDS
        print(
            f"{when}: {rate:.0f} requests a second, p50 {p50:.1f} ms, p99 {p99:.1f} ms, {len(traffic.failures)} failed"
        )

    load("Before the trial")
    start()
    load("During the trial")
    print(counts_of(web))


def measure_kill(ns):
    web, start = endless_trial(ns, 2)
    start()
    with web.traffic(interval=0.02) as traffic:
        for _ in range(KILLS):
            until_compared(web, counts_of(web)["compared"] + 20 if shadow_of(web.states()[-1])["models"] else 20)
            proxy, first, began = ready_proxy(web), len(traffic.replies), time.monotonic()
            Faults(triton_sandbox.current()).signal(proxy, "shadow", signal.SIGKILL)
            eventually(lambda proxy=proxy: proxy["status"]["podIP"] not in endpoints(web), "it to leave", 0.05)
            took = time.monotonic() - began
            time.sleep(3)
            traffic.next_replies(5)
            failed = [reply for reply in traffic.replies[first:] if reply.error]
            slowest = max(reply.seconds for reply in traffic.replies[first:])
            print(
                f"Killed: out of the Service after {took:.1f} s, {len(failed)} failed, the slowest took {slowest:.1f} s"
            )


def main(*chosen):
    parts = {
        "latency": measure_latency,
        "verdicts": measure_verdicts,
        "overload": measure_overload,
        "kill": measure_kill,
    }
    sys.stdout.reconfigure(line_buffering=True)
    with ExitStack() as outer:
        if not triton_sandbox.is_up():
            outer.callback(triton_sandbox.down)
        cluster = Cluster(triton_sandbox.up().env)
        for part in chosen or parts:
            name = f"shadow-{secrets.token_hex(3)}"
            with closing(Namespace(cluster, name, ClientPod(name, "client", cluster.env))) as ns:
                ns.apply(client_pod("client", IMAGE))
                ns.kubectl("wait", "pod/client", "--for=condition=Ready", "--timeout=300s")
                parts[part](ns)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What the operator needs for 100 and for 1,000 resources, and for each server pod. Run it on a quiet machine."""

import sys
from contextlib import ExitStack, contextmanager

import triton_sandbox
from benchmarks.capacity import pods, resources
from benchmarks.capacity.measuring import ApiClient, MeasuredOperator
from tests.cluster import harness
from tests.cluster.harness import Cluster, Namespace

COUNTS = (100, 1000)
MAX_MEGABYTES, MAX_IDLE_CPU, MAX_EDIT_SECONDS = 200, 0.03, 0.1
MAX_GROWTH = 1.2  # of the cost of one more resource, from the first hundred to the next nine hundred
PROJECTED_PODS = 5000
MAX_AUTOSCALED = 10  # times the CPU of a plain resource, when both are idle


harness.TIMEOUT = 900  # a thousand resources take minutes on two cores


def verdict(target, met):
    print(f"  {target}: {'met' if met else 'MISSED'}", flush=True)


@contextmanager
def fresh_cluster():
    """Quicker than deleting thousands of objects."""
    with ExitStack() as cleanup:
        cleanup.callback(triton_sandbox.down)
        cluster = Cluster(triton_sandbox.up().env)
        yield ApiClient(cleanup.enter_context(cluster.proxy())), MeasuredOperator(cluster)


def measure_resources():
    costs = []
    for count in COUNTS:
        with fresh_cluster() as (api, operator):
            start, _ = operator.restarts()
            empty = operator.read()
            costs.append(cost := resources.measure(api, operator, "default", count))
        print(
            f"{count} resources, {resources.RUNNING} with a running pod: first start {cost.first_start:.1f} CPU s,"
            f" restart {cost.restart:.1f} CPU s and {cost.writes_after_restart:.0f} writes,"
            f" idle {cost.idle:.2%} and {cost.writes_when_idle:.0f} writes, peak {cost.peak:.0f} MB,"
            f" edits p50 {cost.edits[49] * 1e3:.0f} ms and p95 {cost.edits[94] * 1e3:.0f} ms",
            flush=True,
        )
    print(f"None: start {start:.1f} CPU s, peak {empty.peak:.0f} MB")
    few, many = costs
    for what, base in (("first_start", start), ("restart", start), ("peak", empty.peak)):
        early = (getattr(few, what) - base) / COUNTS[0]
        late = (getattr(many, what) - getattr(few, what)) / (COUNTS[1] - COUNTS[0])
        verdict(f"linear {what}, {early:.4f} and then {late:.4f} each", late <= early * MAX_GROWTH)
    verdict(f"under {MAX_MEGABYTES} MB", many.peak < MAX_MEGABYTES)
    verdict(f"under {MAX_IDLE_CPU:.0%} of a core", many.idle < MAX_IDLE_CPU)
    verdict("no writes", many.writes_after_restart == many.writes_when_idle == 0)
    verdict(f"edits within {MAX_EDIT_SECONDS * 1e3:.0f} ms at p95", many.edits[94] <= MAX_EDIT_SECONDS)


def measure_pods():
    def cost(count):
        operator.restart()
        share, writes, reading = operator.idle()
        print(f"{count} pods: idle {share:.2%} and {writes:.0f} writes, peak {reading.peak:.0f} MB", flush=True)
        return share, reading.peak

    with fresh_cluster() as (api, operator):
        ns = Namespace(operator.cluster, "bench", None)
        none, served = cost(0), pods.serve(api, ns)
        few = cost(pods.RESOURCES)
        pods.multiply(api, ns, served)
        many = cost(count := pods.RESOURCES * pods.REPLICAS)
    share, megabytes = ((b - a) / (count - pods.RESOURCES) for a, b in zip(few, many, strict=True))
    first = (few[0] - none[0]) / pods.RESOURCES
    print(f"A resource with one pod: {first:.4%} of a core. Each further pod: {share:.4%} and {megabytes * 1e3:.0f} kB")
    cores = none[0] + COUNTS[1] * first + (PROJECTED_PODS - COUNTS[1]) * share
    memory = PROJECTED_PODS * megabytes
    print(f"{PROJECTED_PODS} pods of {COUNTS[1]} resources: {cores:.0%} of a core, and {memory:.0f} MB more")


def measure_autoscaled():
    def cost():
        operator.wait_until_idle()
        return operator.idle()[0]

    with fresh_cluster() as (api, operator):
        none, served = cost(), pods.serve(api, Namespace(operator.cluster, "bench", None))
        plain = (cost() - none) / len(served)
        for web in served:
            web.patch(autoscaling={"targetQueueTime": "100ms", "maxInstances": {"m": 2}, "maxReplicas": 2})
            web.wait_ready()
        autoscaled = (cost() - none) / len(served)
    print(f"An idle resource with one pod: {plain:.4%} of a core, and {autoscaled:.4%} if it is autoscaled")
    ratio = autoscaled / plain
    verdict(f"{ratio:.1f} times as much, of at most {MAX_AUTOSCALED}", ratio <= MAX_AUTOSCALED)


PARTS = {"resources": measure_resources, "pods": measure_pods, "autoscaled": measure_autoscaled}

if __name__ == "__main__":
    if triton_sandbox.is_up():
        sys.exit("This needs a sandbox of its own, and deletes it. Run `triton-sandbox down` first.")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

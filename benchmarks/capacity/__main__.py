"""What the operator needs for 100 and for 1,000 resources, and for each server pod. Run it on a quiet machine."""

import sys
from contextlib import ExitStack, contextmanager

import triton_sandbox
from benchmarks.capacity import pods, resources
from benchmarks.capacity.rig import Api, Measured
from tests.cluster import harness
from tests.cluster.harness import Cluster, Namespace

COUNTS = (100, 1000)
MOST_MEGABYTES, MOST_IDLE, LONGEST_EDIT = 200, 0.03, 0.1
MOST_GROWTH = 1.2  # of the cost of one more resource, from the first hundred to the next nine hundred
FLEET = 5000


harness.PATIENCE = 900  # a thousand resources take minutes on two cores


def verdict(target, met):
    print(f"  {target}: {'met' if met else 'MISSED'}", flush=True)


@contextmanager
def fresh_cluster():
    """Quicker than deleting thousands of objects."""
    with ExitStack() as cleanup:
        cleanup.callback(triton_sandbox.down)
        cluster = Cluster(triton_sandbox.up().env)
        yield Api(cleanup.enter_context(cluster.proxy())), Measured(cluster)


def of_resources():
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
        verdict(f"linear {what}, {early:.4f} and then {late:.4f} each", late <= early * MOST_GROWTH)
    verdict(f"under {MOST_MEGABYTES} MB", many.peak < MOST_MEGABYTES)
    verdict(f"under {MOST_IDLE:.0%} of a core", many.idle < MOST_IDLE)
    verdict("no writes", many.writes_after_restart == many.writes_when_idle == 0)
    verdict(f"edits within {LONGEST_EDIT * 1e3:.0f} ms at p95", many.edits[94] <= LONGEST_EDIT)


def of_pods():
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
    cores = none[0] + COUNTS[1] * first + (FLEET - COUNTS[1]) * share
    print(f"{FLEET} pods of {COUNTS[1]} resources: {cores:.0%} of a core, and {FLEET * megabytes:.0f} MB more")


if __name__ == "__main__":
    if triton_sandbox.is_up():
        sys.exit("This needs a sandbox of its own, and deletes it. Run `triton-sandbox down` first.")
    for part in sys.argv[1:] or ("resources", "pods"):
        {"resources": of_resources, "pods": of_pods}[part]()

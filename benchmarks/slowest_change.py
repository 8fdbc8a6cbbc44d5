"""The slowest of many changes of a model's instance count, which shows any order that an agent gets late.

The server has no traffic, because Triton can crash when it adds an instance to a saturated model.
"""

import secrets
import statistics
from contextlib import ExitStack, closing

import triton_sandbox
from benchmarks.rollout import timed
from tests.cluster.harness import Cluster, Namespace
from tests.cluster.models import instances, manifest, model

CHANGES = 200
TARGET_SECONDS = 3


def change(served, count):
    """From `kubectl patch` until a watch shows Ready."""
    status = {}
    took = timed(lambda: status.update(served.patch(models={"m": {"config": instances(count)}}).wait_ready()))
    assert status["models"]["m"]["instances"] == count, status
    return took


def main():
    with ExitStack() as cleanup:
        if not triton_sandbox.is_up():
            cleanup.callback(triton_sandbox.down)
        cluster = Cluster(triton_sandbox.up().env)
        ns = cleanup.enter_context(closing(Namespace(cluster, f"bench-{secrets.token_hex(3)}", None)))
        served = ns.serve(manifest({"m": model(2)}))
        seconds = [change(served, 2 - number % 2) for number in range(CHANGES)]
    for title, some in (("from 1 instance to 2", seconds[::2]), ("from 2 to 1", seconds[1::2])):
        print(f"{title}: median {statistics.median(some):.2f} s, slowest {max(some):.2f} s")
    verdict = "met" if max(seconds) <= TARGET_SECONDS else "MISSED"
    print(f"the slowest of {CHANGES} changes took {max(seconds):.2f} s (target {TARGET_SECONDS} s: {verdict})")


if __name__ == "__main__":
    main()

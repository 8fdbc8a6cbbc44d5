"""How long a change waits when the leader stops, is killed or freezes. Run it on a quiet machine."""

import secrets
import signal
import statistics
import time
from contextlib import ExitStack, closing
from random import Random

import triton_sandbox
from benchmarks.capacity.measuring import ApiClient
from tests.cluster.harness import Cluster, Namespace
from tests.cluster.models import manifest, model
from tests.cluster.operator import Operator
from triton_operator.kube.kinds import DEPLOYMENT, INFERENCE_MODEL, LEASE, POD
from triton_sandbox.faults import Faults

ROUNDS = 5
LEASE_SECONDS = 15
SCENARIOS = {"a clean stop": 2, "a kill": LEASE_SECONDS, "a freeze": LEASE_SECONDS}


def fail_over(api, operator, faults, namespace, scenario, surge):
    """Seconds from the fault until the standby has acted on an edit."""
    leader = operator.leader()
    name = leader["metadata"]["name"]
    pod = POD.path(operator.namespace, name)
    with api.watch(LEASE.path(operator.namespace)) as leases, api.watch(DEPLOYMENT.path(namespace)) as deployments:
        began = time.monotonic()
        if scenario != "a clean stop":
            faults.signal(leader, "operator", signal.SIGSTOP)  # It can neither release the Lease nor be restarted.
        if scenario != "a freeze":
            api.send("DELETE", pod, {"gracePeriodSeconds": 1 if scenario == "a kill" else 30})
        next(lease for lease in leases if lease["spec"]["holderIdentity"] != name)
        api.send("PATCH", INFERENCE_MODEL.path(namespace, "web"), {"spec": {"rollout": {"maxSurge": surge}}})
        next(each for each in deployments if each["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == surge)
        took = time.monotonic() - began
    if scenario == "a freeze":
        faults.signal(leader, "operator", signal.SIGCONT)
    return took


def main():
    with ExitStack() as cleanup:
        if not triton_sandbox.is_up():
            cleanup.callback(triton_sandbox.down)
        sandbox, random = triton_sandbox.up(), Random(0)
        cluster = Cluster(sandbox.env)
        api, operator = ApiClient(cleanup.enter_context(cluster.proxy())), Operator(cluster)
        ns = cleanup.enter_context(closing(Namespace(cluster, f"bench-{secrets.token_hex(3)}", None)))
        ns.serve(manifest({"m": model(2)}))
        cleanup.enter_context(operator.running(2))
        surges = iter(range(2, 100))
        for scenario, limit in SCENARIOS.items():
            times = []
            for _ in range(ROUNDS):
                operator.wait_rolled_out()
                time.sleep(3 + random.uniform(0, 3))  # at any moment between two renewals
                times.append(fail_over(api, operator, Faults(sandbox), ns.name, scenario, next(surges)))
            verdict = "met" if max(times) <= limit else "MISSED"
            median = statistics.median(times)
            print(f"After {scenario}: median {median:.1f} s, worst {max(times):.1f} s; {limit} s: {verdict}")


if __name__ == "__main__":
    main()

"""`make soak`: random pairs of a change and a fault under load, with the operator's guarantees checked after each."""

import argparse
import secrets
import sys
import tempfile
import time
from contextlib import ExitStack, closing, nullcontext
from itertools import chain, repeat
from pathlib import Path
from random import Random

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace, eventually
from tests.cluster.models import CONFIG_PBTXT, CONTROL_CALLS, calls, code, config, ensemble, manifest, model, warmup
from tests.cluster.operator import Operator, count_writes
from tests.cluster.streams import Streams, streaming_model
from tests.soak import changes, faults, leaks
from tests.soak.state import HANGS_ON_DEMAND, SoakState
from tests.stores.fakes import FakeWire
from tests.stores.servers import Minio
from triton_sandbox.faults import Faults, NodeClient
from triton_sandbox.traffic import Traffic

WARM_UP = 0.2  # In this first share of the run any process may be killed, and nothing is measured.
AFTER_A_KILL = ("Crashed", "BackendDied", "Unresponsive", "ModelStuck", "LoadFailed", "CheckFailed", "WarmupFailed")
AFTER_A_KILL += ("ShadowFailed",)
MAX_MINUTES = 150  # The traffic client ends by itself soon after that.


def set_up(cleanup, seed):
    if not triton_sandbox.is_up():
        cleanup.callback(triton_sandbox.down)
    sandbox = triton_sandbox.up()
    cluster = Cluster(sandbox.env)
    operator = Operator(cluster)
    cleanup.enter_context(operator.running(2))
    minio = cleanup.enter_context(Minio(Path(cleanup.enter_context(tempfile.TemporaryDirectory()))))
    minio_proxy, bucket = cleanup.enter_context(FakeWire(minio.port, sandbox.listen())), minio.new_bucket()
    ns = cleanup.enter_context(closing(Namespace(cluster, f"soak-{secrets.token_hex(3)}", NodeClient(sandbox))))
    cleanup.push(lambda failure, *_: failure and print(ns.diagnostics()))
    bucket.put({"config.pbtxt": CONFIG_PBTXT, "1/model.py": code(1, on_request=HANGS_ON_DEMAND)})
    ns.set_secret("keys", minio.keys(minio_proxy.url))
    source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}
    models = {
        "m": {"source": source, "version": 1},
        "bls": model(calls("callee", 1), config=config(**warmup())),
        "callee": changes.slow_callee(1),
        "chain": ensemble("m"),
        "streams": streaming_model(),
    }
    server = {"watchdog": {"unresponsiveAfter": "20s", "stuckAfter": "20s"}}
    rollout = {"loadTimeout": "1m", "shadow": {"requests": 80, "exclude": ["callee"]}}  # Its changes need new pods.
    web = ns.serve(manifest(models, 2, server=server, rollout=rollout))
    return SoakState(web, bucket, operator, Faults(sandbox), Random(seed))


def shuffled_rounds(random, choices):
    """Yield every choice once in each round, so that a short run includes them all."""
    while True:
        yield from random.sample(choices, len(choices))


def converge(state, stalls_with, fault):
    """Wait for the expected end. A rollout fails if a process with the candidate is killed, so that one is retried."""
    reason = state.wait_converged()
    if fault in faults.KILL_TRITON and reason in AFTER_A_KILL:
        state.web.annotate("retry", f"{state.web.status()['updateRevision']}@{secrets.token_hex(3)}")
        reason = state.wait_converged()
    assert reason == (stalls_with or "Serving"), reason
    for name, answer in {"m": state.version, "chain": state.version, "bls": state.callee_factor}.items():
        assert state.web.answers(name) == [answer] * state.replicas, f"{name} is not the last good revision's"
    if stalls_with:
        changes.fix_spec(state)
        assert state.wait_converged() == "Serving"


def check_idle(state):
    web, ns = state.web, state.web.ns
    resource = ns.get("im", web.name, "--show-managed-fields")
    assert resource["status"]["models"]["m"] == {"versions": [state.version], "instances": state.instances}
    assert resource["status"]["models"]["streams"]["instances"] == state.streaming_instances
    assert len(web.processes()) == state.replicas * state.instances
    ours = [each for each in resource["metadata"]["managedFields"] if each["manager"] == "triton-operator"]
    assert [each.get("subresource") for each in ours] == ["status"], "the operator has written more than the status"
    ns.assert_status_invariants()

    def is_quiet():
        before = count_writes(ns.cluster)
        time.sleep(1.5)
        return count_writes(ns.cluster) == before

    eventually(is_quiet, "the writes to end")


def run_pair(state, traffic, change, fault):
    """Returns how many requests failed, and the seconds from the start of the fault until the resource converged."""
    first, restarts, answers = len(traffic.replies), state.web.restart_counts(), {state.version}
    keeps_its_pods = change not in changes.WITH_NEW_PODS and fault in faults.SPARE_STREAMS
    with Streams(state.web, "streams", count=2) if keeps_its_pods else nullcontext() as streams:
        if streams:
            streams.wait_until_open()
        stalls_with = change(state)
        time.sleep(0 if change in changes.IN_MID_TRIAL else state.random.uniform(0, 3))
        began = time.monotonic()
        fault(state)
        converge(state, stalls_with, fault)
        took = time.monotonic() - began
    assert not (streams and streams.incomplete), "a stream was cut"
    check_idle(state)

    replies = traffic.replies[first:]
    failed = [reply for reply in replies if reply.error]
    assert {reply.answer for reply in traffic.next_replies(3)} == {state.version}
    assert not failed or fault in faults.FAIL_REQUESTS, failed[:3]
    assert {reply.answer for reply in replies if not reply.error} <= answers | {state.version}, "a bad version answered"
    may_restart = change in changes.WITH_NEW_PODS or fault in faults.RESTART_PODS
    assert may_restart or state.web.restart_counts() == restarts, "a pod was disturbed"
    return len(failed), took


def faults_by_change(random):
    """Every other fault in mid-trial kills the proxy, which runs at no other time."""
    in_place = shuffled_rounds(random, faults.SAFE_WITH_NEW_PODS + faults.IN_PLACE_ONLY)
    return (
        dict.fromkeys(changes.IN_PLACE, in_place)
        | dict.fromkeys(changes.WITH_NEW_PODS, shuffled_rounds(random, faults.SAFE_WITH_NEW_PODS))
        | {each: chain.from_iterable(zip(repeat(faults.proxy_killed), in_place)) for each in changes.IN_MID_TRIAL}
    )


def soak(state, traffic, seconds):
    began, protected, readings = time.monotonic(), None, []
    all_changes = shuffled_rounds(state.random, changes.IN_PLACE + changes.WITH_NEW_PODS)
    all_faults = faults_by_change(state.random)
    first_changes = list(changes.REPLACE_ANY_POD)
    change = first_changes.pop()
    while (at := time.monotonic() - began) < seconds:
        if protected is None and at > WARM_UP * seconds and change not in changes.REPLACE_ANY_POD:
            protected = state.protect_pods()
        if not (protected and change in changes.REPLACE_ANY_POD):
            fault = next(all_faults[change])
            print(f"{at:5.0f} s  {change.__name__:29} {fault.__name__:21}", end=" ", flush=True)
            print("{:4} failed, converged after {:.0f} s".format(*run_pair(state, traffic, change, fault)))
            readings += [leaks.read(state, *protected)] if protected else []
        change = first_changes.pop() if first_changes else next(all_changes)
    return readings


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument(
        "--minutes", type=int, default=20, choices=range(3, MAX_MINUTES + 1), metavar=f"3..{MAX_MINUTES}"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with ExitStack() as cleanup:
        state = set_up(cleanup, options.seed)
        with Traffic(state.web.ns.client, state.web.host, "chain") as traffic:
            readings = soak(state, traffic, options.minutes * 60)
        assert all("restricted" in answer for answer in state.web.ns.python(CONTROL_CALLS, state.web.host).values())
    print(f"Seed {options.seed}: {len(traffic.replies)} requests, {len(traffic.failures)} lost to killed processes.")
    trends = list(leaks.trends(readings))
    for what, early, late, grew in trends:
        print(f"{what}: {early:.0f}, then {late:.0f}{': GREW' if grew else ''}")
    sys.exit(any(grew for *_, grew in trends))


main()

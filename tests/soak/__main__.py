"""`make soak`: seeded changes and faults, a pair at a time and under load, with the promises checked after each."""

import argparse
import secrets
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace, eventually
from tests.cluster.models import code, manifest
from tests.cluster.operator import Operator, writes
from tests.cluster.test_security import CONTROL
from tests.cluster.test_stores import CONFIG, set_secret
from tests.soak import changes, gauges, mishaps
from tests.soak.scene import Scene
from tests.stores.fakes import FakeWire
from tests.stores.servers import Minio
from triton_sandbox.faults import Faults, NodeClient
from triton_sandbox.traffic import Traffic

WARM_UP = 0.2  # of the run; in it every process may be ended, and nothing is measured
LONGEST = 150  # minutes; the traffic client ends by itself soon after


def set_up(cleanup, seed):
    if not triton_sandbox.is_up():
        cleanup.callback(triton_sandbox.down)
    sandbox = triton_sandbox.up()
    cluster = Cluster(sandbox.env)
    operator = Operator(cluster)
    cleanup.enter_context(operator.running(2))
    minio = cleanup.enter_context(Minio(Path(cleanup.enter_context(tempfile.TemporaryDirectory()))))
    wire, bucket = cleanup.enter_context(FakeWire(minio.port, sandbox.listen())), minio.new_bucket()
    ns = cleanup.enter_context(closing(Namespace(cluster, f"soak-{secrets.token_hex(3)}", NodeClient(sandbox))))
    cleanup.push(lambda failure, *_: failure and print(ns.evidence()))
    bucket.put({"config.pbtxt": CONFIG, "1/model.py": code(1)})
    set_secret(ns, "keys", minio.keys(wire.url))
    source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}
    web = ns.serve(manifest({"m": {"source": source, "version": 1}}, 2))
    return Scene(web, bucket, operator, Faults(sandbox), Random(seed))


def draws(chance, cards):
    """Shuffled rounds, so that a short run meets every one."""
    while True:
        yield from chance.sample(cards, len(cards))


def converge(scene, stalls_with, mishap):
    """A rollout gives up when a process dies under its candidate, whatever the cause; then a user would retry."""
    reason = scene.settled()
    if mishap in mishaps.COST_REQUESTS and reason in ("Crashed", "BackendDied", "LoadFailed", "CheckFailed"):
        scene.web.annotate("retry", f"{scene.web.status()['updateRevision']}@{secrets.token_hex(3)}")
        reason = scene.settled()
    assert reason == (stalls_with or "Serving"), reason
    assert scene.web.answers() == [scene.version] * scene.replicas, "the pods do not serve the last good version"
    if stalls_with:
        changes.mend(scene)
        assert scene.settled() == "Serving"


def check_rest(scene):
    web, ns = scene.web, scene.web.ns
    resource = ns.get("im", web.name, "--show-managed-fields")
    assert resource["status"]["models"] == {"m": {"versions": [scene.version], "instances": scene.instances}}
    assert len(web.processes()) == scene.replicas * scene.instances
    ours = [each for each in resource["metadata"]["managedFields"] if each["manager"] == "triton-operator"]
    assert [each.get("subresource") for each in ours] == ["status"], "the operator has written more than the status"
    ns.assert_conditions_were_always_sound()

    def is_quiet():
        before = writes(ns.cluster)
        time.sleep(1.5)
        return writes(ns.cluster) == before

    eventually(is_quiet, "the writes to end")


def episode(scene, traffic, change, mishap):
    """Returns how many requests failed, and the seconds from the fault's beginning until all was well."""
    first, lives, answers = len(traffic.replies), scene.web.lives(), {scene.version}
    stalls_with = change(scene)
    time.sleep(scene.chance.uniform(0, 3))
    began = time.monotonic()
    mishap(scene)
    converge(scene, stalls_with, mishap)
    took = time.monotonic() - began
    check_rest(scene)

    replies = traffic.replies[first:]
    failed = [reply for reply in replies if reply.error]
    assert {reply.answer for reply in traffic.next_replies(3)} == {scene.version}
    assert not failed or mishap in mishaps.COST_REQUESTS, failed[:3]
    assert {reply.answer for reply in replies if not reply.error} <= answers | {scene.version}, "a bad version answered"
    assert change in changes.OF_PODS or mishap in mishaps.COST_PODS or scene.web.lives() == lives, "a pod was disturbed"
    return len(failed), took


def soak(scene, traffic, seconds):
    began, veterans, readings = time.monotonic(), None, []
    all_changes = draws(scene.chance, changes.IN_PLACE + changes.OF_PODS)
    all_mishaps = draws(scene.chance, mishaps.OF_THE_OPERATOR + mishaps.OTHERS)
    change = changes.other_image
    while (at := time.monotonic() - began) < seconds:
        if veterans is None and at > WARM_UP * seconds:
            veterans = scene.spare()
        if not (veterans and change is changes.other_image):
            mishap = scene.chance.choice(mishaps.OF_THE_OPERATOR) if change in changes.OF_PODS else next(all_mishaps)
            print(f"{at:5.0f} s  {change.__name__:29} {mishap.__name__:21}", end=" ", flush=True)
            print("{:4} failed, well after {:.0f} s".format(*episode(scene, traffic, change, mishap)))
            readings += [gauges.read(scene, *veterans)] if veterans else []
        change = next(all_changes)
    return readings


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=20, choices=range(3, LONGEST + 1), metavar=f"3..{LONGEST}")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with ExitStack() as cleanup:
        scene = set_up(cleanup, options.seed)
        with Traffic(scene.web.ns.client, scene.web.host, "m") as traffic:
            readings = soak(scene, traffic, options.minutes * 60)
        assert all("restricted" in answer for answer in scene.web.ns.python(CONTROL, scene.web.host).values())
    print(f"Seed {options.seed}: {len(traffic.replies)} requests, of which {len(traffic.failures)} failed in a kill.")
    trends = list(gauges.trends(readings))
    for what, early, late, grew in trends:
        print(f"{what}: {early:.0f}, then {late:.0f}{': GREW' if grew else ''}")
    sys.exit(any(grew for *_, grew in trends))


main()

"""An upgrade from the first release to the checkout, under traffic. Every later change must keep this test green.

Server pods keep their agent through an upgrade, so the new controller has to speak the released agent's protocol, and
to read the status and the revisions that the released controller stored.
"""

import inspect

import pytest

from tests.cluster import first_release
from tests.cluster.harness import ROOT, eventually, is_true
from tests.cluster.models import CONFIG_PBTXT, check, code, config, ensemble, instances, manifest, model, warmup
from triton_sandbox import release
from triton_sandbox.source import OperatorSource

pytestmark = pytest.mark.alone

CHECKOUT = OperatorSource.in_checkout(ROOT)
LOADS_ONCE_FIXED = code(3, on_load="open('/tmp/fixed')")
PRINT_CODE_DIGEST = f"""
import hashlib, triton_operator
from pathlib import Path
{inspect.getsource(first_release.code_digest)}
print(code_digest(triton_operator.__path__[0]), end="")
"""


@pytest.fixture
def released(tmp_path):
    return OperatorSource.in_checkout(first_release.find(ROOT, tmp_path))


@pytest.fixture
def old_operator(released, sandbox, operator):
    """The first release's image, chart and CRDs. The checkout's are installed afterwards, however the test ends."""
    try:
        release.install(sandbox, released)
        yield operator
    finally:
        release.install(sandbox, CHECKOUT)


def running_code(cluster, pods, container):
    """The digests of the operator's code in this container of each pod."""
    places = [("-n", pod["metadata"]["namespace"], pod["metadata"]["name"], "-c", container) for pod in pods]
    return {cluster.kubectl("exec", *place, "--", "python3", "-c", PRINT_CODE_DIGEST) for place in places}


def upgrade(operator, sandbox):
    """Upgrade as the install guide says, without the flags that force Helm, and wait until the new pod leads."""
    tag = release.build_image(sandbox, CHECKOUT)
    operator.helm("upgrade", str(CHECKOUT.chart), "--reset-then-reuse-values", f"--set-string=image.tag={tag}")
    operator.wait_rolled_out()
    return operator.leader()


def rollout_state(resource):
    """What an upgrade must not change. Messages are left out, because their wording may."""
    status = resource.status()
    kept = ("currentRevision", "updateRevision", "updatedReplicas", "readyReplicas", "models")
    conditions = {each["type"]: (each["status"], each["reason"]) for each in status["conditions"]}
    conditions.pop("AgentOutdated", None)
    started = [reason for reason, _ in resource.events()].count("RolloutStarted")
    return {field: status[field] for field in kept}, conditions, started, resource.answers()


def stored_objects(ns):
    """Every stored revision and every pod template."""
    revisions, deployments = (ns.get(kind)["items"] for kind in ("controllerrevisions", "deployments"))
    return (
        {each["metadata"]["name"]: (each["revision"], each["data"]) for each in revisions},
        {each["metadata"]["name"]: each["spec"]["template"] for each in deployments},
    )


def test_an_upgrade_from_the_first_release_disturbs_nothing_and_rollouts_go_on(
    old_operator, ns, cluster, sandbox, minio, bucket, minio_proxy, pvc
):
    # The first release serves three resources: from a bucket, from a PVC, and from inline files.
    bucket.put({"config.pbtxt": CONFIG_PBTXT, "1/model.py": code(2), "2/model.py": code(3)})
    ns.set_secret("credentials", minio.keys(minio_proxy.url))
    pvc.write({"m/1/model.py": code(2), "m/2/model.py": LOADS_ONCE_FIXED})
    source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "credentials"}}
    in_bucket = {"source": source, "version": 1, "config": warmup(), "checks": [check(2)]}
    on_pvc = {"source": {"uri": "pvc://models/m"}, "version": 1, "config": config()}
    resources = paused, stalled, idle = (
        ns.model(manifest({"m": in_bucket}, replicas=2, name="paused")),
        ns.model(manifest({"m": on_pvc}, name="stalled")),
        ns.model(manifest({"m": ensemble("member"), "member": model(2, 3, version=1)}, name="idle")),
    )
    first_revisions = [each.wait_ready()["currentRevision"] for each in resources]
    restarts = [each.restart_counts() for each in resources]
    assert running_code(cluster, old_operator.pods(), "operator") == {first_release.CODE_DIGEST}

    with paused.traffic() as first, stalled.traffic() as second, idle.traffic() as third:
        canary = {"steps": [{"pods": 1, "pause": True}]}
        paused.patch(models={"m": {"version": 2, "checks": [check(3)]}}, rollout=canary).wait_paused()
        assert stalled.patch(models={"m": {"version": 2}}).wait_stalled()["reason"] == "LoadFailed"
        candidates = [each.status()["updateRevision"] for each in (paused, stalled)]
        assert [each.answers() for each in resources] == [[2, 3], [2], [2]]
        before = [rollout_state(each) for each in resources], stored_objects(ns)

        leader = upgrade(old_operator, sandbox)
        new_code = first_release.code_digest(CHECKOUT.package)
        assert running_code(cluster, [leader], "operator") == {new_code} != {first_release.CODE_DIGEST}

        # A new generation that starts no rollout shows when the new controller has reconciled a resource.
        for each in resources:
            each.patch(service={"annotations": {"upgraded": "yes"}})
        paused.wait_paused()
        assert stalled.wait_stalled()["reason"] == "LoadFailed"
        idle.wait_ready()
        assert ([rollout_state(each) for each in resources], stored_objects(ns)) == before

        # Both rollouts go on, and end on the revisions that the first release computed.
        ns.tritonctl("rollout", "promote", "paused")
        stalled.shell(stalled.pods()[0], "touch /tmp/fixed")
        stalled.annotate("retry", candidates[1])
        paused.wait_until(lambda state: is_true(state, "Ready"), "Ready")
        assert [paused.status()["currentRevision"], stalled.wait_ready()["currentRevision"]] == candidates
        assert (paused.answers(), stalled.answers()) == ([3, 3], [3])

        # The old agents list and fetch files that did not exist before the upgrade, and stage trials of them.
        bucket.put({"3/model.py": code(4)})
        pvc.write({"m/3/model.py": code(4)})
        paused.patch(models={"m": {"version": 3, "checks": [check(4)]}}, rollout=None)
        stalled.patch(models={"m": {"version": 3, "config": instances(2)}})
        idle.patch(models={"member": {"version": 2}})
        good, pvc_status, _ = (each.wait_ready() for each in resources)
        assert pvc_status["models"]["m"] == {"versions": [3], "instances": 2}
        assert [each.answers() for each in resources] == [[4, 4], [4], [3]]

        # A bad change stalls on the last good revision, and both ways back work: an undo, and the earlier spec.
        bucket.put({"4/model.py": code(5)})
        assert paused.patch(models={"m": {"version": 4}}).wait_stalled()["reason"] == "CheckFailed"
        assert (paused.status()["currentRevision"], paused.answers()) == (good["currentRevision"], [4, 4])
        paused.patch(models={"m": {"version": 1, "checks": [check(2)]}})
        ns.tritonctl("rollout", "undo", "stalled", "--to-revision=1")
        stalled.from_now_on()
        idle.patch(models={"member": {"version": 1}})
        assert [each.wait_ready()["currentRevision"] for each in resources] == first_revisions
        assert [traffic.answers() for traffic in (first, second, third)] == [{2}] * 3

        # An old agent lists its sources again and again for a refresh.
        stalled.patch(models={"m": {"version": None}}, rollout={"refreshInterval": "1s"}).wait_ready()
        for version in (4, 5):
            pvc.write({f"m/{version}/model.py": code(version + 1)})
            eventually(lambda version=version: stalled.answers() == [version + 1], "a refresh")

    assert first.failures + second.failures + third.failures == []
    assert 5 not in {reply.answer for reply in first.replies}
    assert [each.restart_counts() for each in resources] == restarts
    pods = [pod for each in resources for pod in each.pods()]
    assert running_code(cluster, pods, "agent") == {first_release.CODE_DIGEST}

    # The status names the old agents, and a restart replaces them.
    assert [is_true({"status": each.status()}, "AgentOutdated") for each in resources] == [True] * 3
    with paused.traffic() as traffic:
        ns.tritonctl("rollout", "restart", "paused")
        status = paused.from_now_on().wait_ready()
    assert (is_true({"status": status}, "AgentOutdated"), paused.answers(), traffic.failures) == (False, [2, 2], [])
    assert running_code(cluster, paused.pods(), "agent") == {new_code}

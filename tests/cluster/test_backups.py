"""Restoring a namespace as Velero does it, with no uids, owner references or status."""

import json
from contextlib import closing

import pytest

from tests.cluster.harness import ModelHandle, Namespace, eventually, is_true
from tests.cluster.models import check, manifest, model
from tests.cluster.test_admission import ONCE
from tests.cluster.test_profiles import profile, wait_until_finished
from tests.fakes.backup import as_in_a_backup, is_backed_up
from triton_operator.api import names

VELEROS_ORDER = (
    "secrets,configmaps,pods,replicasets,controllerrevisions,deployments,inferencemodels,inferenceprofiles,jobs,"
    "poddisruptionbudgets,services"
)
ADOPTED = "configmaps,controllerrevisions,deployments,poddisruptionbudgets,services"


def restore(ns, backup, labels):
    """It skips what exists."""
    for body in backup:
        metadata = body["metadata"] | {"namespace": ns.name, "labels": body["metadata"].get("labels", {}) | labels}
        text = json.dumps(body | {"metadata": metadata})
        done = ns.cluster.run("kubectl", "create", "--field-manager=velero", "-f=-", stdin=text, check=False)
        assert done.returncode == 0 or "already exists" in done.stderr, done.stderr


@pytest.mark.parametrize("order", ["Velero's", "reversed"])
def test_a_stalled_resource_and_its_profile_are_restored_into_another_namespace(ns, order):
    server = {"env": [{"name": "DROPPED_LATER", "value": "1"}]}
    web = ns.serve(manifest({"m": model(2, 3, version=1, checks=[check(2)])}, server=server, rollout={"drain": "1s"}))
    ns.apply(profile("tune", ONCE))
    tuned = wait_until_finished(ns, "tune")["status"]["models"]
    assert web.patch(models={"m": {"version": 2}}).wait_stalled()["reason"] == "CheckFailed"
    good, (pod,) = web.status()["currentRevision"], web.pods()
    backup = [as_in_a_backup(body) for body in ns.get(VELEROS_ORDER)["items"] if is_backed_up(body)]
    ns.kubectl("delete", "inferencemodels,inferenceprofiles", "--all")

    with closing(Namespace(ns.cluster, f"{ns.name}-restored", ns.client)) as new:
        restore(new, backup if order == "Velero's" else backup[::-1], {names.RESTORE_NAME: "test"})
        web = ModelHandle(new, new.get("im", "web"))
        assert web.wait_stalled()["reason"] == "CheckFailed"
        if order == "Velero's":
            assert [each["metadata"]["name"] for each in web.pods()] == [pod["metadata"]["name"]]
        eventually(lambda: [is_true(each, "Ready") for each in web.pods()] == [True], "one ready pod")
        assert (web.status()["currentRevision"], web.answers()) == (good, [2])
        assert "Ready" in new.tritonctl("status", "web").stdout.partition("POD")[2]

        eventually(lambda: is_true(new.get("inferenceprofile", "tune"), "Ready"), "the profile's results")
        assert (new.get("inferenceprofile", "tune")["status"]["models"], new.get("jobs")["items"]) == (tuned, [])

        # What the restore wrote can be taken out again, and everything is deleted with the resource.
        web.patch(models={"m": {"checks": [check(3)]}}, server={"env": None}).wait_ready()
        assert (web.answers(), "DROPPED_LATER" in json.dumps(web.pods()[0]["spec"])) == ([3], False)
        new.kubectl("delete", "inferencemodels,inferenceprofiles", "--all")
        eventually(lambda: not new.get(ADOPTED, "-l", names.NAME)["items"], "the garbage collector")
    new.assert_status_invariants()


def test_a_resource_that_is_deleted_without_its_objects_and_made_again_keeps_its_pods(ns):
    wanted = manifest({"m": model(2, 3, version=1)})
    web = ns.serve(wanted)
    restarts = web.restart_counts()
    with web.traffic() as traffic:
        ns.kubectl("delete", "im", "web", "--cascade=orphan")
        web = ns.serve(wanted)
        web.patch(models={"m": {"version": 2}}).wait_ready()
    assert (web.answers(), web.restart_counts(), traffic.failures) == ([3], restarts, [])


def test_a_namespace_that_is_made_again_gets_a_new_seed(ns):
    seeds = []
    for _ in range(2):
        with closing(Namespace(ns.cluster, f"{ns.name}-again", ns.client)) as again:
            again.serve(manifest({"m": model(2)}, replicas=0))
            seeds.append(again.get("secret", names.SEED)["data"])
        ns.cluster.kubectl("wait", "--for=delete", f"namespace/{again.name}", "--timeout=180s")
    assert seeds[0] != seeds[1]

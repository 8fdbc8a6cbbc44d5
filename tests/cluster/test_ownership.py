"""The operator repairs the objects that it owns, and leaves all others alone."""

import pytest

from tests.cluster.harness import eventually
from tests.cluster.models import IMAGE, manifest, model


def test_deleted_and_edited_owned_objects_are_repaired(ns):
    web = ns.serve(manifest({"m": model(2)}, server={"resources": {"requests": {"cpu": 0.01}}}))
    restarts, before = web.restart_counts(), ns.owned_by("web")
    assert len(before) == 6

    watched = "services,configmaps,poddisruptionbudgets,controllerrevisions"
    ns.kubectl("delete", watched, "-l", "triton-operator.dev/name=web", "--wait=false")
    after = eventually(lambda: len(now := ns.owned_by("web")) == 6 and now, "all to be back")
    for kind in ("ConfigMap", "ControllerRevision"):
        assert after[kind]["metadata"]["uid"] != before[kind]["metadata"]["uid"]
        assert after[kind]["data"] == before[kind]["data"]

    ns.kubectl("patch", "service/web", "-p", '{"spec": {"selector": {"app": "other"}}}')
    ns.kubectl("patch", "configmap/web-config", "-p", '{"data": {"manifest.json": "junk"}}')
    ns.kubectl("patch", "deployment/web", "-p", '{"spec": {"paused": true, "revisionHistoryLimit": 7}}')
    ns.kubectl("label", "pdb/web", "triton-operator.dev/name-")

    def is_repaired():
        now = ns.owned_by("web")
        same = [("Service", "spec"), ("ConfigMap", "data"), ("Deployment", "spec")]
        return len(now) == 6 and all(now[kind][field] == after[kind][field] for kind, field in same)

    eventually(is_repaired, "the edits to be undone")
    ns.kubectl(
        "patch", "service/web", "--type=json", "-p", '[{"op": "add", "path": "/spec/ports/0/port", "value": 80}]'
    )
    ns.kubectl("set", "env", "deployment/web", "--containers=triton", "FOO=1")
    eventually(is_repaired, "the additions to be undone")
    eventually(lambda: web.restart_counts() == restarts, "the edited template's pod to go")
    assert "Mended" in dict(web.events())
    assert web.restart_counts() == restarts

    for victim in ("pods", "deployments"):
        gone = set(web.restart_counts())
        ns.kubectl("delete", victim, "--all", "--wait=false")
        eventually(lambda gone=gone: (now := set(web.restart_counts())) and not now & gone, "a new pod")
        ns.kubectl("wait", "pod", web.pods()[0]["metadata"]["name"], "--for=condition=Ready", "--timeout=180s")
        assert web.answers() == [2]

    ns.kubectl("delete", "im/web")
    eventually(lambda: not ns.owned_by("web"), "the garbage collector")


def test_a_service_becomes_headless_and_back(ns):
    web = ns.serve(manifest({"m": model(2)}, replicas=0))
    web.patch(service={"headless": True, "annotations": {"a": "b"}}).wait_ready()
    service = ns.get("service", "web")
    assert (service["spec"]["clusterIP"], service["metadata"]["annotations"]["a"]) == ("None", "b")
    assert web.patch(service={"headless": False, "annotations": {"a b": "c"}}).wait_stalled()["reason"] == "Rejected"
    web.patch(replicas=1).wait_until(lambda state: state["status"]["readyReplicas"] == 1, "a pod all the same")
    assert ns.get("service", "web")["metadata"]["uid"] == service["metadata"]["uid"]
    web.patch(service={"headless": None, "annotations": None, "type": "NodePort"}).wait_ready()
    service = ns.get("service", "web")
    assert (service["spec"]["type"], "a" in service["metadata"]["annotations"]) == ("NodePort", False)


def test_any_text_reaches_the_pod_as_it_is(ns):
    text = "é 🚫 \x7f \x85 \u2028 \ufeff \\ud83d \t \r\n $(HOME) {{ x }} <&>"
    spec = model(2)
    spec["files"]["notes.txt"] = {"inline": text}
    web = ns.serve(manifest({"m": spec}, service={"annotations": {"note": text}}))
    assert bytes.fromhex(web.shell(web.pods()[0], "od -An -v -tx1 /models/m/notes.txt")).decode() == text
    assert ns.get("service", "web")["metadata"]["annotations"]["note"] == text


@pytest.mark.parametrize(
    "theirs",
    [["service", "clusterip", "web", "--tcp=80"], ["deployment", "web", f"--image={IMAGE}", "--replicas=0"]],
    ids=["Service", "Deployment"],
)
def test_someone_elses_object_with_the_same_name_is_left_alone(ns, theirs):
    kind = theirs[0]
    ns.kubectl("create", *theirs)
    before = ns.get(kind, "web")
    web = ns.model(manifest({"m": model(2)}, replicas=0))

    stalled = web.wait_stalled()
    assert stalled["reason"] == "NameTaken"
    assert f"{kind.capitalize()} web already exists" in stalled["message"]
    after = ns.get(kind, "web")
    assert (after["spec"], after["metadata"].get("ownerReferences")) == (before["spec"], None)
    assert ns.owned_by("web") == {}

    ns.kubectl("delete", kind, "web")
    web.wait_for_reason("ScaledToZero")


def test_edits_that_an_apply_cannot_undo_are_repaired(ns):
    web = ns.serve(manifest({"m": model(2)}, replicas=0))
    ns.kubectl("patch", "pdb/web", "--type=merge", "-p", '{"spec": {"maxUnavailable": null, "minAvailable": 1}}')
    ns.kubectl("patch", "configmap/web-config", "--type=merge", "-p", '{"immutable": true}')
    eventually(lambda: [reason for reason, _ in web.events()].count("Mended") == 2, "both repairs")
    owned = ns.owned_by("web")
    assert ("minAvailable" in owned["PodDisruptionBudget"]["spec"], "immutable" in owned["ConfigMap"]) == (False, False)
    web.patch(replicas=1).wait_ready()
    assert web.answers() == [2]

"""The decisions of `wait` and `rollout`, on revisions that the operator's own code has resolved."""

import pytest

from triton_operator.api import names
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.cli.cluster import history, steering, undoing
from triton_operator.cli.cluster.progress import judge
from triton_operator.cli.cluster.snapshot import CommandError, Snapshot
from triton_operator.protocol.contents import Listing
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import review
from triton_operator.revisions.revision import revision_id
from triton_operator.workloads.template import AgentImage

URI = "pvc://models/m"
TIME = "2026-01-01T00:00:00Z"
FAILED = {"phase": "Failed", "failure": {"reason": "LoadFailed", "message": "it broke"}}


def spec(image="triton:1", **model):
    return {"models": {"m": {"source": {"uri": URI}, **model}}, "server": {"image": image}}


def resolved(written, available=(1, 2, 3), good=None):
    files = {f"{number}/model.onnx": {"size": 1, "stamp": "a"} for number in available}
    sources = {URI: Listing.model_validate({"entries": files})}
    parsed = InferenceModel.model_validate({"metadata": {"name": "web"}, "spec": written})
    reviewed = review(parsed.spec, sources)
    return resolve(parsed, reviewed, sources, AgentImage("agent"), good=good, serving=True)


def stored(number, revision, outcome="Succeeded", owner="u1", cause=""):
    metadata = {
        "name": f"web-{revision.id}",
        "creationTimestamp": TIME,
        "ownerReferences": [{"uid": owner}],
        "annotations": {names.OUTCOME: outcome, names.CAUSE: cause},
    }
    return {"metadata": metadata, "revision": number, "data": revision.dump()}


ONE, TWO = resolved(spec(version=1)), resolved(spec(version=2))
THREE = resolved(spec(version=3), good=TWO)
NEW_PODS = resolved(spec("triton:2", version=3), good=TWO)
STORED = [stored(3, THREE, "Failed", cause="it broke"), stored(1, ONE), stored(2, TWO)]


def resource(*true, attempt=None, wanted=THREE, written=None, message="so it is", retried="", **metadata):
    """Last good is TWO. With an attempt, the spec asks for `wanted`."""
    reason = "LoadFailed" if "Stalled" in true else "RollingOut"
    common = {"reason": reason, "message": message, "lastTransitionTime": TIME, "observedGeneration": 5}
    conditions = [{"type": kind, "status": str(kind in true), **common} for kind in sorted({"Ready", *true})]
    wanted = TWO if attempt is None else wanted
    begun = {"id": "a", "revision": wanted.id, "intent": "i", "checks": "c", "progressedAt": TIME, "resolved": True}
    identity = {"name": "web", "namespace": "ml", "uid": "u1", "generation": 5, "resourceVersion": "7"}
    return {
        "metadata": identity | metadata,
        "spec": written or wanted.spec,
        "status": {
            "observedGeneration": 5,
            "conditions": conditions,
            "currentRevision": TWO.id,
            "updateRevision": wanted.id,
            "rollout": {"retried": retried, "attempt": None if attempt is None else begun | attempt},
        },
    }


def asked_again(request, **more):
    return resource("Stalled", attempt=FAILED, annotations={names.RETRY: request}, **more)


def undo(body, asked=None, bodies=STORED):
    now = Snapshot(body)
    return undoing.plan(now, history.entries(now, bodies), asked)


@pytest.mark.parametrize(
    ("body", "outcome", "reason"),
    [
        (resource("Ready"), "ready", "Ready"),
        (resource("Ready", generation=6), "waiting", "Pending"),
        (resource() | {"status": {"observedGeneration": -1}}, "waiting", "Pending"),
        (resource("Reconciling", attempt={}), "waiting", "RollingOut"),
        (resource("Reconciling", "Paused", attempt={}), "waiting", "Paused"),
        (resource("Stalled", attempt=FAILED), "failed", "LoadFailed"),
        (resource("Stalled", attempt=FAILED, generation=6), "waiting", "Pending"),
        (asked_again(THREE.id), "waiting", "Pending"),
        (asked_again(f"{THREE.id}@2", retried=f"{THREE.id}@1"), "waiting", "Pending"),
        (asked_again(f"{THREE.id}@2", retried=f"{THREE.id}@2"), "failed", "LoadFailed"),
        (asked_again(f"{ONE.id}@1"), "failed", "LoadFailed"),
        (resource("Ready", uid="u2"), "failed", "Deleted"),
        (resource("Ready", deletionTimestamp=TIME), "failed", "Deleted"),
    ],
)
def test_what_a_reading_means_to_wait(body, outcome, reason):
    progress = judge(Snapshot(body), "u1")
    assert (progress.outcome, progress.reason) == (outcome, reason)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (resource("Ready"), "no rollout is under way"),
        (resource(attempt={"phase": "RollingBack"}), "no rollout is under way"),
        (resource("Stalled", attempt=FAILED), "rollout retry web"),
        (resource(attempt={"resolved": False}), "being resolved"),
        (resource(attempt={"phase": "Rolling"}, wanted=NEW_PODS), "new pods, since the pod template changed"),
        (resource(attempt={"phase": "Rolling", "step": 1}), "last step has passed"),
        (resource(attempt={"phase": "Rolling"}, generation=6), "has not seen generation 6"),
        (resource(attempt={"phase": "Rolling"}, written=spec() | {"suspend": True}), "is suspended"),
    ],
)
def test_a_promotion_that_would_do_nothing_is_refused(body, why):
    now = Snapshot(body)
    with pytest.raises(CommandError, match=why):
        steering.promotable(now, history.entries(now, [*STORED, stored(4, NEW_PODS)]))


def test_only_a_failure_can_be_retried_even_while_it_goes_back():
    going_back = resource("Reconciling", attempt=FAILED | {"phase": "RollingBack"})
    assert steering.retriable(Snapshot(going_back)).revision == THREE.id
    for body in (resource("Ready"), resource("Reconciling", attempt={}), resource("Stalled")):
        with pytest.raises(CommandError, match="nothing to retry"):
            steering.retriable(Snapshot(body))


def test_history_is_in_order_and_only_this_resources():
    now = Snapshot(resource("Ready"))
    listed = history.entries(now, [*STORED, stored(9, NEW_PODS, owner="deleted")])
    assert [entry.number for entry in listed] == [1, 2, 3]
    with pytest.raises(CommandError, match="Upgrade tritonctl"):
        history.entries(now, [stored(1, ONE.replace(format=2))])


@pytest.mark.parametrize(
    ("body", "asked", "target"),
    [
        (resource("Stalled", attempt=FAILED), None, TWO),
        (resource("Reconciling", attempt={}), None, TWO),
        (resource("Ready"), None, ONE),
        (resource("Ready"), "3", THREE),
        (resource("Ready", generation=6), ONE.id, ONE),
    ],
)
def test_undo_leads_to_its_target(body, asked, target):
    assert revision_id(Spec.model_validate(undo(body, asked).spec)) == target.id


@pytest.mark.parametrize(
    ("body", "asked", "why"),
    [
        (resource("Ready"), None, "no earlier revision that succeeded"),
        (resource("Ready"), "1", "no revision 1; it keeps 2, 3"),
        (resource("Ready", generation=6), None, "--to-revision"),
    ],
)
def test_undo_without_a_target_is_refused(body, asked, why):
    with pytest.raises(CommandError, match=why):
        undo(body, asked, [STORED[0], STORED[2]])


def test_undo_replaces_the_revisions_part_and_keeps_the_rest():
    old = spec(version=1)
    old["server"]["tracing"] = {"trace_rate": 1}
    kept = {"replicas": 7, "service": {"headless": True}, "fromANewerOperator": 1}
    written = kept | {
        "models": {"m": {"version": 2, "configUnset": ["x"]}, "extra": {}},
        "server": {"image": "triton:2", "args": ["--x"], "logging": {"log_info": False}},
        "rollout": {"drain": "20s", "maxSurge": 3},
    }

    assert undo(resource("Ready", written=written), "1", [stored(1, resolved(old))]).spec == kept | {
        "models": old["models"],
        "server": {"image": "triton:1", "logging": {"log_info": False}},
        "rollout": {"drain": "8s", "maxSurge": 3},
    }


@pytest.mark.parametrize(
    ("model", "versions", "pinned"),
    [
        ({}, [3], True),
        ({"config": {"version_policy": {"latest": {"num_versions": 1}}}}, [3], True),
        ({"config": {"version_policy": {"all": {}}}}, [1, 2, 3], True),
        ({"configPbtxt": "version_policy { latest { num_versions: 2 } }"}, [2, 3], True),
        ({"config": {"version_policy": {"specific": {"versions": [1, 2]}}}}, [1, 2], False),
        ({"version": 1}, [1], False),
    ],
)
def test_undo_serves_the_old_versions_though_the_source_has_grown(model, versions, pinned):
    planned = undo(resource("Ready"), "1", [stored(1, resolved(spec(**model)))])

    assert resolved(planned.spec, available=range(1, 9)).model("m").versions == versions
    assert not {"version", "version_policy"} <= {*(m := planned.spec["models"]["m"]), *m.get("config", {})}
    assert any("m is pinned" in warning for warning in planned.warnings) == pinned


def test_undo_goes_to_the_commit_that_was_served():
    written = spec(version=1, source={"uri": "hf://org/repo@main/m"})
    sources = {"hf://org/repo@main/m": Listing(entries={"1/model.onnx": {"size": 1, "stamp": "a"}}, commit="c0ffee")}
    parsed = InferenceModel.model_validate({"metadata": {"name": "web"}, "spec": written})
    old = resolve(parsed, review(parsed.spec, sources), sources, AgentImage("agent"))
    planned = undo(resource("Ready"), "1", [stored(1, old)])
    assert planned.spec["models"]["m"]["source"] == {"uri": "hf://org/repo@c0ffee/m"}


def test_going_back_to_last_good_makes_no_new_revision():
    good = resolved(spec())
    body = resource("Stalled", attempt=FAILED)
    body["status"]["currentRevision"] = good.id
    assert revision_id(Spec.model_validate(undo(body, None, [stored(1, good)]).spec)) == good.id


@pytest.mark.parametrize(
    ("metadata", "tool"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}, "Argo CD"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "x"}}, "Flux"),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "x"}, "annotations": {"meta.helm.sh/release-name": "x"}}, "Flux"),
        ({"annotations": {"meta.helm.sh/release-name": "x"}}, "Helm"),
        ({"labels": {"app.kubernetes.io/instance": "x"}}, None),
    ],
)
def test_undo_warns_of_whatever_will_put_the_spec_back(metadata, tool):
    warnings = undo(resource("Ready", **metadata)).warnings
    assert [warning.partition(" manages it")[0] for warning in warnings] == ([f"web: {tool}"] if tool else [])

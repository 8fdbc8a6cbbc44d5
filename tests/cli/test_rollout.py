"""`tritonctl rollout history`, `promote`, `retry`, `restart` and `undo`."""

import re

import pytest

from tests.cli.commands import run
from tests.cli.fake_api_server import CONFLICT
from tests.cli.resources import (
    FAILED,
    NEW_PODS,
    ONE,
    READY,
    ROLLING,
    STALLED,
    STORED,
    THREE,
    TWO,
    resolved,
    resource,
    spec,
    stored,
)
from triton_operator.api import names
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.cli.connection import Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.cli.rollout.history import entry_as_json, entry_as_row, parse_history
from triton_operator.cli.rollout.promote_retry import attempt_to_promote, attempt_to_retry
from triton_operator.cli.rollout.refresh import describe_refresh
from triton_operator.cli.rollout.undo import plan_undo
from triton_operator.cli.wait.poll import evaluate
from triton_operator.protocol.contents import Listing
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import review
from triton_operator.revisions.revision import revision_id
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.merge import merge


def undo(body, to_revision=None, bodies=STORED):
    snapshot = Snapshot(body)
    return plan_undo(snapshot, parse_history(snapshot, bodies), to_revision)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (resource("Ready"), "no rollout is under way"),
        (resource(attempt={"phase": "RollingBack"}), "no rollout is under way"),
        (resource("Stalled", attempt=FAILED), "rollout retry web"),
        (resource(attempt={"resolved": False}), "still being prepared"),
        (resource(attempt={"phase": "Rolling"}, wanted=NEW_PODS), "new pods, because the pod template changed"),
        (resource(attempt={"phase": "Rolling", "step": 1}), "past its last step"),
        (resource(attempt={"phase": "Rolling"}, generation=6), "has not seen generation 6"),
        (resource(attempt={"phase": "Rolling"}, written=spec() | {"suspend": True}), "is suspended"),
    ],
)
def test_a_promotion_that_would_do_nothing_is_refused(body, message):
    snapshot = Snapshot(body)
    with pytest.raises(CommandError, match=message):
        attempt_to_promote(snapshot, parse_history(snapshot, [*STORED, stored(4, NEW_PODS)]))


def test_undo_goes_to_a_good_revision_even_if_a_later_return_to_it_was_given_up():
    given_up = stored(4, ONE, "Superseded")
    given_up["metadata"]["annotations"][names.SUCCEEDED_AS] = "1"
    assert undo(READY, bodies=[given_up, stored(2, TWO)]).target.revision == ONE


@pytest.mark.parametrize(
    ("last", "outcome", "note"),
    [
        ("Failed", "Succeeded", "a later attempt failed: it broke"),
        ("Superseded", "Succeeded", "a later attempt was superseded"),
        ("Progressing", "Progressing", "it broke"),
    ],
)
def test_history_keeps_an_earlier_success(last, outcome, note):
    again = stored(4, ONE, last, cause="it broke")
    again["metadata"]["annotations"][names.SUCCEEDED_AS] = "1"
    (entry,) = parse_history(Snapshot(READY), [again])
    assert entry_as_row(entry, TWO.id)[3:] == (outcome, "m:1", note)
    assert (
        entry_as_json(entry, TWO.id).items() >= {"outcome": outcome, "lastOutcome": last, "cause": "it broke"}.items()
    )


def refreshed(body, **state):
    return Snapshot(merge(body, {"status": {"rollout": state}}))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (READY, READY, "nothing has changed in its sources.$"),
        (STALLED, STALLED, "nothing has changed .* rollout retry web"),
        (READY, ROLLING, f"goes to revision {THREE.id}"),
        (STALLED, READY, f"goes to revision {TWO.id}"),
    ],
)
def test_a_refresh_says_what_it_found(before, after, message):
    assert re.search(message, describe_refresh(Snapshot(before), Snapshot(after)))


def test_a_refresh_that_the_operator_will_not_act_on_is_an_error():
    stalled = STALLED["status"]["conditions"]
    taken = merge(STALLED, {"status": {"conditions": [each | {"reason": "NameTaken"} for each in stalled]}})
    with pytest.raises(CommandError, match="cannot be refreshed until this is fixed"):
        describe_refresh(Snapshot(taken), Snapshot(taken))


def test_a_refresh_that_failed_is_an_error():
    with pytest.raises(CommandError, match="it broke"):
        describe_refresh(Snapshot(READY), refreshed(READY, refreshFailure=FAILED["failure"]))


@pytest.mark.parametrize(("state", "ended"), [("Ready", "ready"), ("Stalled", "failed")])
def test_wait_ignores_the_status_from_before_a_refresh(state, ended):
    body = resource(state, annotations={names.REFRESH: "2"})
    assert [evaluate(refreshed(body, refreshed=value), "u1").outcome for value in "12"] == ["waiting", ended]


def test_only_a_failure_can_be_retried_even_while_it_rolls_back():
    going_back = resource("Reconciling", attempt=FAILED | {"phase": "RollingBack"})
    assert attempt_to_retry(Snapshot(going_back)).revision == THREE.id
    for body in (resource("Ready"), resource("Reconciling", attempt={}), resource("Stalled")):
        with pytest.raises(CommandError, match="nothing to retry"):
            attempt_to_retry(Snapshot(body))


def test_history_is_sorted_and_omits_other_owners():
    snapshot = Snapshot(resource("Ready"))
    listed = parse_history(snapshot, [*STORED, stored(9, NEW_PODS, owner="deleted")])
    assert [entry.number for entry in listed] == [1, 2, 3]
    with pytest.raises(CommandError, match="Upgrade tritonctl"):
        parse_history(snapshot, [stored(1, ONE.replace(format=2))])


@pytest.mark.parametrize(
    ("body", "to_revision", "target"),
    [
        (resource("Stalled", attempt=FAILED), None, TWO),
        (resource("Reconciling", attempt={}), None, TWO),
        (resource("Ready"), None, ONE),
        (resource("Ready"), "3", THREE),
        (resource("Ready", generation=6), ONE.id, ONE),
    ],
)
def test_undo_leads_to_its_target(body, to_revision, target):
    assert revision_id(Spec.model_validate(undo(body, to_revision).spec)) == target.id


@pytest.mark.parametrize(
    ("body", "to_revision", "message"),
    [
        (resource("Ready"), None, "no earlier revision that succeeded"),
        (resource("Ready"), "1", "no revision 1. It has: 2, 3"),
        (resource("Ready", generation=6), None, "--to-revision"),
    ],
)
def test_undo_without_a_target_is_refused(body, to_revision, message):
    with pytest.raises(CommandError, match=message):
        undo(body, to_revision, [STORED[0], STORED[2]])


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
    plan = undo(resource("Ready"), "1", [stored(1, resolved(spec(**model)))])

    assert resolved(plan.spec, available=range(1, 9)).model("m").versions == versions
    assert not {"version", "version_policy"} <= {*(m := plan.spec["models"]["m"]), *m.get("config", {})}
    assert any("m is pinned" in warning for warning in plan.warnings) == pinned


@pytest.mark.parametrize(
    ("uri", "commit", "pinned"),
    [
        ("hf://org/repo@main/m", "c0ffee", "hf://org/repo@c0ffee/m"),
        ("oci://r.io/repo:7/m", f"sha256:{'0' * 64}", f"oci://r.io/repo@sha256:{'0' * 64}/m"),
        (as_pushed := f"oci://r.io/repo:7@sha256:{'0' * 64}/m", f"sha256:{'0' * 64}", as_pushed),
    ],
)
def test_undo_goes_to_the_commit_that_was_served(uri, commit, pinned):
    written = spec(version=1, source={"uri": uri})
    sources = {uri: Listing(entries={"1/model.onnx": {"size": 1, "stamp": "a"}}, commit=commit)}
    parsed = InferenceModel.model_validate({"metadata": {"name": "web"}, "spec": written})
    old = resolve(parsed, review(parsed.spec, sources), sources, PodDefaults("agent"))
    plan = undo(resource("Ready"), "1", [stored(1, old)])
    assert plan.spec["models"]["m"]["source"] == {"uri": pinned}


def test_undo_to_the_last_good_revision_makes_no_new_revision():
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
def test_undo_warns_when_a_gitops_tool_manages_the_resource(metadata, tool):
    warnings = undo(resource("Ready", **metadata)).warnings
    assert [warning.partition(" manages it")[0] for warning in warnings] == ([f"web: {tool}"] if tool else [])


@pytest.mark.parametrize(
    ("verb", "state", "key"), [("promote", ROLLING, names.PROMOTE), ("retry", STALLED, names.RETRY)]
)
def test_each_request_sets_a_new_annotation_value(api, verb, state, key):
    api.script = [state]
    run("rollout", verb, "im/web")
    run("rollout", verb, "InferenceModel.triton-operator.dev/web")
    values = {request.body["metadata"]["annotations"][key] for request in api.writes}
    assert [names.names_revision(value, THREE.id) for value in values] == [True, True]


def test_undo_tries_again_after_a_new_status(api):
    api.script = [STALLED, CONFLICT, resource("Stalled", attempt=FAILED, resourceVersion="8"), READY]
    assert "going back to revision 2" in run("rollout", "undo", "web").stdout
    assert [each.body["metadata"]["resourceVersion"] for each in api.writes] == ["7", "8"]
    assert api.writes[-1].body["spec"] == TWO.spec
    assert api.writes[-1].headers["User-Agent"] == "kubectl-triton"


def test_undo_leaves_someone_elses_new_spec_alone(api):
    api.script = [STALLED, CONFLICT, resource("Stalled", attempt=FAILED, generation=6)]
    assert "changed while this command ran" in run("rollout", "undo", "web", "--to-revision=1", exit_code=1).stderr
    assert len(api.writes) == 1


def test_a_restart_changes_only_an_annotation_of_the_pods(api):
    run("rollout", "restart", "web")
    (write,) = api.writes
    assert list(write.body["spec"]["server"]["podTemplate"]["metadata"]["annotations"]) == [names.RESTARTED_AT]
    restarted = resolved(merge(READY["spec"], write.body["spec"]), last_good=TWO)
    assert (restarted.ignoring_restarts, restarted.template == TWO.template) == (TWO.ignoring_restarts, False)

    # An undo goes back past the restart, and keeps the new pods.
    ids = {"currentRevision": restarted.id, "updateRevision": restarted.id}
    plan = undo(merge(READY, {"spec": restarted.spec, "status": ids}), bodies=[*STORED, stored(4, restarted)])
    assert (plan.target.revision, resolved(plan.spec, last_good=restarted).template) == (ONE, restarted.template)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (ROLLING, "not rolled out"),
        (STALLED, "rollout undo web"),
        (resource("Ready", written=TWO.spec | {"suspend": True}), "is suspended"),
    ],
)
def test_a_restart_that_would_roll_out_something_else_or_nothing_is_refused(api, body, message):
    api.script = [body]
    assert (message in run("rollout", "restart", "web", exit_code=1).stderr, api.writes) == (True, [])

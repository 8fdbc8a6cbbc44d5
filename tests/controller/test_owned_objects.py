"""The objects that a resource owns are written in order, only when they must be, and never over someone else's."""

import pytest

from tests.fakes.patches import merge_patch
from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api import names
from triton_operator.controller.owned import covers
from triton_operator.kube import kinds

OWNED = {
    kinds.SECRET: "web-control",
    kinds.SERVICE: "web",
    kinds.DISRUPTION_BUDGET: "web",
    kinds.CONFIG_MAP: "web-config",
    kinds.DEPLOYMENT: "web",
}


def kind_name(kind):
    return getattr(kind, "name", None)


def content(body):
    return body.get("spec"), body.get("data"), body["metadata"]["labels"]


def test_a_new_resource_gets_its_deployment_after_all_that_the_pods_need(env):
    web = env.create()
    env.run_until(lambda: web.pods)
    written = [write.kind for write in env.writes]
    assert {kind.name for kind in OWNED} <= set(written)
    assert written.index("Secret") < written.index("ControllerRevision") < written.index("ConfigMap")
    assert written.index("ConfigMap") < written.index("Deployment") < written.index("InferenceModel")
    assert all(len(web.owned(kind)) == 1 for kind in OWNED)


def test_a_rollout_is_saved_before_a_pod_is_given_the_candidate(env):
    web = env.serve(replicas=1)
    env.writes.clear()
    web.release("works 1")
    env.run_until(lambda: web.is_loading)
    written = list(dict.fromkeys(write.kind for write in env.writes if write.kind != "Event"))
    assert written == ["ControllerRevision", "ConfigMap", "InferenceModel", "Pod", "Agent", "Triton"]


@pytest.mark.parametrize("code", ["works 1", "fails 1"])
def test_a_rollout_ends_the_same_way_if_the_operator_is_killed_after_every_write(env, code):
    web = env.serve(Model(checked=True), replicas=1)
    pods = web.pods
    web.release(code)
    for writes in [1] * 8 + [2] * 4:
        env.operator.kill_after(writes)
        env.run_until(lambda: not env.operator.will_be_killed, 10, must=False)
    assert web.settle() == ("Serving" if code == "works 1" else "LoadFailed")
    assert web.pods == pods


@pytest.mark.parametrize("state", ["serving", "stalled", "paused"])
def test_nothing_is_written_while_nothing_changes(env, state):
    web = env.serve(rollout=PAUSE)
    if state != "serving":
        web.release("fails 1" if state == "stalled" else "works 1")
        web.settle()
    env.writes.clear()
    env.run(10 if state == "paused" else 200)
    assert env.writes == []


def test_a_suspended_resource_is_not_changed_or_repaired(env):
    web = env.serve(replicas=1)
    web.update(suspend=True, image=IMAGES[1], replicas=2)
    env.api.delete(kinds.SERVICE, "web")
    env.writes.clear()
    assert web.settle() == "Suspended"
    assert {write.kind for write in env.writes} == {"InferenceModel", "Event"}
    web.update(suspend=False)
    assert web.settle() == "Serving"


def test_an_operator_with_a_new_image_replaces_no_pod(env):
    web = env.serve(replicas=1)
    pods = web.pods
    env.operator.agent_image = "agent:2"
    env.operator.restart()
    web.release("works 1")
    assert (web.settle(), web.pods) == ("Serving", pods)
    web.update(image=IMAGES[1])
    web.settle()
    assert web.pods[0].body["spec"]["initContainers"][0]["image"] == "agent:2"


@pytest.mark.parametrize("kind", OWNED, ids=kind_name)
def test_a_deleted_object_is_restored(env, kind):
    web = env.serve(replicas=1)
    (before,) = web.owned(kind)
    env.api.delete(kind, OWNED[kind])
    env.run(30)  # The operator cannot watch its Secret, and learns of the loss from the agents.
    assert web.settle() == "Serving"
    assert [content(body) for body in web.owned(kind)] == [content(before)]
    if kind is not kinds.SECRET:
        (event,) = [each for each in web.events if each["reason"] == "Mended"]
        assert f"{kind.name} {OWNED[kind]}" in event["message"]


EDITS = {
    "selector": (kinds.SERVICE, {"spec": {"selector": {"app": "other"}}}),
    "added port": (kinds.SERVICE, [{"op": "add", "path": "/spec/ports/-", "value": {"name": "more", "port": 80}}]),
    "manifest": (kinds.CONFIG_MAP, {"data": {"manifest.json": "junk"}}),
    "replicas": (kinds.DEPLOYMENT, {"spec": {"replicas": 2, "paused": True}}),
    "added variable": (
        kinds.DEPLOYMENT,
        [{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "FOO", "value": "1"}}],
    ),
    "removed label": (kinds.DISRUPTION_BUDGET, {"metadata": {"labels": {names.NAME: None}}}),
}


@pytest.mark.parametrize(("kind", "patch"), EDITS.values(), ids=EDITS)
def test_an_edit_is_undone(env, kind, patch):
    web = env.serve(replicas=1)
    (before,), pods = web.owned(kind), web.pods
    env.api.patch(kind, OWNED[kind], patch)
    assert web.settle() == "Serving"
    assert ([content(body) for body in web.owned(kind)], web.pods) == ([content(before)], pods)


def test_an_annotation_of_another_controller_stays_and_a_removed_one_of_the_spec_goes(env):
    web = env.serve(replicas=1, patch={"service": {"annotations": {"ours": "1"}}})
    env.api.patch(kinds.SERVICE, "web", {"metadata": {"annotations": {"theirs": "1"}}})
    env.writes.clear()
    web.settle()
    assert env.writes == []
    web.update(patch={})
    web.settle()
    assert {"ours", "theirs"} & env.api.get(kinds.SERVICE, "web")["metadata"]["annotations"].keys() == {"theirs"}


def test_a_deleted_seed_is_restored_and_replaces_no_pod(env):
    web = env.serve(replicas=1)
    seed, pods = env.api.get(kinds.SECRET, names.SEED), web.pods
    env.api.delete(kinds.SECRET, names.SEED)
    assert (web.settle(), web.pods) == ("Serving", pods)
    assert env.api.get(kinds.SECRET, names.SEED)["data"] == seed["data"]


@pytest.mark.parametrize(("kind", "name"), [*OWNED.items(), (kinds.SECRET, names.SEED)], ids=kind_name)
def test_an_object_of_someone_else_with_the_same_name_is_left_alone(env, kind, name):
    theirs = env.api.create(kind, {"metadata": {"name": name}, "type": "Opaque", "spec": {}})
    web = env.create(replicas=0)
    env.run(12)
    assert (web.reason, web.conditions) == ("NameTaken", {"Stalled"})
    assert f"{kind.name} {name}" in web.message
    assert env.api.get(kind, name) == theirs
    assert not any(web.owned(each) for each in OWNED)
    env.api.delete(kind, name)
    env.run(40)
    assert web.reason == "ScaledToZero"


def test_an_object_that_someone_else_has_adopted_stops_all_work(env):
    web = env.serve(replicas=1)
    theirs = {"ownerReferences": [{"kind": "Other", "name": "other", "uid": "other"}]}
    env.api.update(kinds.SERVICE, merge_patch(web.owned(kinds.SERVICE)[0], {"metadata": theirs}))
    env.writes.clear()
    web.release("works 1")
    assert (web.settle(), web.conditions) == ("NameTaken", {"Stalled", "Available"})
    assert (web.status.endpoints, web.attempt) == (None, None)
    assert {write.kind for write in env.writes} == {"InferenceModel", "Event"}


@pytest.mark.parametrize(
    ("live", "wanted", "covered"),
    [
        ({"a": 1, "default": 2}, {"a": 1}, True),
        ({}, {"paused": False, "emptyDir": {}, "env": []}, True),
        ({"paused": True}, {"paused": False}, False),
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/gpu": 1}, True),
        ({"replicas": 1}, {"replicas": 0}, False),
        ({"ports": [{"port": 1, "protocol": "TCP"}, {"port": 2}]}, {"ports": [{"port": 1}]}, False),
        ({"ports": [{"port": 1, "protocol": "TCP"}]}, {"ports": [{"port": 1}]}, True),
        ({"ports": [{"port": 2}]}, {"ports": [{"port": 1}]}, False),
        ({"args": ["a", "b"]}, {"args": ["a"]}, False),
        ({"selector": {"a": "1", "b": "2"}}, {"selector": {"a": "1"}}, False),
    ],
)
def test_an_object_is_current_if_it_has_every_wanted_field(live, wanted, covered):
    assert covers(live, wanted) == covered

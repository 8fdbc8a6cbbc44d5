"""Restoring a backup that has no uids, owner references or status, one object at a time."""

from dataclasses import replace
from random import Random
from unittest.mock import Mock

import pytest

from tests.fakes.backup import as_in_a_backup
from tests.fakes.patches import merge_patch
from tests.fakes.specs import PAUSE, Model
from triton_operator.api import names
from triton_operator.kube import kinds

pytestmark = pytest.mark.slow

OWNED = (kinds.CONFIG_MAP, kinds.CONTROLLER_REVISION, kinds.DEPLOYMENT, kinds.DISRUPTION_BUDGET, kinds.SERVICE)
RESOURCE = kinds.INFERENCE_MODEL


def serve_third_revision(env, **fields):
    web = env.serve(Model(inline=None), **fields)
    for code in ("works 1", "works 2"):
        web.release(code)
        assert web.settle() == "Serving"
    return web


def back_up_and_delete(env, web):
    """The invariants follow one resource through its life, so they end here."""
    backup = [(kind, as_in_a_backup(body)) for kind in (kinds.SECRET, *OWNED, RESOURCE) for body in env.api.list(kind)]
    web.delete()
    env.api.delete(kinds.SECRET, names.SEED)
    web.invariants = Mock()
    env.run(10)
    assert web.all_pods == []
    return backup


def restore(env, web, backup, pause, labels=None):
    """Returns the code that was served meanwhile. Like Velero, it skips an object that exists."""
    served = set()

    def watch():
        served.update(pod.triton.code_of("a") for pod in web.pods if pod.ready and pod.triton)

    for kind, body in backup:
        if env.api.get(kind, body["metadata"]["name"]) is None:
            created = env.api.create(kind, merge_patch(body, {"metadata": {"labels": labels or {}}}))
            if kind is RESOURCE:
                web.uid = created["metadata"]["uid"]
                web.uids.add(web.uid)
        env.run_until(watch, pause, must=False)
    env.resources.append(web)
    env.run_until(lambda: watch() or ("StatusRecovered" in web.event_reasons and not web.is_progressing))
    web.settle()
    return served - {None}


STATES = {
    "serving": lambda web: None,
    "failed to load": lambda web: web.release("fails 3"),
    "failed its analysis": lambda web: (
        web.update(rollout={"steps": [{"pods": 1, "hold": "5s"}], "analysis": {"minRequests": 10}}),
        web.release("raises 3"),
    ),
    "invalid": lambda web: web.update_model(config={"max_batch_size": -1}),
    "no such version": lambda web: web.update_model(version=9, inline=None),
    "no such image": lambda web: web.update(image="missing"),
    "paused": lambda web: (web.update(rollout=PAUSE), web.release("works 3")),
}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("seed", range(8))
def test_a_restored_resource_is_as_it_was_in_any_order(env, state, seed):
    web = serve_third_revision(env)
    web.traffic = 100
    STATES[state](web)
    before = web.settle(), web.status.current_revision, len(web.pods_serving("works 2"))
    backup, random = back_up_and_delete(env, web), Random(f"{state}{seed}")
    random.shuffle(backup)

    served = restore(env, web, backup, random.choice([0, 0.05]), {names.RESTORE_NAME: "r"} if seed % 2 else None)
    assert (web.reason, web.status.current_revision, len(web.pods_serving("works 2"))) == before
    assert served <= {"works 2", "works 3" if state == "paused" else ""}
    assert [
        body["metadata"]["name"] for kind in OWNED for body in env.api.list(kind) if body not in web.owned(kind)
    ] == []

    web.update(replace(web.spec, image="triton:1", rollout={}, models={"a": Model(7, "works 7")}))
    assert (web.settle(), len(web.pods_serving("works 7"))) == ("Serving", 2)


@pytest.mark.parametrize("has_label", [True, False])
def test_revisions_that_come_long_after_a_stalled_resource_are_served(env, has_label):
    web = serve_third_revision(env)
    web.release("fails 3")
    before = web.settle(), web.status.current_revision
    backup = sorted(
        back_up_and_delete(env, web), key=lambda each: (each[0] is not RESOURCE, each[1].get("revision", 0))
    )
    restore(env, web, backup, 20, {names.RESTORE_NAME: "r"} if has_label else None)
    assert (web.reason, web.status.current_revision, len(web.pods_serving("works 2"))) == (*before, 2)


def test_veleros_label_keeps_a_candidate_that_had_failed_from_being_served_before_the_revisions_come(env):
    web = serve_third_revision(env)
    web.traffic = 100
    STATES["failed its analysis"](web)
    reason = web.settle()
    backup = back_up_and_delete(env, web)[::-1]
    assert "raises 3" not in restore(env, web, backup, 4, {names.RESTORE_NAME: "r"})
    assert (web.reason, len(web.pods_serving("works 2"))) == (reason, 2)


def test_a_paused_rollout_stays_paused_however_late_the_nodes_come(env):
    web = serve_third_revision(env)
    STATES["paused"](web)
    web.settle()
    backup = back_up_and_delete(env, web)
    env.deployments.set_gpus(0)
    restore(env, web, backup, 0)
    assert (web.reason, "Stalled" in web.conditions, "as soon as a pod" in web.message) == ("NoSpareGpu", True, True)
    env.deployments.set_gpus(2)
    assert (web.settle(), len(web.pods_serving("works 2"))) == ("AwaitingPromotion", 1)


def test_a_paused_return_is_not_taken_for_the_last_good_revision_because_it_comes_first(env):
    web = env.serve()
    first = web.spec
    web.release("works 1")
    web.settle()
    web.update(first, rollout=PAUSE)
    before = web.settle(), web.status.current_revision
    backup = sorted(
        back_up_and_delete(env, web), key=lambda each: (each[0] is not RESOURCE, -each[1].get("revision", 0))
    )
    restore(env, web, backup, 0.05, {names.RESTORE_NAME: "r"})
    assert (web.reason, web.status.current_revision) == before


def test_a_resource_that_is_restored_alone_starts_after_a_minute(env):
    web = env.create(replicas=1)
    env.api.patch(RESOURCE, "web", {"metadata": {"labels": {names.RESTORE_NAME: "r"}}})
    env.run(50)
    assert (web.reason, {write.kind for write in env.writes}) == ("Restoring", {"InferenceModel"})
    assert web.settle() == "Serving"


def test_pods_that_started_before_the_operator_are_kept_and_controlled(env):
    web = serve_third_revision(env)
    env.deployments.set_gpus(2)
    backup, uid = back_up_and_delete(env, web), web.uid
    for kind, body in backup[:-1]:
        env.api.create(kind, body)
    env.run(10)
    pods = web.pods
    assert web.pods_serving("works 2") == pods != []
    restore(env, web, backup, 0)
    env.operator.restart()
    web.release("works 3")
    assert (web.settle(), web.pods_serving("works 3"), web.status.original_uid) == ("Serving", pods, uid)


def test_revisions_that_come_after_a_success_do_not_outrank_it(env):
    web = serve_third_revision(env)
    *owned, resource = back_up_and_delete(env, web)
    web.uid = env.api.create(*resource)["metadata"]["uid"]
    web.uids.add(web.uid)
    env.resources.append(web)
    good = web.settle(), web.status.current_revision
    for kind, body in owned:
        if env.api.get(kind, body["metadata"]["name"]) is None:
            env.api.create(kind, body)
    web.settle()
    web.lose_status()
    assert (web.settle(), web.status.current_revision) == good


@pytest.mark.parametrize(
    "change",
    [
        {"annotations": {names.APPLIED: None}},
        {"labels": {names.NAME: "other"}},
        {"labels": {names.MANAGED_BY: "Helm"}},
        {"ownerReferences": [{"kind": "Other", "name": "other", "uid": "other"}]},
    ],
    ids=["not applied", "another name", "another manager", "another owner"],
)
@pytest.mark.parametrize("kind", [kinds.SERVICE, kinds.DEPLOYMENT, kinds.CONFIG_MAP], ids=lambda kind: kind.name)
def test_an_object_that_only_looks_like_the_resources_own_is_left_alone(env, kind, change):
    backup = dict(back_up_and_delete(env, scaled_to_zero(env)))
    theirs = env.api.create(kind, merge_patch(backup[kind], {"metadata": change}))
    web = env.create(replicas=0)
    assert (web.settle(), env.api.get(kind, theirs["metadata"]["name"])) == ("NameTaken", theirs)


def scaled_to_zero(env):
    web = env.create(replicas=0)
    assert web.settle() == "ScaledToZero"
    return web


def test_what_a_deletion_has_orphaned_is_not_taken_back(env):
    web = scaled_to_zero(env)
    env.resources.remove(web)
    env.api.watchers, watchers = [], env.api.watchers  # The operator's watch of the resource is late.
    env.api.patch(RESOURCE, "web", {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
    env.api.watchers = watchers
    orphan = env.api.patch(kinds.SERVICE, "web", {"metadata": {"ownerReferences": None}})
    env.run(40)
    assert env.api.get(kinds.SERVICE, "web") == orphan


@pytest.mark.parametrize("is_recreated", [True, False])
def test_a_deleted_seed_comes_back_only_while_a_resource_uses_it(env, is_recreated):
    web = scaled_to_zero(env)
    seed = env.api.get(kinds.SECRET, names.SEED)["data"]
    if is_recreated:
        web.delete()
    env.api.delete(kinds.SECRET, names.SEED)
    env.create(replicas=0, name="another").settle()
    assert (env.api.get(kinds.SECRET, names.SEED)["data"] != seed) == is_recreated

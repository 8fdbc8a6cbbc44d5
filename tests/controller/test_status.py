"""The status in each situation, as Flux, Helm, Argo CD and `kubectl get` read it."""

import pytest

from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api.status import ModelStatus

SITUATIONS = {
    "serving": (None, {}, "Serving", {"Ready", "Available"}),
    "no pods by choice": (None, {"replicas": 0}, "ScaledToZero", {"Ready"}),
    "no pods, and a new spec": ("fails 1", {"replicas": 0}, "ScaledToZero", {"Ready"}),
    "a pod short": (None, {"replicas": 4}, "NoSpareGpu", {"Reconciling", "Available"}),
    "paused": ("works 1", {"rollout": PAUSE}, "AwaitingPromotion", {"Reconciling", "Paused", "Available"}),
    "rolled back": ("fails 1", {}, "LoadFailed", {"Stalled", "Available"}),
    "invalid": ("works 1", {"rollout": {"loadTimeout": "0s"}}, "InvalidSpec", {"Stalled", "Available"}),
    "invalid, and no new revision": (None, {"rollout": {"loadTimeout": "0s"}}, "InvalidSpec", {"Stalled", "Available"}),
    "suspended": (None, {"suspend": True}, "Serving", {"Ready", "Suspended", "Available"}),
    "suspended, and a new spec": ("works 1", {"suspend": True}, "Suspended", {"Suspended", "Available"}),
}


@pytest.mark.parametrize(("code", "changes", "reason", "conditions"), SITUATIONS.values(), ids=SITUATIONS)
def test_conditions(env, code, changes, reason, conditions):
    env.deployments.set_gpus(3)
    web = env.serve()
    if code:
        web.release(code)
    web.update(**changes)
    assert (web.settle(), web.conditions) == (reason, conditions)


@pytest.mark.parametrize(
    ("model", "changes", "expected"),
    [
        (Model(2, None, checked=True), {}, ["Resolving", "Trying", "RollingOut", "Checking", "Serving"]),
        (Model(3, None), {}, ["Resolving", "RollingOut", "RollingBack", "LoadFailed"]),
        (Model(1, None), {"image": IMAGES[1], "rollout": {"drain": "9s"}}, ["Resolving", "RollingOut", "Serving"]),
    ],
)
def test_the_reason_follows_the_rollout(env, model, changes, expected):
    web, seen = env.serve(Model(1, None)), {}
    env.operator.write_listeners.append(lambda write: write.verb == "status" and seen.setdefault(web.reason))
    web.update(models={"a": model}, **changes)
    web.settle()
    assert [reason for reason in seen if reason not in ("WaitingForPods", "Draining")] == expected


def test_ready_waits_until_old_pods_have_drained(env):
    web = env.serve(replicas=1, rollout={"drain": "5s"})
    (old,) = web.pods
    web.update(image=IMAGES[1])
    env.run_until(lambda: old.is_terminating)
    env.run(3)
    assert (web.reason, web.status.replicas) == ("Draining", 1)
    env.run(3)
    assert (web.reason, web.status.replicas) == ("Serving", 1)


def test_ready_waits_until_a_restarted_pod_would_load_the_new_revision(env):
    web = env.serve(replicas=1)
    web.release("works 1")
    env.run_until(lambda: web.is_loading)
    web.pods[0].hold_volume(5)
    env.run(3)
    assert (web.status.current_revision, web.reason) == (web.status.update_revision, "WaitingForPods")
    assert web.settle() == "Serving"


def test_models_lists_what_the_pods_serve_and_not_what_the_spec_asks_for(env):
    web = env.serve(Model(instances=2), ensemble="floating", rollout=PAUSE)
    web.release("works 1", instances=3)
    web.settle()
    assert web.status.models == {
        "a": ModelStatus(versions=[1, 2], instances=2),
        "chain": ModelStatus(versions=[1], instances=0),
    }
    assert web.body["status"]["summary"] == {"models": "a:1,2 chain:1", "pods": "2/2"}


def test_a_stall_names_the_last_good_revision_and_the_command_to_retry(env):
    web = env.serve()
    web.release("fails 1")
    web.settle()
    assert web.status.current_revision in web.message
    assert "tritonctl rollout retry web" in web.message


def test_a_stall_of_the_first_revision_says_that_there_is_no_earlier_one(env):
    web = env.create(Model(inline="fails 1"))
    web.settle()
    assert "no earlier revision" in web.message
    assert web.conditions == {"Stalled"}


def test_a_transition_time_changes_only_with_its_condition(env):
    web = env.serve()
    before = web.status
    web.release("works 1")
    web.settle()
    changed = {
        each.type: each.last_transition_time != before.condition(each.type).last_transition_time
        for each in web.status.conditions
    }
    assert changed == {"Ready": True, "Available": False}

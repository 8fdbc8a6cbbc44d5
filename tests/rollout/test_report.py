"""The status in each situation, as Flux, Helm, Argo CD and `kubectl get` read it."""

from dataclasses import replace

import pytest

from tests.rollout.fake_cluster import FakeCluster
from tests.rollout.scenes import PAUSE, message, release, serving
from tests.rollout.wishes import IMAGES, Model, Wish
from triton_operator.api.resource import Metadata
from triton_operator.api.status import Failure, ModelStatus
from triton_operator.rollout.decide import decide
from triton_operator.rollout.report import LONGEST_MESSAGE, unreadable

FAILURE = Failure(reason="NameTaken", message="x" * 9000)


def true_conditions(status):
    return {condition.type for condition in status.conditions if condition.status == "True"}


SITUATIONS = {
    "serving": (None, {}, "Serving", {"Ready", "Available"}),
    "no pods by choice": (None, {"replicas": 0}, "ScaledToZero", {"Ready"}),
    "no pods, and a new spec": ("fails 1", {"replicas": 0}, "ScaledToZero", {"Ready"}),
    "a pod short": (None, {"replicas": 4}, "NoSpareGpu", {"Reconciling", "Available"}),
    "paused": ("works 1", {"rollout": PAUSE}, "AwaitingPromotion", {"Reconciling", "Paused", "Available"}),
    "rolled back": ("fails 1", {}, "LoadFailed", {"Stalled", "Available"}),
    "invalid": ("works 1", {"rollout": {"loadTimeout": "0s"}}, "InvalidSpec", {"Stalled", "Available"}),
    "suspended": (None, {"suspend": True}, "Serving", {"Ready", "Suspended", "Available"}),
    "suspended, and a new spec": ("works 1", {"suspend": True}, "Suspended", {"Suspended", "Available"}),
}


@pytest.mark.parametrize(("code", "changes", "reason", "conditions"), SITUATIONS.values(), ids=SITUATIONS)
def test_conditions(code, changes, reason, conditions):
    cluster = serving(gpus=3)
    if code:
        release(cluster, code)
    cluster.ask(**changes)
    assert (cluster.settle(), true_conditions(cluster.status)) == (reason, conditions)


@pytest.mark.parametrize(
    ("model", "changes", "expected"),
    [
        (Model(2, None, checked=True), {}, ["Resolving", "Trying", "RollingOut", "Checking", "Serving"]),
        (Model(3, None), {}, ["Resolving", "RollingOut", "RollingBack", "LoadFailed"]),
        (Model(1, None), {"image": IMAGES[1], "rollout": {"drain": "9s"}}, ["Resolving", "RollingOut", "Serving"]),
    ],
)
def test_the_reason_follows_the_rollout(model, changes, expected):
    cluster, seen = serving(Model(1, None)), {}
    cluster.ask(models={"a": model}, **changes)
    for _ in range(60):
        cluster.tick()
        seen[cluster.reason] = None
    assert [reason for reason in seen if reason not in ("WaitingForPods", "Draining")] == expected


def test_ready_waits_until_old_pods_have_drained():
    cluster = serving(replicas=1)
    world = cluster.observe()
    for ago, reason in ((1, "Draining"), (3, "Serving")):
        old = replace(world.pods[0], name="old", template="old", leaving_since=world.now - ago)
        status = decide(replace(world, all_pods=(*world.all_pods, old))).status
        assert (status.condition("Ready").reason, status.replicas) == (reason, 1)


def test_ready_waits_until_a_restart_would_come_up_on_the_revision():
    world = serving(replicas=1).observe()
    behind = replace(world.pods[0], page=world.pods[0].page.replace(manifest="earlier"))
    assert decide(replace(world, all_pods=(behind,))).status.condition("Ready").reason == "WaitingForPods"


def test_models_are_what_the_pods_serve_and_not_what_is_asked():
    cluster = serving(Model(instances=2), ensemble="floating", rollout=PAUSE)
    release(cluster, "works 1", instances=3)
    cluster.settle()
    assert cluster.status.models == {
        "a": ModelStatus(versions=[1, 2], instances=2),
        "chain": ModelStatus(versions=[1], instances=0),
    }
    assert cluster.status.summary.dump() == {"models": "a:1,2 chain:1", "pods": "2/2"}


def test_a_stall_names_last_good_and_the_way_on():
    cluster = serving()
    release(cluster, "fails 1")
    cluster.settle()
    assert f"Last good is revision {cluster.status.current_revision}" in message(cluster)
    assert "tritonctl rollout retry web" in message(cluster)

    first = FakeCluster(Wish({"a": Model(inline="fails 1")}))
    first.settle()
    assert "There is no earlier revision" in message(first)
    assert true_conditions(first.status) == {"Stalled"}


def test_a_transition_time_moves_only_with_its_condition():
    cluster = serving()
    before = cluster.status
    release(cluster, "works 1")
    cluster.settle()
    moved = {
        each.type: each.last_transition_time != before.condition(each.type).last_transition_time
        for each in cluster.status.conditions
    }
    assert moved == {"Ready": True, "Available": False}


def test_an_obstacle_stalls_and_stops_all_work():
    cluster = serving()
    release(cluster, "works 1")
    plan = decide(replace(cluster.observe(), obstacle=FAILURE))
    assert true_conditions(plan.status) == {"Stalled", "Available"}
    assert (plan.actions, plan.status.endpoints, plan.status.rollout.attempt) == ([], None, None)
    assert len(plan.status.condition("Stalled").message) == LONGEST_MESSAGE


def test_a_defect_stalls_but_stops_nothing():
    cluster = serving()
    release(cluster, "works 1")
    plan = decide(replace(cluster.observe(), defect=FAILURE))
    assert true_conditions(plan.status) == {"Stalled", "Available"}
    assert plan.actions == decide(cluster.observe()).actions != []


def test_a_fault_in_the_rollout_settings_is_reported_before_the_next_change():
    cluster = serving()
    cluster.ask(rollout={"loadTimeout": "0s"})
    assert decide(cluster.observe()).status.condition("Stalled").reason == "InvalidSpec"


def test_a_template_that_the_api_server_refuses_is_taken_back():
    cluster = serving()
    good = cluster.pods[0].template
    cluster.ask(image=IMAGES[1])
    refused = decide(cluster.observe())
    plan = decide(replace(refused.world, rejection=Failure(reason="Rejected", message="no")))
    assert refused.deployment.template != good == plan.deployment.template
    assert (plan.status.is_true("Stalled"), plan.status.condition("Ready").reason) == (True, "Rejected")


def test_an_unreadable_resource_is_stalled_and_keeps_its_record():
    old = serving().status
    status = unreadable(Metadata(name="web", generation=7), old, FAILURE, 0.0)
    assert (true_conditions(status), status.observed_generation) == ({"Stalled", "Available"}, 7)
    assert status.current_revision == old.current_revision

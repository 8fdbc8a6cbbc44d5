"""The resource's own Service, and a user's Service that is adopted and given back."""

import pytest

from tests.fakes.patches import merge_patch
from tests.fakes.specs import PAUSE, Model
from triton_operator.api import names
from triton_operator.kube.kinds import DEPLOYMENT, POD, SERVICE

ADOPT = {"service": {"name": "triton", "adopt": True}}
OLD, OURS = {"app": "triton"}, {names.NAME: "web"}
PORTS = [{"name": "web", "port": 80, "targetPort": "rest", "nodePort": 30080}, {"port": 8001, "targetPort": 8001}]


def start_old_pod(env, *, ready=True):
    container = {"name": "server", "ports": [{"name": "rest", "containerPort": 8000}]}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    env.api.create(
        POD, {"metadata": {"name": "old", "labels": OLD}, "spec": {"containers": [container]}, "status": status}
    )


def create_service(env, name="triton", metadata=None, **spec):
    spec = {"type": "NodePort", "selector": OLD, "ports": PORTS} | spec
    own = {"name": name, "labels": {names.MANAGED_BY: "Helm"}, "annotations": {"team": "vision"}}
    return env.api.create(SERVICE, {"metadata": own | (metadata or {}), "spec": spec})


@pytest.fixture
def original(env):
    start_old_pod(env)
    return create_service(env)


def service(env, name="triton"):
    return env.api.get(SERVICE, name)


def selector(env):
    return service(env)["spec"]["selector"]


def service_names(env):
    return sorted(each["metadata"]["name"] for each in env.api.list(SERVICE))


def content(body):
    return body["spec"], *map(body["metadata"].get, ("uid", "labels", "annotations", "ownerReferences"))


def test_the_own_service_has_what_the_spec_says(env):
    ranges = ["10.0.0.0/8"]
    web = env.serve(
        patch={"service": {"type": "LoadBalancer", "labels": {"a": "b"}, "loadBalancerSourceRanges": ranges}}
    )
    (own,) = web.owned(SERVICE)
    assert (own["metadata"]["labels"]["a"], own["spec"]["loadBalancerSourceRanges"]) == ("b", ranges)
    assert [port["appProtocol"] for port in own["spec"]["ports"]] == ["http", "kubernetes.io/h2c", "http"]

    web.update(patch={})
    web.settle()
    (own,) = web.owned(SERVICE)
    assert ("a" in own["metadata"]["labels"], "loadBalancerSourceRanges" in own["spec"]) == (False, False)


def test_a_renamed_service_is_deleted_only_once_the_new_one_exists(env):
    web = env.serve()
    copy = service(env, "web")
    env.api.create(SERVICE, copy | {"metadata": copy["metadata"] | {"name": "copy"}})
    fault = env.api.fail(SERVICE, when=lambda call: call.name == "other")
    web.update(patch={"service": {"name": "other"}})
    assert (web.settle(), service_names(env)) == ("Rejected", ["copy", "web"])
    assert web.status.endpoints.http == "web.default.svc:8000"

    fault.remove()
    env.run(60)
    assert (web.settle(), service_names(env)) == ("Serving", ["copy", "other"])
    assert web.status.endpoints.http == "other.default.svc:8000"


def test_a_service_is_adopted_when_all_pods_are_ready_and_keeps_its_address_and_ports(env, original):
    web = env.create(replicas=3, patch=ADOPT)
    env.run_until(lambda: selector(env) != OLD)
    assert [pod.ready for pod in web.pods] == [True] * 3
    assert "Ready" not in web.conditions

    assert (web.settle(), service_names(env)) == ("Serving", ["triton"])
    ports = [original["spec"]["ports"][0] | {"targetPort": "http"}, original["spec"]["ports"][1]]
    assert service(env)["spec"] == original["spec"] | {"selector": OURS, "ports": ports}
    assert web.status.endpoints.dump() == {"http": "triton.default.svc:80", "grpc": "triton.default.svc:8001"}
    assert web.event_reasons.count("ServiceAdopted") == 1

    env.writes.clear()
    env.operator.restart()
    env.run(100)
    assert [write for write in env.writes if write.kind != "Secret"] == []


@pytest.mark.parametrize("fields", [{"model": Model(inline="fails 1")}, {"replicas": 0}, {"suspend": True}])
def test_a_service_is_not_adopted_for_pods_that_do_not_serve(env, original, fields):
    env.create(patch=ADOPT, **fields).settle()
    assert service(env) == original


@pytest.mark.parametrize("fields", [{"name": "triton"}, {"patch": {"service": {"name": "triton"}}}])
def test_nothing_is_taken_over_without_adopt(env, original, fields):
    web = env.create(**fields)
    assert (web.settle(), service(env)) == ("NameTaken", original)
    assert "service.adopt" in web.message


@pytest.mark.parametrize("patch", [{}, ADOPT])
def test_another_resources_service_is_not_adopted(env, original, patch):
    name = env.serve(patch=patch).status.service_name
    before = service(env, name)
    other = env.create(name="other", patch={"service": {"name": name, "adopt": True}})
    assert (other.settle(), service(env, name)) == ("NameTaken", before)
    assert "the Service of InferenceModel web" in other.message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"selector": {}}, "no selector"),
        ({"ports": [*PORTS, {"port": 9000, "targetPort": 9000}]}, "port 9000"),
        ({"metadata": {"ownerReferences": [{"kind": "App", "name": "x", "uid": "x", "controller": True}]}}, "App x"),
    ],
)
def test_a_service_that_would_not_work_is_left_alone_while_the_pods_start(env, fields, cause):
    start_old_pod(env)
    before, web = create_service(env, **fields), env.create(patch=ADOPT)
    assert (web.settle(), service(env), web.status.ready_replicas) == ("CannotAdopt", before, 2)
    assert cause in web.message

    env.api.delete(SERVICE, "triton")
    create_service(env)
    env.run(60)
    assert (web.settle(), selector(env)) == ("Serving", OURS)


def test_with_nothing_to_adopt_the_resource_gets_a_service_of_its_own(env):
    web = env.serve(patch=ADOPT)
    assert [each["metadata"]["name"] for each in web.owned(SERVICE)] == ["triton"]
    assert "no Service triton to adopt" in web.message


@pytest.mark.parametrize("killed_after", range(1, 7))
def test_adopting_and_giving_back_restores_everything_though_the_operator_is_killed(env, original, killed_after):
    web = env.serve(replicas=1)
    changes = {"sessionAffinity": "ClientIP", "labels": {"a": "b"}, "annotations": {"team": "platform"}}
    env.operator.kill_after(killed_after)
    web.update(patch={"service": ADOPT["service"] | changes})
    assert (web.settle(), service_names(env), selector(env)) == ("Serving", ["triton"], OURS)
    assert (service(env)["spec"]["sessionAffinity"], service(env)["metadata"]["labels"]["a"]) == ("ClientIP", "b")

    env.operator.kill_after(killed_after)
    web.update(patch={})
    assert (web.settle(), service_names(env)) == ("Serving", ["triton", "web"])
    assert content(service(env)) == content(original)


def test_a_setting_that_is_removed_from_the_spec_gets_its_earlier_value(env, original):
    web = env.serve(patch={"service": ADOPT["service"] | {"annotations": {"team": "platform", "new": "1"}}})
    web.update(patch=ADOPT)
    web.settle()
    annotations = service(env)["metadata"]["annotations"]
    assert (annotations["team"], "new" in annotations, selector(env)) == ("vision", False, OURS)


@pytest.mark.parametrize(("patch", "reason"), [({}, "Serving"), ({"service": {"name": "triton"}}, "NameTaken")])
def test_a_service_is_given_back_only_to_a_ready_pod(env, original, patch, reason):
    web = env.serve(patch=ADOPT)
    env.api.delete(POD, "old")
    start_old_pod(env, ready=False)
    web.update(patch=patch)
    env.run(30)
    assert (web.reason, selector(env)) == ("GivingServiceBack", OURS)
    assert "app=triton" in web.message

    env.api.delete(POD, "old")
    start_old_pod(env)
    assert (web.settle(), content(service(env))) == (reason, content(original))


@pytest.mark.parametrize("downtime", [0, 60])
def test_deleting_the_resource_gives_the_service_back(env, original, downtime):
    web = env.serve(patch=ADOPT)
    env.operator.restart(downtime)
    web.delete()
    env.run(downtime + 0.1)
    assert content(service(env)) == content(original)


@pytest.mark.parametrize("has_resource", [True, False])
def test_a_restored_service_waits_a_minute_for_its_resource(env, original, has_resource):
    web = env.serve(patch=ADOPT)
    saved = service(env)
    env.api.delete(SERVICE, "triton")
    env.api.delete(POD, "old")
    web.delete()
    env.run(100)
    env.api.create(SERVICE, merge_patch(saved, {"metadata": {"labels": {names.RESTORE_NAME: "restore"}}}))
    env.run(30)
    if has_resource:
        env.serve(patch=ADOPT)
    env.run(100)
    assert service(env)["spec"] == (saved if has_resource else original)["spec"]


def test_a_resource_that_is_created_again_unseen_gets_the_service_only_once_it_serves(env, original):
    web = env.serve(replicas=1, patch=ADOPT)
    env.operator.restart(60)
    web.delete()
    env.run(30)
    web = env.create(Model(inline="fails 1"), replicas=1, patch=ADOPT)
    assert (web.settle(), content(service(env))) == ("LoadFailed", content(original))
    web.release("works 2")
    assert (web.settle(), selector(env)) == ("Serving", OURS)


def test_a_lost_status_does_not_give_the_service_back(env, original):
    web = env.serve(replicas=1, patch=ADOPT)
    adopted = service(env)
    web.lose_status()
    assert (web.settle(), service(env)) == ("Serving", adopted)


def test_the_service_stays_with_pods_that_were_orphaned(env, original):
    web = env.serve(patch=ADOPT)
    env.operator.restart(1)
    env.api.patch(DEPLOYMENT, "web", {"metadata": {"ownerReferences": None}})
    web.delete()
    env.run(60)
    assert selector(env) == OURS


def test_a_selector_that_is_applied_again_is_repaired_even_without_the_old_pods(env, original):
    web = env.serve(patch=ADOPT)
    before = service(env)["spec"]
    env.api.delete(POD, "old")
    env.api.patch(SERVICE, "triton", {"spec": original["spec"]})
    web.settle()
    assert (service(env)["spec"], web.event_reasons.count("Mended")) == (before, 1)


def test_a_selector_that_the_user_has_changed_by_hand_is_given_back_as_it_is(env, original):
    web = env.serve(patch=ADOPT)
    env.operator.restart(10)
    env.api.patch(SERVICE, "triton", {"spec": {"selector": {names.NAME: None, "app": "next"}}})
    web.update(patch={})
    assert (web.settle(), selector(env)) == ("Serving", {"app": "next"})
    assert service(env)["metadata"]["labels"] == original["metadata"]["labels"]


def test_a_copy_of_an_adopted_service_is_left_alone(env, original):
    web = env.serve(patch=ADOPT)
    copy = env.api.create(SERVICE, service(env) | {"metadata": service(env)["metadata"] | {"name": "copy"}})
    assert (web.settle(), service(env, "copy")) == ("Serving", copy)


@pytest.mark.parametrize("is_running", [True, False])
def test_ports_that_are_edited_after_the_adoption_are_reported_and_given_back(env, original, is_running):
    web = env.serve(patch=ADOPT)
    renumbered, metrics = service(env)["spec"]["ports"][0] | {"port": 8080}, {"port": 9090, "targetPort": 8002}
    env.operator.restart(0 if is_running else 30)
    env.api.patch(SERVICE, "triton", {"spec": {"ports": [renumbered, metrics]}})
    if is_running:
        web.settle()
        hosts = {"http": "triton.default.svc:8080", "metrics": "triton.default.svc:9090"}
        assert web.status.endpoints.dump() == hosts
    web.update(patch={})
    web.settle()
    assert [(port["port"], port["targetPort"]) for port in service(env)["spec"]["ports"]] == [
        (8080, "rest"),
        (9090, 8002),
    ]


def test_a_service_that_is_replaced_is_adopted_again_even_during_a_rollout(env, original):
    web = env.serve(patch=ADOPT, rollout=PAUSE)
    web.release("works 2")
    assert web.settle() == "AwaitingPromotion"
    before = service(env)["spec"]
    env.api.update(SERVICE, original | {"metadata": service(env)["metadata"] | {"labels": {}, "annotations": {}}})
    env.run(5)
    assert service(env)["spec"] == before


def test_the_earlier_selector_put_back_by_hand_gets_the_earlier_target_ports(env, original):
    web = env.serve(patch=ADOPT)
    env.operator.restart(10)
    env.api.patch(SERVICE, "triton", {"spec": {"selector": {names.NAME: None} | OLD}})
    web.update(patch={})
    assert (web.settle(), content(service(env))) == ("Serving", content(original))


def test_a_service_that_was_pointed_at_another_resource_stays_there(env, original):
    web = env.serve(patch=ADOPT)
    env.operator.restart(10)
    env.api.patch(SERVICE, "triton", {"spec": {"selector": {names.NAME: "next"}}})
    web.delete()
    env.run(20)
    assert selector(env) == {names.NAME: "next"}


def test_a_service_that_is_applied_again_on_the_way_back_waits_for_its_pods_too(env, original):
    """As after a revert in Git. A client-side apply adds to the selector, which then selects no pod."""
    web = env.serve(patch=ADOPT)
    before = service(env)["spec"]
    env.api.delete(POD, "old")
    start_old_pod(env, ready=False)
    web.update(patch={})
    env.api.update(SERVICE, service(env) | {"spec": original["spec"] | {"selector": OLD | OURS}})
    env.run(10)
    assert (web.reason, service(env)["spec"]) == ("GivingServiceBack", before)

    env.api.delete(POD, "old")
    start_old_pod(env)
    assert (web.settle(), content(service(env))) == ("Serving", content(original))


def test_the_resources_own_pods_do_not_count_as_the_old_ones(env, original):
    same_labels = {"server": {"podTemplate": {"metadata": {"labels": OLD}}}}
    web = env.serve(patch=ADOPT | same_labels)
    env.api.delete(POD, "old")
    web.update(patch=same_labels)
    env.run(20)
    assert (web.reason, selector(env)) == ("GivingServiceBack", OURS)


def test_a_service_that_cannot_be_given_back_stalls_the_resource_at_the_deadline(env, original):
    web = env.serve(patch=ADOPT)
    env.api.delete(POD, "old")
    web.update(patch={})
    env.run(30)
    assert (web.reason, web.conditions) == ("GivingServiceBack", {"Reconciling", "Available"})
    assert (web.settle(), web.conditions) == ("GivingServiceBack", {"Stalled", "Available"})
    start_old_pod(env)
    env.run(10)
    assert (web.reason, content(service(env))) == ("Serving", content(original))


def test_an_error_in_giving_back_the_service_of_a_deleted_resource_is_logged_and_retried(env, original, caplog):
    web = env.serve(patch=ADOPT)
    env.api.fail(SERVICE, status=403, message="denied by a policy", times=2)
    web.delete()
    env.run(60)
    assert ("denied by a policy" in caplog.text, content(service(env))) == (True, content(original))

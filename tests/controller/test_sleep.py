"""Scale to zero, with the real controller and the activator's real routes."""

import base64
import zlib
from unittest.mock import Mock

import pytest

from tests.controller.test_restore import back_up_and_delete
from tests.fakes.activators import SETTINGS
from tests.fakes.cluster import FakeCluster
from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api import names
from triton_operator.kube import kinds

POLICY = {"scaleToZero": {"idleAfter": "20s", "wakeTimeout": "30s"}}
PATIENT = {"loadTimeout": "10m", "progressDeadline": "10m"}
SEQUENCES = Model(config={"sequence_batching": {"max_sequence_idle_microseconds": 90_000_000}})


@pytest.fixture
def env():
    with FakeCluster(has_activator=True) as env:
        yield env


def fall_asleep(env, web):
    env.run_until(lambda: web.is_observed and web.sleep_phase == "Asleep" and not web.all_pods)
    env.run(0.1)
    return web


@pytest.fixture
def web(env):
    return fall_asleep(env, env.serve(autoscaling=POLICY))


def answer(env, web):
    request = web.infer()
    env.run_until(lambda: request.has_ended)
    return request.code or request.error


def in_service(env, web):
    return {address for address, _ in env.activators.endpoints(web.namespace, web.status.service_name)}


def test_it_sleeps_while_ready_and_a_request_wakes_it(env, web):
    assert (web.reason, web.conditions, web.body["spec"]["replicas"]) == ("Asleep", {"Ready"}, 2)
    assert in_service(env, web) == {pod.address for pod in env.activators.pods} != set()
    writes = len(env.writes)
    env.run(1000)
    assert env.writes[writes:] == []

    assert answer(env, web) == "works 0"
    env.run_until(lambda: web.reason == "Serving")
    env.run(1)
    assert in_service(env, web) == {pod.address for pod in web.pods}
    assert (len(web.pods), web.status.sleep.wakes) == (2, 1)
    assert web.event_reasons[-4:] == ["Ready", "FellAsleep", "Waking", "Woke"]


def test_the_pods_that_stop_are_asked_to_close_their_idle_connections(env):
    web = env.serve(autoscaling=POLICY)
    pods = {pod.name for pod in web.pods}
    fall_asleep(env, web)
    assert {write.name for write in env.writes if write.verb == "close"} == pods


def test_many_requests_make_one_wake(env, web):
    requests = [web.infer() for _ in range(200)]
    env.run_until(lambda: web.reason == "Serving")
    assert ({request.code for request in requests}, web.status.sleep.wakes) == ({"works 0"}, 1)


def test_the_activator_runs_only_while_a_resource_may_sleep(env):
    web = env.serve()
    assert (env.activators.replicas, env.activators.pods) == (0, [])
    web.update(autoscaling=POLICY)
    fall_asleep(env, web)
    assert len(env.activators.pods) == 2
    web.update(autoscaling=None)
    env.run(100)
    assert (web.reason, web.status.sleep, env.activators.pods) == ("Serving", None, [])
    assert len(web.owned(kinds.CONFIG_MAP)) == len(env.api.list(kinds.NETWORK_POLICY)) == 1


def test_requests_and_open_streams_keep_it_awake(env):
    web = env.serve(autoscaling=POLICY)
    for _ in range(5):
        env.run(15)
        web.infer()
    web.pods[0].connections = ["stream"]
    env.run(200)
    assert "FellAsleep" not in web.event_reasons
    web.pods[0].connections, closed_at = [], env.now
    assert fall_asleep(env, web).status.sleep.since - env.clock.wall_time() + env.now > closed_at + 15


def test_the_events_of_a_streamed_http_answer_keep_it_awake(env):
    web = env.serve(autoscaling=POLICY)
    for _ in range(10):
        web.pods[0].streamed_at = env.now
        env.run(17)
    assert "FellAsleep" not in web.event_reasons
    fall_asleep(env, web)


def test_it_waits_for_a_sequences_own_idle_limit(env):
    web = env.serve(SEQUENCES, replicas=1, autoscaling=POLICY)
    env.run(85)
    assert web.sleep_phase == "Awake"
    fall_asleep(env, web)


@pytest.mark.parametrize("after", [0, 0.02, 0.1, 0.3, 1, 2, 2.2, 2.3, 2.4, 2.6, 3, 4, 5])
def test_a_request_at_any_moment_of_falling_asleep_is_answered(env, after):
    web = env.serve(autoscaling=POLICY)
    env.run_until(lambda: web.sleep_phase == "FallingAsleep")
    env.run(after)
    assert answer(env, web) == "works 0"
    env.run(15)
    assert web.reason == "Serving"


def test_a_stream_that_opens_just_before_the_pods_leave_keeps_them(env):
    web = env.serve(autoscaling=POLICY)
    env.run_until(lambda: web.status.sleep and web.status.sleep.diverted_at)
    pods, web.pods[0].connections = web.pods, ["stream"]
    env.run(200)
    assert (web.pods, web.reason, in_service(env, web)) == (pods, "Serving", {pod.address for pod in pods})


def test_the_pods_serve_through_the_activator_if_the_operator_dies_while_they_leave(env):
    web = env.serve(autoscaling=POLICY)
    env.run_until(lambda: web.status.sleep and web.status.sleep.diverted_at)
    env.operator.stop()
    env.run(100)
    assert answer(env, web) == "works 0"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda web: web.release("works 1"), "Asleep"),
        (lambda web: web.release("fails 1"), "LoadFailed"),
        (lambda web: web.release("wrong 1", checked=True), "CheckFailed"),
        (lambda web: web.update(image=IMAGES[1]), "Asleep"),
        (lambda web: web.update(image="exits"), "Crashed"),
    ],
    ids=["good", "fails", "wrong", "image", "bad image"],
)
def test_a_change_is_rolled_out_on_one_pod_and_then_it_sleeps_again(env, web, change, reason):
    before = web.status.current_revision
    change(web)
    env.run_until(lambda: web.sleep_phase == "Awake")
    assert len(web.pods) == 1
    fall_asleep(env, web)
    assert (web.reason, web.status.current_revision != before) == (reason, reason == "Asleep")
    assert answer(env, web) == (web.spec.models["a"].code if reason == "Asleep" else "works 0")


def test_a_sequence_that_begins_while_a_change_is_loaded_keeps_it_awake(env):
    web = fall_asleep(env, env.serve(replicas=1, models={"a": SEQUENCES, "b": Model()}, autoscaling=POLICY))
    web.update_model("b", version=2, inline="works 1")
    env.run_until(lambda: web.sleep_phase == "Awake" and web.is_loading and web.selected_pods)
    assert answer(env, web) == "works 0"
    env.run(85)
    assert web.sleep_phase == "Awake"


@pytest.mark.parametrize("model", [Model(), Model(inline=None)], ids=["inline", "source"])
@pytest.mark.parametrize(("image", "reason"), [(IMAGES[1], "Asleep"), ("exits", "Crashed")])
def test_a_change_on_new_pods_needs_no_second_gpu(env, model, image, reason):
    env.deployments.set_gpus(1)
    web = env.serve(model, replicas=1, autoscaling=POLICY)
    before = web.pods[0].triton.code_of("a")
    fall_asleep(env, web).update(image=image)
    env.run_until(lambda: web.sleep_phase == "Awake")
    assert (fall_asleep(env, web).reason, answer(env, web)) == (reason, before)


@pytest.mark.parametrize("after", [0.01, 0.3, 1, 3, 29, 35])
def test_a_request_does_not_wait_for_a_candidate_that_hangs(env, web, after):
    web.update(web.spec.with_model("a", inline="hangs 1"), image=IMAGES[1], rollout=PATIENT)
    env.run(after)
    assert answer(env, web) == "works 0"


def test_it_wakes_on_the_last_good_revision_after_it_was_suspended_on_a_candidate(env, web):
    web.update(web.spec.with_model("a", inline="hangs 1"), image=IMAGES[1], rollout=PATIENT)
    env.run(1)
    web.update(suspend=True)
    env.run(5)
    assert answer(env, web) == "works 0"


def test_a_change_in_place_waits_for_a_gpu_that_another_resource_has(env):
    env.deployments.set_gpus(1)
    web = fall_asleep(env, env.serve(replicas=1, autoscaling=POLICY))
    other = env.serve(name="other", replicas=1)
    web.update(web.spec.with_model("a", inline="works 1"), rollout=PAUSE)
    env.run(300)
    assert (web.reason, "free GPU" in web.message) == ("Waking", True)
    other.delete()
    env.run_until(lambda: web.reason == "AwaitingPromotion")
    web.promote()
    assert (fall_asleep(env, web).reason, answer(env, web)) == ("Asleep", "works 1")


@pytest.mark.parametrize("uploads", [True, False])
def test_a_refresh_wakes_it_and_takes_what_is_new(env, uploads):
    web = fall_asleep(env, env.serve(Model(latest=True), autoscaling=POLICY))
    before = web.status.current_revision
    if uploads:
        env.store.upload(2)
    web.refresh()
    env.run_until(lambda: "Refreshed" in web.event_reasons)
    assert (fall_asleep(env, web).status.current_revision != before, web.status.sleep.wakes) == (uploads, 1)


def test_an_invalid_change_stalls_without_a_pod(env, web):
    web.update_model(config={"max_batch_size": -1})
    env.run(30)
    assert (web.reason, web.sleep_phase, web.status.sleep.wakes) == ("InvalidSpec", "Asleep", 0)


def test_a_request_during_a_change_gets_the_last_good_revision_and_all_pods(env, web):
    web.update(web.spec.with_model("a", inline="fails 1"))
    env.run(0.2)
    assert answer(env, web) == "works 0"
    env.run_until(lambda: web.reason == "LoadFailed")
    assert len(web.pods) == 2


def test_clients_of_a_paused_change_bring_the_other_pods(env, web):
    web.update(web.spec.with_model("a", inline="works 1"), rollout=PAUSE)
    env.run(100)
    assert (web.reason, len(web.pods)) == ("AwaitingPromotion", 1)
    web.infer()
    env.run(10)
    assert len(web.pods) == 2


def test_without_a_gpu_requests_get_the_cause_and_it_sleeps_again(env, web):
    env.deployments.set_gpus(0)
    error = answer(env, web)
    assert ("has not woken up within 30 s" in error, "Insufficient nvidia.com/gpu" in error) == (True, True)
    env.run(2)
    assert (web.reason, "WakeFailed" in web.event_reasons) == ("WakeFailed", True)
    assert fall_asleep(env, web).reason == "Asleep"
    env.deployments.set_gpus(2)
    assert answer(env, web) == "works 0"


def test_two_resources_take_turns_on_one_gpu(env):
    env.deployments.set_gpus(1)
    first = fall_asleep(env, env.serve(replicas=1, autoscaling=POLICY))
    second = env.serve(Model(inline="works 2"), name="other", replicas=1, autoscaling=POLICY)
    assert [answer(env, each) for each in (first, second, first)] == ["works 0", "works 2", "works 0"]
    assert first.status.sleep.port != second.status.sleep.port


def test_saved_gpu_time_adds_up(env):
    gpus = {"server": {"resources": {"limits": {"nvidia.com/gpu": 2}}}}
    web = fall_asleep(env, env.serve(autoscaling=POLICY, patch=gpus))
    env.run(900)
    answer(env, web)
    env.run(10)
    assert web.status.sleep.gpu_seconds_saved(env.clock.wall_time()) == pytest.approx(3600, abs=5)


@pytest.mark.parametrize("writes", range(1, 9))
@pytest.mark.parametrize("phase", ["FallingAsleep", "Waking"])
def test_a_new_leader_goes_on(env, phase, writes):
    web = env.serve(autoscaling=POLICY)
    if phase == "Waking":
        fall_asleep(env, web)
    else:
        env.run(19)
    env.operator.kill_after(writes, downtime=3)
    if phase == "FallingAsleep":
        fall_asleep(env, web)
    assert answer(env, web) == "works 0"
    assert fall_asleep(env, web).reason == "Asleep"


def test_a_restart_wakes_nothing_and_writes_nothing(env, web):
    writes = len(env.writes)
    env.operator.restart(20)
    env.run(200)
    assert env.writes[writes:] == []


def test_without_the_operator_a_request_waits_for_it_and_then_gets_the_cause(env, web):
    env.operator.stop()
    assert "the operator is not running" in answer(env, web)
    env.operator.restart(10)
    assert answer(env, web) == "works 0"


def test_a_lost_status_wakes_it_and_fails_no_request(env, web):
    port = web.status.sleep.port
    web.lose_status()
    env.run(0.1)
    assert (answer(env, web), fall_asleep(env, web).status.sleep.port) == ("works 0", port)


def test_one_activator_can_be_lost_and_all_can_be_upgraded(env, web):
    env.activators.pods[0].kill()
    env.run(0.1)
    assert in_service(env, web) == {env.activators.pods[0].address}
    env.run(10)
    old = in_service(env, web)
    env.activators.upgrade()
    env.operator.restart(2)
    env.run(60)
    assert (len(in_service(env, web) - old), web.status.sleep.wakes, web.all_pods) == (2, 0, [])
    assert answer(env, web) == "works 0"


def test_without_an_activator_it_wakes_and_stays_awake(env, web):
    env.activators.close()
    env.run(200)
    assert (web.reason, len(web.pods), web.event_reasons.count("StaysAwake")) == ("Serving", 2, 1)
    assert "no activator is ready" in web.message
    env.activators.set_can_start(True)
    assert "no activator" not in fall_asleep(env, web).message


def test_it_stays_awake_if_an_activator_cannot_reach_the_pods(env):
    web = env.serve(autoscaling=POLICY)
    env.run(5)
    env.activators.pods[1].reaches_pods = False
    env.run(100)
    assert ("FellAsleep" in web.event_reasons, web.event_reasons.count("StaysAwake")) == (False, 1)
    assert "gets no answer" in web.status.sleep.blocked


def test_sequences_on_several_pods_keep_it_awake(env):
    web = env.serve(SEQUENCES, autoscaling=POLICY)
    env.run(200)
    assert (web.reason, "Allow only one pod" in web.message) == ("Serving", True)


@pytest.mark.parametrize(
    ("patch", "fix"),
    [
        ({"service": {"headless": True}}, "remove service.headless"),
        ({"rollout": {"drain": "0s"}}, "give it 1s or more"),
        ({"server": {"args": ["--http-restricted-api=metadata:key=secret"]}}, "restrict only inference"),
        ({"autoscaling": {"scaleToZero": {"idleAfter": "0s"}}}, "idleAfter is under a second"),
    ],
)
def test_what_cannot_work_is_refused(env, patch, fix):
    web = env.create(autoscaling=POLICY, patch=patch)
    assert (web.settle(), fix in web.message) == ("InvalidSpec", True)


def test_no_replicas_means_off(env, web):
    env.deployments.set_gpus(0)
    request = web.infer()
    env.run(1)
    web.update(replicas=0)
    env.run(5)
    assert (web.reason, in_service(env, web), web.status.sleep) == ("ScaledToZero", set(), None)
    assert "turned off" in request.error


def test_a_suspended_resource_still_wakes_but_does_not_sleep_or_change(env, web):
    web.update(web.spec.with_model("a", inline="works 1"), suspend=True)
    env.run(50)
    assert (web.all_pods, answer(env, web)) == ([], "works 0")
    env.run(200)
    assert in_service(env, web) == {pod.address for pod in web.pods_serving("works 0")} != set()
    web.update(suspend=False)
    assert (fall_asleep(env, web).reason, "Mended" in web.event_reasons) == ("Asleep", False)


@pytest.mark.parametrize("kind", [kinds.ENDPOINT_SLICE, kinds.CONFIG_MAP, kinds.SERVICE, kinds.DEPLOYMENT])
def test_deleted_objects_come_back(env, web, kind):
    for body in web.owned(kind):
        env.api.delete(kind, body["metadata"]["name"])
    env.run(5)
    assert answer(env, web) == "works 0"


@pytest.mark.parametrize("suspend", [False, True])
def test_it_wakes_while_a_new_service_cannot_be_created(env, web, suspend):
    env.api.create(kinds.SERVICE, {"metadata": {"name": "taken"}, "spec": {"selector": {"app": "other"}}})
    web.update(patch={"service": {"name": "free" if suspend else "taken"}}, suspend=suspend)
    env.activators.upgrade()
    env.run(60)
    request = env.activators.send(web.namespace, "web")
    env.run_until(lambda: request.has_ended)
    assert request.code == "works 0"


def test_an_adopted_service_is_answered_through_sleep_and_while_it_is_given_back(env):
    spec = {"selector": {"app": "old"}, "ports": [{"name": "rest", "port": 80, "targetPort": 8000}]}
    env.api.create(kinds.SERVICE, {"metadata": {"name": "old"}, "spec": spec})
    web = fall_asleep(env, env.serve(autoscaling=POLICY, patch={"service": {"name": "old", "adopt": True}}))
    assert answer(env, web) == "works 0"
    fall_asleep(env, web).update(patch={})
    env.run(0.1)
    request = env.activators.send(web.namespace, "old")
    env.run_until(lambda: request.has_ended)
    assert (request.code, "Mended" in web.event_reasons) == ("works 0", False)


def test_new_activators_that_a_new_leader_finds_wake_nothing(env, web):
    env.operator.restart(10)
    for pod in list(env.activators.pods):
        pod.kill()
    env.run(60)
    assert (web.status.sleep.wakes, web.all_pods, answer(env, web)) == (0, [], "works 0")


def test_a_pod_that_was_started_by_hand_without_the_operator_stays(env, web):
    env.operator.restart(10)
    env.api.patch(kinds.DEPLOYMENT, web.name, {"spec": {"replicas": 1}})
    env.run(9)
    (pod,) = web.pods
    env.run(10)
    assert (pod in web.pods, web.reason) == (True, "Serving")


@pytest.mark.parametrize(
    "packed",
    ["\x01" * 750_000, base64.b64encode(zlib.compress(b'[["http", "", 1e999, ""]]')).decode()],
    ids=["text", "number"],
)
def test_edited_answers_harm_no_resource(env, web, packed):
    other = fall_asleep(env, env.serve(name="other", autoscaling=POLICY))
    env.api.patch(kinds.CONFIG_MAP, names.activator(web.name), {"data": {"packed": packed}})
    env.run(10)
    assert [answer(env, each) for each in (other, web)] == ["works 0"] * 2


def test_it_works_with_the_autoscaler(env):
    web = env.serve(Model(inline="heavy 0"), replicas=1, autoscaling=POLICY | {"maxReplicas": 3})
    web.traffic = 25
    env.run_until(lambda: len(web.pods) == 3)
    web.traffic = 0
    fall_asleep(env, web)
    assert (answer(env, web), len(web.pods)) == ("heavy 0", 1)


def test_its_ports_admit_only_the_clients_of_its_pods(env, web):
    def rules():
        name = f"{SETTINGS.name}-{web.status.sleep.port}"
        return env.api.get(kinds.NETWORK_POLICY, name, SETTINGS.namespace)["spec"]["ingress"]

    assert ["from" in rule for rule in rules()] == [False]
    spec = {"podSelector": {"matchLabels": {names.NAME: "web"}}, "ingress": [{"from": [{"podSelector": {}}]}]}
    env.api.create(kinds.NETWORK_POLICY, {"metadata": {"name": "own-namespace"}, "spec": spec})
    env.run(1)
    ((peer,),) = (rule["from"] for rule in rules())
    assert peer["namespaceSelector"] == {"matchLabels": {"kubernetes.io/metadata.name": web.namespace}}


def test_a_resource_that_was_deleted_with_no_leader_loses_its_ports(env, web):
    other = fall_asleep(env, env.serve(name="other", autoscaling=POLICY))
    env.operator.restart(5)
    web.delete()
    env.run(30)
    assert [list(pod.routers) for pod in env.activators.pods] == [[other.status.sleep.port]] * 2
    assert len(env.api.list(kinds.NETWORK_POLICY)) == 2


def create_service(env, name="second", port="http", labels=None, **spec):
    spec = {"selector": {names.NAME: "web"}, "ports": [{"name": port, "port": 1, "targetPort": port}]} | spec
    env.api.create(kinds.SERVICE, {"metadata": {"name": name, "labels": labels or {}}, "spec": spec})


@pytest.mark.parametrize("labels", [{}, {names.NAME: "web", names.MANAGED_BY: names.MANAGER}])
def test_a_users_own_service_leads_to_the_activator_too(env, labels):
    web = env.serve(autoscaling=POLICY)
    env.run(5)
    create_service(env, labels=labels)
    create_service(env, "scraped", "metrics", clusterIP="None")
    create_service(env, "shared", selector={names.MANAGED_BY: names.MANAGER})
    fall_asleep(env, web)
    assert [env.activators.endpoints(web.namespace, name) for name in ("scraped", "shared")] == [[], []]
    assert not any(write.verb == "close" for write in env.writes)
    request = env.activators.send(web.namespace, "second")
    env.run(15)
    assert (request.code, web.owned(kinds.ENDPOINT_SLICE)) == ("works 0", [])


def test_a_users_headless_service_keeps_it_awake(env):
    create_service(env, clusterIP="None")
    web = env.serve(autoscaling=POLICY)
    env.run(100)
    assert "It stays awake, because Service second is headless" in web.message


@pytest.mark.parametrize("restarts", [False, True])
def test_a_resource_that_the_operator_cannot_read_wakes(env, web, restarts):
    web.invariants = Mock()
    if restarts:
        env.operator.restart(1)
    web.update(patch={"rollout": {"fromANewerRelease": {}}})
    held = web.infer()
    env.run(20)
    assert (web.reason, in_service(env, web)) == ("Unreadable", {pod.address for pod in web.pods})
    assert (len(web.pods), answer(env, web)) == (2, "works 0")
    assert restarts or held.code == "works 0"


@pytest.mark.parametrize("suspend", [False, True])
def test_it_wakes_although_its_ports_policy_cannot_be_changed(env, web, suspend):
    web.update(suspend=suspend)
    env.api.fail(kinds.NETWORK_POLICY, status=403)
    env.api.create(kinds.NETWORK_POLICY, {"metadata": {"name": "deny"}, "spec": {"podSelector": {}}})
    env.activators.upgrade()
    env.run(60)
    assert answer(env, web) == "works 0"
    env.run(10)
    assert in_service(env, web) == {pod.address for pod in web.pods}


@pytest.mark.parametrize("suspend", [False, True])
def test_a_restored_resource_holds_requests_until_it_has_a_gpu(env, web, suspend):
    web.update(suspend=suspend)
    env.run(1)
    backup = back_up_and_delete(env, web)
    env.deployments.set_gpus(0)
    for kind, body in backup:
        if env.api.get(kind, body["metadata"]["name"], body["metadata"]["namespace"]) is None:
            web.uid = env.api.create(kind, body)["metadata"]["uid"]  # The resource comes last.
    web.uids.add(web.uid)
    env.run(100)
    request = web.infer()
    env.run(5)
    env.deployments.set_gpus(2)
    env.run(20)
    assert (request.code, request.error) == ("works 0", "")


def test_the_activator_forgets_the_pods_of_a_resource_that_stays_awake(env, web):
    answer(env, web)
    web.pods[0].connections = ["stream"]
    env.run(200)
    assert [pod.routers[web.status.sleep.port].route.backends for pod in env.activators.pods] == [[], []]


def test_activators_whose_key_was_lost_with_the_leader_are_replaced(env, web):
    env.operator.restart(5)
    env.api.delete(kinds.SECRET, SETTINGS.name, SETTINGS.namespace)
    env.run(200)
    assert (web.reason, answer(env, web)) == ("Asleep", "works 0")

"""What happens when the API server refuses a write, is overloaded, or does not answer."""

import pytest

from tests.fakes.specs import IMAGES, PAUSE
from triton_operator.kube import kinds

LONGEST_MESSAGE = 4000


def image_of(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]["image"]


def test_a_refused_pod_template_fails_the_rollout_and_leaves_the_deployment_as_it_was(env):
    web = env.serve()
    pods = web.pods
    env.api.fail(kinds.DEPLOYMENT, when=lambda call: image_of(call.body) == IMAGES[1], message="no such registry")
    web.update(image=IMAGES[1])
    assert (web.settle(), web.conditions) == ("Rejected", {"Stalled", "Available"})
    assert "no such registry" in web.message
    assert web.attempt.failure.reason == "Rejected"
    assert (image_of(env.api.get(kinds.DEPLOYMENT, "web")), web.pods) == (IMAGES[0], pods)


@pytest.mark.parametrize("kind", [kinds.CONTROLLER_REVISION, kinds.CONFIG_MAP], ids=lambda kind: kind.name)
def test_a_refused_object_of_the_candidate_fails_the_rollout_until_it_is_retried(env, kind):
    web = env.serve(replicas=1)
    fault = env.api.fail(kind, when=lambda call: "works 1" in str(call.body), status=413, message="too large")
    env.writes.clear()
    web.release("works 1")
    assert web.settle() == "Rejected"
    assert "too large" in web.message
    assert not [write for write in env.writes if write.kind == "Triton"]
    fault.remove()
    assert web.settle() == "Rejected"
    web.retry()
    assert web.settle() == "Serving"


def test_a_refused_first_deployment_is_not_sent_again_until_the_spec_changes(env):
    attempts = []
    fault = env.api.fail(kinds.DEPLOYMENT, when=lambda call: attempts.append(env.now) or True)
    web = env.create()
    assert (web.settle(), web.conditions) == ("Rejected", {"Stalled"})
    assert max(attempts) < 5
    fault.remove()
    web.update(image=IMAGES[1])
    assert web.settle() == "Serving"


@pytest.mark.parametrize("kind", [kinds.SERVICE, kinds.DISRUPTION_BUDGET], ids=lambda kind: kind.name)
def test_a_refused_object_that_the_candidate_does_not_need_is_reported_and_stops_nothing(env, kind):
    web = env.serve(replicas=1)
    fault = env.api.fail(kind, status=403, message="denied by policy")
    env.api.delete(kind, "web")
    web.release("works 1")
    assert (web.settle(), web.conditions) == ("Rejected", {"Stalled", "Available"})
    assert "denied by policy" in web.message
    assert web.pods_serving("works 1") == web.pods
    assert web.status.current_revision == web.status.update_revision
    fault.remove()
    assert web.settle() == "Serving"
    assert web.owned(kind)


def test_a_deleted_control_secret_that_cannot_be_restored_is_reported_until_it_can(env):
    web = env.serve(replicas=1)
    fault = env.api.fail(kinds.SECRET, status=403, message="denied by policy")
    env.api.delete(kinds.SECRET, "web-control")
    env.run_until(lambda: web.reason == "Rejected")
    assert "denied by policy" in web.message
    env.run_until(lambda: web.reason != "Rejected", 100, must=False)
    assert (web.reason, web.event_reasons.count("Stalled")) == ("Rejected", 1)
    fault.remove()
    assert web.settle() == "Serving"
    assert env.api.get(kinds.SECRET, "web-control")


def test_the_status_stops_naming_a_refusal_as_soon_as_that_write_succeeds(env):
    web = env.serve(replicas=1)
    first, _ = (env.api.fail(kind, message=f"no {kind.name}") for kind in (kinds.SERVICE, kinds.DISRUPTION_BUDGET))
    env.api.delete(kinds.SERVICE, "web")
    env.api.delete(kinds.DISRUPTION_BUDGET, "web")
    env.run_until(lambda: "no Service" in web.message)
    first.remove()
    env.run_until(lambda: web.owned(kinds.SERVICE))
    env.run(1)
    assert "no PodDisruptionBudget" in web.message


@pytest.mark.parametrize(
    ("kind", "name"), [(kinds.SERVICE, "web"), (kinds.SECRET, "web-control")], ids=["Service", "Secret"]
)
def test_a_refusal_stays_reported_through_a_restart_of_the_operator_and_a_rollback(env, kind, name):
    web = env.serve(replicas=1, rollout=PAUSE)
    good = web.spec
    web.release("works 1")
    web.settle()
    fault = env.api.fail(kind, status=403)
    env.api.delete(kind, name)
    env.run_until(lambda: web.reason == "Rejected")
    env.operator.restart(downtime=20)
    web.update(good)
    env.run_until(lambda: web.reason != "Rejected", 60, must=False)
    assert (web.reason, web.pods_serving("works 0")) == ("Rejected", web.pods)
    fault.remove()
    assert web.settle() == "Serving"


def test_a_refused_candidate_fails_after_a_restart_between_the_refusal_and_its_report(env):
    web, refused = env.serve(replicas=1), []
    env.api.fail(kinds.CONFIG_MAP, when=lambda call: "works 1" in str(call.body) and not refused.append(call))
    web.release("works 1")
    env.run_until(lambda: refused)
    env.operator.restart(downtime=5)
    assert (web.settle(), web.pods_serving("works 0")) == ("Rejected", web.pods)


def test_a_refused_write_does_not_stop_a_rollback(env):
    web = env.serve(rollout=PAUSE)
    good = web.spec
    web.release("works 1")
    web.settle()
    fault = env.api.fail(kinds.CONTROLLER_REVISION)
    web.update(good, replicas=3)
    assert web.settle() == "Rejected"
    assert len(web.pods_serving("works 0")) == 3
    fault.remove()
    assert web.settle() == "Serving"


def test_a_service_is_not_deleted_if_its_replacement_would_be_refused(env):
    web = env.serve(replicas=1)
    service = env.api.get(kinds.SERVICE, "web")
    fault = env.api.fail(kinds.SERVICE, when=lambda call: call.verb != "delete")
    web.update(patch={"service": {"headless": True}})
    assert web.settle() == "Rejected"
    assert env.api.get(kinds.SERVICE, "web") == service
    fault.remove()
    assert web.settle() == "Serving"
    assert env.api.get(kinds.SERVICE, "web")["spec"]["clusterIP"] == "None"


def test_a_refused_read_stalls_the_resource_and_stops_all_work(env):
    web = env.serve()
    env.api.fail(when=lambda call: call.verb == "get", status=403, message="x" * 9000)
    env.api.delete(kinds.SERVICE, "web")
    env.writes.clear()
    web.release("works 1")
    env.run(12)
    assert (web.reason, web.conditions) == ("Rejected", {"Stalled", "Available"})
    assert (web.status.endpoints, web.attempt) == (None, None)
    assert len(web.message) == LONGEST_MESSAGE
    assert {write.kind for write in env.writes} == {"InferenceModel", "Event"}


@pytest.mark.parametrize("status", [0, 429, 500])
def test_a_rollout_goes_on_after_an_outage_of_the_api_server(env, status):
    web = env.serve()
    web.release("works 1")
    env.run_until(lambda: web.is_loading)
    fault = env.api.fail(status=status)
    env.run(20)
    assert all(pod.ready for pod in web.pods)
    fault.remove()
    assert web.settle() == "Serving"


def test_no_request_is_sent_for_as_long_as_the_api_server_asks(env):
    web = env.serve(replicas=1)
    env.api.fail(status=429, retry_after=20, times=1)
    env.writes.clear()
    began = env.now
    web.release("works 1")
    assert web.settle() == "Serving"
    assert env.writes[0].at == pytest.approx(began + 20)
    assert "ReconcileFailed" not in web.event_reasons


def test_a_repeated_server_error_is_retried_with_backoff_and_reported_once(env):
    web, attempts = env.serve(replicas=1), []
    fault = env.api.fail(kinds.CONFIG_MAP, when=lambda _: attempts.append(env.now) or True, status=500, message="etcd")
    web.release("works 1")
    env.run(30)
    (event,) = [each for each in web.events if each["reason"] == "ReconcileFailed"]
    assert ("etcd" in event["message"], event["type"]) == (True, "Warning")
    assert 5 < len(attempts) < 15
    fault.remove()
    assert web.settle() == "Serving"


@pytest.mark.parametrize(
    ("kind", "status"),
    [(kinds.INFERENCE_MODEL, 409), (kinds.POD, 409), (kinds.POD, 500), (kinds.EVENT, 403)],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_few_failed_writes_do_not_fail_a_rollout(env, kind, status):
    web = env.serve(replicas=1)
    fault = env.api.fail(kind, status=status, times=2)
    web.release("works 1")
    assert web.settle() == "Serving"
    assert fault.remaining == 0
    assert not [event for event in web.events if event["type"] == "Warning"]

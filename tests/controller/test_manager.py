"""The lives of several resources side by side: unreadable ones, deleted ones, and those whose pods hang."""

from triton_operator.api import names
from triton_operator.kube import kinds


def test_an_unreadable_spec_stalls_the_resource_and_keeps_its_status(env):
    web = env.serve(replicas=1)
    before = web.status
    env.writes.clear()
    web.update(patch={"fieldOfALaterRelease": 1})
    assert (web.settle(), web.conditions) == ("Unreadable", {"Stalled", "Available"})
    assert "fieldOfALaterRelease" in web.message
    assert (web.status.observed_generation, web.status.current_revision) == (2, before.current_revision)
    assert {write.kind for write in env.writes} == {"InferenceModel", "Event"}
    web.update(patch={})
    assert web.settle() == "Serving"


def test_a_revision_of_a_newer_operator_stalls_the_resource(env):
    web = env.serve(replicas=1)
    (ours,) = web.revisions
    metadata = {field: ours["metadata"][field] for field in ("labels", "ownerReferences")} | {"name": "web-newer"}
    env.api.create(kinds.CONTROLLER_REVISION, {"metadata": metadata, "revision": 2, "data": {"format": 2}})
    assert web.settle() == "Unreadable"
    assert "web-newer" in web.message
    assert len(web.revisions) == 2


def test_a_deleted_resource_is_left_to_the_garbage_collector(env):
    web = env.serve(replicas=1)
    env.writes.clear()
    web.delete()
    env.settle()
    assert (env.writes, env.api.list(kinds.DEPLOYMENT), env.api.list(kinds.POD)) == ([], [], [])


def test_a_resource_that_is_being_deleted_is_not_repaired(env):
    env.serve(replicas=1)
    env.api.patch(kinds.INFERENCE_MODEL, "web", {"metadata": {"deletionTimestamp": "2027-01-15T08:00:00Z"}})
    env.api.delete(kinds.SERVICE, "web")
    env.writes.clear()
    env.run(40)
    assert env.writes == []


def test_a_resource_that_is_created_again_waits_for_the_old_objects_to_go(env):
    old = env.serve(replicas=1)
    old.delete()
    web = env.serve(replicas=1)
    assert (web.uid != old.uid, old.pods, len(web.revisions)) == (True, [], 1)
    assert not [event for event in web.events if event["type"] == "Warning"]


def test_resources_with_the_same_name_in_two_namespaces_are_independent(env):
    first, second = env.create(replicas=1, namespace="one"), env.create(replicas=1, namespace="two")
    env.settle()
    first.release("fails 1")
    second.release("works 1")
    assert (first.settle(), second.reason) == ("LoadFailed", "Serving")
    assert first.pods[0].triton.key != second.pods[0].triton.key


def test_pods_that_do_not_answer_hold_up_no_other_resource(env):
    web, *others = [env.create(name=f"web{number}", replicas=1) for number in range(10)]  # more than there are workers
    env.run_until(lambda: all(each.reason == "Serving" for each in env.resources))
    for other in others:
        other.pods[0].silence(60, ports=[names.AGENT_PORT, names.GRPC_PORT])
        other.annotate("reconcile", "now")
    env.run(0.1)
    web.release("works 1")
    env.run_until(lambda: web.is_observed and web.reason == "Serving", timeout=3)
    assert web.pods_serving("works 1")


def test_events_report_a_rollout_and_its_rollback(env):
    web = env.serve(replicas=1)
    assert web.event_reasons == ["RolloutStarted", "RolloutSucceeded", "Ready"]
    web.release("fails 1")
    web.settle()
    assert [(event["reason"], event["type"]) for event in web.events[3:]] == [
        ("RolloutStarted", "Normal"),
        ("LoadFailed", "Warning"),
        ("RolledBack", "Normal"),
        ("Stalled", "Warning"),
    ]

"""An InferenceProfile's Job, from its creation to its results. The tests play the Job controller and the profiler."""

from itertools import permutations

import pytest

from tests.fakes.backup import as_in_a_backup
from tests.fakes.patches import merge_patch
from triton_operator.api import names
from triton_operator.api.profile import ProfileStatus
from triton_operator.kube import kinds
from triton_operator.profiler.job_input import RESULTS_LINE, STEP_LINE
from triton_operator.profiler.results import Results

JOB = "tune-profile"


def create_profile(env, name="tune", **spec):
    env.api.create(kinds.INFERENCE_PROFILE, {"metadata": {"name": name}, "spec": {"modelRef": {"name": "web"}} | spec})


def status_after_a_poll(env, name="tune"):
    env.run(4)
    return ProfileStatus.model_validate(env.api.get(kinds.INFERENCE_PROFILE, name)["status"])


def ready_condition(env, name="tune"):
    return status_after_a_poll(env, name).condition("Ready")


@pytest.fixture
def started(env):
    web = env.serve(replicas=1)
    create_profile(env)
    assert ready_condition(env).reason == "Pending"
    return web


def start_pod(env, log):
    job = env.api.get(kinds.JOB, JOB)
    template = job["spec"]["template"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": JOB, "uid": job["metadata"]["uid"], "controller": True}
    metadata = template["metadata"] | {"name": "profiler", "ownerReferences": [owner]}
    env.api.create(kinds.POD, template | {"metadata": metadata})
    env.api.logs["profiler"] = log


def end_job(env, condition, **fields):
    env.api.patch(kinds.JOB, JOB, {"status": {"conditions": [{"type": condition, "status": "True", **fields}]}})


def test_a_profile_waits_for_its_model_and_then_measures_the_last_good_revision(env):
    create_profile(env)
    assert ready_condition(env).reason == "WaitingForModel"
    web = env.serve(replicas=1)
    status = status_after_a_poll(env)
    assert (status.job, status.revision) == (JOB, web.status.current_revision)
    assert env.api.get(kinds.JOB, JOB)["metadata"]["labels"][names.NAME] == "profile.tune"


def test_a_profile_and_a_model_with_the_same_name_are_reconciled_separately(env):
    web = env.serve(replicas=1)
    before = web.status
    create_profile(env, "web")
    assert status_after_a_poll(env, "web").job == "web-profile"
    assert web.status == before


def test_a_profile_shows_the_latest_step_and_stores_the_results(env, started):
    start_pod(env, f"{STEP_LINE}first\n{STEP_LINE}second\n")
    condition = ready_condition(env)
    assert (condition.reason, condition.message) == ("Profiling", "second")
    assert started.status.replicas == 1

    results = Results().packed()
    env.api.logs["profiler"] += f"{RESULTS_LINE}{results}\n"
    end_job(env, "Complete")
    env.run(0)  # The Job's change is enough, and no poll is needed.
    assert list(env.api.get(kinds.CONFIG_MAP, JOB)["data"].values()) == [results]
    status = status_after_a_poll(env)
    assert (status.is_true("Ready"), status.results) == (True, JOB)

    env.writes.clear()
    env.api.delete(kinds.JOB, JOB)
    assert (status_after_a_poll(env), env.writes) == (status, [])


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("JobDeleted", lambda env: env.api.delete(kinds.JOB, JOB)),
        ("ResultsLost", lambda env: end_job(env, "Complete")),
        ("DeadlineExceeded", lambda env: end_job(env, "Failed", reason="DeadlineExceeded", message="It took too long")),
    ],
    ids=["deleted", "no log", "failed"],
)
def test_a_job_that_ends_without_results_stalls_the_profile(env, started, reason, cause):
    cause(env)
    assert status_after_a_poll(env).condition("Stalled").reason == reason


@pytest.mark.parametrize("reason", ["InvalidConfig", "NameTaken", "Rejected"])
def test_a_job_that_cannot_be_created_stalls_the_profile(env, reason):
    env.serve(replicas=1)
    if reason == "NameTaken":
        env.api.create(kinds.JOB, {"metadata": {"name": JOB}})
    elif reason == "Rejected":
        env.api.fail(kinds.JOB, status=403)
    create_profile(env, analyzerConfig="concurency: 1" if reason == "InvalidConfig" else "")
    assert status_after_a_poll(env).condition("Stalled").reason == reason
    assert not [write for write in env.writes if write.kind == "Job"]


def restore(env, bodies, **labels):
    """Creates each object without its uid, owner and status, and gives the operator time to react to it."""
    for kind, body in bodies:
        env.api.create(kind, merge_patch(as_in_a_backup(body), {"metadata": {"labels": labels}}))
        env.run(5)


def back_up_and_delete(env):
    names_by_kind = {kinds.INFERENCE_PROFILE: "tune", kinds.CONFIG_MAP: JOB, kinds.JOB: JOB}
    backup = [(kind, env.api.get(kind, name)) for kind, name in names_by_kind.items()]
    env.api.delete(kinds.INFERENCE_PROFILE, "tune")
    env.run(5)
    env.writes.clear()
    return backup


def finish(env):
    start_pod(env, f"{RESULTS_LINE}{Results().packed()}\n")
    end_job(env, "Complete")
    return status_after_a_poll(env)


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize("has_results", [True, False])
def test_a_restored_profile_does_not_run_again(env, started, order, has_results):
    if has_results:
        finish(env)
    backup = back_up_and_delete(env)
    # If the profile comes first, only Velero's label tells it from a new one.
    restore(env, [backup[index] for index in order], **({} if order[0] else {names.RESTORE_NAME: "r"}))
    status = status_after_a_poll(env)
    assert (status.reason, status.results) == (("Profiled", JOB) if has_results else ("Restored", None))
    assert (env.api.list(kinds.JOB), [each.verb for each in env.writes if each.kind == "Job"]) == ([], ["delete"])
    env.api.delete(kinds.INFERENCE_PROFILE, "tune")
    env.run(5)
    assert env.api.get(kinds.CONFIG_MAP, JOB) is None


def test_results_for_another_spec_are_not_taken(env, started):
    finish(env)
    restore(env, back_up_and_delete(env)[1:2])
    create_profile(env, cpu=True)
    assert ready_condition(env).reason == "NameTaken"


def test_results_are_not_read_from_a_pod_that_only_has_the_labels(env, started):
    template = env.api.get(kinds.JOB, JOB)["spec"]["template"]
    ended = {"containerStatuses": [{"name": "profiler", "state": {"terminated": {"exitCode": 0}}}]}
    env.api.create(kinds.POD, {"metadata": template["metadata"] | {"name": "other"}, "status": ended})
    env.api.logs["other"] = f"{RESULTS_LINE}{Results().packed()}\n"
    assert ready_condition(env).reason == "Pending"

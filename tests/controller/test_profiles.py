"""An InferenceProfile's Job, from its creation to its results. The tests play the Job controller and the profiler."""

import pytest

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

"""Every wait ends, and whatever the operator stores or reads has a limit."""

import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import web as http
from aiohttp.test_utils import TestServer as FakeHttpServer

from tests.fakes.specs import PAUSE, Model
from triton_operator.controller import pod_client, pod_http
from triton_operator.controller.context import NotFoundError
from triton_operator.kube.kinds import CONFIG_MAP, DISRUPTION_BUDGET, INFERENCE_MODEL
from triton_operator.rollout import analysis

FROM_A_FILE = {
    "model_warmup": [
        {
            "name": "s",
            "batch_size": 1,
            "inputs": {"IN": {"data_type": "TYPE_FP32", "dims": [1], "input_data_file": "sample"}},
        }
    ]
}


def test_a_warmup_file_that_the_pod_cannot_provide_fails_the_trial(env):
    web = env.serve(replicas=1)
    web.release("works 1", config=FROM_A_FILE)
    web.update(patch={"models": {"a": {"files": {"warmup/sample": {"inline": "four"}}}}})  # The fake agent answers 404.
    assert web.settle() == "WarmupFailed"
    assert "reads sample, which pod" in web.message


def test_a_trial_that_is_retried_for_ever_ends_at_the_deadline(env):
    web = env.serve(replicas=1)
    web.release("resets 1", checked=True)
    env.run_until(lambda: "Stalled" in web.conditions, timeout=60)
    assert web.reason == "ProgressDeadlineExceeded"


def test_loads_that_together_outlast_the_deadline_are_progress(env):
    web = env.serve(models={"a": Model(), "b": Model()}, replicas=1, rollout={"loadTimeout": "1m"})
    web.update(models={"a": Model(2), "b": Model(2)})
    for name in "ab":
        env.run_until(lambda name=name: [job.model for job in web.pods[0].triton.jobs] == [name])
        web.pods[0].triton.delay_jobs(50)
    assert web.settle() == "Serving"


@pytest.mark.parametrize(("restarts", "reason"), [(1, "Serving"), (40, "ProgressDeadlineExceeded")])
def test_a_download_is_progress_after_a_restart_of_the_agent_but_not_after_endless_ones(env, restarts, reason):
    web = env.serve(replicas=1, rollout={"progressDeadline": "10s"})
    agent = web.pods[0].agent
    web.release("works 1")
    for downloaded in [*[1000, 2000] * restarts, *range(100, 120)]:
        agent.downloaded = downloaded
        env.run(1.5)
    agent.downloaded = None
    assert web.settle() == reason


def test_a_pull_error_after_a_long_pull_still_gets_its_time(env):
    web = env.serve(replicas=1, rollout={"progressDeadline": "10m"})
    web.update(image="triton:2")
    env.run_until(lambda: len(web.pods) == 2)
    web.pods[1].pull_errors = [("ContainerCreating", 50), ("ErrImagePull", 10)]
    assert web.settle() == "Serving"


def test_a_listing_that_is_too_large_fails_at_once(env, monkeypatch):
    web = env.serve(Model(inline=None), replicas=1)
    monkeypatch.setattr(pod_client, "MAX_LISTING_BYTES", 100)
    web.release(None)
    assert web.settle() == "SourceTooLarge"


def test_the_counters_in_the_status_do_not_grow_with_the_pods(env, monkeypatch):
    monkeypatch.setattr(analysis, "MAX_COUNTERS", 2)
    web = env.serve(replicas=7, rollout={"steps": [{"pods": 3, "hold": "9s"}], "analysis": {"minRequests": 10}})
    web.traffic = 70
    web.release("slow 1")
    env.run_until(lambda: web.attempt and web.attempt.holding_since)
    assert (len(web.attempt.before), len(web.attempt.baseline)) == (2, 4)
    assert web.settle() == "LatencyTooHigh"


@pytest.mark.parametrize(("size", "releases", "kept"), [(200_000, 6, 3), (10, 12, 10)])
def test_kept_versions_give_way_to_a_change(env, size, releases, kept):
    web = env.serve(replicas=1, rollout={"keepOldVersion": "1h"})
    for number in range(releases):
        web.release(f"works {number} {'x' * size}")
        env.run_until(lambda: web.is_observed and web.conditions & {"Ready", "Stalled"})
        assert web.reason == "Serving"
    assert web.status.models["a"].versions == list(range(releases + 1 - kept, releases + 2))
    assert "OldVersionsDropped" in web.event_reasons


@pytest.mark.parametrize(
    "newer",
    [{"rollout": {"format": 2}}, {"rollout": {"attempt": {"phase": "Later"}}}, {"autoscaling": {"format": 2}}],
    ids=["format", "phase", "autoscaling"],
)
def test_a_newer_status_stalls_and_is_kept_for_the_operator_that_can_read_it(env, newer):
    web = env.serve(rollout=PAUSE)
    web.release("works 1")
    web.settle()
    env.run(20)
    env.resources.remove(web)  # The invariants cannot read it either.
    before = env.api.patch(INFERENCE_MODEL, "web", {"status": newer | {"later": {"field": 1}}})["status"]
    env.writes.clear()
    env.run(60)
    after = web.body["status"]
    assert {each["type"]: each["reason"] for each in after["conditions"]}["Stalled"] == "Unreadable"
    assert after | {"conditions": None} == before | {"conditions": None}
    assert [write.kind for write in env.writes] == ["InferenceModel", "Event"]


@pytest.mark.parametrize("downtime", [0, 10])
@pytest.mark.parametrize(
    ("kind", "name", "edit"),
    [
        (DISRUPTION_BUDGET, "web", {"spec": {"maxUnavailable": None, "minAvailable": 2}}),
        (CONFIG_MAP, "web-config", {"immutable": True}),
    ],
    ids=["minAvailable", "immutable"],
)
def test_an_edit_that_an_apply_cannot_undo_is_repaired(env, kind, name, edit, downtime):
    web = env.serve()
    before, pods = env.api.get(kind, name), web.pods
    if downtime:
        env.operator.restart(downtime)
    env.api.patch(kind, name, edit)
    assert web.settle() == "Serving"
    assert json.dumps(env.api.get(kind, name) | {"metadata": 0}, sort_keys=True) == json.dumps(
        before | {"metadata": 0}, sort_keys=True
    )
    web.release("works 1")
    assert (web.settle(), web.pods) == ("Serving", pods)


def test_a_kubelet_that_never_delivers_the_config_map_is_named(env):
    web = env.serve(replicas=1, rollout={"progressDeadline": "5m"})
    web.pods[0].hold_volume(320)
    web.release("works 1")
    env.run_until(lambda: web.attempt and web.attempt.failure)
    assert web.attempt.failure.reason == "ConfigNotDelivered"


def test_files_that_a_change_ships_unasked_are_named_in_the_event_and_the_status(env):
    web = env.serve(models={"a": Model(latest=True), "b": Model()}, replicas=1, rollout=PAUSE)
    env.store.upload(1, "works overwritten")
    web.update_model("b", instances=2)
    note = "files that had changed in their source: a/1/model.py."
    assert (web.settle(), web.message.endswith(note)) == ("AwaitingPromotion", True)
    web.promote()
    assert (web.settle(), web.message.endswith(note)) == ("Serving", True)
    started = [event for event in web.events if event["reason"] == "RolloutStarted"][-1]
    assert (started["type"], started["message"].endswith(note)) == ("Warning", True)


def test_a_slow_decision_delays_no_other_resource(env):
    env.operator.compute_time = lambda plan: 100 * plan.status.selector.endswith("=large")
    large, small = env.create(name="large"), env.create(name="small")
    env.run_until(lambda: small.reason == "Serving", timeout=20)
    assert large.reason is None


def test_no_more_of_a_pods_answer_is_read_than_its_limit():
    async def endless(request):
        await (response := http.StreamResponse()).prepare(request)
        with suppress(ConnectionError):
            for _ in range(10_000):
                await response.write(b"x" * 2**16)
        return response

    async def run():
        app = http.Application()
        app.router.add_get("/endless", endless)
        async with FakeHttpServer(app) as server, pod_http.session() as session:
            with pytest.raises(NotFoundError):
                await pod_http.get(session, str(server.make_url("/other")), 60, 100)
            return await pod_http.get(session, str(server.make_url("/endless")), 60, 100)

    assert asyncio.run(run()) == b"x" * 100

"""Listing the sources of an unchanged spec again, on request and at an interval."""

import pytest

from tests.fakes.agent import FakeAgent
from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api import names
from triton_operator.cli.connection import Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.cli.rollout.history import parse_history
from triton_operator.cli.rollout.undo import plan_undo
from triton_operator.protocol.agent_status import FetchFailure

LATEST, EVERY_MINUTE = Model(latest=True), {"refreshInterval": "1m"}
OUTAGE = FetchFailure(reason="SourceUnreachable", message="the store does not answer", permanent=False)


def versions(web):
    return web.status.models["a"].versions


def refresh(web):
    web.refresh()
    return web.settle(), versions(web)


def after_an_interval(env, web):
    env.run(65)
    return web.settle(), versions(web)


def outcomes(web):
    return [body["metadata"]["annotations"][names.OUTCOME] for body in web.revisions]


@pytest.mark.parametrize("replicas", [1, 3])
def test_an_upload_is_rolled_out_in_place_on_request_and_not_before(env, replicas):
    web = env.serve(LATEST, replicas=replicas)
    pods, generation = web.pods, web.generation
    env.store.upload(2)
    env.run(1000)
    assert versions(web) == [1]
    assert refresh(web) == ("Serving", [2])
    assert (web.pods, web.generation, outcomes(web)) == (pods, generation, ["Succeeded", "Succeeded"])
    assert [event["reason"] for event in web.events if event["type"] == "Warning"] == []


def test_a_request_that_finds_nothing_makes_no_revision(env):
    web = env.serve(LATEST)
    assert refresh(web) == refresh(web) == ("Serving", [1])
    assert (len(web.revisions), web.event_reasons.count("Refreshed")) == (1, 2)


def test_each_upload_is_picked_up_at_the_interval(env):
    web = env.serve(LATEST, rollout=EVERY_MINUTE)
    for version in (2, 3, 4):
        env.store.upload(version)
        assert after_an_interval(env, web) == ("Serving", [version])


@pytest.mark.parametrize("code", ["works 2", "fails 2"])
def test_an_interval_that_finds_nothing_only_annotates_one_pod(env, code):
    web = env.serve(LATEST, replicas=3, rollout=EVERY_MINUTE)
    env.store.upload(2, code)
    after_an_interval(env, web)
    env.writes.clear()
    env.run(600)
    assert {(write.kind, write.name) for write in env.writes} == {
        (kind, env.writes[0].name) for kind in ("Pod", "Agent")
    }
    assert 18 <= sum(write.kind == "Pod" for write in env.writes) <= 20


def test_a_refresh_goes_through_the_steps_and_waits_for_a_rollout_that_is_under_way(env):
    web = env.serve(LATEST, rollout=PAUSE)
    env.store.upload(2, "works 2")
    assert refresh(web) == ("AwaitingPromotion", [1, 2])
    env.store.upload(3, "works 3")
    assert refresh(web) == ("AwaitingPromotion", [1, 2])
    web.promote()
    assert (web.settle(), versions(web)) == ("AwaitingPromotion", [2, 3])


@pytest.mark.parametrize(("fix", "version"), [((3, "works 3"), 3), ((2, "works 2"), 2), ((2, ""), 1)])
def test_a_bad_upload_is_tried_once_and_stalls_until_the_source_is_fixed(env, fix, version):
    web = env.serve(LATEST, rollout=EVERY_MINUTE)
    env.store.upload(2, "fails 2")
    env.run(300)
    assert (web.settle(), versions(web), web.event_reasons.count("LoadFailed")) == ("LoadFailed", [1], 1)
    assert "when a refresh finds other files" in web.message
    env.store.upload(*fix)
    assert after_an_interval(env, web) == ("Serving", [version])


def test_an_emptied_source_stalls_once_and_unloads_nothing(env):
    web = env.serve(LATEST, rollout=EVERY_MINUTE)
    env.store.upload(1, "")
    env.run(300)
    assert (web.settle(), versions(web), web.event_reasons.count("InvalidSpec")) == ("InvalidSpec", [1], 1)
    env.store.upload(1)
    assert after_an_interval(env, web) == ("Serving", [1])


@pytest.mark.parametrize("code", ["fails 1", ""])
def test_a_first_rollout_that_failed_is_tried_again_with_the_next_upload(env, code):
    env.store.upload(1, code)
    web = env.create(LATEST, rollout=EVERY_MINUTE)
    env.run(200)
    assert "Stalled" in web.conditions
    env.store.upload(2)
    assert after_an_interval(env, web) == ("Serving", [2])


def test_a_source_that_cannot_be_listed_is_reported_once_and_stalls_nothing(env):
    web = env.serve(LATEST, replicas=1, rollout=EVERY_MINUTE)
    web.pods[0].agent.outage = OUTAGE
    env.run(300)
    assert (web.reason, web.event_reasons.count("RefreshFailed")) == ("Serving", 1)
    assert OUTAGE.message in web.message
    web.pods[0].agent.outage = None
    after_an_interval(env, web)
    assert OUTAGE.message not in web.message


@pytest.mark.parametrize("fields", [{"replicas": 0}, {"models": {"a": Model()}}])
def test_a_request_that_no_pod_can_answer_ends(env, fields):
    web = env.serve(LATEST)
    web.update(**fields)
    web.settle()
    web.refresh()
    web.settle()
    assert ("Ready" in web.conditions, web.event_reasons.count("RefreshFailed")) == (True, 1)


@pytest.mark.parametrize("code", ["works 2", "fails 2"])
@pytest.mark.parametrize("writes", range(1, 13))
def test_a_refresh_ends_the_same_way_if_the_operator_is_killed(env, code, writes):
    web = env.serve(LATEST, replicas=1)
    env.store.upload(2, code)
    env.operator.kill_after(writes, 5)
    assert refresh(web) == (("Serving", [2]) if code == "works 2" else ("LoadFailed", [1]))
    assert len(web.revisions) == 2


@pytest.fixture
def refreshed(env):
    """It serves version 2 by a refresh, and version 3 has been uploaded since."""
    web = env.serve(LATEST)
    env.store.upload(2, "works 2")
    refresh(web)
    env.store.upload(3)
    return web


def test_pods_restart_on_the_refreshed_revision_without_the_operator(env, refreshed):
    env.operator.stop()
    for pod in refreshed.pods:
        pod.kill_triton()
    env.run(10)
    assert len(refreshed.pods_serving("works 2")) == 2


def test_a_lost_status_neither_undoes_a_refresh_nor_repeats_it(refreshed):
    before = refreshed.status.current_revision
    refreshed.lose_status()
    assert (refreshed.settle(), refreshed.status.current_revision, versions(refreshed)) == ("Serving", before, [2])


def test_a_revert_of_the_spec_returns_to_the_refreshed_revision(refreshed):
    spec, before = refreshed.spec, refreshed.status.current_revision
    refreshed.update(image=IMAGES[1])
    assert (refreshed.settle(), versions(refreshed)) == ("Serving", [3])
    refreshed.update(spec)
    assert (refreshed.settle(), refreshed.status.current_revision, versions(refreshed)) == ("Serving", before, [2])


def test_a_change_and_its_revert_during_the_rollback_of_a_refresh_end_ready(env):
    web = env.serve(LATEST)
    spec = web.spec
    env.store.upload(2, "hangs 2")
    web.refresh()
    env.run_until(lambda: web.reason == "RollingBack")
    web.update(image=IMAGES[1])
    env.run_until(lambda: web.is_observed)
    web.update(spec)
    assert (web.settle(), versions(web)) == ("Serving", [1])


@pytest.mark.parametrize("code", ["works 2", "fails 2"])
def test_undo_takes_a_refresh_back_by_pinning_the_version(env, code):
    web = env.serve(LATEST, rollout=EVERY_MINUTE)
    env.store.upload(2, code)
    after_an_interval(env, web)
    snapshot = Snapshot(web.body)
    web.update(patch={"models": plan_undo(snapshot, parse_history(snapshot, web.revisions), None).spec["models"]})
    assert after_an_interval(env, web) == ("Serving", [1])


def test_deleting_the_new_version_is_a_return_within_the_rollback_window(env):
    web = env.serve(LATEST, rollout=PAUSE | {"rollbackWindow": 1})
    first = web.status.current_revision
    env.store.upload(2)
    refresh(web)
    web.promote()
    web.settle()
    env.store.upload(2, "")
    assert (*refresh(web), web.status.current_revision) == ("Serving", [1], first)


def test_an_upload_goes_through_the_steps_after_a_start_from_zero(env):
    web = env.serve(LATEST, rollout=EVERY_MINUTE | PAUSE)
    web.update(replicas=0)
    web.settle()
    env.store.upload(2)
    web.update(replicas=2)
    assert after_an_interval(env, web) == ("AwaitingPromotion", [1, 2])


def test_an_interval_does_not_wait_for_a_pod_that_cannot_start(env, monkeypatch):
    web = env.serve(LATEST, replicas=1, rollout=EVERY_MINUTE)
    monkeypatch.setattr(FakeAgent, "outage", OUTAGE)
    web.pods[0].delete()
    env.run(65)
    assert (web.status.ready_replicas, web.event_reasons.count("RefreshFailed")) == (0, 1)


def test_listings_do_not_put_off_the_retry_after_an_outage(env):
    web = env.serve(LATEST, replicas=1, rollout={"refreshInterval": "20s"})
    env.store.upload(2)
    env.run_until(lambda: web.attempt and web.attempt.resolved)
    web.pods[0].agent.outage = OUTAGE
    env.run_until(lambda: "Stalled" in web.conditions)
    web.pods[0].agent.outage = None
    env.run(100)
    assert (web.reason, versions(web)) == ("Serving", [2])


def test_a_retry_after_the_bad_upload_was_deleted_rolls_nothing_out(env):
    web = env.serve(LATEST, rollout=PAUSE)
    good = web.status.current_revision
    env.store.upload(2, "fails 2")
    refresh(web)
    env.store.upload(2, "")
    web.retry()
    assert (web.settle(), web.status.current_revision, outcomes(web)) == ("Serving", good, ["Succeeded", "Failed"])


def test_an_upload_is_tried_though_its_first_rollout_got_later_files(env):
    web = env.serve(LATEST)
    env.store.upload(2)
    web.refresh()
    env.run_until(lambda: web.attempt)
    env.store.upload(3, "fails 3")
    assert web.settle() == "LoadFailed"
    env.store.upload(3, "")
    assert refresh(web) == ("Serving", [2])


def test_a_source_that_was_invalid_from_the_start_has_not_changed(env):
    env.store.upload(1, "")
    web = env.create(LATEST, rollout=EVERY_MINUTE)
    env.run(300)
    assert (web.event_reasons.count("InvalidSpec"), web.event_reasons.count("Refreshed")) == (1, 0)


def test_an_error_in_the_spec_is_not_taken_for_a_change_of_the_sources(env):
    web = env.serve(LATEST, rollout=EVERY_MINUTE)
    web.update(patch={"service": {"loadBalancerSourceRanges": ["nonsense"]}})
    assert after_an_interval(env, web) == ("InvalidSpec", [1])
    assert (web.status.update_revision, "Refreshed" in web.event_reasons) == (web.status.current_revision, False)


@pytest.mark.parametrize("code", ["works 2", "fails 2"])
@pytest.mark.parametrize("model", [{}, {"version": 1}])
def test_undo_says_so_when_no_spec_can_take_a_refresh_back(env, model, code):
    web = env.serve(LATEST, patch={"models": {"a": model}})
    env.store.upload(1, code)
    refresh(web)
    snapshot = Snapshot(web.body)
    with pytest.raises(CommandError, match="Put its files back"):
        plan_undo(snapshot, parse_history(snapshot, web.revisions), None)

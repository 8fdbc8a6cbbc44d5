"""Orders of events that random runs seldom hit. Each once broke a promise, which the fake cluster checks."""

from dataclasses import replace

import pytest

from tests.rollout.fake_cluster import FakeCluster
from tests.rollout.scenes import PAUSE, is_loading, reasons, release, serving
from tests.rollout.wishes import IMAGES, Model, Wish
from triton_operator.api.status import Phase
from triton_operator.rollout.actions import Replace
from triton_operator.rollout.decide import decide
from triton_operator.rollout.pods import Work


def test_scaling_to_zero_does_not_pass_a_failed_trial():
    cluster = serving()
    release(cluster, "wrong 1", checked=True)
    cluster.run_until(lambda: is_loading(cluster))
    cluster.hold_passes(5)
    cluster.ask(replicas=0)
    cluster.run(10)
    cluster.ask(replicas=2)
    assert cluster.settle() == "CheckFailed"
    assert "TrialPassed" not in reasons(cluster)


def test_a_check_that_is_added_in_a_pause_judges_the_candidate():
    cluster = serving(Model(), rollout=PAUSE)
    cluster.ask(cluster.wish.with_model("b", checked=True).with_model("a", inline="wrong 1"))
    assert cluster.settle() == "AwaitingPromotion"
    cluster.ask(cluster.wish.with_model("a", checked=True))
    cluster.promote()
    assert cluster.settle() == "CheckFailed"


def test_a_check_that_is_added_while_pods_are_replaced_judges_the_candidate():
    cluster = serving(rollout={"strategy": "RollingUpdate"})
    release(cluster, "wrong 1")
    cluster.run_until(lambda: cluster.status.updated_replicas == 0 and is_loading(cluster))
    cluster.ask(cluster.wish.with_model("a", checked=True))
    assert cluster.settle() == "CheckFailed"


def test_new_rollout_settings_do_not_start_the_attempt_over():
    cluster = serving(rollout=PAUSE)
    release(cluster, "works 1")
    cluster.settle()
    attempt = cluster.attempt.id
    cluster.ask(rollout=PAUSE | {"progressDeadline": "1h"})
    assert cluster.settle() == "AwaitingPromotion"
    assert cluster.attempt.id == attempt


def test_one_missed_answer_after_a_long_pause_is_no_missed_deadline():
    cluster = serving(rollout=PAUSE)
    release(cluster, "works 1")
    cluster.run(100)
    for pod in cluster.pods:
        pod.silent = 3
    assert cluster.settle() == "AwaitingPromotion"


def test_a_repeated_load_that_outlasts_the_deadline_is_no_missed_deadline():
    cluster = serving(replicas=1, rollout={"progressDeadline": "20s", "loadTimeout": "1m"})
    release(cluster, "works 1")
    cluster.run_until(lambda: is_loading(cluster))
    cluster.pods[0].triton.jobs[0].ticks = 40
    cluster.stop_operator()
    assert cluster.settle() == "Serving"


def test_a_pod_leaves_the_service_before_it_tries_a_candidate_under_its_real_name():
    cluster = FakeCluster(Wish(replicas=1))
    cluster.run_until(lambda: is_loading(cluster))
    cluster.hold_passes(5)
    release(cluster, "wrong 1", checked=True)
    assert cluster.settle() == "CheckFailed"
    assert not cluster.status.current_revision


def test_a_pod_that_failed_a_trial_stays_closed_until_it_has_loaded_the_mend():
    cluster = FakeCluster(Wish({"a": Model(inline="wrong 1", checked=True)}))
    assert cluster.settle() == "CheckFailed"
    next(pod for pod in cluster.pods if pod.layout.unready).silent = 3  # so the other pod has the next trial
    cluster.ask(cluster.wish.with_model("a", inline="works 1"))
    assert cluster.settle() == "Serving"


def test_a_pod_that_finds_no_gpu_does_not_hide_a_pause():
    cluster = serving(gpus=2, rollout=PAUSE)
    release(cluster, "works 1")
    cluster.ask(replicas=3)
    cluster.run(60)
    assert (cluster.reason, cluster.status.is_true("Paused")) == ("AwaitingPromotion", True)


@pytest.mark.parametrize(("replicas", "replaced"), [(3, 0), (2, 1), (1, 0)])
def test_a_hung_pod_is_replaced_only_when_there_is_exactly_one_pod_to_spare(replicas, replaced):
    cluster = serving(replicas=3)
    cluster.ask(replicas=replicas)
    world = cluster.observe()
    hung = replace(world.pods[0], work=Work(hung=True))
    plan = decide(replace(world, all_pods=(hung, *world.pods[1:])))
    assert plan.actions == [Replace(hung)] * replaced


def test_a_revision_that_is_taken_up_again_is_tried_without_closing_its_ready_pods():
    cluster = serving(Model(checked=True), replicas=3)
    cluster.ask(image=IMAGES[1])
    cluster.run_until(lambda: sum(pod.ready and pod.image == IMAGES[1] for pod in cluster.pods) == 2)
    cluster.ask(image=IMAGES[0])
    cluster.run(1)
    cluster.ask(image=IMAGES[1])
    assert cluster.settle() == "Serving"


def test_a_new_leader_loads_nothing_from_a_disk_that_is_about_to_change():
    cluster = serving(replicas=1)
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.attempt and cluster.pods[0].assignment.attempt == cluster.attempt.id)
    cluster.pods[0].sync_in = 2
    cluster.stop_operator()
    assert cluster.settle() == "Serving"


def test_a_new_leader_waits_for_a_load_that_began_between_rollouts():
    cluster = serving(replicas=1, rollout={"keepOldVersion": "15s"})
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.status.rollout.keeping)
    cluster.run_until(lambda: is_loading(cluster))
    cluster.pods[0].triton.jobs[0].ticks = 6
    cluster.stop_operator()
    release(cluster, "works 2")
    assert cluster.settle() == "Serving"


def test_a_new_leader_leaves_pods_at_rest_alone():
    cluster = serving(ensemble="pinned")
    writes = cluster.writes
    cluster.stop_operator(5)
    assert cluster.settle() == "Serving"
    assert cluster.writes == writes


def test_a_pod_starts_on_last_good_while_the_candidate_is_on_a_claim_that_it_lacks():
    cluster = serving()
    release(cluster, None)
    cluster.run_until(lambda: cluster.attempt and cluster.attempt.resolved)
    cluster.stop_operator(100)
    next(pod for pod in cluster.pods if pod.ready).leaving_since = cluster.now
    cluster.run(60)
    assert sum(pod.ready for pod in cluster.pods) == 2


@pytest.mark.parametrize("kept_before", [False, True])
def test_old_versions_are_not_kept_on_pods_that_lack_their_claim(kept_before):
    cluster = serving(Model(inline=None), rollout={"keepOldVersion": "10m"})
    if kept_before:
        release(cluster, None)
        assert cluster.settle() == "Serving"
    release(cluster, "works 1")
    assert cluster.settle() == "Serving"
    assert cluster.status.models["a"].versions == [cluster.wish.models["a"].version]


def silent_from(phase, code):
    cluster = serving()
    release(cluster, code)
    cluster.run_until(lambda: cluster.attempt and cluster.attempt.phase is phase)
    for pod in cluster.pods:
        pod.silent = 200
    return cluster


def test_a_rollout_that_cannot_reach_its_pods_waits_past_any_deadline():
    cluster = silent_from(Phase.ROLLING, "works 1")
    cluster.run(190)
    assert (cluster.reason, cluster.attempt.phase) == ("Unreachable", Phase.ROLLING)
    assert (cluster.settle(), "Unreachable" in reasons(cluster)) == ("Serving", False)


def test_a_canary_that_alone_falls_silent_is_given_up():
    cluster = serving(rollout=PAUSE)
    release(cluster, "works 1")
    cluster.settle()
    next(pod for pod in cluster.pods if pod.assignment.attempt == cluster.attempt.id).silent = 200
    cluster.run_until(lambda: cluster.status.is_true("Stalled"))
    assert cluster.reason == "Unreachable"


def test_a_rollback_that_cannot_reach_its_pod_does_not_claim_to_be_back():
    cluster = silent_from(Phase.ROLLING_BACK, "fails 1")
    cluster.run_until(lambda: cluster.status.is_true("Stalled"))
    assert cluster.reason == "LoadFailed"
    assert "RolledBack" not in reasons(cluster)
    cluster.run(200)
    cluster.settle()
    assert cluster.status.models["a"].versions == [1]


def test_a_failure_outlives_scaling_and_the_operator():
    cluster = serving()
    release(cluster, "fails 1")
    assert cluster.settle() == "LoadFailed"
    attempt = cluster.attempt
    cluster.stop_operator(5)
    cluster.ask(replace(cluster.wish, replicas=3))
    assert cluster.settle() == "LoadFailed"
    assert (cluster.attempt, cluster.attempt.phase) == (attempt, Phase.FAILED)

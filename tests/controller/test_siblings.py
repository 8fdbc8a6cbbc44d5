"""Pods get files from each other, so that a source is read once, and a source's faults are reported as without them."""

import pytest

from tests.fakes.pod import OLDER_AGENT
from tests.fakes.specs import ARCHIVE_URI, BUCKET_URI, FILE_URI, IMAGES, ON_PVC, Model
from triton_operator.api import names
from triton_operator.kube.kinds import CONFIG_MAP
from triton_operator.protocol.agent_status import FetchFailure
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings
from triton_operator.rollout import siblings as rollout_siblings

REMOTE = Model(inline=None, uri=BUCKET_URI)
AWAY = FetchFailure(reason="SourceUnreachable", message="it is away. Trying again.", permanent=False)
CORRUPT = FetchFailure(reason="WrongChecksum", message="it has other bytes.")
ALL_AT_ONCE = {"maxSurge": 4}


@pytest.fixture(autouse=True)
def slow_source(env):
    env.store.download_time = 5


def config_map(web):
    (body,) = web.owned(CONFIG_MAP)
    return body["data"]


def published(web):
    return Siblings.model_validate_json(config_map(web)[SIBLINGS_KEY])


def first_pod(env, web):
    """Waits until a pod is downloading."""
    env.run_until(lambda: any(pod.agent and pod.agent.sharing.progress for pod in web.pods))
    return next(pod for pod in web.pods if pod.agent and pod.agent.sharing.progress)


def test_a_first_deployment_and_a_change_in_place_read_each_version_once(env):
    web = env.serve(REMOTE, replicas=4)
    web.release(None)
    assert (web.settle(), len(web.pods_serving(ON_PVC[2]))) == ("Serving", 4)
    assert env.store.downloads == [ON_PVC[1], ON_PVC[2]]
    assert (published(web).addresses, published(web).first) == (sorted(pod.address for pod in web.pods), {})


@pytest.mark.parametrize("pace", [{}, ALL_AT_ONCE, {"maxSurge": 0, "maxUnavailable": 2}], ids=str)
def test_a_change_on_new_pods_reads_a_new_version_once_and_an_old_one_not_at_all(env, pace):
    web = env.serve(REMOTE, replicas=4, rollout=pace)
    web.update(image=IMAGES[1])
    assert (web.settle(), env.store.downloads) == ("Serving", [ON_PVC[1]])
    web.update(web.spec.with_model("a", version=2), image=IMAGES[0])
    assert (web.settle(), env.store.downloads) == ("Serving", [ON_PVC[1], ON_PVC[2]])


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("image", IMAGES, ids=["in place", "on new pods"])
def test_the_pod_that_listed_an_archive_passes_it_on(env, image, replicas):
    web = env.serve(replicas=replicas, rollout=ALL_AT_ONCE)
    web.update(web.spec.with_model("a", inline=None, uri=ARCHIVE_URI, version=2), image=image)
    assert (web.settle(), env.store.downloads) == ("Serving", [ARCHIVE_URI])


def test_an_old_pod_that_listed_a_url_passes_it_on(env):
    web = env.serve(replicas=3)
    files = {"1/weights": {"uri": FILE_URI}}
    web.update(image=IMAGES[1], patch={"models": {"a": {"files": files}}})
    assert (web.settle(), env.store.downloads) == ("Serving", [FILE_URI])


def test_the_same_pod_lists_again_fetches_and_is_selected_first(env):
    web = env.serve(REMOTE, replicas=2)
    web.pods[0].delete()
    web.release(None)
    oldest = [first_pod(env, web)]
    web.update(replicas=12)
    web.settle()
    assert min(pod.name for pod in web.pods) != oldest[0].name
    web.release(None)
    assert [first_pod(env, web)] == web.selected_pods == oldest


def test_a_scale_up_and_a_new_pod_read_nothing_and_annotate_no_other_pod(env):
    web = env.serve(REMOTE, replicas=1)
    (oldest,), before = web.pods, len(env.writes)
    env.store.outage = AWAY
    web.update(replicas=4)
    assert web.settle() == "Serving"
    web.pods[-1].delete()
    assert (web.settle(), env.store.downloads) == ("Serving", [ON_PVC[1]])
    assert [each for each in env.writes[before:] if (each.kind, each.name) == ("Pod", oldest.name)] == []


def test_a_new_pod_starts_while_the_source_and_the_operator_are_down(env):
    web = env.serve(REMOTE)
    env.operator.stop()
    env.store.outage = AWAY
    (gone := web.pods[0]).delete()
    env.run_until(lambda: gone not in web.all_pods and len(web.pods_serving(ON_PVC[1])) == 2, 30)


def test_pods_that_all_start_from_nothing_read_the_source_once(env):
    web = env.serve(REMOTE, replicas=3)
    web.update(replicas=0)
    web.settle()
    web.update(replicas=4)
    assert (web.settle(), env.store.downloads) == ("Serving", [ON_PVC[1]] * 2)


@pytest.mark.parametrize("old_pods", [1, 0])
def test_a_rollback_gets_its_files_from_the_old_pods_that_are_left(env, old_pods):
    web = env.serve(REMOTE, replicas=3, rollout={"maxSurge": 0, "maxUnavailable": 3 - old_pods})
    good = web.spec
    web.update(good.with_model("a", version=2), image=IMAGES[1])
    first_pod(env, web)
    assert len(web.pods_serving(ON_PVC[1])) == old_pods
    web.update(good)
    assert (web.settle(), len(web.pods_serving(ON_PVC[1]))) == ("Serving", 3)
    assert env.store.downloads.count(ON_PVC[1]) == 2 - old_pods


def test_a_download_that_outlasts_the_deadline_and_the_operator_is_waited_for(env):
    web = env.serve(REMOTE, replicas=3)
    env.store.download_time = 150
    web.release(None)
    pod = first_pod(env, web)
    env.run(20)
    assert f"pod {pod.name} is fetching it" in web.message
    assert web.message.endswith("2 more pods wait to copy the files from a sibling.")
    pod.silence(6, [names.AGENT_PORT])
    env.run(20)
    env.operator.restart(15)
    assert (web.settle(), env.store.downloads) == ("Serving", [ON_PVC[1], ON_PVC[2]])


def test_checksums_are_passed_on_without_waiting_for_the_next_usual_poll(env):
    web = env.serve(REMOTE, replicas=3)
    web.release(None)
    pod = first_pod(env, web)
    (artifact,) = pod.agent.sharing.hashing = pod.agent.sharing.missing
    env.run_until(lambda: pod in web.pods_serving(ON_PVC[2]) and not web.is_loading)
    env.run(0.05)
    assert artifact not in published(web).checksums
    pod.agent.sharing.hashing = []
    pod.agent.follow(pod.triton)
    env.run_until(lambda: artifact in published(web).checksums, 0.5)


@pytest.mark.parametrize("image", IMAGES, ids=["the same image", "another image"])
@pytest.mark.parametrize("old", [Model(), Model(inline=None)], ids=["from inline files", "from a PVC"])
def test_no_pod_waits_for_one_that_has_the_same_files_from_no_remote_source(env, old, image):
    web = env.serve(old, replicas=2, rollout={"progressDeadline": "20s"})
    web.update(web.spec.with_model("a", inline=None, uri=BUCKET_URI, version=2), image=image)
    assert (web.settle(), published(web).first, env.store.downloads) == ("Serving", {}, [ON_PVC[2]])


def test_files_that_cannot_be_shared_are_read_by_the_other_pods_at_once(env):
    web = env.serve(REMOTE, replicas=4, rollout={"progressDeadline": "20s"})
    env.store.can_be_shared = False
    web.release(None)
    env.run_until(lambda: sum(bool(pod.agent.sharing.progress) for pod in web.pods) == 3, 15)
    assert (web.settle(), published(web).first) == ("Serving", {})


def test_a_stuck_download_misses_the_deadline(env):
    web = env.serve(REMOTE, replicas=3)
    web.release(None)
    pod, env.store.is_stuck = first_pod(env, web), True
    assert web.settle() == "ProgressDeadlineExceeded"
    assert f"pod {pod.name} has not finished fetching the files that the other pods wait for" in web.message


@pytest.mark.parametrize("fault", ["deleted", "lost", "cut off from the source"])
def test_another_pod_takes_over_from_one_that_cannot_finish(env, fault):
    web = env.serve(REMOTE, replicas=4, rollout={"progressDeadline": "2m"})
    web.release(None)
    pod = first_pod(env, web)
    if fault == "cut off from the source":
        pod.agent.outage = AWAY
    else:
        pod.delete() if fault == "deleted" else pod.lose_node()
    env.run_until(lambda: len(web.pods_serving(ON_PVC[2])) >= 3)
    assert env.store.downloads.count(ON_PVC[2]) == 2


@pytest.mark.parametrize("failure", [AWAY, CORRUPT], ids=lambda each: each.reason)
@pytest.mark.parametrize("uri", [BUCKET_URI, ARCHIVE_URI])
@pytest.mark.parametrize("image", IMAGES, ids=["in place", "on new pods"])
def test_a_bad_source_fails_the_rollout_with_its_own_reason(env, image, uri, failure):
    web = env.serve(replicas=3)
    env.store.outage = failure
    web.update(web.spec.with_model("a", inline=None, uri=uri, version=2), image=image)
    env.run_until(lambda: "Stalled" in web.conditions)
    assert (web.reason, len(web.pods_serving("works 0"))) == (failure.reason, 3)


def test_a_long_outage_ends_with_one_pod_trying_and_no_more_writes(env):
    web = env.serve(REMOTE, replicas=3)
    env.store.outage = AWAY
    for pod in web.pods:
        pod.delete()
    env.run(100)
    before = published(web)
    env.run(100)
    assert [each for each in env.writes if each.kind == "ConfigMap" and each.at > env.now - 100] == []
    assert len(set(before.first.values())) == 1


def test_what_is_published_survives_a_silent_agent_a_new_leader_and_another_checksum(env):
    web = env.serve(REMOTE, replicas=3)
    web.settle()
    before, writes = published(web), len(env.writes)
    for pod in web.pods[:2]:
        pod.agent.report_checksums("0" * 64)
    web.pods[2].silence(40, [names.AGENT_PORT])
    env.operator.restart()
    env.run(100)
    assert (published(web), [each for each in env.writes[writes:] if each.kind == "ConfigMap"]) == (before, [])


def test_a_checksum_that_no_pod_has_is_replaced_only_by_reading_the_source(env):
    web = env.serve(REMOTE)
    web.settle()
    right = published(web).checksums
    for pod in web.pods:
        pod.agent.report_checksums("0" * 64)
    env.run(40)
    assert published(web).checksums == right

    env.operator.stop()
    (body,) = web.owned(CONFIG_MAP)
    wrong = published(web).replace(checksums=dict.fromkeys(right, "1" * 64)).model_dump_json()
    env.api.update(CONFIG_MAP, body | {"data": body["data"] | {SIBLINGS_KEY: wrong}})
    env.operator.start()
    web.update(replicas=5)
    assert (web.settle(), published(web).checksums, len(env.store.downloads)) == ("Serving", right, 2)


def test_only_well_formed_checksums_of_the_manifests_artifacts_are_published(env):
    web = env.serve(REMOTE)
    for pod in web.pods:
        pod.agent.sharing.checksums["unknown"] = "0" * 64
    web.pods[0].agent.report_checksums("x" * 2**20)
    before = published(web)
    env.api.delete(CONFIG_MAP, names.config_map(web.name), web.namespace)
    env.operator.restart()
    assert (web.settle(), published(web)) == ("Serving", before)


def test_the_addresses_are_bounded_and_new_pods_do_not_displace_them(env, monkeypatch):
    monkeypatch.setattr(rollout_siblings, "MAX_ADDRESSES", 2)
    web = env.serve(REMOTE, replicas=3)
    before = published(web)
    web.update(replicas=12)
    env.run_until(lambda: len(web.pods_serving(ON_PVC[1])) == 12)
    assert (published(web), len(before.addresses), env.store.downloads) == (before, 2, [ON_PVC[1]])


def test_pods_read_the_source_themselves_where_the_config_map_has_no_room(env, monkeypatch):
    monkeypatch.setattr(rollout_siblings, "MAX_CONFIG_MAP_BYTES", 0)
    web = env.serve(REMOTE)
    assert (SIBLINGS_KEY in config_map(web), env.store.downloads) == (False, [ON_PVC[1]] * 2)


@pytest.mark.parametrize(
    ("model", "agent"),
    [(Model(), "agent:1"), (Model(inline=None), "agent:1"), (REMOTE, OLDER_AGENT)],
    ids=["inline", "PVC", "older agents"],
)
def test_nothing_is_published_where_nothing_can_be_shared(env, model, agent):
    env.operator.agent_image = agent
    env.operator.restart()
    web = env.serve(model)
    env.operator.agent_image, before = "agent:2", len(env.writes)
    env.operator.restart()
    web.release(model.inline)
    assert web.settle() == "Serving"
    assert [
        each for each in env.writes[before:] if each.kind == "ConfigMap" and SIBLINGS_KEY in each.body["data"]
    ] == []


def test_new_pods_share_after_older_agents(env):
    env.operator.agent_image = OLDER_AGENT
    env.operator.restart()
    web = env.serve(REMOTE, replicas=3, rollout=ALL_AT_ONCE)
    env.operator.agent_image = "agent:1"
    env.operator.restart()
    web.update(image=IMAGES[1])
    assert (web.settle(), env.store.downloads) == ("Serving", [ON_PVC[1]] * 4)


def test_one_replica_waits_for_nobody(env):
    web = env.serve(REMOTE, replicas=1)
    web.update(web.spec.with_model("a", version=2), image=IMAGES[1])
    web.settle()
    web.pods[0].delete()
    web.settle()
    texts = [each.body["data"].get(SIBLINGS_KEY, "{}") for each in env.writes if each.kind == "ConfigMap"]
    assert not any(Siblings.model_validate_json(text).first for text in texts)
    assert published(web).checksums

import asyncio
from contextlib import suppress

import pytest

from triton_operator.api import names
from triton_operator.kube.cache import Cache, Key, Owner, owner_of
from triton_operator.kube.kinds import CONFIG_MAP, INFERENCE_MODEL, INFERENCE_PROFILE, POD, SECRET
from triton_operator.kube.queue import MAX_OVERTAKEN, Queue
from triton_operator.kube.watches import Resync

WEB, OTHER = (Owner(INFERENCE_MODEL, Key("ns", name)) for name in ("web", "other"))


def pod(version, name="pod", owner="web", uid="first"):
    labels = {names.NAME: owner}
    return {
        "metadata": {"namespace": "ns", "name": name, "resourceVersion": str(version), "uid": uid, "labels": labels}
    }


def watched():
    cache, changed = Cache(), []
    cache.on_change = changed.append
    return cache, changed


def test_events_older_than_our_own_write_are_ignored():
    cache, changed = watched()
    cache.put(POD, pod(10), notify=False)
    cache.put(POD, pod(9))
    cache.put(POD, pod(10))
    cache.drop(POD, pod(8))
    assert (cache.owned_by(POD, WEB), changed) == ([pod(10)], [])
    cache.drop(POD, pod(11))
    assert (cache.owned_by(POD, WEB), changed) == ([], [WEB])


@pytest.mark.parametrize(
    ("events", "response", "is_change"),
    [
        ([], 10, False),
        ([10], 10, False),
        ([9, 10], 10, True),
        ([10, 11], 10, True),
        ([9], None, True),
        ([], None, False),
    ],
)
def test_the_event_of_our_own_write_is_no_change_even_if_it_comes_before_the_response(events, response, is_change):
    async def write():
        for version in events:
            cache.put(POD, pod(version))
        assert changed == []
        if response is None:
            raise TimeoutError
        return pod(response)

    cache, changed = watched()
    with suppress(TimeoutError):
        asyncio.run(cache.put_response(POD, Key("ns", "pod"), write()))
    assert (changed, cache.version(POD, Key("ns", "pod"))) == ([WEB] * is_change, max([*events, response or 0]))
    cache.put(POD, pod(20))
    assert changed == [WEB] * (is_change + 1)


@pytest.mark.parametrize(
    ("delete", "late", "later"),
    [
        (lambda cache: cache.drop(POD, pod(9)), pod(8), pod(10)),
        (lambda cache: cache.evict(POD, Key("ns", "pod"), 9), pod(8), pod(10)),
        (lambda cache: cache.drop_for_good(POD, pod(4)), pod(8), pod(10, uid="second")),
    ],
    ids=["by a watch", "by a list", "by us"],
)
def test_a_late_event_does_not_bring_a_deleted_object_back(delete, late, later):
    cache = Cache()
    cache.put(POD, pod(5))
    delete(cache)
    cache.put(POD, late)
    assert cache.owned_by(POD, WEB) == []
    cache.put(POD, later)
    assert cache.owned_by(POD, WEB) == [later]


def test_both_owners_are_notified_of_a_changed_label():
    cache, changed = watched()
    cache.put(POD, pod(1), notify=False)
    cache.put(POD, pod(2, owner="other"))
    assert (cache.owned_by(POD, WEB), len(cache.owned_by(POD, OTHER)), changed) == ([], 1, [WEB, OTHER])


@pytest.mark.parametrize(
    ("kind", "label", "owner_kind", "expected"),
    [
        (POD, "web", "ReplicaSet", WEB),
        (CONFIG_MAP, "web", "InferenceModel", WEB),
        (POD, "profile.web", "Job", Owner(INFERENCE_PROFILE, Key("ns", "web"))),
        (CONFIG_MAP, "profile.web", "InferenceProfile", Owner(INFERENCE_PROFILE, Key("ns", "web"))),
        (INFERENCE_PROFILE, "web", "Application", Owner(INFERENCE_PROFILE, Key("ns", "it"))),
        (INFERENCE_MODEL, "web", "Job", Owner(INFERENCE_MODEL, Key("ns", "it"))),
        (SECRET, "", "", Owner(SECRET, Key("ns", "it"))),
    ],
)
def test_an_object_belongs_to_a_resource_of_the_right_kind(kind, label, owner_kind, expected):
    body = pod(1, "it", label)
    body["metadata"]["ownerReferences"] = [{"kind": owner_kind}]
    assert owner_of(kind, body) == expected


class FakeLister:
    """Stands for a broken watch, which a real API server will not give on demand."""

    async def list_pages(self, kind, namespace, selector, metadata_only):
        yield [pod(3, "listed")] if kind is POD else [], 5


def test_a_resync_evicts_deleted_objects_and_waits_for_undelivered_ones():
    async def run():
        cache, changed = watched()
        for body in (pod(1, "ghost"), pod(6, "newer-than-the-list")):
            cache.put(POD, body, notify=False)
        resync = Resync(FakeLister(), cache, [], 60)
        task = asyncio.create_task(resync.run())
        await asyncio.sleep(0)
        assert (cache.owned_by(POD, WEB), changed) == ([pod(6, "newer-than-the-list")], [WEB])
        assert not resync.complete.is_set()
        cache.put(POD, pod(3, "listed"))
        await asyncio.wait_for(resync.complete.wait(), 60)
        task.cancel()

    asyncio.run(run())


def test_a_key_has_one_worker_and_is_repeated_if_it_changed_meanwhile():
    async def run():
        queue = Queue()
        for key in "aab":
            queue.add(key)
        first = await queue.take()
        for key in "ac":
            queue.add(key)
        taken = [first, await queue.take(), await queue.take()]
        queue.done(first, None)
        taken.append(await queue.take())
        queue.done(first, 0)
        return [*taken, await queue.take()], len(queue)

    assert asyncio.run(run()) == (list("abcaa"), 0)


def test_changes_overtake_periodic_reconciles_but_not_for_ever():
    async def run():
        queue = Queue()
        for key in ("due", "changed too"):
            queue.add_low_priority(key)
        for key in ("changed too", *range(MAX_OVERTAKEN)):
            queue.add(key)
        return [await queue.take() for _ in range(len(queue))]

    assert asyncio.run(run()) == ["changed too", *range(MAX_OVERTAKEN - 1), "due", MAX_OVERTAKEN - 1]

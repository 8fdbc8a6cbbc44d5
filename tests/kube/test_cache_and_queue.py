import asyncio

from triton_operator.api import names
from triton_operator.kube.cache import Cache, Key
from triton_operator.kube.census import Census
from triton_operator.kube.kinds import POD
from triton_operator.kube.queue import MOST_OVERTAKEN, Queue

WEB, OTHER = Key("ns", "web"), Key("ns", "other")


def pod(version, name="pod", owner="web"):
    labels = {names.NAME: owner}
    return {"metadata": {"namespace": "ns", "name": name, "resourceVersion": str(version), "labels": labels}}


def watched():
    cache, told = Cache(), []
    cache.on_change = told.append
    return cache, told


def test_events_older_than_our_own_write_are_ignored():
    cache, told = watched()
    cache.put(POD, pod(10), notify=False)
    cache.put(POD, pod(9))
    cache.put(POD, pod(10))
    cache.drop(POD, pod(8))
    assert (cache.family(POD, WEB), told) == ([pod(10)], [])
    cache.drop(POD, pod(11))
    assert (cache.family(POD, WEB), told) == ([], [WEB])


def test_both_owners_hear_of_a_changed_label():
    cache, told = watched()
    cache.put(POD, pod(1), notify=False)
    cache.put(POD, pod(2, owner="other"))
    assert (cache.family(POD, WEB), len(cache.family(POD, OTHER)), told) == ([], 1, [WEB, OTHER])


class FakeLister:
    """Stands for a broken watch, which a real API server will not give on demand."""

    async def list_metadata(self, kind, namespace, selector):
        yield [pod(3, "listed")] if kind is POD else [], 5


def test_the_census_evicts_what_vanished_and_waits_for_what_has_not_come():
    async def run():
        cache, told = watched()
        for body in (pod(1, "ghost"), pod(6, "newer-than-the-list")):
            cache.put(POD, body, notify=False)
        census = Census(FakeLister(), cache, [], 60)
        task = asyncio.create_task(census.run())
        await asyncio.sleep(0)
        assert (cache.family(POD, WEB), told) == ([pod(6, "newer-than-the-list")], [WEB])
        assert not census.complete.is_set()
        cache.put(POD, pod(3, "listed"))
        await asyncio.wait_for(census.complete.wait(), 60)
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


def test_changes_overtake_the_routine_but_not_for_ever():
    async def run():
        queue = Queue()
        for key in ("due", "changed too"):
            queue.add_routine(key)
        for key in ("changed too", *range(MOST_OVERTAKEN)):
            queue.add(key)
        return [await queue.take() for _ in range(len(queue))]

    assert asyncio.run(run()) == ["changed too", *range(MOST_OVERTAKEN - 1), "due", MOST_OVERTAKEN - 1]

"""Real agents that copy large files from the one that is still downloading them from a real MinIO."""

import json
import time
from types import SimpleNamespace

import pytest

from tests.agent.siblings.pods import FILES, KEY, SECRET, SIZE, artifacts, listener, started, wait_for
from tests.agent.test_s3 import from_bucket, noise
from tests.stores.fakes import FakeWeb
from triton_operator.agent import siblings
from triton_operator.agent.remote import journal, tasks
from triton_operator.agent.sibling_client import SiblingClient
from triton_operator.protocol.transfers import ArtifactState
from triton_operator.revisions.layouts import layout_of

pytestmark = pytest.mark.usefixtures("worker_thread")

MIB, TOTAL = 2**20, sum(map(len, FILES.values()))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(journal, "PIECE_SIZE", SIZE // 8)
    monkeypatch.setattr(tasks, "DOWNLOAD_THREADS", 1)  # A source that is held then has sent the first pieces.


def version_in(revision):
    return layout_of(revision).layout.folder("m").artifacts["1"]


@pytest.fixture
def first(listed, source):
    """A pod that has downloaded 1/a and half of 1/b, and whose source sends no more."""
    source.hold_after(SIZE + SIZE // 2 + SIZE // 16)
    wait_for(listed, listed, listed.revision)
    client, version = SiblingClient(listed.address, KEY), version_in(listed.revision)
    listed.until(lambda _: client.state(version).partial.get("b", (0, 0))[1] >= SIZE // 2)
    return listed


def is_waiting(pod, first):
    """Whether it is between two tries for the version."""
    fetcher, version = pod.agent.fetcher, version_in(first.revision)
    return version in fetcher._waiting and (fetcher._job is None or fetcher._job.key != version)


def caught_up(pod, first):
    pod.until(lambda status: status.fetched >= SIZE + SIZE // 2 and is_waiting(pod, first))
    return pod


def following(pods, first, **options):
    """Return a new pod that has copied all that the first one has."""
    return caught_up(wait_for(pods.new(**options), first, first.revision), first)


def finish(first, source):
    source.revive()
    first.until(lambda _: first.shares(first.revision))
    source.die()


def staged(pod):
    return [path for path in (pod.volumes.data / "fetching").rglob("*") if path.is_file()]


@pytest.mark.parametrize("sizes", [(0, 1, 64), (65, 1000, 1024), (1025, 3000, 4096, 10**5)])
def test_pieces_cover_a_file_once(monkeypatch, sizes):
    monkeypatch.setattr(journal, "PIECE_SIZE", 64 * MIB)
    for size in (each * MIB for each in sizes):
        pieces = journal.pieces_of(size)
        assert [0, *(end for _, end in pieces)] == [*(start for start, _ in pieces), size]
        assert (len(pieces) > 1) == (size > 64 * MIB)
        assert all(16 * MIB <= end - start <= 64 * MIB for start, end in pieces[:-1])


def test_no_byte_is_sent_twice_and_none_is_used_before_its_checksum_is_known(pods, first, source):
    pod = following(pods, first)
    assert not pod.agent.store.has(version_in(first.revision))
    finish(first, source)
    assert started(pod, first.revision, first).files() == FILES
    assert (pod.models / "m/1/a").stat().st_mode == (
        first.agent.store.path(version_in(first.revision)) / "a"
    ).stat().st_mode
    assert (first.wire.sent < TOTAL + SIZE // 2, staged(pod)) == (True, [])
    first.wire.die()
    assert started(pods.new(), first.revision, pod).files() == FILES


def test_early_copies_reach_the_cache(pods, first, source, tmp_path):
    pod = following(pods, first, cache=tmp_path)
    finish(first, source)
    started(pod, first.revision, first)
    pod.until(lambda _: len(list(tmp_path.rglob(f"*{version_in(first.revision)}*"))) == 1)
    source.asked.clear()
    assert (started(pods.new(cache=tmp_path), first.revision).files(), source.asked) == (FILES, [])


def test_another_sibling_gives_the_rest(pods, first, source):
    pod = following(pods, first)
    finish(first, source)
    other = started(pods.new(), first.revision, first)
    first.wire.die()
    assert (started(pod, first.revision, other).files(), other.wire.sent < SIZE) == (FILES, True)


@pytest.mark.parametrize("name", ["a", "b"], ids=["finished", "begun"])
def test_wrong_bytes_are_copied_again(pods, first, source, name):
    (file,) = (first.volumes.data / "fetching").glob(f"*/files/{name}")
    with file.open("r+b") as writer:
        writer.write(b"wrong")
        writer.flush()
        pod = following(pods, first)
        writer.seek(0)
        writer.write(FILES[f"1/{name}"][:5])
    finish(first, source)
    assert (started(pod, first.revision, first).files(), staged(pod)) == (FILES, [])


def test_a_restarted_agent_keeps_its_finished_copies(pods, first, source):
    pod = following(pods, first)
    pod.restart_agent()
    finish(first, source)
    sent = first.wire.sent
    assert (started(pod, first.revision, first).files(), first.wire.sent - sent < 1.5 * SIZE) == (FILES, True)


def test_a_restart_during_the_download_does_not_take_the_space_twice(pods, first):
    pod = following(pods, first)
    pod.restart_agent()
    caught_up(pod, first)
    assert sum(file.stat().st_size for file in staged(pod)) == 2 * SIZE + 1


def test_the_count_of_fetched_bytes_neither_falls_nor_rises_while_there_is_nothing_to_copy(pods, first):
    pod = following(pods, first)
    fetched, sent = pod.agent.status.fetched, first.wire.sent
    pod.until(lambda _: first.wire.sent > sent + 2000)  # It has asked several times.
    assert pod.agent.status.fetched == fetched


def test_a_long_early_copy_is_not_taken_for_a_stall(pods, first, source, monkeypatch):
    """The clock jumps while the copy is held."""
    pod, skipped = pods.new(), []
    monkeypatch.setattr(siblings, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped)))
    first.wire.hold_after(SIZE // 2)
    wait_for(pod, first, first.revision).until(lambda status: status.fetched)
    skipped.append(2 * siblings.STALL_TIMEOUT)
    source.asked.clear()
    first.wire.revive()
    caught_up(pod, first)
    assert "m/1/a" not in source.downloads()


def test_a_first_pod_that_refuses_every_part_and_makes_no_progress_is_left(pods, listed, monkeypatch):
    def answer(request):
        state = json.dumps(ArtifactState(partial={"a": [SIZE, SIZE]}).dump()).encode()
        return (503, {}, b"") if request.path.endswith("/part") else (200, {}, state)

    monkeypatch.setattr(siblings, "STALL_TIMEOUT", 0.3)
    with FakeWeb(answer, listener=listener(address := pods.new_address())):
        (pod := wait_for(pods.new(), address, listed.revision)).start_triton()
    assert pod.files() == FILES


def test_the_source_is_read_if_the_first_pod_dies_and_no_early_copy_is_trusted(pods, first, source):
    pod = following(pods, first)
    first.wire.die()
    first.publish(None)
    first.until(lambda _: first.agent.fetcher.idle)
    source.revive()
    source.asked.clear()
    assert (started(pod, first.revision, checksums={}).files(), staged(pod)) == (FILES, [])
    assert {"m/1/a", "m/1/b"} <= source.downloads()


def test_the_source_is_read_if_the_operator_is_down_and_passes_on_no_checksums(pods, first, source, monkeypatch):
    pod = following(pods, first)
    monkeypatch.setattr(siblings, "CONTROLLER_TIMEOUT", 0.3)
    source.revive()
    first.until(lambda _: first.shares(first.revision))
    source.asked.clear()
    pod.start_triton()
    assert (pod.files(), staged(pod), {"m/1/a", "m/1/b"} <= source.downloads()) == (FILES, [], True)


def test_a_rollback_removes_the_early_copies(pods, first):
    pod = following(pods, first)
    assert staged(pod)
    pod.publish(None)
    pod.until(lambda _: pod.agent.fetcher.idle)
    assert staged(pod) == []


def test_a_pod_needs_space_for_the_files_only_once(pods, first, source):
    pod = following(pods, first, storage_bytes=TOTAL + SIZE // 4)
    finish(first, source)
    assert started(pod, first.revision, first).files() == FILES


def test_a_large_file_that_the_pods_have_is_not_offered(pods, listed, bucket, source):
    old = started(listed, listed.revision)
    bucket.put({"1/b": noise(SIZE + 7)})
    candidate = old.serve(from_bucket(f"{bucket.uri}/m", SECRET), listed.revision)
    assert [*old.agent.fetcher.partial_download(version_in(candidate)).files()] == ["b"]


@pytest.mark.parametrize(
    ("offer", "part"),
    [
        ({"../../../escaped": [4, 4]}, b"text"),
        ({"a": [2**60, 4]}, b"text"),
        ({"a": [4, 2**60]}, bytes(SIZE)),
        ({"a": [SIZE, SIZE]}, b"short"),
        ({"a": [SIZE, SIZE]}, bytes(SIZE)),
    ],
    ids=["unsafe path", "too large", "longer than its size", "cut short", "wrong bytes"],
)
def test_a_first_pod_with_wrong_answers(pods, listed, source, offer, part):
    def answer(request):
        state = json.dumps(ArtifactState(partial=offer).dump()).encode()
        return 200, {}, part if request.path.endswith("/part") else state

    with FakeWeb(answer, listener=listener(address := pods.new_address())) as fake:
        pod = wait_for(pods.new(), address, listed.revision)
        pod.until(lambda _: len(fake.requests) > 4 * len(artifacts(listed.revision)))
    assert (pod.agent.status.failures, list(pod.volumes.data.parent.rglob("escaped"))) == ({}, [])
    started(listed, listed.revision).until(lambda _: listed.shares(listed.revision))
    source.die()
    assert (started(pod, listed.revision, listed).files(), staged(pod)) == (FILES, [])

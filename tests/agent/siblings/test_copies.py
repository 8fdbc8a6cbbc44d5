"""Real agents that get artifacts from each other, with a real MinIO as the source."""

import hashlib
import io
import json
import os
import signal
import socket
import threading
import time
from contextlib import suppress

import pytest
import urllib3

from tests.agent.process import AgentProcess
from tests.agent.siblings.pods import FILES, KEY, SECRET, SIZE, artifacts, listener, started, wait_for
from tests.agent.test_onnx import DATA, STAND_IN
from tests.agent.test_s3 import from_bucket, noise
from tests.cluster.models import model
from tests.stores.fakes import FakeWeb, FakeWire
from tests.stores.packing import tgz
from triton_operator.agent import checksums, fetcher, sibling_client, sibling_server, siblings
from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.mirrors import NotYetError, StagedFiles, checked_list, verified_files
from triton_operator.agent.sources import FetchTask
from triton_operator.api import names
from triton_operator.protocol.agent_status import READY_PATH
from triton_operator.protocol.contents import id_of_files
from triton_operator.protocol.manifest import AGENT_KEY
from triton_operator.protocol.siblings import ChecksumList, FileChecksum, list_digest
from triton_operator.protocol.transfers import CHALLENGE_HEADER, ArtifactState, Authorization
from triton_operator.revisions.layouts import layout_of

pytestmark = pytest.mark.usefixtures("worker_thread")


@pytest.fixture
def old(pods, models, source):
    """A pod that has fetched `old.revision` from the source, and shares it."""
    pod = pods.new()
    pod.revision = pod.serve(models)
    pod.until(lambda _: pod.shares(pod.revision))
    pod.version = layout_of(pod.revision).layout.folder("m").artifacts["1"]
    source.asked.clear()
    return pod


def test_a_new_pod_starts_from_a_sibling_while_the_source_is_down(pods, old, source, monkeypatch):
    revision = old.revision
    source.die()
    with FakeWeb(lambda _: (502, {}, b"")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        new = started(pods.new(), revision, old)
    assert (new.files(), proxy.requests) == (FILES, [])
    assert (new.models / "m/1/a").stat().st_mode == (old.models / "m/1/a").stat().st_mode
    new.until(lambda status: status.sharing == old.agent.status.sharing.replace(siblings=status.sharing.siblings))

    old.wire.die()
    assert started(pods.new(), revision, old, new).files() == FILES


def test_a_sibling_at_an_ipv6_address(pods, old, source):
    middle = started(pods.new("::1"), old.revision, old)
    assert (started(pods.new(), old.revision, middle).files(), source.asked) == (FILES, [])


def test_a_restarted_agent_still_serves_and_finishes_its_hashing(pods, old, models, source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checksums.Checksummer, "_hash", lambda *_: None)  # The agent dies before it has hashed.
        other = started(pods.new(), old.revision)
        assert other.agent.status.sharing.missing == sorted(artifacts(old.revision))
    other.restart_agent()
    other.until(lambda status: status.sharing.checksums == old.agent.status.sharing.checksums)
    other.restart_agent()
    source.die()
    assert started(pods.new(), old.revision, other).files() == FILES


def test_a_sibling_has_the_pinned_files_of_a_source_that_has_changed(pods, old, bucket, monkeypatch):
    monkeypatch.setattr(fetcher, "REPAIR_INTERVAL", 0.1)
    bucket.put({"1/a": b"changed"})
    drifted = pods.new()
    drifted.publish(old.revision)
    drifted.start_triton()
    sharing = drifted.until(lambda status: not status.sharing.missing and status.sharing)
    assert (drifted.agent.status.drifted, old.version in sharing.checksums) == ([old.version], False)
    assert started(pods.new(), old.revision, drifted, old).files() == FILES

    drifted.tell(old)
    drifted.until(lambda _: drifted.shares(old.revision))
    drifted.start_triton()
    assert drifted.files() == FILES


def test_files_that_the_pod_has_are_not_sent_again(pods, old, bucket, models, source):
    new = started(pods.new(), old.revision, old)
    bucket.put(changed := {"1/model.py": b"new code"})
    candidate = old.serve(models | {"n": models["m"]}, old.revision)
    old.until(lambda _: old.shares(candidate))
    source.die()
    sent = old.wire.sent
    new.tell(old)
    new.publish(old.revision, candidate)
    new.lay_out(layout_of(candidate).layout)
    assert (new.files("n"), old.wire.sent - sent < SIZE) == (FILES | changed, True)


def test_texts_and_files_on_a_pvc_come_from_the_pod_itself(pods, models, source):
    models["m"]["files"] = {"1/big": {"uri": "pvc://models/big"}, "1/note": {"inline": "inline"}}
    old, new = pods.new(), pods.new()
    old.write({"big": "weights"})
    new.pvc.symlink_to(old.pvc)
    revision = old.serve(models)
    old.until(lambda _: old.shares(revision))
    source.die()
    assert started(new, revision, old).files() == FILES | {"1/big": b"weights", "1/note": b"inline"}
    assert (new.models / "m/1/big").is_symlink()


def test_an_artifact_of_only_texts_waits_for_nobody(pods):
    pod = pods.new()
    revision = pod.resolve({"m": model(2)})
    started(pod, revision, first=dict.fromkeys(artifacts(revision), ""))
    assert (pod.agent.status.sharing.checksums, pod.agent.status.sharing.missing) == ({}, [])


def test_onnx_external_data_is_served_from_where_it_was_moved(pods, bucket, source):
    bucket.put(files := {"1/model.py": b"", "1/model.onnx": STAND_IN, f"1/{DATA}": noise(SIZE)})
    old = pods.new()
    revision = old.serve(from_bucket(f"{bucket.uri}/m", SECRET))
    old.until(lambda _: old.shares(revision))
    source.die()
    new = started(pods.new(), revision, old)
    assert (new.files(), [(pod.models / "m/1" / DATA).stat().st_nlink for pod in (old, new)]) == (files, [1, 1])


def test_many_small_files_among_large_ones(pods, bucket, source, caplog):
    files = {f"1/{n // 100}/{n}": noise(n) for n in range(600)} | {"1/3/large": noise(9 * 2**20), "1/model.py": b""}
    bucket.put({"model.tgz": tgz(files)})
    old = pods.new()
    revision = old.serve(from_bucket(f"{bucket.uri}/m/model.tgz", SECRET))
    old.agent.state_file.save(required=["m"])  # The pod is ready, so it pauses between pieces.
    old.until(lambda _: old.shares(revision))
    source.die()
    assert (started(pods.new(), revision, old).files(), "Cannot copy" in caplog.text) == (files, False)


def test_a_copy_that_does_not_fit_is_refused_before_it_begins(pods, old):
    new = pods.new(storage_bytes=SIZE)
    new.tell(old)
    new.publish(old.revision)
    failure = new.until(lambda status: status.failures.get(old.version))
    assert (failure.reason, old.wire.sent < SIZE) == ("NoSpace", True)


# Siblings that fail


def halfway(pods, old):
    """Return a new pod that has got the file 1/a from the old one, whose wire has stopped in 1/b."""
    new = pods.new()
    old.wire.hold_after(SIZE + SIZE // 2)
    new.tell(old)
    new.publish(old.revision)
    new.until(lambda status: status.fetched > SIZE + 1000)
    return new


def test_a_sibling_dies_in_mid_transfer_and_the_source_gives_only_the_rest(pods, old, source):
    new = halfway(pods, old)
    old.wire.die()
    assert started(new, old.revision, old).files() == FILES
    assert {"m/1/a", "m/1/b"} & source.downloads() == {"m/1/b"}
    new.until(lambda status: status.sharing.checksums == old.agent.status.sharing.checksums)


def test_a_sibling_dies_in_mid_transfer_and_another_gives_the_rest(pods, old, source):
    other = started(pods.new(), old.revision, old)
    new = halfway(pods, old)
    new.tell(old, other)
    new.until(lambda _: new.agent.config.siblings == new.siblings)
    old.wire.die()
    assert started(new, old.revision, old, other).files() == FILES
    assert (source.asked, SIZE < other.wire.sent < 2 * SIZE) == ([], True)


@pytest.mark.slow
def test_the_process_of_a_sibling_is_killed_in_mid_transfer(pods, bucket, minio, source, tmp_path, caplog):
    bucket.put(files := FILES | {"1/b": noise(32 * SIZE)})  # This is more than the sockets' buffers hold.
    new, address = pods.new(), pods.new_address()
    revision = new.resolve(from_bucket(f"{bucket.uri}/m", SECRET))
    with AgentProcess(tmp_path) as old, FakeWire(old.port, listener(address)) as wire:
        old.mount_secret(minio.keys(source.url))
        old.publish(revision)
        old.project(old.data | {AGENT_KEY: KEY})
        old.until(lambda status: len(status.sharing.checksums) == len(artifacts(revision)) if status.sharing else False)
        source.asked.clear()
        wire.hold_after(2 * SIZE)
        new.tell(address, checksums=old.status.sharing.checksums)
        new.publish(revision)
        new.until(lambda _: wire.sent >= wire.allowance)
        assert urllib3.request("GET", f"http://{old.host}:{old.port}{READY_PATH}", retries=False).status == 503
        os.killpg(old.process.pid, signal.SIGKILL)
        old.process.wait()
        wire.revive()  # The connection now ends as the kernel ends it.
        new.start_triton()
    assert (new.files(), {"m/1/a", "m/1/b"} & source.downloads()) == (files, {"m/1/b"})
    assert f"Cannot copy version 1 of m from {address}" in caplog.text


def test_a_sibling_that_stops_sending_is_left(pods, old, monkeypatch):
    monkeypatch.setattr(sibling_client, "READ_TIMEOUT", 1)
    assert started(halfway(pods, old), old.revision, old).files() == FILES


def test_a_pod_whose_source_is_down_keeps_trying_its_siblings(pods, old, source):
    source.die()
    new = halfway(pods, old)
    old.wire.die()
    assert not new.until(lambda status: status.failures.get(old.version)).permanent
    old.wire.revive()
    assert started(new, old.revision, old).files() == FILES


@pytest.mark.parametrize("data", [noise(SIZE + 2)[:-1], b"short", None], ids=["wrong bytes", "wrong size", "pruned"])
def test_a_sibling_with_a_damaged_file(pods, old, source, caplog, data):
    file = old.agent.store.path(old.version) / "b"
    file.unlink() if data is None else file.write_bytes(data)
    assert started(pods.new(), old.revision, old).files() == FILES
    assert {"m/1/a", "m/1/b"} & source.downloads() == {"m/1/b"}
    assert f"Cannot copy version 1 of m from {old.address}: b is cut short or has a wrong checksum" in caplog.text


def test_wrong_bytes_do_not_stay_in_a_download_that_is_resumed(pods, old, source):
    new = pods.new()
    source.hold_after(SIZE + SIZE * 3 // 4)
    new.publish(old.revision)
    new.until(lambda _: source.sent >= source.allowance)
    source.die()
    new.until(lambda status: old.version in status.failures)
    (journal,) = (new.volumes.data / "fetching").glob(f"{old.version}.*/journal")
    (old.agent.store.path(old.version) / "a").write_bytes(bytes(SIZE))
    new.tell(old)
    new.until(lambda _: not journal.exists())
    source.revive()
    assert started(new, old.revision, old).files() == FILES


def fake_sibling(pods, old, **answers):
    """Return the address of a fake that says that it has each artifact, and gives these answers by route."""

    def answer(request):
        *_, artifact, route = request.path.split("/")
        state = ArtifactState(list_digest=old.agent.status.sharing.checksums[artifact])
        honest = {
            "state": json.dumps(state.dump()).encode(),
            "list": old.agent.store.checksums_file(artifact).read_bytes(),
        }
        return answers.get(route) or (200, {}, honest[route])

    pods.enter_context(FakeWeb(answer, listener=listener(address := pods.new_address())))
    return address


@pytest.mark.parametrize(
    "answers",
    [
        {"state": (200, {}, b"not JSON")},
        {"list": (200, {}, b'{"artifact": "other", "files": {}}')},
        {"list": (200, {"Content-Length": 2**40}, b"{")},
        {"list": (200, {"Content-Length": None}, b"{")},
        {"files": (200, {}, bytes(3 * SIZE))},
        {"files": (500, {}, b"")},
    ],
    ids=["state", "wrong list", "huge list", "endless list", "wrong bytes", "error"],
)
def test_a_sibling_with_wrong_answers(pods, old, answers):
    fake = fake_sibling(pods, old, **{"files": (404, {}, b"")} | answers)
    assert started(pods.new(), old.revision, fake, checksums=old.agent.status.sharing.checksums).files() == FILES


def test_a_redirect_is_not_followed(pods, old):
    with FakeWeb(lambda _: (200, {}, b"")) as elsewhere:
        fake = fake_sibling(pods, old, files=(307, {"Location": elsewhere.url}, b""))
        new = started(pods.new(), old.revision, fake, checksums=old.agent.status.sharing.checksums)
    assert (new.files(), elsewhere.requests) == (FILES, [])


def test_a_sibling_that_trickles_is_asked_only_once(pods, old, monkeypatch):
    monkeypatch.setattr(sibling_client, "READ_TIMEOUT", 0.3)
    server, connections = pods.enter_context(listener(address := pods.new_address())), []

    def trickle():
        with suppress(OSError), server.accept()[0] as connection:
            connections.append(connection)
            for byte in b"HTTP/1.0 200 OK\r\nPadding: " + b"x" * 60_000:
                connection.send(bytes([byte]))
                time.sleep(0.02)

    threading.Thread(target=trickle, daemon=True).start()
    new = started(pods.new(), old.revision, address, checksums=old.agent.status.sharing.checksums)
    assert (new.files(), len(connections)) == (FILES, 1)
    server.setblocking(False)
    with pytest.raises(BlockingIOError):
        server.accept()


@pytest.mark.parametrize("paths", [["../../../escaped"], ["/escaped"], ["a", "a/b"], ["a\nb"]])
def test_a_list_with_unsafe_paths_is_refused_even_with_the_right_digest_and_id(paths):
    def checked(paths):
        artifact = id_of_files("m", "1", dict.fromkeys(paths, "x"))
        text = ChecksumList(artifact=artifact, files=dict.fromkeys(paths, FileChecksum(1, "0" * 64, "x"))).text
        return checked_list(text, ArtifactRequest(artifact, "m", "1", [], {}, list_digest(text)))

    assert checked(["safe"])
    assert not checked(paths)


def test_a_file_that_matched_another_list_is_not_kept(tmp_path):
    def staged(data):
        files = {"a": FileChecksum(len(data), hashlib.sha256(data).hexdigest(), "x")}
        request = ArtifactRequest("id", "m", "1", [], {})
        return StagedFiles(request, ChecksumList(artifact="id", files=files), tmp_path, FetchTask({}, {}))

    (tmp_path / "files").mkdir()
    (tmp_path / "files/a").touch()
    assert staged(b"old").write("a", io.BytesIO(b"old"))
    assert ([*staged(b"old").missing], [*staged(b"new").missing]) == ([], ["a"])
    assert (staged(b"new").write("a", io.BytesIO(b"bad")), verified_files(tmp_path)) == (False, {})


# Who may ask


def post(pod, path, body=b"", authorization=""):
    url = f"http://{pod.address}:{names.AGENT_PORT}{path}"
    return urllib3.request("POST", url, body=body, headers={"Authorization": authorization}, retries=False)


def signature(pod, path, body=b"", key=KEY):
    challenge, nonce = post(pod, path).headers[CHALLENGE_HEADER], str(time.time_ns())
    return str(Authorization(challenge, nonce, hashlib.sha256(body).hexdigest()).signed(key, path, len(body)))


def test_a_pod_of_another_resource_gets_nothing(pods, old, source):
    assert started(pods.new(key="another0resource"), old.revision, old).files() == FILES
    assert ({"m/1/a", "m/1/b"} <= source.downloads(), old.wire.sent < 4096) == (True, True)


def test_unsigned_altered_and_replayed_requests_get_nothing(pods, old):
    other = started(pods.new(), old.revision, old)
    path, body = f"/v1/artifacts/{old.version}/files", b'{"model.py": 4}'
    used = signature(old, path, body)
    assert post(old, path, body, used).data == b"code"
    refused = [
        post(old, path, body),
        post(old, path.replace("files", "list")),
        post(old, path.replace("files", "state")),
        post(old, path, body, signature(old, path, body, key="")),
        post(old, path, b'{"a":        4}', signature(old, path, body)),
        post(old, path.replace("files", "list"), body, signature(old, path, body)),
        post(old, path, body, used),
        post(other, path, body, used),
    ]
    old.restart_agent()
    refused.append(post(old, path, body, used))
    assert [(answer.status, answer.data) for answer in refused] == [(401, b"")] * len(refused)


def test_a_request_stays_refused_after_its_nonce_is_forgotten(old, monkeypatch):
    monkeypatch.setattr(sibling_server, "MAX_NONCES", 2)
    used = signature(old, path := f"/v1/artifacts/{old.version}/list")
    answers = [post(old, path, b"", used), post(old, path, b"", signature(old, path)), post(old, path, b"", used)]
    assert [answer.status for answer in answers] == [200, 200, 401]


def test_a_signed_request_gets_no_file_outside_the_artifact(old):
    path, body = f"/v1/artifacts/{old.version}/files", b'{"../../state.json": 4}'
    with pytest.raises(urllib3.exceptions.ProtocolError, match="0 bytes read"):
        post(old, path, body, signature(old, path, body))


# Waiting


def test_four_pods_read_the_source_once_and_serve_each_other(pods, listed, source, monkeypatch):
    monkeypatch.setattr(sibling_server, "MAX_TRANSFERS", 1)
    revision, others, before = listed.revision, [pods.new() for _ in range(3)], source.sent
    for pod in others:
        wait_for(pod, listed, revision)
        assert pod.until(lambda status: status.sharing.missing) == sorted(artifacts(revision))
    wait_for(listed, listed, revision)
    pods.until(lambda: listed.shares(revision))
    assert [(pod.agent.status.fetched, pod.agent.status.failures) for pod in others] == [(0, {})] * 3

    others[0].tell(listed)
    pods.until(lambda: others[0].shares(revision))
    listed.wire.die()
    for pod in others[1:]:
        pod.tell(listed, *others)
    pods.until(lambda: all(pod.shares(revision) for pod in others))
    assert source.sent - before < 1.2 * sum(map(len, FILES.values()))


def test_a_pod_waits_for_a_busy_sibling_until_another_has_the_files(pods, old, source, monkeypatch):
    other, new = started(pods.new(), old.revision, old), pods.new()
    monkeypatch.setattr(sibling_server, "MAX_TRANSFERS", 1)
    path, body = f"/v1/artifacts/{old.version}/files", json.dumps({"a": SIZE}).encode()
    release = threading.Event()
    pods.callback(release.set)
    monkeypatch.setattr(old.server.siblings, "_pause", lambda _: release.wait(60))  # a transfer that takes long
    with socket.create_connection((old.address, names.AGENT_PORT)) as slow:
        headers = f"Authorization: {signature(old, path, body)}\r\nContent-Length: {len(body)}"
        slow.sendall(f"POST {path} HTTP/1.0\r\n{headers}\r\n\r\n".encode() + body)
        assert slow.recv(12) == b"HTTP/1.0 200"
        assert post(old, path, body, signature(old, path, body)).status == 503
        new.tell(old)
        new.publish(old.revision)
        sent = old.wire.sent
        new.until(lambda _: old.wire.sent > sent + 2000)  # It has asked several times.
        assert (started(new, old.revision, old, other).files(), source.asked) == (FILES, [])


def test_checksums_that_arrive_during_a_try_do_not_send_the_pod_to_the_source(pods, old):
    pod = wait_for(pods.new(), old, old.revision)
    pod.agent.tick()
    request = ArtifactRequest.of(pod.agent.config, old.version)
    mirror = siblings.SiblingMirror(pod.address, pod.volumes.data / "fetching", DiskBudget(pod.volumes.data))
    pod.tell(old)
    mirror.sync(pod.agent.reader.read())
    with pytest.raises(NotYetError):
        next(mirror.lists(request, FetchTask({}, {})), None)


def test_a_waiting_pod_does_its_other_jobs(pods, listed, models):
    pod = wait_for(pods.new(), listed, listed.revision)
    assert pod.list_sources(models, listed.revision).failure is None
    assert pod.agent.status.sharing.missing == sorted(artifacts(listed.revision))


@pytest.mark.parametrize(
    "progress",
    [lambda n: min(n, 60), lambda n: 10**9 if n < 5 else min(n, 60), lambda n: n if n <= 60 else n % 10],
    ids=["steady", "restarted once", "then crashing"],
)
def test_a_pod_waits_for_as_long_as_the_first_makes_progress(pods, listed, source, monkeypatch, progress):
    monkeypatch.setattr(siblings, "STALL_TIMEOUT", 0.5)

    def answer(_):
        return 200, {}, json.dumps(ArtifactState(progress=progress(len(first.requests))).dump()).encode()

    with FakeWeb(answer, listener=listener(address := pods.new_address())) as first:
        wait_for(pods.new(), address, listed.revision).until(lambda _: source.asked)
    assert len(first.requests) > 60


def test_a_slow_listing_counts_as_progress_but_not_when_it_is_tried_again(listed, source):
    def progress():
        return sibling_client.SiblingClient(listed.address, KEY).state("any").progress

    source.hold_after(0)
    wait_for(listed, listed, listed.revision).until(lambda _: source.asked)
    before = progress()
    listed.until(lambda _: progress() > before + 2)

    source.die()
    listed.until(lambda status: len(status.failures) == len(artifacts(listed.revision)))
    before, asked = progress(), len(source.asked)
    source.dead = False  # It accepts requests again, and still holds its answers.
    listed.until(lambda _: len(source.asked) > asked and listed.agent.fetcher._job.task.listing_reports > 2)
    assert progress() == before


def test_fetching_and_hashing_count_as_progress(old):
    state = sibling_client.SiblingClient(old.address, KEY).state(old.version)
    assert state.progress >= 2 * sum(map(len, FILES.values()))


@pytest.mark.parametrize("first", ["stalled", "gone", "not chosen", "not heard from"])
def test_every_wait_ends_at_the_source(pods, listed, first, monkeypatch):
    monkeypatch.setattr(siblings, "STALL_TIMEOUT" if first == "stalled" else "CONTROLLER_TIMEOUT", 0.3)
    if first == "not heard from":  # The operator is down, so it does not pass the checksums on.
        wait_for(listed, listed, listed.revision).until(lambda _: listed.shares(listed.revision))
    named = {"gone": pods.new_address(), "not chosen": ""}.get(first, listed)
    pod = wait_for(pods.new(), named, listed.revision)
    pod.start_triton()
    assert pod.files() == FILES


def test_the_pod_that_listed_an_archive_fetches_it_for_the_others_though_it_does_not_need_it(pods, bucket, source):
    bucket.put({"model.tgz": (packed := tgz(FILES | {"1/empty/": b""}))})
    old = pods.new()
    good = old.serve({"n": model(2)})
    candidate = old.resolve(from_bucket(f"{bucket.uri}/m/model.tgz", SECRET), good)
    old.assignment, old.data = old.assignment.replace(listing_request=""), {}
    old.tell(first=dict.fromkeys(artifacts(candidate), old.address))
    old.publish(good, candidate)
    old.until(lambda _: old.shares(candidate))
    new = started(pods.new(), candidate, old)
    assert (new.files(), (new.models / "m/1/empty").is_dir(), source.sent < 1.2 * len(packed)) == (FILES, True, True)

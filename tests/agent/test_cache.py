"""Real agents that share one cache folder, and a real MinIO."""

import errno
import fcntl
import json
import os
import shutil
import signal
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from tests.agent.process import AgentProcess
from tests.agent.test_oci import below, remote  # noqa: F401
from tests.agent.test_s3 import from_bucket, noise
from tests.cluster.harness import eventually
from tests.stores.fakes import FakeWire
from tests.stores.packing import sha256, tgz
from triton_operator.agent import cache, cache_listings, cache_writer
from triton_operator.agent.cache_folder import CacheFolder
from triton_operator.agent.cache_listings import PackedFile
from triton_operator.agent.disk import DiskBudget
from triton_operator.api import names
from triton_operator.protocol.contents import SourceFile
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings, list_digest
from triton_operator.revisions.layouts import layout_of

WEIGHTS = noise(5 * 2**20)
FILES = {"1/model.py": b"code", "1/weights": WEIGHTS, "1/sub/empty": b"", "labels.txt": b"cat"}

pytestmark = pytest.mark.usefixtures("worker_thread")


class CachedModel:
    """A model in a bucket, and pods that have the same cache."""

    def __init__(self, mount, new_pod, bucket, wire, keys):
        self.mount, self.folder = mount, mount / names.CACHE_FOLDER
        self._new_pod, self.bucket, self.wire, self.keys = new_pod, bucket, wire, keys
        bucket.put(FILES)

    def models(self, path="m", secret="keys", **more):
        return from_bucket(f"{self.bucket.uri}/{path}", {"secretRef": {"name": secret}}, **more)

    def pod(self, secret="keys", **settings):
        pod = self._new_pod(cache=self.mount, **settings)
        pod.mount_secret(self.keys, secret)
        self.wire.asked.clear()
        return pod

    def entries(self, suffix=""):
        return sorted(self.folder.glob(f"*{suffix}"))

    def entry(self, contents):
        return self.folder / f"{sha256(contents)}.file"

    def wait_for_lists(self, count):
        eventually(lambda: sum(map(os.path.isfile, self.entries(".list"))) == count, "the lists", every=0.01)

    def warm(self):
        """Return the revision, of which no pod is left."""
        revision = (pod := self.pod()).serve(self.models())
        self.wait_for_lists(2)
        pod.close()
        return revision

    def start(self, revision, **settings):
        pod = self.pod(**settings)
        pod.publish(revision)
        pod.start_triton()
        return pod


@pytest.fixture
def model(tmp_path, new_pod, minio, bucket, monkeypatch):
    monkeypatch.setattr(cache_writer, "TICK", 0.02)
    (mount := tmp_path / "cache").mkdir()
    with FakeWire(minio.port) as wire:
        yield CachedModel(mount, new_pod, bucket, wire, minio.keys(wire.url))


def warnings(caplog):
    return [message for message in caplog.messages if "server.cacheClaim" in message]


def test_a_new_pod_starts_while_the_source_is_down(model, caplog):
    revision = model.warm()
    model.wire.die()
    assert (model.start(revision).files(), warnings(caplog)) == (FILES, [])


def test_a_resource_that_is_created_again_only_lists_its_source(model):
    model.warm()
    (pod := model.pod()).serve(model.models())
    assert (pod.files(), model.wire.downloads()) == (FILES, {"m/1/model.py"})


def test_a_cached_archive_is_listed_and_served_without_a_download(model):
    model.bucket.put({"m.tgz": tgz(FILES)}, prefix="")
    model.pod().serve(model.models("m.tgz"))
    model.wait_for_lists(3)
    (pod := model.pod()).serve(model.models("m.tgz"))
    assert (pod.files(), model.wire.downloads()) == (FILES, set())

    for entry in model.entries(".file"):
        flip_a_bit(entry)
    (pod := model.pod()).serve(model.models("m.tgz"))
    assert (pod.files(), model.wire.downloads()) == (FILES, {"m.tgz"})


@pytest.mark.parametrize("entry", [{"../1/weights": [1, f"sha256:{'0' * 64}"]}, {"1/weights": [1, "../../key"]}])
def test_a_listing_that_leads_out_of_its_folder_is_ignored(tmp_path, entry):
    packed = PackedFile(SourceFile(None, "", 0, ""), tmp_path / "index.json", tmp_path)
    cache_listings.restore(packed, json.dumps({"index": entry}).encode())
    assert not packed.index_file.exists()
    cache_listings.restore(packed, json.dumps({"index": {"1/weights": [1, f"sha256:{'0' * 64}"]}}).encode())
    assert packed.index_file.exists()


def test_a_new_version_downloads_only_the_files_that_differ(model):
    model.warm()
    model.bucket.put(new := {"2/model.py": b"new code", "2/renamed": WEIGHTS, "2/head": b"head"})
    (pod := model.pod()).serve(model.models(version=2))
    assert pod.files() == new | {"labels.txt": b"cat"}
    assert model.wire.downloads() == {"m/2/model.py", "m/2/head"}


def test_only_the_evicted_files_are_downloaded(model):
    revision = model.warm()
    model.entry(b"code").unlink()
    assert (model.start(revision).files(), model.wire.downloads()) == (FILES, {"m/1/model.py"})
    eventually(model.entry(b"code").exists, "the file to be cached again", every=0.01)


def test_a_resource_with_another_secret_gets_nothing_from_the_cache(model):
    model.warm()
    model.pod("other").serve(model.models(secret="other"))
    assert "m/1/weights" in model.wire.downloads()
    model.wait_for_lists(4)
    assert len(model.entries(".file")) == len(FILES)


def test_files_that_were_overwritten_are_not_cached_as_the_pinned_ones(model):
    revision = model.warm()
    shutil.rmtree(model.folder)
    model.bucket.put({"1/model.py": b"evil"})
    assert model.start(revision).agent.status.drifted
    model.wait_for_lists(1)
    model.bucket.put(FILES)
    assert model.start(revision).files() == FILES


def flip_a_bit(path):
    with path.open("r+b") as file:
        if data := bytearray(file.read()):
            data[len(data) * 3 // 4] ^= 1
            os.pwrite(file.fileno(), data, 0)


def replaced_by(make):
    return lambda path: (path.unlink(), make(path))


DAMAGE = {
    "flipped": flip_a_bit,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "extended": lambda path: os.truncate(path, 2**26),
    "folder": replaced_by(lambda path: (path / "precious").mkdir(parents=True)),
    "symlink": replaced_by(lambda path: path.symlink_to("/dev/zero")),
    "fifo": replaced_by(os.mkfifo),
}


@pytest.mark.parametrize("suffix", [".file", ".list", ""], ids=["files", "lists", "all"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_gives_the_right_model_and_is_repaired(model, caplog, damage, suffix):
    revision = model.warm()
    intact = {path: path.read_bytes() for path in model.entries()}
    for path in model.entries(suffix):
        DAMAGE[damage](path)
    assert model.start(revision).files() == FILES
    assert ["damaged" in message for message in warnings(caplog)] == [True]

    def is_repaired(path):
        return path.is_file() and path.stat().st_size == len(intact[path]) and path.read_bytes() == intact[path]

    eventually(lambda: all(map(is_repaired, intact)), "the repair", every=0.02)
    assert bool(list(model.folder.glob("*/precious"))) == (damage == "folder")


def test_entries_that_were_swapped_give_the_right_model(model):
    model.bucket.put({"labels.txt": b"cats"})
    revision = model.warm()
    for one, other in (model.entries(".list"), (model.entry(b"code"), model.entry(b"cats"))):
        contents = one.read_bytes()
        other.rename(one)
        other.write_bytes(contents)
        assert model.start(revision).files() == FILES | {"labels.txt": b"cats"}


def test_the_controllers_checksum_overrules_a_forged_list(model):
    revision = model.warm()
    artifact = layout_of(revision).layout.folder("m").artifacts["1"]
    (entry,) = model.entries(f"{artifact}.list")
    text = entry.read_bytes().partition(b"\n")[2]
    forged = text.replace(sha256(b"code").encode(), sha256(b"evil").encode())
    entry.write_bytes(f"{sha256(entry.stem.encode() + forged)}\n".encode() + forged)
    model.entry(b"evil").write_bytes(b"evil")

    (pod := model.pod()).publish(revision)
    pod.project(pod.data | {SIBLINGS_KEY: json.dumps(Siblings(checksums={artifact: list_digest(text)}).dump())})
    pod.start_triton()
    assert pod.files() == FILES


@contextmanager
def hanging(paths):
    """The kernel makes others wait in open(), for up to 45 s, while a file has a write lease."""
    with ExitStack() as stack:
        for file in (stack.enter_context(path.open("rb")) for path in paths):
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


@pytest.mark.parametrize("suffix", [".file", ".list"])
def test_a_cache_that_hangs_is_given_up(model, monkeypatch, caplog, suffix):
    revision = model.warm()
    monkeypatch.setattr(cache, "PATIENCE", 0.3)
    with hanging(model.entries(suffix)):
        pod = model.start(revision)
        assert (pod.files(), "m/1/weights" in model.wire.downloads()) == (FILES, True)
    assert ["hangs" in message for message in warnings(caplog)] == [True]


@pytest.mark.parametrize("fault", ["trickles", "evicted", "fails"])
def test_a_fault_in_the_middle_of_a_file_sends_the_pod_to_the_source(model, monkeypatch, caplog, fault):
    revision, read = model.warm(), CacheFolder.read

    def fake_read(folder, file, offset, size):
        if offset and fault == "trickles":
            time.sleep(0.9)  # No single read takes too long.
        elif offset == 2**20 and fault == "evicted":
            model.entry(WEIGHTS).unlink()
        elif offset == 2**20:
            raise OSError(errno.EIO, "Input/output error")
        return read(folder, file, offset, size)

    monkeypatch.setattr(CacheFolder, "read", fake_read)
    monkeypatch.setattr(cache, "PIECE_SIZE", 2**14)
    monkeypatch.setattr(cache, "PATIENCE", 1.0 if fault == "trickles" else cache.PATIENCE)
    assert (model.start(revision).files(), "m/1/weights" in model.wire.downloads()) == (FILES, True)
    assert len(warnings(caplog)) == (fault != "evicted")


def test_a_pod_whose_source_is_down_uses_the_cache_again_after_it_hung(model, monkeypatch, caplog):
    revision = model.warm()
    model.wire.die()
    monkeypatch.setattr(cache, "PATIENCE", 0.3)
    monkeypatch.setattr(cache, "PAUSE", 0)
    with hanging([model.entry(WEIGHTS)]):
        (pod := model.pod()).publish(revision)
        pod.until(lambda _: warnings(caplog))
    pod.start_triton()
    assert pod.files() == FILES


def test_a_cache_that_cannot_be_written_is_logged_once_and_filled_when_it_can(model, monkeypatch, caplog):
    monkeypatch.setattr(cache_writer, "RETRY_INTERVAL", 0.05)
    model.folder.write_text("in the way")
    (pod := model.pod()).serve(model.models())
    assert (pod.files(), model.folder.read_text()) == (FILES, "in the way")
    model.folder.unlink()
    model.wait_for_lists(2)
    assert ["delete the cache's folder" in message for message in warnings(caplog)] == [True]


def test_a_model_that_is_larger_than_the_cache_is_served(model, caplog):
    (pod := model.pod(cache_bytes=2**20)).serve(model.models())
    (message,) = eventually(lambda: warnings(caplog), "a warning", every=0.01)
    assert (pod.files(), model.entry(WEIGHTS).exists()) == (FILES, False)
    assert "needs 5.0 MiB, and the cache may take 1.0 MiB" in message


def test_a_damaged_cache_does_not_fail_a_pod_that_has_just_enough_space_for_an_archive(model):
    model.bucket.put({"m.tgz": tgz(FILES)}, prefix="")
    revision = (first := model.pod(storage_bytes=13 * 2**20)).serve(model.models("m.tgz"))
    model.wait_for_lists(3)
    first.close()
    flip_a_bit(model.entry(WEIGHTS))
    (pod := model.pod(storage_bytes=13 * 2**20)).publish(revision)
    answer = pod.request_start()
    pod.until(lambda status: answer.exists() or status.failures)
    assert (pod.agent.status.failures, pod.files()) == ({}, FILES)


@pytest.mark.parametrize("kind", ["archive", "layer"])
@pytest.mark.parametrize(("data", "tries"), [(noise(5 * 2**19), 1), (bytes(2**22), 2)], ids=["weights", "zeros"])
def test_a_cache_on_the_pods_disk_gives_way_to_unpacking(model, remote, monkeypatch, kind, data, tries):  # noqa: F811
    model.warm()
    pod, files = model.pod(), {"1/model.py": b"", "1/data": data}

    def fake_usage(_):
        used = sum(DiskBudget(top)._used() for top in (model.mount, pod.volumes.data))
        return SimpleNamespace(total=9 * 2**20, free=9 * 2**20 - used)

    if kind == "archive":
        model.bucket.put({"m.tgz": tgz(files)}, prefix="")
        models = model.models("m.tgz")
    else:
        remote.crane_append("1", below("models", files))
        models = remote.models(pod)
    monkeypatch.setattr(shutil, "disk_usage", fake_usage)
    pod.serve(models)
    assert (pod.files(), model.entry(WEIGHTS).exists()) == (files, False)
    asked = [*remote.downloads(), *(path for path in model.wire.asked if path.endswith("m.tgz"))]
    assert max(map(asked.count, asked)) == tries


def test_files_count_as_used_while_a_pod_has_them_also_after_a_restart_of_the_agent(model, monkeypatch):
    pod = model.start(model.warm())
    monkeypatch.setattr(cache_writer, "REFRESH_INTERVAL", 0.05)
    pod.restart_agent()
    for _ in range(3):
        os.utime(model.entry(WEIGHTS), (0, 0))
        eventually(lambda: model.entry(WEIGHTS).stat().st_mtime, "the file to be marked", every=0.01)


def test_the_cache_is_not_part_of_a_source_on_the_same_pvc(pod):
    pod.write({"1/model.py": "code", f"{names.CACHE_FOLDER}/{sha256(b'')}.file": ""})
    pod.serve(from_bucket("pvc://models", {}))
    assert pod.files() == {"1/model.py": b"code"}


@pytest.mark.slow
def test_agent_processes_fill_one_cache_at_the_same_time(model, tmp_path_factory):
    revision = model.pod().resolve(model.models())
    with ExitStack() as stack:
        pods = [stack.enter_context(AgentProcess(tmp_path_factory.mktemp("pod"), cache=model.mount)) for _ in range(3)]
        for pod in pods:
            pod.mount_secret(model.keys)
            pod.publish(revision)
        for pod in pods:
            pod.start_triton()
            assert pod.files() == FILES
        eventually(lambda: len(model.entries(".list")) + len(model.entries(".file")) == 2 + len(FILES), "all entries")
    model.wire.die()
    assert model.start(revision).files() == FILES

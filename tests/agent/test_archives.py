import gzip
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.agent.test_s3 import from_bucket, noise
from tests.stores.fakes import FakeWire
from tests.stores.packing import Link, sha256, tar, tgz, zipped
from triton_operator.agent.errors import SourceError
from triton_operator.agent.remote import archives
from triton_operator.agent.remote.base import ByteCounter

MODEL = {"config.pbtxt": b"", "1/model.py": b"code", "1/größe x": b"weights"}
PACKERS = [tar, tgz, zipped]


def unpacked(folder, data, budget=2**40):
    (folder / "archive").write_bytes(data)
    (blobs := folder / "blobs").mkdir()
    items = archives.unpack(folder / "archive", "it", blobs, archives.UnpackBudget(budget), ByteCounter())
    return {path: archives.blob_path(blobs, item).read_bytes() for path, item in items.items() if path[-1] != "/"}


def unpack_error(folder, data, **more):
    with pytest.raises(SourceError) as caught:
        unpacked(folder, data, **more)
    assert {path.name for path in folder.iterdir()} == {"archive", "blobs"}
    return f"{caught.value.reason}: {caught.value}"


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("wrapper", ["", "./", "resnet/", "./resnet/", "2026/"])
def test_with_or_without_a_wrapping_folder(tmp_path, pack, wrapper):
    files = {wrapper + path: data for path, data in MODEL.items()} | ({wrapper: b""} if wrapper else {})
    assert unpacked(tmp_path, pack(files | {"__MACOSX/._config.pbtxt": b"x"})) == MODEL


def test_a_single_version_folder_is_not_stripped_as_a_wrapper(tmp_path):
    assert unpacked(tmp_path, tar({"1/model.py": b"", "1/0/shard": b""})).keys() == {"1/model.py", "1/0/shard"}


def test_a_zip_from_windows(tmp_path):
    assert unpacked(tmp_path, zipped({"m\\1\\model.py": b"code"})) == {"1/model.py": b"code"}


@pytest.mark.parametrize("pack", PACKERS)
def test_links_inside_are_followed(tmp_path, pack):
    files = {"2": Link("1"), "1/alias": Link("../blobs/a"), "1/again": Link("alias"), "blobs/a": b"a"}
    paths = ["1/alias", "1/again", "2/alias", "2/again", "blobs/a"]
    assert unpacked(tmp_path, pack(files)) == dict.fromkeys(paths, b"a")


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"../escaped": b"x"}, "leads out of the folder"),
        ({"1/../../escaped": b"x"}, "leads out of the folder"),
        ({"/escaped": b"x"}, "leads out of the folder"),
        ({"1/link": Link("../../escaped")}, "leads out of the folder"),
        ({"1/link": Link("/escaped"), "1/link/file": b"x"}, "leads out of the folder"),
        ({"a": Link("b"), "b": Link("a")}, "back to itself"),
        ({"1/up": Link(".."), "1/x": b""}, "back to itself"),
        ({"a": b"file", "a/b": b"file"}, "both a file and a folder"),
        ({"1/" + "n" * 300: b""}, "too long"),
        ({"1/line\nbreak": b""}, "unprintable"),
    ],
)
def test_unsafe_paths_and_links_are_refused(tmp_path, pack, files, words):
    assert words in unpack_error(tmp_path, pack(files))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tar({"1/x": Link("../escaped", tarfile.LNKTYPE)}), "leads out of the folder"),
        (tar({"1/x": Link("", tarfile.FIFOTYPE)}), "not a file, folder or link"),
        (tgz({"n" * 2**21: b""}), "a header is too large"),
        (tar(MODEL)[:1536], "its end is missing"),
        (tgz({"1/weights": noise(50_000)})[:-2000], "not a complete tar"),
        (zipped(MODEL)[:-30], "not a complete tar"),
        (b"<html>Please sign in</html>", "not a complete tar"),
        (b"", "not a complete tar"),
        (tar(MODEL, "w:xz"), "compressed with xz"),
        (tar(MODEL, "w:bz2"), "compressed with bzip2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_and_unsupported_archives_are_refused(tmp_path, data, words):
    assert words in unpack_error(tmp_path, data)


def test_a_bomb_is_refused_before_it_is_written(tmp_path):
    header = tarfile.TarInfo("1/zeros")
    header.size = 2**30 + 1
    assert unpack_error(tmp_path, gzip.compress(header.tobuf())).startswith("SourceTooLarge")


def test_links_cannot_multiply_past_the_limits(tmp_path):
    files = {"0/x": b""} | {f"{n}/{name}": Link(f"../{n - 1}") for n in range(1, 8) for name in "abcdefgh"}
    assert unpack_error(tmp_path, tar(files)).startswith("SourceTooLarge")


def test_unpacking_stops_at_the_disk_budget(tmp_path):
    assert unpack_error(tmp_path, tgz({"1/a": b"a" * 600, "1/b": b"b" * 600}), budget=6000).startswith("NoSpace")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(pack=st.sampled_from(PACKERS), where=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255))
def test_any_damage_gives_files_or_a_permanent_error(tmp_path_factory, pack, where, byte):
    data = bytearray(pack(MODEL).rstrip(b"\0") + bytes(1024 * (pack is tar) + 8))
    data[int(where * len(data))] = byte
    try:
        outcome = unpacked(tmp_path_factory.mktemp("damage"), bytes(data))
    except SourceError as error:
        outcome = error
    assert isinstance(outcome, dict) or outcome.permanent


def test_an_archive_is_fetched_once_and_only_its_served_version_is_kept(pod, minio, bucket):
    bucket.put({"a.tar.gz": (packed := tgz({"m/1/weights": b"unserved", "m/2/model.py": b"two", "m/labels": b"l"}))})
    with FakeWire(minio.port) as wire:
        credentials = pod.mount_secret(minio.keys(wire.url)) | {"sha256": sha256(packed)}
        pod.serve(from_bucket(f"{bucket.uri}/m/a.tar.gz", credentials))
        assert sum("?" not in path for path in wire.asked) == 1
    pod.until(lambda _: pod.agent.fetcher.idle)
    kept = {path.read_bytes() for path in pod.volumes.data.rglob("*") if path.is_file()}
    assert (pod.files(), kept & {b"unserved", packed}) == ({"2/model.py": b"two", "labels": b"l"}, set())


def test_an_archive_is_unpacked_as_a_source_but_not_in_files(pod):
    pod.pvc.mkdir()
    (pod.pvc / "m.zip").write_bytes(packed := zipped(MODEL))
    pod.serve(from_bucket("pvc://models/m.zip", {}, files={"env.zip": {"uri": "pvc://models/m.zip"}}))
    assert pod.files() == {"1/model.py": b"code", "1/größe x": b"weights", "env.zip": packed}


def test_a_later_revision_fetches_the_archive_only_for_files_that_the_pod_lacks(pod, minio, bucket):
    versions = {f"{n}/{name}": noise(2000 + n) + name.encode() for n in (1, 2) for name in ("model.py", "weights")}
    bucket.put({"a.tar": tar(versions | {"config.pbtxt": b"max_batch_size: 8"})})
    with FakeWire(minio.port) as wire:
        uri, credentials = f"{bucket.uri}/m/a.tar", pod.mount_secret(minio.keys(wire.url))
        good = None
        for fields, fetches in (
            ({"version": 1}, True),
            ({"version": 1, "files": {"1/model.py": {"inline": "edited"}}}, False),
            ({"version": 2}, True),
        ):
            wire.asked.clear()
            good = pod.serve(from_bucket(uri, credentials, **fields), good)
            pod.publish(good)
            pod.until(lambda _: pod.agent.fetcher.idle)
            assert bool(wire.downloads()) == fetches
    assert pod.files() == {path: data for path, data in versions.items() if path[0] == "2"}


def test_small_files_count_in_blocks(tmp_path):
    assert unpack_error(tmp_path, tar({f"1/{n}": b"%d" % n for n in range(100)}), budget=100_000).startswith("NoSpace")


@pytest.mark.parametrize("flags", ["PKnet", "-V label PKnet", "PKnet PKnet/1/link", "-z PKnet"])
def test_archives_from_gnu_tar(tmp_path, flags):
    (version := tmp_path / "PKnet/1").mkdir(parents=True)
    (version / "model.pt").write_bytes(weights := zipped({"archive/data.pkl": b""}))
    (version / "link").symlink_to("model.pt")
    packed = subprocess.check_output(["tar", "cf", "-", *flags.split()], cwd=tmp_path)
    assert unpacked(tmp_path, packed) == {"1/model.pt": weights, "1/link": weights}

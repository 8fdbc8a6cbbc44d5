import gzip
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.agent.test_s3 import from_bucket, noise
from tests.stores.fakes import FakeWire
from tests.stores.packing import Link, sha256, tar, tgz, zipped
from triton_operator.agent.errors import SourceError
from triton_operator.agent.remote import archives
from triton_operator.agent.remote.base import Meter

MODEL = {"config.pbtxt": b"", "1/model.py": b"code", "1/größe x": b"weights"}
PACKERS = [tar, tgz, zipped]


def unpacked(folder, data, room=2**40):
    (folder / "archive").write_bytes(data)
    (blobs := folder / "blobs").mkdir()
    items = archives.unpack(folder / "archive", "it", blobs, room, Meter())
    return {path: archives.blob(blobs, item).read_bytes() for path, item in items.items() if path[-1] != "/"}


def refusal(folder, data, **more):
    with pytest.raises(SourceError) as caught:
        unpacked(folder, data, **more)
    assert {path.name for path in folder.iterdir()} == {"archive", "blobs"}
    return f"{caught.value.reason}: {caught.value}"


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("wrapper", ["", "./", "resnet/", "./resnet/", "2026/"])
def test_with_or_without_a_wrapping_folder(tmp_path, pack, wrapper):
    files = {wrapper + path: data for path, data in MODEL.items()} | ({wrapper: b""} if wrapper else {})
    assert unpacked(tmp_path, pack(files | {"__MACOSX/._config.pbtxt": b"x"})) == MODEL


def test_a_lone_version_is_no_wrapper(tmp_path):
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
        ({"1/line\nbreak": b""}, "not text"),
    ],
)
def test_what_would_leave_the_folder_is_refused(tmp_path, pack, files, words):
    assert words in refusal(tmp_path, pack(files))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tar({"1/x": Link("../escaped", tarfile.LNKTYPE)}), "leads out of the folder"),
        (tar({"1/x": Link("", tarfile.FIFOTYPE)}), "a device or a pipe"),
        (tgz({"n" * 2**21: b""}), "a header is too large"),
        (tar(MODEL)[:1536], "its end is missing"),
        (tgz({"1/weights": noise(50_000)})[:-2000], "no whole tar"),
        (zipped(MODEL)[:-30], "no whole tar"),
        (b"<html>Please sign in</html>", "no whole tar"),
        (b"", "no whole tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_damaged_is_refused(tmp_path, data, words):
    assert words in refusal(tmp_path, data)


def test_a_bomb_is_refused_before_it_is_written(tmp_path):
    header = tarfile.TarInfo("1/zeros")
    header.size = 2**30 + 1
    assert refusal(tmp_path, gzip.compress(header.tobuf())).startswith("SourceTooLarge")


def test_links_cannot_multiply_past_the_limits(tmp_path):
    files = {"0/x": b""} | {f"{n}/{name}": Link(f"../{n - 1}") for n in range(1, 8) for name in "abcdefgh"}
    assert refusal(tmp_path, tar(files)).startswith("SourceTooLarge")


def test_unpacking_stops_where_the_room_does(tmp_path):
    assert refusal(tmp_path, tgz({"1/a": b"a" * 600, "1/b": b"b" * 600}), room=1000).startswith("NoSpace")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(pack=st.sampled_from(PACKERS), where=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255))
def test_any_damage_gives_files_or_a_lasting_error(tmp_path_factory, pack, where, byte):
    data = bytearray(pack(MODEL).rstrip(b"\0") + bytes(1024 * (pack is tar) + 8))
    data[int(where * len(data))] = byte
    try:
        outcome = unpacked(tmp_path_factory.mktemp("damage"), bytes(data))
    except SourceError as error:
        outcome = error
    assert isinstance(outcome, dict) or outcome.lasting


def test_an_archive_is_fetched_once_and_only_its_served_version_is_kept(pod, minio, bucket):
    bucket.put({"a.tar.gz": (packed := tgz({"m/1/model.py": b"one", "m/2/model.py": b"two", "m/labels": b"l"}))})
    with FakeWire(minio.port) as wire:
        keys = pod.mount_secret(minio.keys(wire.url)) | {"sha256": sha256(packed)}
        pod.serve(from_bucket(f"{bucket.uri}/m/a.tar.gz", keys))
        assert sum("?" not in path for path in wire.asked) == 1
    pod.until(lambda _: pod.agent.fetcher.idle)
    kept = {path.read_bytes() for path in pod.folders.data.rglob("*") if path.is_file()}
    assert (pod.files(), kept & {b"one", packed}) == ({"2/model.py": b"two", "labels": b"l"}, set())


def test_an_archive_on_a_claim_is_unpacked_but_one_in_files_is_not(pod):
    pod.claim.mkdir()
    (pod.claim / "m.zip").write_bytes(packed := zipped(MODEL))
    pod.serve(from_bucket("pvc://claim/m.zip", {}, files={"env.zip": {"uri": "pvc://claim/m.zip"}}))
    assert pod.files() == {"1/model.py": b"code", "1/größe x": b"weights", "env.zip": packed}

"""What the agent refuses, to stay within its memory. benchmarks/agent_memory.py measures the rest."""

import io
import tarfile
import zipfile
import zlib

import pytest

from tests.agent.test_archives import unpack_error, unpacked
from tests.agent.test_hub import fetched, from_hub
from tests.cluster.models import config
from tests.stores.fake_hub import FakeHub
from tests.stores.packing import Link, pax_header, tar, tar_of_blocks, tgz, zip_with_entries, zipped
from triton_operator.agent import normalize, sources
from triton_operator.agent.errors import SourceTooLargeError
from triton_operator.agent.remote import archives, zip_methods
from triton_operator.api import names

FILE = normalize.FileInfo(2, "")
RECORDS = b"1000 comment=%s\n" % (b"v" * 986) * 600


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(normalize, "MAX_ENTRIES", 10)
    monkeypatch.setattr(normalize, "MAX_PATHS_SIZE", 1000)


def test_the_most_files_may_have_paths_of_usual_length():
    paths = [f"1/env/lib/python3.12/site-packages/package-{n // 10}/{n:0100}.py" for n in range(50_000)]
    assert len(normalize.normalize("it", ((path, FILE) for path in paths))) == 50_000


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ([f"{n:0200}" for n in range(6)], "MiB of paths"),
        ([f"é{n:0100}" for n in range(3)], "MiB of paths"),
        (["a/" * 11 + "file"], "counting only folders, has more than 10"),
        (["a" * 200 + "/b" * 5], "counting only folders, has more than 0 MiB"),
    ],
    ids=["long", "wide", "deep", "long and deep"],
)
def test_paths_that_take_too_much_memory_are_refused(paths, words):
    with pytest.raises(SourceTooLargeError, match=words):
        normalize.normalize("it", ((path, FILE) for path in paths))


@pytest.mark.usefixtures("small_limits")
def test_a_resources_sources_have_a_limit_together(pod, monkeypatch):
    pod.write({f"{name}/1/{n}": "" for name in "abc" for n in range(8)})
    models = {name: {"source": {"uri": f"pvc://models/{name}"}, "config": config()} for name in "abc"}
    assert "sources together, has more than 20 files" in pod.list_sources(models).failure.message
    assert pod.list_sources({name: models[name] for name in "ab"}).failure is None
    monkeypatch.setenv(names.MEMORY_LIMIT_VARIABLE, str(768 * 2**20))
    assert pod.list_sources(models).failure is None


@pytest.mark.usefixtures("small_limits")
def test_one_uri_at_several_paths_counts_for_each(pod):
    pod.write({f"env/{n}": "" for n in range(6)})
    files = {"1/model.py": {"inline": ""}} | {f"1/{name}": {"uri": "pvc://models/env"} for name in "ab"}
    failure = pod.first_failure({"m": {"files": files, "config": config()}})
    assert "version 1 of m has more than 10 files" in failure.message


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(
    "files",
    [{f"{n:0200}": Link("x") for n in range(6)}, {str(n): Link("x" * 200) for n in range(6)}],
    ids=["names", "targets"],
)
def test_an_archives_links_count_before_they_are_resolved(tmp_path, files):
    assert "MiB of paths" in unpack_error(tmp_path, tar(files))


def test_the_headers_of_one_member_have_a_limit_together(tmp_path):
    header, member = pax_header(tarfile.XHDTYPE, RECORDS), tarfile.TarInfo("1/file").tobuf()
    assert "a header is too large" in unpack_error(tmp_path, tar_of_blocks([member, header, header, member]))


def test_a_sparse_files_map_is_a_header_too(tmp_path):
    info = tarfile.TarInfo("1/sparse")
    info.pax_headers, info.size = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}, 2**21
    blocks = [info.tobuf(), b"%d\n" % 2**17, b"0000000\n" * 2**18]
    assert "a header is too large" in unpack_error(tmp_path, tar_of_blocks(blocks))


def test_no_header_is_kept_after_its_member(tmp_path, monkeypatch):
    kept, read = [], tarfile.TarFile.next
    monkeypatch.setattr(
        tarfile.TarFile, "next", lambda self: kept.append(len(self.members) + len(self.pax_headers)) or read(self)
    )
    blocks = (pax_header(tarfile.XGLTYPE, b"7 %03d=\n" % n) + tarfile.TarInfo(f"1/{n}").tobuf() for n in range(50))
    assert (len(unpacked(tmp_path, tar_of_blocks(blocks))), max(kept)) == (50, 2)


def test_a_file_may_be_larger_than_a_header(tmp_path):
    files = {"1/a": bytes(archives.MAX_ZIP_DIRECTORY_SIZE + 1), "1/b": b"PK\x01\x02" * 60_000}
    for pack in (tgz, zipped):
        (tmp_path / pack.__name__).mkdir()
        assert unpacked(tmp_path / pack.__name__, pack(files)) == files


def test_a_zip_with_too_many_entries_is_refused_before_they_are_parsed(tmp_path, monkeypatch):
    data = zip_with_entries(50_001)
    monkeypatch.setattr(zipfile, "ZipInfo", None)
    assert "more than 50000 files" in unpack_error(tmp_path, data)


def zipped_with(method, files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_with_another_method_is_unpacked_in_pieces_and_checked(tmp_path, method):
    files = {"1/empty": b"", "1/zeros": bytes(3 * 2**20), "1/text": b"data" * 999}
    for name in ("whole", "damaged"):
        (tmp_path / name).mkdir()
    assert unpacked(tmp_path / "whole", data := zipped_with(method, files)) == files
    checksum = zlib.crc32(files["1/text"]).to_bytes(4, "little")
    assert "Bad CRC" in unpack_error(tmp_path / "damaged", data.replace(checksum, b"1234"))


def test_a_zip_whose_dictionary_takes_too_much_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(zip_methods, "MAX_DICTIONARY", 2**16)
    assert "dictionary" in unpack_error(tmp_path, zipped_with(zipfile.ZIP_LZMA, {"1/zeros": bytes(2**17)}))


@pytest.mark.usefixtures("worker_thread")
def test_progress_counts_on_from_one_batch_of_files_to_the_next(pod, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_SIZE", 2)
    with FakeHub({f"1/{n}": b"%010d" % n for n in range(5)}) as hub:
        pod.serve(from_hub(pod, hub))
    assert (fetched(pod), pod.agent.status.fetched) == (hub.files, 2 * 50)

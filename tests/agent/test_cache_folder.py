"""The cache's bound and its eviction, on real file systems."""

import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.stores.packing import sha256
from triton_operator.agent import cache_folder
from triton_operator.agent.cache_folder import CacheFolder, TooLargeError
from triton_operator.agent.disk import DiskBudget
from triton_operator.api import names
from triton_operator.protocol.siblings import FileChecksum

MIB = 2**20


class Cache:
    """A cache of artifacts that each have one file, which is made from the artifact's number."""

    def __init__(self, mount, pod_disk, limit=None, keep_free=0.0):
        self.root, self._pod_disk = mount / names.CACHE_FOLDER, pod_disk
        self.folder = CacheFolder(mount, limit, DiskBudget(pod_disk, keep_free=keep_free))

    def add(self, number, size=MIB):
        with tempfile.NamedTemporaryFile() as source:
            source.write(contents := bytes([number]) * size)
            source.flush()
            files = {Path(source.name): FileChecksum(size, sha256(contents), "")}
            return self.folder.add([f"{'0' * 32}.{number}"], b"list", files)

    def age(self, seconds=10):
        for path in self.root.iterdir():
            os.utime(path, (0, path.stat().st_mtime - seconds))

    def add_in_turn(self, *numbers, size=MIB):
        for number in numbers:
            self.add(number, size)
            self.age()

    def numbers(self):
        return sorted(path.read_bytes()[0] for path in self.root.glob("*.file"))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path, tmp_path, limit=3 * MIB + MIB // 2)


def test_the_least_recently_used_files_go_first(cache):
    cache.add_in_turn(1, 2, 3, 1, 4)
    assert cache.numbers() == [1, 3, 4]
    cache.add(5, 2 * MIB)
    assert cache.numbers() == [4, 5]


def test_nothing_is_evicted_for_an_artifact_that_cannot_fit(cache):
    cache.add_in_turn(1, 2)
    with pytest.raises(TooLargeError):
        cache.add(3, 4 * MIB)
    assert cache.numbers() == [1, 2]


def test_a_lower_limit_and_the_number_of_entries_are_enforced(cache, tmp_path, monkeypatch):
    cache.add_in_turn(1, 2, 3)
    Cache(tmp_path, tmp_path, limit=2 * MIB + MIB // 2).folder.trim()
    assert cache.numbers() == [2, 3]
    monkeypatch.setattr(cache_folder, "MAX_ENTRIES", 4)
    cache.add(4, 1)
    assert cache.numbers() == [3, 4]


def test_files_that_are_not_the_caches_own_stay(cache, tmp_path):
    cache.add(1)
    theirs = [tmp_path / f"{'a' * 64}.file", cache.root / ("a" * 64), cache.root / "notes.draft"]
    for path in theirs:
        path.write_bytes(bytes(MIB))
    (cache.root / f"{'b' * 64}.file").symlink_to(theirs[0])
    cache.age(10**6)
    Cache(tmp_path, tmp_path, limit=0).folder.trim()
    assert sorted(tmp_path.rglob("*")) == sorted([cache.root, *theirs])


def test_a_draft_is_left_to_its_writer_until_it_is_abandoned(cache):
    cache.add(1)
    (file,) = cache.root.glob("*.file")
    file.rename(draft := Path(f"{file}.draft"))
    cache.folder.trim()
    assert (cache.add(1), draft.exists(), cache.numbers()) == (False, True, [])
    cache.age(cache_folder.ABANDONED_AFTER + 1)
    cache.folder.trim()
    assert (cache.add(1), draft.exists(), cache.numbers()) == (True, False, [1])


def churn(mount, user, seed):
    if user:
        os.setuid(user)
    cache, draw = Cache(mount, mount, limit=MIB), random.Random(seed)
    for _ in range(150):
        cache.add(number := draw.randrange(12), size := 2**17)
        file = FileChecksum(size, sha256(contents := bytes([number]) * size), "")
        with suppress(FileNotFoundError):
            assert cache.folder.read(file, 0, size) == contents
    cache.folder.trim()


@pytest.mark.slow
@pytest.mark.parametrize("users", [(0, 0, 0), (1000, 1001, 1000710000)], ids=["one user", "three users"])
def test_processes_that_write_read_and_evict_at_once_see_only_whole_files(users):
    if any(users) and os.getuid():
        pytest.skip("only root can become other users")
    with tempfile.TemporaryDirectory() as name:
        (mount := Path(name)).chmod(0o777)
        Cache(mount, mount).add(0, 1)
        with multiprocessing.get_context("spawn").Pool(3, maxtasksperchild=1) as pool:
            pool.starmap(churn, [(mount, user, seed) for seed, user in enumerate(users)], chunksize=1)
        entries = list((mount / names.CACHE_FOLDER).iterdir())
        assert MIB // 2 < sum(path.stat().st_size for path in entries) <= MIB
        assert {path.suffix for path in entries} == {".file", ".list"}


def leaves_a_share_free(mount):
    (mount / "theirs").write_bytes(bytes(2 * MIB))
    (cache := Cache(mount, mount.parent, keep_free=0.25)).add_in_turn(*range(8))
    assert cache.numbers() == [3, 4, 5, 6, 7]


def takes_half_of_the_pods_disk_and_gives_it_back(mount):
    (cache := Cache(mount, mount, keep_free=0.1)).add_in_turn(*range(8))
    assert cache.numbers() == [4, 5, 6, 7]
    DiskBudget(mount, reclaim=cache.folder.free_pod_disk).reserve("a model", {mount / "model": 7 * MIB})
    assert cache.numbers() == [6, 7]


def learns_a_quota_that_is_not_reported(mount):
    fake_usage = shutil.disk_usage(mount)._replace(total=2**60, free=2**60)
    shutil.disk_usage = lambda _: fake_usage
    (cache := Cache(mount, mount.parent)).add_in_turn(*range(5), size=3 * MIB)
    assert (cache.numbers(), list(cache.root.glob("*.draft"))) == ([2, 3, 4], [])


def is_read_while_it_is_read_only(mount):
    (cache := Cache(mount, mount.parent)).add(1, 4)
    subprocess.run(["mount", "-o", "remount,bind,ro", mount], check=True)
    with pytest.raises(OSError, match="Read-only"):
        cache.add(2)
    assert cache.folder.read(FileChecksum(4, sha256(b"\1" * 4), ""), 0, 4) == b"\1" * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        leaves_a_share_free,
        takes_half_of_the_pods_disk_and_gives_it_back,
        learns_a_quota_that_is_not_reported,
        is_read_while_it_is_read_only,
    ],
)
def test_on_a_file_system_of_10_mib_the_cache(tmp_path, case):
    script = f"import pathlib, sys, {__name__} as tests; tests.{case.__name__}(pathlib.Path(sys.argv[1]))"
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=10m pvc "$0" && "$@" "$0"']
    subprocess.run([*mounted, tmp_path, sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])

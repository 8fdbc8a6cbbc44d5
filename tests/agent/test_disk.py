import shutil

import pytest

from triton_operator.agent.disk import SMALL_WRITE, DiskBudget
from triton_operator.agent.errors import NoSpaceError

MIB = 2**20


def test_reserved_files_count_at_once_and_only_once(tmp_path):
    budget, files = DiskBudget(tmp_path, limit=5 * MIB), {tmp_path / "a/weights": 3 * MIB}
    budget.reserve("it", files)
    (tmp_path / "link").hardlink_to(tmp_path / "a/weights")
    budget.reserve("it, on a second try", files)
    assert MIB < budget.available() < 2 * MIB
    with pytest.raises(NoSpaceError, match=r"more needs 2\.0 MiB"):
        budget.reserve("more", {tmp_path / "more": 2 * MIB})
    assert not (tmp_path / "more").exists()


def test_the_disk_is_kept_free_but_a_small_change_still_fits(tmp_path):
    budget = DiskBudget(tmp_path, keep_free=1.0)
    budget.reserve("a config", {tmp_path / "small": MIB})
    with pytest.raises(NoSpaceError):
        budget.reserve("weights", {tmp_path / "large": SMALL_WRITE + 1})


def test_a_reservation_fails_if_another_pod_took_the_space_meanwhile(tmp_path, monkeypatch):
    """With a fake disk, on which another pod reserves its files at the same moment."""
    usage = shutil.disk_usage(tmp_path)._replace(total=1000 * MIB)
    readings = iter([200, 200, 140])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=next(readings) * MIB))
    with pytest.raises(NoSpaceError, match=r"20\.0 MiB are left"):
        DiskBudget(tmp_path, keep_free=0.15).reserve("weights", {tmp_path / "large": 30 * MIB})

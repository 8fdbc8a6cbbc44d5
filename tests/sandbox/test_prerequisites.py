"""On a machine that cannot run the sandbox, the error says what to change, before anything is fetched."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from triton_sandbox import PrerequisiteError
from triton_sandbox.node import ids
from triton_sandbox.node.ids import IdRange
from triton_sandbox.prerequisites import check_folder, check_namespaces


def sandbox(tmp_path: Path, *args: str, **env: str) -> subprocess.CompletedProcess[str]:
    folders = {"TRITON_SANDBOX_CACHE": str(tmp_path / "cache"), "TRITON_SANDBOX_STATE": str(tmp_path / "state")}
    program = Path(sys.executable).with_name("triton-sandbox")
    return subprocess.run([program, *args], env=os.environ | folders | env, capture_output=True, text=True)


def test_missing_programs_are_named_with_their_packages(tmp_path: Path) -> None:
    done = sandbox(tmp_path, "up", PATH=str(tmp_path))
    assert done.returncode == 1
    assert "cannot find unshare, nsenter" in done.stderr
    assert done.stderr.endswith(" util-linux\n")
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("args", [["env"], ["exec", "--", "true"]])
def test_commands_that_need_a_cluster_say_how_to_start_one(tmp_path: Path, args: list[str]) -> None:
    done = sandbox(tmp_path, *args)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "triton-sandbox: The sandbox is not up. Start it with `triton-sandbox up`.\n"


def test_down_with_nothing_up_succeeds_and_writes_nothing(tmp_path: Path) -> None:
    assert sandbox(tmp_path, "down").returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_down_does_not_delete_a_folder_with_other_files(tmp_path: Path) -> None:
    thesis = tmp_path / "state/thesis.tex"
    thesis.parent.mkdir()
    thesis.write_text("three years")
    done = sandbox(tmp_path, "down")
    assert done.returncode == 1
    assert "Set TRITON_SANDBOX_STATE to a new folder" in done.stderr
    assert thesis.read_text() == "three years"


def test_refused_namespaces_name_the_sysctl(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    unshare = tmp_path / "unshare"
    unshare.write_text("#!/bin/sh\necho 'unshare: Operation not permitted' >&2\nexit 1\n")
    unshare.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PrerequisiteError, match=r"(?s)Operation not permitted.*apparmor_restrict"):
        check_namespaces()


@pytest.mark.parametrize("folder", ["/var/lib/jenkins/.cache", "/run/user/1000/state", "/var/log"])
def test_folders_that_the_node_mounts_over_are_refused(folder: str) -> None:
    with pytest.raises(PrerequisiteError, match="Set VARIABLE to a folder elsewhere"):
        check_folder(Path(folder), "VARIABLE")


@pytest.mark.parametrize(
    ("table", "first"),
    [
        ("ada:100000:65536\n", 100000),
        ("1000:100000:65536\n", 100000),
        ("# users\n\nadam:100000:65536\nada:165536:65536\n", 165536),
        ("ada:100000:10\nada:200000:65536\n", 200000),
    ],
)
def test_subordinate_range(tmp_path: Path, table: str, first: int) -> None:
    (tmp_path / "subuid").write_text(table)
    assert ids.subordinate(tmp_path / "subuid", "ada", 1000) == IdRange(1, first, 65536)


@pytest.mark.parametrize("table", [None, "", "adam:100000:65536\n", "ada:100000:1000\n"])
def test_no_subordinate_range(tmp_path: Path, table: str | None) -> None:
    if table is not None:
        (tmp_path / "subuid").write_text(table)
    with pytest.raises(PrerequisiteError, match=r"sudo usermod --add-subuids .* ada$"):
        ids.subordinate(tmp_path / "subuid", "ada", 1000)


@pytest.mark.parametrize(
    ("own_map", "expected"),
    [
        ("         0          0 4294967295\n", [IdRange(0, 0, 2**31)]),
        ("0 1000 1\n1 100000 65536\n", [IdRange(0, 0, 1), IdRange(1, 1, 65536)]),
    ],
)
def test_root_keeps_its_ids(own_map: str, expected: list[IdRange]) -> None:
    assert ids.identity(own_map) == expected

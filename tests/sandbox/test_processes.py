"""Detecting a dead process and a failed pod, and building Triton's command line."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from triton_sandbox.node.namespaces import Process
from triton_sandbox.release import has_failed
from triton_sandbox.triton import command_in

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@needs_proc
def test_a_killed_process_is_dead_before_it_is_reaped() -> None:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        process = Process.of(child.pid)
        assert process.is_alive()
        process.kill()
        assert not process.is_alive()


@needs_proc
def test_a_reused_pid_is_not_the_recorded_process() -> None:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert not replace(Process.of(child.pid), birth="an earlier boot/1").is_alive()


@pytest.mark.parametrize(
    ("state", "restarts", "ready", "failed"),
    [
        ({"waiting": {"reason": "ContainerCreating"}}, 0, False, False),
        ({"running": {}}, 0, False, False),
        ({"running": {}}, 1, True, False),
        ({"running": {}}, 1, False, True),
        ({"terminated": {"exitCode": 1}}, 0, False, True),
        ({"waiting": {"reason": "ErrImageNeverPull"}}, 0, False, True),
    ],
)
def test_a_pod_has_failed_if_it_crashed_or_cannot_start(
    state: dict[str, object], restarts: int, ready: bool, failed: bool
) -> None:
    status = {"state": state, "restartCount": restarts, "ready": ready}
    assert has_failed({"status": {"containerStatuses": [status]}}) is failed


def test_triton_gets_its_own_python_first_and_the_callers_flags_last() -> None:
    command = command_in(Path("/triton"), ["--backend-directory=/mine"], {"PATH": "/bin", "LANG": "C"})
    assert command.argv[-1] == "--backend-directory=/mine"
    assert command.env == {"PATH": "/triton/bin:/bin", "LD_LIBRARY_PATH": "/triton/libpython", "LANG": "C"}

"""The folder that the agent shares with Triton's container, where model code may have left anything."""

import os
import subprocess
import sys
import uuid
from concurrent.futures import Future
from threading import Thread

import pytest

from tests.agent.test_agent import serving
from tests.agent.test_watchdog import WatchedPod
from tests.cluster.models import model
from triton_operator.agent.start_script import StartScriptChannel

BOOT = str(uuid.uuid4())
NOT_FILES = {
    "link": lambda path, elsewhere: path.symlink_to(elsewhere),
    "broken link": lambda path, elsewhere: path.symlink_to(elsewhere.with_name("absent")),
    "long link": lambda path, _: path.symlink_to("n" * 300),
    "pipe": lambda path, _: os.mkfifo(path),
    "folder": lambda path, _: (path / "inside").mkdir(parents=True),
}
each_kind = pytest.mark.parametrize("plant", NOT_FILES.values(), ids=NOT_FILES)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "start").mkdir()
    return tmp_path / "start"


@pytest.fixture
def elsewhere(tmp_path):
    """A file that only the agent's container has. No test may change it, or create one beside it."""
    (private := tmp_path / "private").mkdir()
    (file := private / "file").write_text(f"{BOOT} 5Z")
    yield file
    assert {path: path.read_text() for path in private.iterdir()} == {file: f"{BOOT} 5Z"}


def without_blocking(call, *arguments):
    result = Future()

    def run():
        try:
            result.set_result(call(*arguments))
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result.result(20)


@each_kind
def test_only_regular_files_are_read(folder, elsewhere, plant):
    for name in (f"{BOOT}.processes", f"{BOOT}.killed"):
        plant(folder / name, elsewhere)
    script = StartScriptChannel(folder)
    assert without_blocking(script.python_processes, BOOT) == {}
    assert not script.was_killed(BOOT)


@each_kind
def test_a_request_that_the_script_could_not_overwrite_is_removed(folder, elsewhere, plant):
    elsewhere.with_name("id").write_text(BOOT)
    plant(folder / "request", elsewhere.with_name("id"))
    assert without_blocking(StartScriptChannel(folder).boot_id) == ""
    assert not os.path.lexists(folder / "request")
    elsewhere.with_name("id").unlink()


@pytest.mark.parametrize("mode", [0, 0o444])
def test_a_read_only_request_is_removed(folder, mode):
    (folder / "request").write_text(BOOT)
    (folder / "request").chmod(mode)
    assert (StartScriptChannel(folder).boot_id(), list(folder.iterdir())) == ("", [])


@each_kind
@pytest.mark.parametrize("name", ["answer", BOOT], ids=["draft", "final"])
def test_the_models_are_written_nowhere_else(folder, elsewhere, plant, name):
    plant(folder / name, elsewhere)
    without_blocking(StartScriptChannel(folder).start_triton, BOOT, ["a", "b"])
    assert not (folder / BOOT).is_symlink()
    assert without_blocking((folder / BOOT).read_text) == "a\nb\n"


@each_kind
def test_nothing_keeps_the_agent_from_ending_triton(folder, elsewhere, plant):
    plant(end := folder / f"{BOOT}.end", elsewhere)
    script = StartScriptChannel(folder)
    assert not script.is_ending(BOOT)
    without_blocking(script.end_triton, BOOT, "größe \udc80")
    assert (script.is_ending(BOOT), end.read_text()) == (True, "größe ?\n")


def test_only_process_ids_are_taken_from_the_list(folder):
    (folder / f"{BOOT}.processes").write_bytes(b" 5 6Z /m Z \xff 7ZZ")
    assert StartScriptChannel(folder).python_processes(BOOT) == {"5": False, "6": True}


def test_a_long_list_of_dead_processes_costs_no_more_calls_than_a_short_one(new_pod):
    def calls_for(count):
        watched, calls = WatchedPod(new_pod()), []
        watched.triton.served = lambda *version: calls.append(version)
        watched.set_processes(" ".join(f"{pid}Z" for pid in range(count)))
        watched.run(5)
        return len(calls)

    assert calls_for(1000) == calls_for(1) > 0


def test_a_folder_that_cannot_be_written_is_reported_until_it_can(pod):
    serving(pod, {"m": model(2)})
    answer = pod.request_start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fchmod", lambda *_: os.close(-1))
        failures = pod.until(lambda status: status.failures)
    assert all(str(pod.volumes.start) in failure.message for failure in failures.values())
    pod.until(lambda status: answer.exists() and not status.failures)


IN_A_SMALL_FOLDER = """
import os, pathlib, subprocess, sys
from triton_operator.agent.start_script import StartScriptChannel
folder, boot, damage = pathlib.Path(sys.argv[1]), *sys.argv[2:]
(folder / "request").write_text(boot)
(folder / "restart").touch()
subprocess.run(damage, shell=True, cwd=folder)
script = StartScriptChannel(folder)
try:
    script.start_triton(boot, ["m"])
    print((folder / boot).read_text().strip(), (folder / "restart").exists())
except OSError as error:
    print(error.strerror.split(":")[0])
script.end_triton(boot, "why")
print(script.boot_id() == boot, script.is_ending(boot), script.was_killed(boot), script.python_processes(boot))
"""


@pytest.mark.parametrize(
    ("damage", "printed"),
    [
        ("head -c 2M /dev/zero >junk", "m True True True"),
        ("head -c 2M /dev/zero >>restart", "m False True True"),
        ("seq 100 | xargs touch", "m True True True"),
        ("chmod 0 .", "Permission denied False False"),
    ],
    ids=["no space", "a known name", "no inodes", "no access"],
)
@pytest.mark.slow
def test_a_full_or_closed_folder(folder, damage, printed):
    """On a tmpfs like the pod's, in namespaces of its own, and with no capabilities."""
    mount = 'mount -t tmpfs -o size=1m,nr_inodes=50 none "$0" && exec setpriv --bounding-set=-all "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    output = subprocess.check_output([*command, sys.executable, "-c", IN_A_SMALL_FOLDER, folder, BOOT, damage])
    assert output.decode().split() == [*printed.split(), "False", "{}"]

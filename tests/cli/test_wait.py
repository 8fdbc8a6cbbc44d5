"""`tritonctl wait`."""

import json
import os
import pty
from contextlib import redirect_stderr, redirect_stdout, suppress

import pytest

from tests.cli.commands import TRITONCTL, run
from tests.cli.fake_api_server import DROP, NOT_FOUND
from tests.cli.resources import (
    FAILED,
    ONE,
    READY,
    ROLLING,
    THREE,
    TIME,
    resource,
    retry_requested,
)
from triton_operator.cli.connection import Snapshot
from triton_operator.cli.wait.poll import evaluate


@pytest.mark.parametrize(
    ("body", "outcome", "reason"),
    [
        (resource("Ready"), "ready", "Ready"),
        (resource("Ready", generation=6), "waiting", "Pending"),
        (resource() | {"status": {"observedGeneration": -1}}, "waiting", "Pending"),
        (resource("Reconciling", attempt={}), "waiting", "RollingOut"),
        (resource("Reconciling", "Paused", attempt={}), "waiting", "Paused"),
        (resource("Stalled", attempt=FAILED), "failed", "LoadFailed"),
        (resource("Stalled", attempt=FAILED, generation=6), "waiting", "Pending"),
        (retry_requested(THREE.id), "waiting", "Pending"),
        (retry_requested(f"{THREE.id}@2", retried=f"{THREE.id}@1"), "waiting", "Pending"),
        (retry_requested(f"{THREE.id}@2", retried=f"{THREE.id}@2"), "failed", "LoadFailed"),
        (retry_requested(f"{ONE.id}@1"), "failed", "LoadFailed"),
        (resource("Ready", uid="u2"), "failed", "Deleted"),
        (resource("Ready", deletionTimestamp=TIME), "failed", "Deleted"),
    ],
)
def test_the_outcome_for_each_status(body, outcome, reason):
    state = evaluate(Snapshot(body), "u1")
    assert (state.outcome, state.reason) == (outcome, reason)


def test_wait_reconnects_after_a_broken_connection(api):
    api.script = [ROLLING, ROLLING, DROP, DROP, (503, "restarting"), READY]
    lines = run("wait", "web").stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["RollingOut", "Reconnecting", "Reconnecting", "Ready"]


def test_wait_ignores_the_failure_that_is_being_retried(api):
    request = f"{THREE.id}@1"
    api.script = [retry_requested(request), retry_requested(request, retried=request, message="broke again")]
    result = run("wait", "web", "-o", "json", exit_code=1)
    assert result.stderr.splitlines()[1:] == ["error: web failed. LoadFailed: broke again"]
    assert json.loads(result.stdout)["status"]["rollout"]["retried"] == request


@pytest.mark.parametrize(
    ("script", "args", "message"),
    [
        ([ROLLING], ["--timeout=0"], "web is not ready after 0. RollingOut: so it is"),
        ([ROLLING], ["--timeout=50ms"], "web is not ready after 50ms"),
        ([ROLLING, NOT_FOUND], [], "deleted before it was ready"),
        ([ROLLING, (403, {"message": "no longer allowed"})], [], "no longer allowed"),
        ([NOT_FOUND], [], "there is no InferenceModel web in namespace ml"),
        ([(404, "404 page not found")], [], "Install the operator"),
        ([(401, {"message": "Unauthorized"})], [], "Sign in again"),
        ([(403, {"message": 'User "ci" cannot get'})], [], 'User "ci" cannot get. Ask for the view or edit'),
        (["<html>"], [], "does not answer like a Kubernetes API server"),
        ([{"hello": 1}], [], "does not answer like a Kubernetes API server"),
        ([resource(attempt={"phase": "Dancing"})], [], "cannot read rollout.attempt.phase"),
    ],
)
def test_wait_says_why_it_gives_up(api, script, args, message):
    api.script = list(script)
    assert message in run("wait", "web", *args, exit_code=1).stderr


def test_a_terminal_gets_a_spinner_and_messages_are_escaped(api, monkeypatch):
    message = "[red]x[/nope] :smile: \x1b]0;title\x07\nReady: forged"
    api.script = [resource("Reconciling", message=message), resource("Stalled", message=message)]
    ours, theirs = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(theirs, "w") as terminal, redirect_stdout(terminal), redirect_stderr(terminal):
        assert TRITONCTL.main(["wait", "web"], standalone_mode=False) == 1
    shown = ""
    with suppress(OSError):  # Reading a closed terminal ends with this error.
        while chunk := os.read(ours, 65536):
            shown += chunk.decode(errors="replace")
    os.close(ours)

    assert "\x1b[?25l" in shown
    assert "\x1b[?25h" in shown  # The cursor is shown again.
    assert shown.count("[red]x[/nope] :smile: \\x1b]0;title\\x07\r\n  Ready: forged") == 2

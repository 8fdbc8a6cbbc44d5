"""`wait` and `rollout` against a scripted API server, for what a real one does not do on request."""

import json
import os
import pty
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.cli.test_rollout_rules import FAILED, STORED, THREE, TWO, asked_again, resource
from tests.cluster.harness import TRITONCTL
from triton_operator.api import names
from triton_operator.cli.main import app

DROP = (0, None)
READY, ROLLING = resource("Ready"), resource("Reconciling", attempt={"phase": "Rolling"})
STALLED = resource("Stalled", attempt=FAILED)
NOT_FOUND = (404, {"message": 'inferencemodels.triton-operator.dev "web" not found'})
CONFLICT = (409, {"message": "the object has been modified"})


class Scripted(BaseHTTPRequestHandler):
    """Answers from `server.script`, whose last entry stays. An entry is a body, or a status and a body."""

    def answer(self):
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=sent)
        self.server.requests.append(seen)
        script = self.server.script
        if "controllerrevisions" in self.path:
            script = [{"metadata": {}, "items": self.server.revisions}]
        entry = script.pop(0) if len(script) > 1 else script[0]
        status, body = entry if isinstance(entry, tuple) else (200, entry)
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_GET = do_PUT = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


def kubeconfig(path, server, name="test", namespace="ml", **user):
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(json.dumps(document))
    return path


@pytest.fixture
def api(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.script, server.revisions, server.requests = [READY], STORED, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.kubeconfig = kubeconfig(tmp_path / "config", server.url)
        monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run(*args, status=0):
    done = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def writes(api):
    return [request for request in api.requests if request.method != "GET"]


def test_wait_outlasts_a_broken_connection(api):
    api.script = [ROLLING, ROLLING, DROP, DROP, (503, "restarting"), READY]
    lines = run("wait", "web").stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["RollingOut", "Reconnecting", "Reconnecting", "Ready"]


def test_wait_passes_over_the_failure_that_is_being_retried(api):
    request = f"{THREE.id}@1"
    api.script = [asked_again(request), asked_again(request, retried=request, message="broke again")]
    done = run("wait", "web", "-o", "json", status=1)
    assert done.stderr.splitlines()[1:] == ["error: web failed. LoadFailed: broke again"]
    assert json.loads(done.stdout)["status"]["rollout"]["retried"] == request


@pytest.mark.parametrize(
    ("script", "args", "said"),
    [
        ([ROLLING], ["--timeout=0"], "web is not ready after 0. RollingOut: so it is"),
        ([ROLLING], ["--timeout=50ms"], "web is not ready after 50ms"),
        ([ROLLING, NOT_FOUND], [], "deleted before it was ready"),
        ([ROLLING, (403, {"message": "no longer allowed"})], [], "no longer allowed"),
        ([NOT_FOUND], [], "there is no InferenceModel web in namespace ml"),
        ([(404, "404 page not found")], [], "Install the operator"),
        ([(401, {"message": "Unauthorized"})], [], "Sign in again"),
        ([(403, {"message": 'User "ci" cannot get'})], [], 'User "ci" cannot get. Ask for the view or edit'),
        (["<html>"], [], "does not answer like an API server"),
        ([{"hello": 1}], [], "does not answer like an API server"),
        ([resource(attempt={"phase": "Dancing"})], [], "cannot read rollout.attempt.phase"),
    ],
)
def test_wait_says_why_it_gives_up(api, script, args, said):
    api.script = list(script)
    assert said in run("wait", "web", *args, status=1).stderr


def test_an_unreachable_cluster_is_named_at_once(api):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        kubeconfig(api.kubeconfig, server)
        assert f"cannot reach {server}" in run("wait", "web", status=1).stderr


@pytest.mark.parametrize(
    "args",
    [
        ["wait"],
        ["wait", "deploy/web"],
        ["wait", "im/"],
        ["wait", "web?x"],
        ["wait", "web", "-n", "a/b"],
        ["wait", "web", "--timeout=5"],
        ["wait", "web", "-o", "xml"],
        ["rollout", "undo", "web", "--kubeconfig=missing"],
    ],
)
def test_wrong_use_exits_with_2_and_sends_nothing(api, args):
    run(*args, status=2)
    assert not api.requests


def test_a_terminal_gets_a_spinner_and_users_text_stays_text(api):
    message = "[red]x[/nope] :smile: \x1b]0;title\x07\nReady: forged"
    api.script = [resource("Reconciling", message=message), resource("Stalled", message=message)]
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run([TRITONCTL, "wait", "web"], stdout=theirs, stderr=theirs, env=env, timeout=120)
    os.close(theirs)
    shown = ""
    with suppress(OSError):  # which is how a terminal ends
        while chunk := os.read(ours, 65536):
            shown += chunk.decode(errors="replace")
    os.close(ours)

    assert "\x1b[?25l" in shown
    assert "\x1b[?25h" in shown  # the cursor is back
    assert shown.count("[red]x[/nope] :smile: \\x1b]0;title\\x07\r\n  Ready: forged") == 2


@pytest.mark.parametrize(
    ("verb", "state", "key"), [("promote", ROLLING, names.PROMOTE), ("retry", STALLED, names.RETRY)]
)
def test_each_request_is_a_new_value(api, verb, state, key):
    api.script = [state]
    run("rollout", verb, "im/web")
    run("rollout", verb, "InferenceModel.triton-operator.dev/web")
    values = {request.body["metadata"]["annotations"][key] for request in writes(api)}
    assert [names.names_revision(value, THREE.id) for value in values] == [True, True]


def test_undo_tries_again_after_a_new_status(api):
    api.script = [STALLED, CONFLICT, resource("Stalled", attempt=FAILED, resourceVersion="8"), READY]
    assert "going back to revision 2" in run("rollout", "undo", "web").stdout
    assert [each.body["metadata"]["resourceVersion"] for each in writes(api)] == ["7", "8"]
    assert writes(api)[-1].body["spec"] == TWO.spec
    assert writes(api)[-1].headers["User-Agent"] == "kubectl-triton"


def test_undo_leaves_someone_elses_new_spec_alone(api):
    api.script = [STALLED, CONFLICT, resource("Stalled", attempt=FAILED, generation=6)]
    assert "changed meanwhile" in run("rollout", "undo", "web", "--to-revision=1", status=1).stderr
    assert len(writes(api)) == 1


def test_the_first_kubeconfig_of_a_list_wins_and_flags_win_over_it(api, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    (tmp_path / "token").write_text("two\n")
    first = kubeconfig(tmp_path / "a", api.url, "a", "first", token="one")
    second = kubeconfig(tmp_path / "b", api.url, "b", "second", tokenFile="token")
    paths = [tmp_path / "missing", tmp_path / "empty", first, second]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    for args in ([], ["--context=b"], ["-n", "third"], ["--kubeconfig", second]):
        run("wait", "web", *args)

    assert [(each.path.split("/")[5], each.headers["Authorization"]) for each in api.requests] == [
        ("first", "Bearer one"),
        ("second", "Bearer two"),
        ("third", "Bearer one"),
        ("second", "Bearer two"),
    ]
    assert "Name one with --context: a, b" in run("wait", "web", "--context=c", status=1).stderr


def use_plugin(api, script, command="./plugin"):
    program = api.kubeconfig.with_name("plugin")
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": ["arg"]}
    kubeconfig(api.kubeconfig, api.url, exec=plugin | {"env": [{"name": "WHO", "value": "me"}]})


def test_a_credential_plugin_runs_again_when_its_token_has_run_out(api):
    use_plugin(api, """printf x >> "$0.runs"; printf '{"status": {"token": "%s"}}' "$1-$WHO-$(cat "$0.runs")" """)
    api.script = [ROLLING, (401, {"message": "Unauthorized"}), READY]
    run("wait", "web")
    tokens = [each.headers["Authorization"] for each in api.requests]
    assert tokens == ["Bearer arg-me-x", "Bearer arg-me-x", "Bearer arg-me-xx"]


@pytest.mark.parametrize(
    ("script", "command", "said"),
    [("exit 3", "./plugin", "exited with 3"), ("echo {}", "./plugin", "no credentials"), ("", "./x", "cannot run")],
)
def test_a_failed_plugin_sends_no_anonymous_request(api, script, command, said):
    use_plugin(api, script, command)
    assert said in run("wait", "web", status=1).stderr
    assert not api.requests


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "there is no kubeconfig"),
        ("", "no current context"),
        ("token: [secret", "is not a kubeconfig"),
        ("- a", "is not a kubeconfig"),
        ("{current-context: a, contexts: [{name: a}]}", "names no cluster"),
    ],
)
def test_a_bad_kubeconfig_is_named(api, text, said):
    api.kubeconfig.unlink()
    if text is not None:
        api.kubeconfig.write_text(text)
    complaint = run("rollout", "history", "web", status=1).stderr
    assert said in complaint
    assert str(api.kubeconfig) in complaint

"""How commands find the cluster and sign in to it."""

import os
import socket

import pytest

from tests.cli.commands import run
from tests.cli.fake_api_server import kubeconfig
from tests.cli.resources import READY, ROLLING


def test_an_unreachable_cluster_is_named_at_once(api):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        kubeconfig(api.kubeconfig, server)
        assert f"cannot reach {server}" in run("wait", "web", exit_code=1).stderr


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
def test_a_usage_error_exits_with_2_and_sends_nothing(api, args):
    run(*args, exit_code=2)
    assert not api.requests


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
    assert "Name one with --context: a, b" in run("wait", "web", "--context=c", exit_code=1).stderr


def use_plugin(api, script, command="./plugin"):
    program = api.kubeconfig.with_name("plugin")
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": ["arg"]}
    kubeconfig(api.kubeconfig, api.url, exec=plugin | {"env": [{"name": "WHO", "value": "me"}]})


def test_a_credential_plugin_runs_again_when_its_token_has_expired(api):
    use_plugin(api, """printf x >> "$0.runs"; printf '{"status": {"token": "%s"}}' "$1-$WHO-$(cat "$0.runs")" """)
    api.script = [ROLLING, (401, {"message": "Unauthorized"}), READY]
    run("wait", "web")
    tokens = [each.headers["Authorization"] for each in api.requests]
    assert tokens == ["Bearer arg-me-x", "Bearer arg-me-x", "Bearer arg-me-xx"]


@pytest.mark.parametrize(
    ("script", "command", "message"),
    [("exit 3", "./plugin", "exited with 3"), ("echo {}", "./plugin", "no credentials"), ("", "./x", "cannot run")],
)
def test_a_failed_plugin_sends_no_anonymous_request(api, script, command, message):
    use_plugin(api, script, command)
    assert message in run("wait", "web", exit_code=1).stderr
    assert not api.requests


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "there is no kubeconfig"),
        ("", "no current context"),
        ("token: [secret", "is not a kubeconfig"),
        ("- a", "is not a kubeconfig"),
        ("{current-context: a, contexts: [{name: a}]}", "names no cluster"),
    ],
)
def test_a_bad_kubeconfig_is_named(api, text, message):
    api.kubeconfig.unlink()
    if text is not None:
        api.kubeconfig.write_text(text)
    stderr = run("rollout", "history", "web", exit_code=1).stderr
    assert message in stderr
    assert str(api.kubeconfig) in stderr

"""`tritonctl logs` on the faults that a real cluster does not have on request."""

import pytest

from tests.cli.commands import tritonctl
from tests.cli.resources import READY, STALLED, STORED
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import POD

CUT = ApiError(0, "the connection broke")


def line(second, text):
    return f"2026-01-01T00:00:{second:02}.000000001Z {text}"


class FakeClient:
    """Each read of a log, and each poll of the resource, takes the next of its answers."""

    namespace, server = "ml", "https://api"

    def __init__(self):
        self.resource, self.logs, self.previous, self.polls = READY, {}, {}, []

    async def read(self, *_):
        return self.resource

    async def get(self, *_):
        if self.polls:
            raise self.polls.pop(0)
        return self.resource if any(self.logs.values()) else None

    async def read_all(self, kind, *_):
        pods = [{"metadata": {"name": name}, "spec": {"containers": [{"name": "triton"}]}} for name in self.logs]
        return pods if kind is POD else STORED

    async def log_lines(self, _, pod, query):
        answers = (self.previous if query["previous"] else self.logs).get(pod)
        for each in answers.pop(0) if answers else [ApiError(400, "there is no such container")]:
            if isinstance(each, ApiError):
                raise each
            yield each

    async def close(self):
        pass


@pytest.fixture
def fake(monkeypatch):
    async def connect(*_):
        return client

    client = FakeClient()
    monkeypatch.setattr("triton_operator.kube.user.connect", connect)
    monkeypatch.setattr("triton_operator.cli.logs.following.POLL_INTERVAL", 0.001)
    return client


def test_a_lost_node_does_not_hide_the_other_pods(fake):
    fake.logs = {"a": [[line(1, "1"), line(3, "3")]], "b": [[ApiError(500, "no route")]], "c": [[line(2, "2")]]}
    result = tritonctl("logs", "web")
    assert result.stdout == "[a/triton] 1\n[c/triton] 2\n[a/triton] 3\n"
    assert (result.exit_code, "the log of b/triton cannot be read: no route" in result.stderr) == (1, True)


def test_a_container_that_waits_to_restart_is_shown_once(fake):
    fake.logs, fake.previous = {"a": [[line(1, "crash")]]}, {"a": [[line(1, "crash")]]}
    assert tritonctl("logs", "web").stdout == "[a/triton] crash\n"


def test_following_repeats_and_loses_nothing_when_connections_break(fake):
    one, two, three = (line(n, n) for n in (1, 2, 3))
    fake.logs, fake.polls = {"a": [[one], [one, two, CUT], [CUT], [two, three]]}, [CUT, ApiError(503, "busy")]
    result = tritonctl("logs", "web", "--follow")
    assert (result.exit_code, result.stdout) == (0, "[a/triton] 1\n[a/triton] 2\n[a/triton] 3\n")
    assert (result.stderr.count("Trying again"), result.stderr.endswith("web was deleted.\n")) == (2, True)


def test_a_failure_that_an_older_operator_has_recorded(fake):
    attempt = STALLED["status"]["rollout"]["attempt"] | {
        "startedAt": "2026-01-01T00:00:02Z",
        "failure": {"reason": "LoadFailed", "message": "it broke on pod web-b"},
    }
    fake.resource = STALLED | {"status": STALLED["status"] | {"rollout": {"attempt": attempt}}}
    fake.logs = {pod: [[line(1, "before"), line(3, "during")]] for pod in ("web-a", "web-b")}
    assert tritonctl("logs", "web", "--failed").stdout == "[web-b/triton] during\n"


@pytest.mark.parametrize(
    ("options", "exit_code", "error"),
    [
        (["--pod", "x"], 1, "web has no pod x. It has: a."),
        (["-c", "x"], 1, "It has: agent, triton."),
        (["--since", "5"], 2, "is not a duration"),
        (["--tail", "-2"], 2, "--tail"),
        (["--failed", "-f"], 2, "leave out --follow"),
        ([], 1, "Ask for the view"),
    ],
)
def test_errors(fake, options, exit_code, error):
    fake.logs = {"a": [[ApiError(403, "forbidden")]]}
    result = tritonctl("logs", "web", *options)
    assert (result.exit_code, error in result.stderr) == (exit_code, True), result.stderr

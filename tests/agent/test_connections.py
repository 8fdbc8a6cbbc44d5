"""The agent's list of open calls, on the kernel's real sockets."""

import socket
import time
from contextlib import ExitStack

import pytest

from triton_operator.agent import connections

CONTROLLER, CLIENT = "127.0.0.2", "127.0.0.3"
TICK = 0.05  # The kernel's clock for these times is coarse.


class Server(ExitStack):
    def __init__(self, family):
        super().__init__()
        options = {"family": family, "dualstack_ipv6": family == socket.AF_INET6}
        self.http, self.grpc = (self.enter_context(socket.create_server(("", 0), **options)) for _ in "12")

    def connect(self, listener, source=CLIENT):
        client = socket.create_connection(("127.0.0.1", listener.getsockname()[1]), source_address=(source, 0))
        return self.enter_context(client), self.enter_context(listener.accept()[0])

    def ask(self, function):
        return function(f"::ffff:{CONTROLLER}", *(each.getsockname()[1] for each in (self.http, self.grpc)))

    def calls(self):
        return self.ask(connections.open_calls).open

    def streamed_ago(self):
        return self.ask(connections.open_calls).streamed_ago


@pytest.fixture(params=[socket.AF_INET, socket.AF_INET6], ids=["IPv4", "dual stack"])
def server(request):
    with Server(request.param) as server:
        yield server


def say(sender, receiver):
    time.sleep(TICK)
    sender.sendall(b"text")
    receiver.recv(100)


def test_a_clients_grpc_connection_keeps_its_id_until_it_closes(server):
    for source in (CONTROLLER, "127.0.0.1"):
        server.connect(server.grpc, source)
    client, accepted = server.connect(server.grpc)
    (first,) = server.calls()
    say(client, accepted)
    assert server.calls() == [first]
    accepted.close()
    assert server.calls() == []


def test_an_http_connection_counts_only_during_a_request(server):
    client, accepted = server.connect(server.http)
    seen = [server.calls()]
    for ends in [(client, accepted), (accepted, client)] * 2:
        say(*ends)
        seen.append(server.calls())
    assert [len(each) for each in seen] == [0, 1, 0, 1, 0]
    assert seen[1] != seen[3]


def test_an_answer_that_goes_on_long_after_its_request_is_reported_with_its_age(server, monkeypatch):
    client, accepted = server.connect(server.http)
    say(client, accepted)
    say(accepted, client)
    monkeypatch.setattr(connections, "STREAM_MS", 60_000)
    assert server.streamed_ago() is None
    monkeypatch.setattr(connections, "STREAM_MS", 100)
    time.sleep(0.2)
    began = time.monotonic()
    say(accepted, client)
    time.sleep(0.2)
    assert 0.2 - TICK < server.streamed_ago() < time.monotonic() - began


def test_triton_may_be_ended_only_for_an_http_connection_that_has_been_idle_for_a_while(server, monkeypatch):
    def may_end(idle_ms=10):
        time.sleep(TICK)
        monkeypatch.setattr(connections, "STREAM_MS", idle_ms)
        return server.ask(connections.has_only_idle_http)

    assert not may_end()
    client, accepted = server.connect(server.http)
    say(client, accepted)
    assert not may_end()
    say(accepted, client)
    assert (may_end(), may_end(60_000)) == (True, False)
    server.connect(server.grpc)
    assert not may_end()

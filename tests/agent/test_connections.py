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


def test_a_streamed_answer_counts_as_the_same_request(server, monkeypatch):
    monkeypatch.setattr(connections, "RECENT_MS", 1500)
    client, accepted = server.connect(server.http)
    say(client, accepted)
    request = server.calls()
    time.sleep(1.6)
    say(accepted, client)
    assert server.calls() == request != []


def test_triton_may_be_ended_only_for_an_idle_http_connection(server):
    seen = [server.ask(connections.has_only_idle_http)]
    client, accepted = server.connect(server.http)
    for step in (lambda: say(client, accepted), lambda: say(accepted, client), lambda: server.connect(server.grpc)):
        step()
        seen.append(server.ask(connections.has_only_idle_http))
    assert seen == [False, False, True, False]

"""Forwards a port on the host's loopback to the API server, which is the only way into the node's network.

A socket stays in the network namespace that made it. The listener is made on the host and handed to the
node, which accepts there and connects onward inside, so no process has to stay behind on the host.
"""

import socket
from contextlib import suppress
from threading import Thread


def start(listener: socket.socket, port: int) -> None:
    """Pass every connection to this port on the caller's loopback, until the listener is shut down."""
    Thread(target=_accept, args=(listener, port), daemon=True).start()


def _accept(listener: socket.socket, port: int) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            Thread(target=_relay, args=(client, port), daemon=True).start()


def _relay(client: socket.socket, port: int) -> None:
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        upstream = Thread(target=_copy, args=(client, server), daemon=True)
        upstream.start()
        _copy(server, client)
        upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)

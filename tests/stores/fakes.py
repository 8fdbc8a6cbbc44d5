"""Fakes, for what the real stores will not do on demand: a fault at a chosen byte, or a cloud's sign-in."""

import re
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import urllib3

from tests.stores.servers import loopback


def _with_tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


class FakeWire:
    """Between an agent and a real store. It counts, and can stop or break at a chosen byte."""

    def __init__(self, port, listener=None):
        self._port, self._listener = port, listener or loopback()
        self.url = "http://{}:{}".format(*self._listener.getsockname())
        self.sent, self.allowance, self.dead, self.asked = 0, None, False, []
        self._changed, self._open = threading.Condition(), set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.die()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def downloads(self):
        """The objects that were asked for, without their bucket."""
        return {unquote(path).split("/", 2)[2] for path in self.asked if "?" not in path}

    def hold_after(self, count):
        with self._changed:
            self.allowance = self.sent + count
            self._changed.notify_all()

    def die(self):
        with self._changed:
            self.dead = True
            self._changed.notify_all()
            for each in self._open:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def revive(self):
        with self._changed:
            self.dead, self.allowance = False, None
            self._changed.notify_all()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as store:
            with self._changed:
                if self.dead:
                    return
                self._open |= {client, store}
            requests = threading.Thread(target=self._requests, args=[client, store], daemon=True)
            requests.start()
            with suppress(OSError):
                while (data := store.recv(2**18)) and self._may_send(len(data)):
                    client.sendall(data)
                client.shutdown(socket.SHUT_RDWR)
            requests.join()
            with self._changed:
                self._open -= {client, store}

    def _requests(self, client, store):
        with suppress(OSError):
            while data := client.recv(2**16):
                self.asked += [path.decode() for path in re.findall(rb"^GET (\S+)", data)]
                store.sendall(data)
        with suppress(OSError):
            store.shutdown(socket.SHUT_RDWR)

    def _may_send(self, count):
        with self._changed:
            self._changed.wait_for(lambda: self.dead or self.allowance is None or self.sent < self.allowance)
            self.sent += count
            return not self.dead


class FakeWeb(ThreadingHTTPServer):
    """`answer` takes a request, and gives a status, headers and a body. With an authority, it speaks TLS."""

    def __init__(self, answer, authority=None, listener=None):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener or loopback()
        self.address = "{}:{}".format(*self.socket.getsockname())
        self.url = f"{'https' if authority else 'http'}://{self.address}"
        if authority:
            self.socket = _with_tls(authority).wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.answer, self.requests = answer, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        """Clients hang up in mid-answer on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, headers, body = self.server.answer(self)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def relayed(request, url, *passed):
    """What the server at `url` answers to the request, with only the `passed` headers and Range."""
    headers = {name: request.headers[name] for name in ("Range", *passed) if name in request.headers}
    reply = urllib3.request(request.command, url + request.path, headers=headers, timeout=60)
    kept = ("Content-Length", "Content-Range", "Content-Type", "ETag", "Last-Modified", "X-Error-Code")
    return reply.status, {name: reply.headers[name] for name in kept if name in reply.headers}, reply.data

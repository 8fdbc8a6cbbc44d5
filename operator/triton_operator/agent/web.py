"""The agent's HTTP endpoints: its status, listing and files, the readiness probe, and the controller's orders."""

import hmac
import logging
import os
import socket
import sys
import threading
import weakref
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from triton_operator.agent.connections import has_only_idle_http, open_calls
from triton_operator.agent.loop import Agent
from triton_operator.agent.model_files import open_within
from triton_operator.agent.orders import OrderRefusedError
from triton_operator.agent.repository import StateFile
from triton_operator.agent.sibling_server import SiblingServer
from triton_operator.api import names
from triton_operator.protocol import agent_status, model_files
from triton_operator.protocol.agent_status import ListingResult
from triton_operator.protocol.connections import CLOSE_PATH, CONNECTIONS_PATH, close_url
from triton_operator.protocol.orders import ORDER_PATH
from triton_operator.protocol.transfers import ARTIFACTS_PATH
from triton_operator.triton.health import HealthClient

log = logging.getLogger(__name__)


class StatusServer(ThreadingHTTPServer):
    """The HTTP server that the controller polls and the kubelet probes."""

    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    request_queue_size = 64

    def __init__(self, port: int, agent: Agent, health: HealthClient, pvcs: Path = Path(names.PVCS)) -> None:
        self.agent, self.health, self.siblings = agent, health, SiblingServer(agent)
        self.model_volumes = agent.models.root.parent, pvcs  # The files in /models are links into these.
        self._listing: tuple[weakref.ref[ListingResult], bytes] | None = None
        self._listing_lock = threading.Lock()
        super().__init__(("", port), _StatusHandler)

    def json_of(self, result: ListingResult) -> bytes:
        """A listing is large, so all clients get the same copy, which is freed with the result."""
        with self._listing_lock:
            if (listing := self._listing) is None or listing[0]() is not result:
                body = result.model_dump_json(by_alias=True).encode()
                listing = self._listing = weakref.ref(result, lambda _: setattr(self, "_listing", None)), body
            return listing[1]

    def server_bind(self) -> None:
        """Bind without the base class's look-up of the host name, which can take long on a cluster's DNS."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        self.socket.bind(self.server_address)


class _StatusHandler(BaseHTTPRequestHandler):
    server: StatusServer
    timeout = 10
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        agent = self.server.agent
        if self.path == agent_status.READY_PATH:
            ready = agent.status.health.fault is None and is_ready(agent.state_file, self.server.health)
            self._send_headers(HTTPStatus.OK if ready else HTTPStatus.SERVICE_UNAVAILABLE, 0)
        elif self.path == agent_status.STATUS_PATH:
            self._send(agent.status.model_dump_json(by_alias=True).encode())
        elif self.path == agent_status.LISTING_PATH and (result := agent.fetcher.listing_result):
            self._send(self.server.json_of(result))
        elif self.path == CONNECTIONS_PATH:
            self._send_connections()
        elif self.path == model_files.FILES_PATH:
            self._send_headers(HTTPStatus.OK, 0)
        elif not self.path.startswith(model_files.FILES_PATH):
            self._send_file(_warmup_file(self.server, self.path))
        elif wanted := model_files.verified(agent.reader.control_key, self.path):
            self._send_file(_model_file(self.server, *wanted), model_files.MAX_BYTES)
        else:
            self._send_headers(HTTPStatus.FORBIDDEN, 0)

    def do_POST(self) -> None:
        if self.path.startswith(ARTIFACTS_PATH):
            self.server.siblings.handle(self)
            return
        if self.path.startswith(CLOSE_PATH):
            status = self._close_idle_connections()
        else:
            status = self._take_order() if self.path.startswith(ORDER_PATH) else HTTPStatus.NOT_IMPLEMENTED
        with suppress(ConnectionError):  # The controller hangs up when it has a newer order.
            self._send_headers(status, 0)

    def _take_order(self) -> HTTPStatus:
        agent = self.server.agent
        try:
            agent.carry_out(agent.reader.take_order(self.path, self.rfile.read))
        except OrderRefusedError as error:
            if error.status > HTTPStatus.CONFLICT:  # Anybody could fill the log with the other refusals.
                log.info("Leaving an order to the volume: %s", error)
            return error.status
        return HTTPStatus.OK

    def _close_idle_connections(self) -> HTTPStatus:
        """Triton would answer on them until its exit timeout, and then cut whatever request was open."""
        agent = self.server.agent
        key, uid = agent.reader.agent_key, agent.reader.pod_uid
        if not (key and hmac.compare_digest(self.path.encode(), close_url(key, uid).encode())):
            return HTTPStatus.FORBIDDEN
        if (boot := agent.script.boot_id()) and has_only_idle_http(self.client_address[0]):
            agent.script.end_triton(boot, "The agent ended Triton, because its resource fell asleep.")
        return HTTPStatus.OK

    def _send_connections(self) -> None:
        try:
            connections = open_calls(self.client_address[0])
        except OSError as error:
            log.warning("Cannot list the open connections, which scaleToZero needs: %s", error)
            self._send_headers(HTTPStatus.NOT_IMPLEMENTED, 0)
        else:
            self._send(connections.model_dump_json().encode())

    def _send_file(self, file: BinaryIO | None, max_bytes: int = sys.maxsize) -> None:
        if file is None:
            self._send_headers(HTTPStatus.NOT_FOUND, 0)
            return
        with file, suppress(ConnectionError):  # The controller hangs up on a file that is over its limit.
            size = min(os.fstat(file.fileno()).st_size, max_bytes)
            self._send_headers(HTTPStatus.OK, size, "application/octet-stream")
            if size:
                self.connection.sendfile(file, count=size)

    def _send(self, body: bytes) -> None:
        self._send_headers(HTTPStatus.OK, len(body))
        self.wfile.write(body)

    def _send_headers(self, status: HTTPStatus, length: int, content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """Log no requests, since there is a probe every second."""


def is_ready(state_file: StateFile, health: HealthClient) -> bool:
    """Return whether the pod should get traffic. Triton's ServerReady is false in every load, so it is not used.

    A pod becomes ready when its whole layout is. It stays ready while the models that it has had ever since are, so
    a load in progress, a failed load, and a model that is being added or removed all leave it ready.
    """
    state = state_file.state
    folders = [folder for folder in state.layout.folders if not folder.hidden]
    if not state.boot or not folders or state.layout.unready or state.to_load:
        return False
    models = [folder.name for folder in folders]
    if state.required != models and all(health.ready(f.name, version) for f in folders for version in f.versions):
        with state_file.lock:
            if state_file.state is state:
                state_file.save(required=models)
        return True
    if state.required is None:
        return False
    return all(map(health.ready, state.required)) if state.required else health.live()


def _warmup_file(server: StatusServer, path: str) -> BinaryIO | None:
    """Anybody in the cluster may ask, so this gives out only the files that a running trial needs."""
    model, _, name = unquote(path).removeprefix(f"{agent_status.WARMUP_PATH}/").partition("/")
    folder = server.agent.state_file.state.layout.folder(model)
    if folder is None or name not in (folder.warmup_files or ()):
        return None
    return open_within(server.agent.models.root, f"{model}/warmup/{name}", server.model_volumes)


def _model_file(server: StatusServer, model: str, path: str) -> BinaryIO | None:
    if server.agent.state_file.state.layout.folder(model) is None:
        return None
    return open_within(server.agent.models.root / model, path, server.model_volumes)

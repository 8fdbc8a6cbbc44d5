"""The agent's read-only page, and the pod's readiness probe."""

import shutil
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from triton_operator.agent.loop import Agent
from triton_operator.agent.readiness import is_ready
from triton_operator.api import names
from triton_operator.api.base import Record
from triton_operator.protocol import agent_status
from triton_operator.triton.health import HealthClient


class Web(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    request_queue_size = 64

    def __init__(self, port: int, agent: Agent, health: HealthClient) -> None:
        self.agent, self.health = agent, health
        super().__init__(("", port), _Handler)

    def server_bind(self) -> None:
        """Without the base class's look-up of the host's name, which can wait long on a cluster's DNS."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        self.socket.bind(self.server_address)


class _Handler(BaseHTTPRequestHandler):
    server: Web
    timeout = 10
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        agent = self.server.agent
        if self.path == agent_status.READY_PATH:
            ready = not agent.page.backend_died and is_ready(agent.memory, self.server.health)
            self._begin(HTTPStatus.OK if ready else HTTPStatus.SERVICE_UNAVAILABLE, 0)
        elif self.path == agent_status.STATUS_PATH:
            self._send(agent.page)
        elif self.path == agent_status.LISTING_PATH and (findings := agent.fetcher.findings):
            self._send(findings)
        elif file := _warmup_file(agent, self.path):
            self._begin(HTTPStatus.OK, file.stat().st_size, "application/octet-stream")
            with file.open("rb") as data:
                shutil.copyfileobj(data, self.wfile)
        else:
            self._begin(HTTPStatus.NOT_FOUND, 0)

    def _send(self, record: Record) -> None:
        body = record.model_dump_json(by_alias=True).encode()
        self._begin(HTTPStatus.OK, len(body))
        self.wfile.write(body)

    def _begin(self, status: HTTPStatus, length: int, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """A probe every second would drown what matters."""


def _warmup_file(agent: Agent, path: str) -> Path | None:
    model, _, name = unquote(path).removeprefix(f"{agent_status.WARMUP_PATH}/").partition("/")
    folder = agent.page.layout.folder(model)
    if folder is None or not folder.marker.endswith(names.ON_TRIAL):
        return None
    warmup = agent.repository.root / model / "warmup"
    return next((file for file in warmup.rglob("*") if file == warmup / name and file.is_file()), None)

"""A fake front for the real API server. It records requests, and can answer one itself or sit on it."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from tests.cluster.harness import eventually
from tests.stores.servers import loopback


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    at: float

    @property
    def is_work(self):
        return "/leases" not in self.path and "watch=true" not in self.path


class FakeFront(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, real):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.instead = lambda _: None  # a status and headers to answer with
        self.before_each_piece = lambda _: None  # of the real answer
        self.real = real
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def operator(self, folder, namespace, name, *args):
        """A real operator in a process of its own, behind this front."""
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "c", "user": {"token": "none"}}],
        }
        (folder / name).write_text(json.dumps(kubeconfig))
        with loopback() as free:
            port = free.getsockname()[1]
        where = (f"--watch-namespace={namespace}", f"--lease-namespace={namespace}", f"--port={port}")
        command = [sys.executable, "-m", "triton_operator", "--agent-image=none", *where, *args]
        with subprocess.Popen(command, env={"KUBECONFIG": str(folder / name), "POD_NAME": name}) as process:
            try:
                running = Running(process, port)
                eventually(lambda: running.page("/readyz").startswith("ok"), f"{name} to be ready")
                yield running
            finally:
                process.kill()


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen
    port: int

    def page(self, path):
        with suppress(urllib3.exceptions.HTTPError):
            answer = urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}", retries=False)
            return f"{'' if answer.status == 200 else answer.status}{answer.data.decode()}"
        return ""

    @property
    def leads(self):
        return "\ntriton_operator_leader 1" in self.page("/metrics")


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        front, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        front.requests.append(request := Request(self.command, self.path, time.monotonic()))
        if made_up := front.instead(request):
            self._begin(*made_up)
            return
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        with suppress(OSError, urllib3.exceptions.HTTPError), urllib3.PoolManager(retries=False) as pool:
            real = pool.request(self.command, front.real + self.path, body=body, headers=headers, preload_content=False)
            self._begin(real.status, {"Content-Type": real.headers["Content-Type"]})
            while piece := real.read1():
                front.before_each_piece(request)
                self.wfile.write(piece)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass

"""Injects faults between a real operator process and the real API server."""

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
    def is_reconcile_request(self):
        return "/leases" not in self.path and "watch=true" not in self.path


class FakeApiProxy(ThreadingHTTPServer):
    """A proxy for the API server that records requests, and can answer one itself or delay the real answer."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.override = lambda _: None  # It may return a status and headers to answer with.
        self.before_each_chunk = lambda _: None  # It is called before each chunk of the real answer is sent.
        self.upstream = upstream
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def operator(self, folder, namespace, name, *args):
        """Run a real operator in a process of its own, which reaches the API server through this proxy."""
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
                running = OperatorProcess(process, port)
                eventually(lambda: running.get("/readyz").startswith("ok"), f"{name} to be ready")
                yield running
            finally:
                process.kill()


@dataclass(frozen=True)
class OperatorProcess:
    """An operator that runs on the host."""

    process: subprocess.Popen
    port: int

    def get(self, path):
        """The body of one of its HTTP endpoints, preceded by the status code unless that is 200."""
        with suppress(urllib3.exceptions.HTTPError):
            answer = urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}", retries=False)
            return f"{'' if answer.status == 200 else answer.status}{answer.data.decode()}"
        return ""

    @property
    def is_leader(self):
        return "\ntriton_operator_leader 1" in self.get("/metrics")


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append(request := Request(self.command, self.path, time.monotonic()))
        if answer := proxy.override(request):
            self._begin(*answer)
            return
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        with suppress(OSError, urllib3.exceptions.HTTPError), urllib3.PoolManager(retries=False) as pool:
            response = pool.request(
                self.command, proxy.upstream + self.path, body=body, headers=headers, preload_content=False
            )
            self._begin(response.status, {"Content-Type": response.headers["Content-Type"]})
            while chunk := response.read1():
                proxy.before_each_chunk(request)
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass

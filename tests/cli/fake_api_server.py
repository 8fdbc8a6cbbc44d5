"""A scripted API server, for the answers that a real one does not give on request."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from tests.cli.resources import READY, STORED

DROP = (0, None)
NOT_FOUND = (404, {"message": 'inferencemodels.triton-operator.dev "web" not found'})
CONFLICT = (409, {"message": "the object has been modified"})


class FakeHttpApiServer(HTTPServer):
    """Answers from `script`, whose last entry repeats. An entry is a body, or a status and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.revisions, self.requests = [READY], STORED, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=sent)
        self.server.requests.append(seen)
        script = self.server.script
        if "controllerrevisions" in self.path:
            script = [{"metadata": {"resourceVersion": "1"}, "items": self.server.revisions}]
        entry = script.pop(0) if len(script) > 1 else script[0]
        status, body = entry if isinstance(entry, tuple) else (200, entry)
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


def kubeconfig(path, server, name="test", namespace="ml", **user):
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(json.dumps(document))
    return path

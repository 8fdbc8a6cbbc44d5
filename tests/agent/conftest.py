import os
import socket
import threading
from contextlib import suppress
from multiprocessing import Pipe

import pytest
import trustme

from tests.agent.pod import AgentPod
from triton_operator.agent.remote import tasks, worker


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """No credentials of whoever runs the tests are used, and every look-up of an identity ends at a closed port."""
    for name in os.environ:
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "HF_TOKEN", "HUGGING_FACE_")):
            monkeypatch.delenv(name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for name in ("AWS_METADATA_ENDPOINT", "AWS_ENDPOINT_URL_STS", "IDENTITY_ENDPOINT", "AZURE_AUTHORITY_HOST"):
            monkeypatch.setenv(name, f"http://{address}")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, address)
        yield


@pytest.fixture
def new_pod(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # where gcloud keeps a login
    pods = []

    def make(storage_bytes=None, **settings):
        pods.append(AgentPod(tmp_path_factory.mktemp("pod"), storage_bytes, **settings))
        return pods[-1]

    yield make
    for pod in pods:
        pod.close()


@pytest.fixture
def pod(new_pod):
    return new_pod()


class FakeWorkerProcess:
    """The real worker's loop on a thread, which ends when the agent closes its connection. It cannot be killed."""

    def __init__(self, connection):
        threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with connection, suppress(EOFError, ConnectionError):
            worker.serve(connection)

    def kill(self):
        pass

    wait = kill


@pytest.fixture
def worker_thread(monkeypatch):
    """Run the worker in this process, which saves starting Python and importing the HTTP client for every fetch."""

    def start_worker():
        ours, theirs = Pipe()
        return FakeWorkerProcess(theirs), ours

    monkeypatch.setattr(worker, "start_worker", start_worker)
    monkeypatch.setattr(tasks, "_clients", {})


@pytest.fixture(scope="session")
def authority():
    authority = trustme.CA()
    authority.secret = {"ca.crt": authority.cert_pem.bytes().decode()}
    return authority

import os
import socket

import pytest
import trustme

from tests.agent.pod import Pod


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """No key of whoever runs the tests is used, and every look-up of an identity ends at a closed port."""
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

    def make(storage_bytes=None):
        pods.append(Pod(tmp_path_factory.mktemp("pod"), storage_bytes))
        return pods[-1]

    yield make
    for pod in pods:
        pod.close()


@pytest.fixture
def pod(new_pod):
    return new_pod()


@pytest.fixture(scope="session")
def authority():
    authority = trustme.CA()
    authority.secret = {"ca.crt": authority.cert_pem.bytes().decode()}
    return authority

import threading

import pytest

from tests.cli.fake_api_server import FakeHttpApiServer, kubeconfig


@pytest.fixture
def api(tmp_path, monkeypatch):
    """A fake API server, which KUBECONFIG points to."""
    with FakeHttpApiServer() as server:
        server.kubeconfig = kubeconfig(tmp_path / "config", server.url)
        monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setattr("triton_operator.cli.wait.poll.POLL_INTERVAL", 0.001)
        threading.Thread(target=server.serve_forever, args=[0.001], daemon=True).start()
        yield server
        server.shutdown()

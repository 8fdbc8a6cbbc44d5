import socket
import subprocess
import sys
from threading import Thread

import pytest
from tritonclient.grpc import service_pb2

from triton_operator.api import names
from triton_operator.protocol.server_metrics import queues_in
from triton_operator.protocol.server_state import ServedVersion
from triton_operator.triton.health import YES, HealthClient, model_ready_request, ready_in_index, served_version


@pytest.mark.parametrize("length", [1, 127, 128, 255])
@pytest.mark.parametrize("version", ["", "12"])
def test_the_messages_are_tritons_own(length, version):
    read = service_pb2.ModelReadyRequest.FromString(model_ready_request("m" * length, version))
    assert (read.name, read.version) == ("m" * length, version)
    yes = [service_pb2.ModelReadyResponse(ready=True), service_pb2.ServerLiveResponse(live=True)]
    assert {each.SerializeToString() for each in yes} == {YES}


def test_the_fields_of_tritons_responses_are_read():
    config = {
        "parameters": {"other": {"string_value": "x"}, names.MARKER: {"string_value": "abc"}},
        "instance_group": [{"count": 2}, {"count": 300}],
        "model_transaction_policy": {"decoupled": True},
    }
    response = service_pb2.ModelConfigResponse(config=config)
    assert served_version(response.SerializeToString()) == ServedVersion("abc", (2, 300), decoupled=True)
    models = [
        {"name": "a", "version": "3", "state": "READY"},
        {"name": "b", "version": "1", "state": "LOADING"},
        {"name": "c"},
    ]
    assert ready_in_index(service_pb2.RepositoryIndexResponse(models=models).SerializeToString()) == [("a", 3)]


def test_only_an_execution_counts_as_finished():
    metrics = """
nv_inference_pending_request_count{model="m",version="1"} 4
nv_inference_exec_count{model="m",version="1"} 10
nv_inference_queue_duration_us{model="m",version="1"} 2500000
nv_inference_request_success{model="m",version="1"} 500
nv_inference_request_failure{model="m",reason="BACKEND",version="1"} 2
nv_inference_request_failure{model="m",reason="REJECTED",version="1"} 70
"""
    assert queues_in(metrics) == {("m", "1"): (4, 12, 2.5)}


@pytest.mark.parametrize(("address", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_queues_are_read_on_either_loopback_address(address, family):
    def fake_metrics_endpoint():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b'HTTP/1.0 200 OK\r\n\r\nnv_inference_pending_request_count{model="m",version="1"} 4')

    with socket.create_server((address, 0), family=family) as server:
        Thread(target=fake_metrics_endpoint, daemon=True).start()
        assert HealthClient("127.0.0.1:1", metrics_port=server.getsockname()[1]).queues() == {("m", "1"): (4, 0, 0)}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("agent.watchdog", {"numpy"}),
        ("agent.web", {"numpy", "obstore", "httpx2", "huggingface_hub"}),
        ("agent.remote.worker", {"pydantic", "grpc"}),
    ],
)
def test_a_sidecars_processes_import_only_what_they_need(module, heavy):
    code = f"import sys, triton_operator.agent.remote.tasks, triton_operator.{module}; print(*sys.modules)"
    assert heavy.isdisjoint(subprocess.check_output([sys.executable, "-c", code], text=True).split())

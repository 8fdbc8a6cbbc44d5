import subprocess
import sys

import pytest
from tritonclient.grpc import service_pb2

from triton_operator.triton.health import YES, model_ready_request


@pytest.mark.parametrize("length", [1, 127, 128, 255])
@pytest.mark.parametrize("version", ["", "12"])
def test_the_messages_are_tritons_own(length, version):
    read = service_pb2.ModelReadyRequest.FromString(model_ready_request("m" * length, version))
    assert (read.name, read.version) == ("m" * length, version)
    yes = [service_pb2.ModelReadyResponse(ready=True), service_pb2.ServerLiveResponse(live=True)]
    assert {each.SerializeToString() for each in yes} == {YES}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("agent.web", {"numpy", "obstore", "httpx2", "huggingface_hub"}), ("agent.remote.worker", {"pydantic", "grpc"})],
)
def test_a_sidecars_processes_import_only_what_they_need(module, heavy):
    code = f"import sys, triton_operator.agent.remote.tasks, triton_operator.{module}; print(*sys.modules)"
    assert heavy.isdisjoint(subprocess.check_output([sys.executable, "-c", code], text=True).split())

"""A check whose file a pod cannot provide fails the rollout, and says why."""

import struct

import pytest

from tests.fakes.agent import FakeAgent
from tests.fakes.specs import MODEL
from triton_operator.api.checks import MAX_INPUT_FILE_BYTES
from triton_operator.controller.pod_client import PodClient
from triton_operator.protocol.model_files import FILES_PATH

CHECK = {
    "name": "cat",
    "inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 1], "file": "cat"}],
    "outputs": [{"name": "OUT", "data": [7]}],
}
PATCH = {"models": {MODEL: {"checks": [CHECK], "files": {"cat": {"inline": "four"}}}}}


@pytest.mark.parametrize(
    ("provided", "words"),
    [
        (struct.pack("f", 7), "serve"),
        (struct.pack("f", 8), 'output "OUT" has 8.0 at index 0'),
        (b"short", 'input "IN" reads cat, which has 5 bytes, and FP32 of shape [1, 1] takes 4'),
        (bytes(2 * MAX_INPUT_FILE_BYTES), "over 16.0 MiB"),
    ],
    ids=["right", "wrong answer", "wrong size", "too large"],
)
def test_the_check_goes_by_the_bytes_that_the_pod_provides(env, monkeypatch, provided, words):
    async def fake_model_file(_pod, _model, _path, max_bytes):
        return provided[:max_bytes]

    web = env.serve(replicas=1)
    monkeypatch.setattr(PodClient, "model_file", fake_model_file)
    web.update(patch=PATCH)
    assert web.settle() == ("Serving" if words == "serve" else "CheckFailed")
    assert words in web.message


@pytest.mark.parametrize(("is_old", "words"), [(True, "tritonctl rollout restart"), (False, "reads cat, which is not")])
def test_an_old_agent_is_told_from_a_missing_file(env, monkeypatch, is_old, words):
    real = FakeAgent.get

    def get(agent, path, triton):
        return b"" if path == FILES_PATH and not is_old else real(agent, path, triton)

    async def not_found(pod, *_):
        return await pod._get("/absent", 1)

    web = env.serve(replicas=1)
    monkeypatch.setattr(FakeAgent, "get", get)
    monkeypatch.setattr(PodClient, "model_file", not_found)
    web.update(patch=PATCH)
    assert web.settle() == "CheckFailed"
    assert words in web.message

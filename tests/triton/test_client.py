"""Every call of Triton's gRPC service that the product makes, against the real server."""

import asyncio
import re
import secrets
from pathlib import Path

import pytest
from tritonclient.grpc import service_pb2

from tests.cluster.models import code, config, instances
from tests.profiler.sleeping_models import running, write_model, write_tritonserver
from tests.stores.servers import loopback
from triton_operator.api.server import ServerSpec
from triton_operator.cli.infer.request import generate_request
from triton_operator.controller import settings
from triton_operator.triton import tensors
from triton_operator.triton.client import TritonClient, TritonError
from triton_operator.triton.health import HealthClient
from triton_operator.triton.sequences import Sequencing
from triton_operator.triton.state import read_state
from triton_operator.workloads.flags import ALLOW_PINGS

ROOT = Path(__file__).parents[2]


def run_against_triton(folder, test, *flags, on_load="pass", pings=False):
    source = code(2, on_load, on_request="time.sleep(0.02)")
    repository = write_model(folder / "models", "m", source, config(**instances(2)))

    async def run(address):
        client = TritonClient(address, "", pings=pings)
        try:
            await test(client, address)
        finally:
            await client.close()

    with running(write_tritonserver(folder), repository, *flags) as address:
        asyncio.run(run(address))


def test_the_docs_say_which_calls_are_made():
    rows = re.findall(r"^\| (\w+) \| (.*) \|$", (ROOT / "docs/reference/grpc.md").read_text(), re.MULTILINE)[1:]
    source = "".join(path.read_text() for path in (ROOT / "operator/triton_operator/triton").glob("*.py"))
    calls = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    assert {call: not use.startswith("Left to clients") for call, use in rows} == {
        call: bool(re.search(rf'["/.]{call}["(]', source)) for call in calls
    }


@pytest.mark.parametrize("call", [TritonClient.infer_once, TritonClient.infer], ids=["plain", "stream"])
def test_no_call_is_sent_when_the_fence_refuses(call):
    class NotLeaderError(Exception):
        pass

    async def fence():
        raise NotLeaderError

    async def run(address):
        client = TritonClient(address, "", fence)
        try:
            await call(client, service_pb2.ModelInferRequest(model_name="m"), 1)
        finally:
            await client.close()

    with loopback() as unanswered, pytest.raises(NotLeaderError):
        asyncio.run(run(f"127.0.0.1:{unanswered.getsockname()[1]}"))


@pytest.mark.triton
def test_models_requests_and_shared_memory(tmp_path):
    async def test(client, address):
        health = HealthClient(address)
        assert (health.live(), health.ready("m"), await client.ready_versions()) == (True, False, {})
        await client.load("m", 60)
        assert (health.ready("m", 1), await client.ready_versions()) == (True, {"m": [1]})

        request = generate_request(await client.metadata("m", 1), {"IN": [3, 4]}, await client.config("m", 1))
        request = request.to_grpc("m", 1, Sequencing())
        for responses in ([await client.infer_once(request, 60)], await client.infer(request, 60)):
            assert tensors.joined(responses)["OUT"].data == tensors.raw("FP32", [2] * 12)
        await client.infer_once(request, 60)  # The last request's statistics may lag behind.
        state = await read_state(client)
        usage = state.models["m"][1].usage
        assert (state.triton_version[:2], usage.instances, usage.requests >= 2) == ("2.", 2, True)
        assert min(usage.busy, usage.computed) >= 0.04

        region = Path("/dev/shm", secrets.token_hex(8))
        try:
            await asyncio.to_thread(region.write_bytes, bytes(64))
            await client.share_memory(region.name, 64)
        finally:
            await asyncio.to_thread(region.unlink)
        assert [(each["kind"], each["bytes"]) for each in await client.shared_memory()] == [("system", 64)]
        await client.unshare_memory(region.name)
        assert await client.shared_memory() == []

        await client.unload("m", 60)
        with pytest.raises(TritonError, match="unknown model"):
            await client.infer_once(request, 60)

    run_against_triton(tmp_path, test)


@pytest.mark.triton
def test_pings_do_not_end_a_long_load(tmp_path):
    """Without the flag, Triton closes the connection at the fourth ping."""

    async def test(client, _):
        await client.load("m", 300)
        assert await client.ready_versions() == {"m": [1]}

    run_against_triton(tmp_path, test, ALLOW_PINGS, on_load="time.sleep(30)", pings=True)


@pytest.mark.triton
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--log-verbose", "1", "--log-warning=false", "--log-format=ISO8601", "--trace-config=rate=7"],
        ["--trace-config", "level=TENSORS", "--trace-config=level=TIMESTAMPS", "--trace-config=triton,log-frequency=9"],
        ["--trace-level=TIMESTAMPS", "--trace-rate=3"],
    ],
    ids=["plain", "log flags", "trace flags", "old trace flags"],
)
def test_settings_that_are_removed_go_back_to_what_triton_started_with(tmp_path, flags):
    flags = [*flags, f"--trace-config=triton,file={tmp_path}/trace.json"]
    logging = {
        "log_verbose_level": 2,
        "log_info": False,
        "log_warning": True,
        "log_error": False,
        "log_format": "default",
    }
    tracing = {"trace_level": ["TENSORS"], "trace_rate": 1, "log_frequency": 1}

    async def test(client, _):
        at_start = await client.logging(), await client.tracing()
        spec = {"image": "triton", "args": flags}
        await settings.apply(client, ServerSpec.model_validate(spec | {"logging": logging, "tracing": tracing}))
        assert (await client.logging()).items() >= logging.items()
        assert [(await client.tracing())[name] for name in tracing] == [["TENSORS"], ["1"], ["1"]]
        await settings.apply(client, ServerSpec.model_validate(spec))
        assert (await client.logging(), await client.tracing()) == at_start

    run_against_triton(tmp_path, test, *flags)

"""Every call of Triton's gRPC service that the product makes, against the real server."""

import asyncio
import re
import secrets
from pathlib import Path

import pytest
from tritonclient.grpc import service_pb2

from tests.cluster.models import code, config, instances
from tests.profiler.standins import running, write_model, write_tritonserver
from tests.stores.servers import loopback
from triton_operator.api.server import ServerSpec
from triton_operator.cli.servers.requests import made_up
from triton_operator.controller import settings
from triton_operator.triton import tensors
from triton_operator.triton.client import TritonClient, TritonError
from triton_operator.triton.health import HealthClient
from triton_operator.workloads.flags import ALLOW_PINGS

ROOT = Path(__file__).parents[2]


def on_a_server(folder, test, *flags, on_load="pass", pings=False):
    source = code(2, on_load, on_request="time.sleep(0.02)")
    repository = write_model(folder / "models", "m", source, config(**instances(2)))

    async def run(address):
        server = TritonClient(address, "", pings=pings)
        try:
            await test(server, address)
        finally:
            await server.close()

    with running(write_tritonserver(folder), repository, *flags) as address:
        asyncio.run(run(address))


def test_the_docs_say_which_calls_are_made():
    rows = re.findall(r"^\| (\w+) \| (.*) \|$", (ROOT / "docs/grpc.md").read_text(), re.MULTILINE)[1:]
    source = "".join(path.read_text() for path in (ROOT / "operator/triton_operator/triton").glob("*.py"))
    calls = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    assert {call: not use.startswith("Left to clients") for call, use in rows} == {
        call: bool(re.search(rf'["/.]{call}["(]', source)) for call in calls
    }


@pytest.mark.parametrize("call", [TritonClient.infer_once, TritonClient.infer], ids=["plain", "stream"])
def test_no_call_passes_a_shut_fence(call):
    class ShutError(Exception):
        pass

    async def fence():
        raise ShutError

    async def run(address):
        server = TritonClient(address, "", fence)
        try:
            await call(server, service_pb2.ModelInferRequest(model_name="m"), 1)
        finally:
            await server.close()

    with loopback() as unanswered, pytest.raises(ShutError):
        asyncio.run(run(f"127.0.0.1:{unanswered.getsockname()[1]}"))


@pytest.mark.triton
def test_models_requests_and_shared_memory(tmp_path):
    async def test(server, address):
        health = HealthClient(address)
        assert (health.live(), health.ready("m"), await server.ready_versions()) == (True, False, {})
        await server.load("m", 60)
        assert (health.ready("m", 1), await server.ready_versions()) == (True, {"m": [1]})

        request = made_up(await server.metadata("m", 1), {"IN": [3, 4]}, 1, await server.config("m", 1))
        for responses in ([await server.infer_once(request, 60)], await server.infer(request, 60)):
            assert tensors.answer_of(responses)["OUT"].data == [2] * 12
        await server.infer_once(request, 60)  # the last one's statistics may still be on their way
        served = await server.state()
        usage = served.models["m"][1].usage
        assert (served.triton_version[:2], usage.instances, usage.requests >= 2) == ("2.", 2, True)
        assert min(usage.busy, usage.computed) >= 0.04

        region = Path("/dev/shm", secrets.token_hex(8))
        try:
            await asyncio.to_thread(region.write_bytes, bytes(64))
            await server.share_memory(region.name, 64)
        finally:
            await asyncio.to_thread(region.unlink)
        assert [(each["kind"], each["bytes"]) for each in await server.shared_memory()] == [("system", 64)]
        await server.unshare_memory(region.name)
        assert await server.shared_memory() == []

        await server.unload("m", 60)
        with pytest.raises(TritonError, match="unknown model"):
            await server.infer_once(request, 60)

    on_a_server(tmp_path, test)


@pytest.mark.triton
def test_pings_do_not_end_a_long_load(tmp_path):
    """Without the flag, Triton hangs up at the fourth."""

    async def test(server, _):
        await server.load("m", 300)
        assert await server.ready_versions() == {"m": [1]}

    on_a_server(tmp_path, test, ALLOW_PINGS, on_load="time.sleep(30)", pings=True)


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

    async def test(server, _):
        at_start = await server.logging(), await server.tracing()
        spec = {"image": "triton", "args": flags}
        await settings.apply(server, ServerSpec.model_validate(spec | {"logging": logging, "tracing": tracing}))
        assert (await server.logging()).items() >= logging.items()
        assert [(await server.tracing())[name] for name in tracing] == [["TENSORS"], ["1"], ["1"]]
        await settings.apply(server, ServerSpec.model_validate(spec))
        assert (await server.logging(), await server.tracing()) == at_start

    on_a_server(tmp_path, test, *flags)

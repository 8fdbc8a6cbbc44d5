"""`tritonctl infer` and the controller's checks on a real Triton, with fakes for Kubernetes on the way to it."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from triton_operator.api.checks import Check
from triton_operator.cli.connection import Connection
from triton_operator.cli.infer import send
from triton_operator.controller.context import NotFoundError
from triton_operator.controller.loader import ModelLoader
from triton_operator.modelconfig import ModelConfig, overlay
from triton_operator.protocol.manifest import Assignment
from triton_operator.revisions.trial import TrialTarget
from triton_operator.rollout.actions import LoadModels
from triton_operator.triton.client import TritonClient


@asynccontextmanager
async def connected(address):
    client = TritonClient(address, "")
    try:
        yield client
    finally:
        await client.close()


def fake_port_forward(monkeypatch, address):
    async def choose_pod(*_):
        return "pod"

    monkeypatch.setattr(Connection, "_connect_and_run", lambda _, command: command())
    monkeypatch.setattr(send, "_choose_pod", choose_pod)
    monkeypatch.setattr(send, "forward_to_triton", lambda *_, **__: connected(address))


def load(address, model):
    async def run():
        async with connected(address) as client:
            await client.load(model, 60)

    asyncio.run(run())


def trial_failure(address, model, check, folder, **config):
    """What the controller says of the warm-up samples and a check, with `folder` in place of the pod's agent."""

    async def model_file(_, path, max_bytes):
        if not (folder / path).exists():
            raise NotFoundError(path)
        return (folder / path).read_bytes()[:max_bytes]

    async def yes():
        return True

    async def run():
        async with connected(address) as triton:
            agent = {"model_file": model_file, "provides_model_files": yes, "agent_status": yes}
            pod, done = SimpleNamespace(name="pod", triton=triton, compute=asyncio.to_thread, **agent), asyncio.Event()
            loader = ModelLoader(pod, lambda: 0, done.set)
            target = TrialTarget(model, model, [1], overlay(ModelConfig(), config), [Check.model_validate(check)])
            loader.start_load(LoadModels(SimpleNamespace(assignment=Assignment()), [], [], (target,)), "20s")
            await done.wait()
            return loader.state.last_load.failure

    failure = asyncio.run(run())
    return failure and failure.message

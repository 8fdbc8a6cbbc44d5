"""The Triton beside us in an InferenceProfile's pod. Its start script starts it anew whenever we ask."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import aiohttp

from triton_operator.api import names
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.hosts.base import Host, TritonEndpoint, wait_until_live
from triton_operator.profiler.hosts.repository import LocalRepository
from triton_operator.protocol.agent_status import STATUS_PATH, AgentStatus
from triton_operator.triton.client import TritonClient
from triton_operator.workloads import flags
from triton_operator.workloads.profile_job import ENDED_FILE, RESTART_FILE

START_TIMEOUT = 360.0  # after several crashes, the kubelet waits five minutes to restart a container


class PodHost(Host):
    def __init__(self, revision: str) -> None:
        self._revision, self._repository = revision, LocalRepository(Path("/", names.MODELS))
        address = f"127.0.0.1:{names.GRPC_PORT}"
        server = TritonClient(address, os.environ[flags.KEY_VARIABLE])
        self.endpoint = TritonEndpoint(server, address, f"http://127.0.0.1:{names.METRICS_PORT}/metrics")

    async def wait_for_files(self, stall_timeout: float, report: Callable[[str], None]) -> None:
        """For as long as the agent gets on with them."""
        status, deadline = AgentStatus(), time.monotonic() + stall_timeout
        async with aiohttp.ClientSession(f"http://127.0.0.1:{names.AGENT_PORT}") as http:
            while not status.boot:
                await asyncio.sleep(0.2)
                fetched = status.fetched
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with http.get(STATUS_PATH, raise_for_status=True) as response:
                        status = AgentStatus.model_validate_json(await response.read())
                if status.fetched != fetched:
                    deadline = time.monotonic() + stall_timeout
                failures = sorted(status.failures.values(), key=lambda failure: not failure.permanent)
                if (failures and failures[0].permanent) or time.monotonic() > deadline:
                    cause = failures[0].message if failures else "see the log of the pod's agent."
                    raise ProfileError(f"the models' files did not arrive: {cause}")
                if status.progress:
                    report(status.progress.activity)

    def top_level_models(self) -> list[str]:
        return self._repository.top_level_models()

    async def config(self, model: str) -> ModelConfig:
        config = self._repository.config(model)
        config.parameters.pop(names.MARKER, None)
        return config

    def callees(self, model: str) -> list[str]:
        return self._repository.callees(model)

    def fingerprint(self, models: Mapping[str, ModelConfig]) -> str:
        return self._revision

    async def prepare(self, task: ProfileTask, models: Mapping[str, ModelConfig]) -> None:
        await self.reset()

    async def reset(self) -> None:
        request, deadline = Path(RESTART_FILE), time.monotonic() + START_TIMEOUT
        await asyncio.to_thread(request.touch)
        while await asyncio.to_thread(request.exists) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if not await wait_until_live(self.endpoint.server, deadline - time.monotonic(), Path(ENDED_FILE).exists):
            raise ProfileError(f"Triton does not start. Check triton_server_flags.{self.log_hint()}")

    async def release(self) -> None:
        """The next model begins with a new server."""

    def log_hint(self) -> str:
        return f" See the log of the pod's container {names.TRITON}."

"""`triton-operator profile`, the main container of an InferenceProfile's Job."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import aiohttp

from triton_operator.api import names
from triton_operator.documents.diagnostics import printable
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.plan import remarks
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.hosts.base import Host, LocalRepository, TritonEndpoint, wait_until_live
from triton_operator.profiler.job_input import RESULTS_LINE, STEP_LINE, JobInput
from triton_operator.profiler.load.inputs import Example
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.results import Results
from triton_operator.profiler.run import ProfileRun
from triton_operator.protocol.agent_status import STATUS_PATH, AgentStatus
from triton_operator.triton.client import TritonClient
from triton_operator.workloads import flags
from triton_operator.workloads.profile_job import CHECKPOINTS, ENDED_FILE, JOB_INPUT_KEY, RESTART_FILE

START_TIMEOUT = 360.0  # After several crashes, the kubelet waits five minutes to restart a container.


def main() -> None:
    """Exits with 0 even after an error that it can report, so that the kubelet restarts it only after a crash."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # Process 1 gets no signal that it does not handle.
    job_input = JobInput.model_validate_json(Path(names.MANIFEST, JOB_INPUT_KEY).read_bytes())
    print(RESULTS_LINE + asyncio.run(_profile(job_input)).packed(), flush=True)


def _log(text: str) -> None:
    print(printable(text), flush=True)


async def _profile(job: JobInput) -> Results:
    def on_progress(progress: ProfileProgress) -> None:
        _log(f"{STEP_LINE}{progress.model}: {progress.activity}")

    plan, host, outcomes = job.plan(), PodHost(job.revision), []
    for remark in remarks(plan):
        _log(remark)
    examples = {model: Example(job.example(model), Path("/", names.MODELS, model)) for model in job.examples}
    run = ProfileRun(plan, host, Path(CHECKPOINTS), on_progress, files=job.spec.input_data, examples=examples)
    try:
        await host.wait_for_files(job.fetch_timeout)
        async for result in run.outcomes():
            outcomes.append(result)
            _log(f"{result.model}: {' '.join([*result.verdict(), *result.notes])}")
    except ProfileError as error:
        return Results(outcomes=outcomes, error=str(error))
    finally:
        await host.endpoint.server.close()
    return Results(outcomes=outcomes)


class PodHost(Host):
    """The Triton sidecar in the Job's pod. Its start script restarts it whenever RESTART_FILE appears."""

    def __init__(self, revision: str) -> None:
        self._revision, self._repository = revision, LocalRepository(Path("/", names.MODELS))
        address = f"127.0.0.1:{names.GRPC_PORT}"
        server = TritonClient(address, os.environ[flags.KEY_VARIABLE])
        self.endpoint = TritonEndpoint(server, address, f"http://127.0.0.1:{names.METRICS_PORT}/metrics")

    async def wait_for_files(self, stall_timeout: float) -> None:
        """Waits until the agent has downloaded the models, for as long as it makes progress."""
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
                    raise ProfileError(f"the models' files could not be downloaded: {cause}")
                if status.progress:
                    _log(STEP_LINE + status.progress.activity)

    async def config(self, model: str) -> ModelConfig:
        config = self._repository.config(model)
        config.parameters.pop(names.MARKER, None)
        return config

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
            raise ProfileError(f"Triton did not start. Check triton_server_flags.{self.log_hint()}")

    async def release(self) -> None:
        """There is nothing to clean up, since `prepare` restarts the server for the next model."""

    def log_hint(self) -> str:
        return f" See the log of the pod's container {names.TRITON}."

"""`triton-operator profile`: the main container of an InferenceProfile's Job."""

import asyncio
import os
import signal
from pathlib import Path

from triton_operator.api import names
from triton_operator.documents.diagnostics import printable
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.summary import remarks
from triton_operator.profiler.hosts.pod import PodHost
from triton_operator.profiler.job_input import RESULTS_LINE, STEP_LINE, JobInput
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.results import Results
from triton_operator.profiler.run import ProfileRun
from triton_operator.workloads.profile_job import CHECKPOINTS, JOB_INPUT_KEY


def main() -> None:
    """It exits with 0 whenever it has something to report. Only a crash makes the kubelet run it again."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # as process 1, it would not get the signal otherwise
    job_input = JobInput.model_validate_json(Path(names.MANIFEST, JOB_INPUT_KEY).read_bytes())
    print(RESULTS_LINE + asyncio.run(_profile(job_input)).packed(), flush=True)


def _log(text: str) -> None:
    print(printable(text), flush=True)


async def _profile(job_input: JobInput) -> Results:
    def on_progress(progress: ProfileProgress) -> None:
        _log(f"{STEP_LINE}{progress.model}: {progress.activity}")

    plan, host, outcomes = job_input.plan(), PodHost(job_input.revision), []
    for remark in remarks(plan):
        _log(remark)
    run = ProfileRun(
        plan, host, Path(CHECKPOINTS), on_progress, files=job_input.spec.input_data, examples=job_input.examples
    )
    try:
        await host.wait_for_files(job_input.fetch_timeout, lambda activity: _log(STEP_LINE + activity))
        async for result in run.outcomes():
            outcomes.append(result)
            _log(f"{result.model}: {' '.join([*result.verdict(), *result.notes])}")
    except ProfileError as error:
        return Results(outcomes=outcomes, error=str(error))
    finally:
        await host.endpoint.server.close()
    return Results(outcomes=outcomes)

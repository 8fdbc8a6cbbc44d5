"""`triton-operator profile`: the main container of an InferenceProfile's Job."""

import asyncio
import os
import signal
from pathlib import Path

from triton_operator.api import names
from triton_operator.documents.diagnostics import printable
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.summary import remarks
from triton_operator.profiler.hosts.pod import Pod
from triton_operator.profiler.job_input import RESULTS_LINE, STEP_LINE, JobInput
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.results import Results
from triton_operator.profiler.run import ProfileRun
from triton_operator.workloads.profile_job import CHECKPOINTS, JOB_INPUT_KEY


def main() -> None:
    """It exits with 0 whenever it has something to report. Only a crash makes the kubelet run it again."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # as process 1, it would not get the signal otherwise
    brief = JobInput.model_validate_json(Path(names.MANIFEST, JOB_INPUT_KEY).read_bytes())
    print(RESULTS_LINE + asyncio.run(_profile(brief)).packed(), flush=True)


def _say(text: str) -> None:
    print(printable(text), flush=True)


async def _profile(brief: JobInput) -> Results:
    def watch(step: ProfileProgress) -> None:
        _say(f"{STEP_LINE}{step.model}: {step.activity}")

    plan, pod, outcomes = brief.plan(), Pod(brief.revision), []
    for remark in remarks(plan):
        _say(remark)
    run = ProfileRun(plan, pod, Path(CHECKPOINTS), watch, files=brief.spec.input_data, examples=brief.examples)
    try:
        await pod.await_files(brief.patience, lambda activity: _say(STEP_LINE + activity))
        async for outcome in run.outcomes():
            outcomes.append(outcome)
            _say(f"{outcome.model}: {' '.join([*outcome.verdict(), *outcome.notes])}")
    except ProfileError as error:
        return Results(outcomes=outcomes, error=str(error))
    finally:
        await pod.endpoint.server.close()
    return Results(outcomes=outcomes)

"""`triton-operator profile`: the main container of an InferenceProfile's Job."""

import asyncio
import os
import signal
from pathlib import Path

from triton_operator.api import names
from triton_operator.documents.notes import printable
from triton_operator.profiler import ProfileError
from triton_operator.profiler.brief import RESULTS_LINE, STEP_LINE, Brief
from triton_operator.profiler.config.summary import remarks
from triton_operator.profiler.hosts.pod import Pod
from triton_operator.profiler.lab import Step
from triton_operator.profiler.results import Results
from triton_operator.profiler.run import Run
from triton_operator.workloads.profile_job import BRIEF_KEY, CHECKPOINTS


def main() -> None:
    """It exits with 0 whenever it has something to report. Only a crash makes the kubelet run it again."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # as process 1, it would not get the signal otherwise
    brief = Brief.model_validate_json(Path(names.MANIFEST, BRIEF_KEY).read_bytes())
    print(RESULTS_LINE + asyncio.run(_profile(brief)).packed(), flush=True)


def _say(text: str) -> None:
    print(printable(text), flush=True)


async def _profile(brief: Brief) -> Results:
    def watch(step: Step) -> None:
        _say(f"{STEP_LINE}{step.model}: {step.doing}")

    plan, pod, outcomes = brief.plan(), Pod(brief.revision), []
    for remark in remarks(plan):
        _say(remark)
    run = Run(plan, pod, Path(CHECKPOINTS), watch, files=brief.spec.input_data, examples=brief.examples)
    try:
        await pod.await_files(brief.patience, lambda doing: _say(STEP_LINE + doing))
        async for outcome in run.outcomes():
            outcomes.append(outcome)
            _say(f"{outcome.model}: {' '.join([*outcome.verdict(), *outcome.notes])}")
    except ProfileError as error:
        return Results(outcomes=outcomes, error=str(error))
    finally:
        await pod.endpoint.server.close()
    return Results(outcomes=outcomes)

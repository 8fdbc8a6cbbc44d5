"""A run in this process, on a server that it starts or is pointed at."""

import asyncio
import signal
from pathlib import Path

import typer

from triton_operator.cli.cluster import terminal
from triton_operator.cli.profiling import display
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.hosts.local import LocalHost
from triton_operator.profiler.hosts.remote import RemoteHost
from triton_operator.profiler.results import ModelResult, Results
from triton_operator.profiler.run import ProfileRun

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def measure(plan: ProfilePlan, *, fresh: bool) -> Results:
    config = plan.config
    host = RemoteHost(config) if config.triton_launch_mode == "remote" else LocalHost(config)
    outcomes: list[ModelResult] = []
    signals: list[int] = []

    async def collect(run: ProfileRun) -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def stop(number: int) -> None:
            """A second signal does not wait for the server to be put back."""
            signals.append(number)
            for each in _STOPPING:
                loop.remove_signal_handler(each)
            assert task
            task.cancel()

        for number in _STOPPING:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, stop, number)
        async for outcome in run.outcomes():
            outcomes.append(outcome)

    try:
        with display.progress() as watch:
            asyncio.run(collect(ProfileRun(plan, host, Path(config.checkpoint_directory).expanduser(), watch, fresh)))
    except asyncio.CancelledError:
        terminal.say("Interrupted. The same command goes on from here.", err=True)
        raise typer.Exit(128 + signals[0]) from None
    except ProfileError as error:
        return Results(outcomes=outcomes, error=str(error))
    return Results(outcomes=outcomes)

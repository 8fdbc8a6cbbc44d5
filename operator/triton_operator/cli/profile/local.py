"""Profiles from this process, on a Triton that it starts or on one that is already running."""

import asyncio
import signal
from pathlib import Path

import typer

from triton_operator.cli import output
from triton_operator.cli.profile import display
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.hosts.local import LocalHost
from triton_operator.profiler.hosts.remote import RemoteHost
from triton_operator.profiler.results import ModelResult, Results
from triton_operator.profiler.run import ProfileRun

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def measure(plan: ProfilePlan, *, fresh: bool) -> Results:
    config = plan.config
    host = RemoteHost(config) if config.triton_launch_mode == "remote" else LocalHost(config)
    results: list[ModelResult] = []
    received: list[int] = []

    async def collect(run: ProfileRun) -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def stop(number: int) -> None:
            """After this, a second signal ends the process without waiting for the server to be restored."""
            received.append(number)
            for each in _STOP_SIGNALS:
                loop.remove_signal_handler(each)
            assert task
            task.cancel()

        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP, for example.
                loop.add_signal_handler(number, stop, number)
        async for result in run.outcomes():
            results.append(result)

    try:
        with display.progress() as show:
            asyncio.run(collect(ProfileRun(plan, host, Path(config.checkpoint_directory).expanduser(), show, fresh)))
    except asyncio.CancelledError:
        output.info("Interrupted. Run the same command again to continue.", err=True)
        raise typer.Exit(128 + received[0]) from None
    except ProfileError as error:
        return Results(outcomes=results, error=str(error))
    return Results(outcomes=results)

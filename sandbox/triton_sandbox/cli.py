"""The `triton-sandbox` command."""

import os
import signal
import sys
from typing import NoReturn

import typer

from triton_sandbox.errors import SandboxError
from triton_sandbox.triton import Command, tritonserver_command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def sandbox() -> None:
    """A real one-node Kubernetes cluster and a real Triton, with no Docker."""


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)
def tritonserver(context: typer.Context) -> None:
    """Run Triton with these arguments, with no cluster."""
    _become(tritonserver_command(context.args))


def _become(command: Command) -> NoReturn:
    """Replace this process, so that signals, stdin and the exit code are the command's own."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execvpe(command.argv[0], command.argv, command.env)


def main() -> None:
    try:
        app()
    except SandboxError as error:
        sys.exit(f"triton-sandbox: {error}")

"""The `triton-sandbox` command."""

import os
import shlex
import signal
import sys
from typing import Annotated, NoReturn

import typer

import triton_sandbox
from triton_sandbox import Command, SandboxError
from triton_sandbox.commands import report
from triton_sandbox.demo import run as run_demo
from triton_sandbox.shape import KUBERNETES_RELEASES
from triton_sandbox.triton import OLD_WHEELS

app = typer.Typer(
    help="A real Kubernetes cluster and a real Triton, with no Docker.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def up(
    operator: Annotated[bool, typer.Option(help="Install the operator with its chart.")] = True,
    nodes: Annotated[int | None, typer.Option(help="The number of nodes. A new cluster has 1 by default.")] = None,
    ipv6: Annotated[bool | None, typer.Option("--ipv6/--ipv4", help="The only IP family of pods and Services.")] = None,
    kubernetes: Annotated[str | None, typer.Option(help=f"One of {', '.join(KUBERNETES_RELEASES)}.")] = None,
    old_triton: Annotated[
        list[str] | None, typer.Option(help=f"Add the image localhost/tritonserver:VERSION: {', '.join(OLD_WHEELS)}.")
    ] = None,
) -> None:
    """Start the cluster. Run it again to redeploy the operator after you edit its code."""
    sandbox = triton_sandbox.up(
        operator=operator, nodes=nodes, ipv6=ipv6, kubernetes=kubernetes, old_tritons=old_triton or ()
    )
    report(f"up with {sandbox.shape}.")
    report(f"a node's {triton_sandbox.GPUS} GPUs are fake, and CPU and memory limits are not enforced.")
    report(f'for kubectl and helm, run: eval "$({shlex.quote(sys.argv[0])} env)"')


@app.command()
def down() -> None:
    """Stop the cluster and delete everything in it. Downloads are kept."""
    triton_sandbox.down()
    report("down")


@app.command()
def demo() -> None:
    """Start the cluster, serve a model, and change it under live traffic."""
    run_demo()


@app.command()
def env() -> None:
    """Print shell exports that point kubectl, helm and kustomize at the cluster."""
    for name, value in triton_sandbox.current().client_settings.items():
        print(f"export {name}={shlex.quote(value)}")
    print(f'export PATH={shlex.quote(str(triton_sandbox.clients()))}:"$PATH"')


@app.command("exec", context_settings={"allow_interspersed_args": False})
def exec_(command: Annotated[list[str], typer.Argument(help="The command and its arguments.")]) -> None:
    """Run a command on the cluster's network. It can reach pods and Services, but not the host's network."""
    _exec(triton_sandbox.current().command(command))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def tritonserver(context: typer.Context) -> None:
    """Run Triton with these arguments, with no cluster."""
    _exec(triton_sandbox.tritonserver_command(context.args))


def _exec(command: Command) -> NoReturn:
    """Replace this process, so that signals, stdin and the exit code are the command's own."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    try:
        os.execvpe(command.argv[0], command.argv, command.env)
    except OSError as error:
        raise SandboxError(f"{command.argv[0]} could not start: {error.strerror}.") from None


def main() -> None:
    try:
        app()
    except SandboxError as error:
        sys.exit(f"triton-sandbox: {error}")

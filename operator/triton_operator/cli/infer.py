"""tritonctl infer."""

from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli.cluster.options import Context, Format, Kubeconfig, Model, Name, Namespace, Output, duration


def infer(
    name: Name,
    model: Model,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", "-f", exists=True, dir_okay=False, allow_dash=True,
            help="A request as Triton's HTTP API takes it; - is standard input. Default: one that is made up.",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="INPUT:1,80,140", help="Of a made-up input. Default: 1 for each -1.")
    ] = None,
    version: Annotated[int | None, typer.Option(min=0, metavar="NUMBER", help="Default: the highest.")] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Use a stream. A decoupled model always gets one.")] = False,
    pod: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first that is ready.")] = None,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="For the whole answer.")] = "60s",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:  # fmt: skip
    """Send one request to a model, through the API server, and print the answer."""
    if file and shape:
        raise typer.BadParameter("the file has its own shapes: leave one out", param_hint="--shape")
    from triton_operator.cli.cluster.remote import Remote
    from triton_operator.cli.servers import requests
    from triton_operator.cli.servers.asking import Question, ask

    shapes, patience = dict(map(requests.shape_of, shape or [])), duration(timeout)

    async def command(remote: Remote) -> None:
        question = Question(model, version, requests.read(file) if file else None, shapes, stream, patience)
        await ask(remote, pod, question, as_json=output is Format.JSON)

    Remote(name, namespace, context, kubeconfig).run(command)

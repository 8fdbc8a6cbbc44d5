"""The flags of `tritonctl infer`."""

from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli import options
from triton_operator.cli.options import Format, Kubeconfig, KubeContext, ModelName, Name, Namespace, OutputFormat


def infer(
    name: Name,
    model: ModelName,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", "-f", exists=True, dir_okay=False, allow_dash=True,
            help="A JSON request as for Triton's HTTP API; - is standard input. Default: inputs filled with ones.",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT:1,80,140", help="A generated input's shape. Default: 1 for each variable size."),
    ] = None,
    version: Annotated[
        int | None, typer.Option(min=0, metavar="NUMBER", help="The model version. Default: the highest.")
    ] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Use a gRPC stream, as for a decoupled model.")] = False,
    pod: Annotated[str | None, typer.Option(metavar="NAME", help="The pod. Default: the first ready one.")] = None,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for the whole response.")] = "60s",
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:  # fmt: skip
    """Send one request to a model, and print the response."""
    if file and shape:
        raise typer.BadParameter("the request in --file has its own shapes: use only one of them", param_hint="--shape")
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.infer.request import parse_shape
    from triton_operator.cli.infer.send import InferOptions, send

    shapes = dict(map(parse_shape, shape or []))
    flags = InferOptions(model, version, pod, file, shapes, stream, options.parse_timeout(timeout))
    Connection(name, namespace, context, kubeconfig).run(send, flags, as_json=output_format is Format.JSON)

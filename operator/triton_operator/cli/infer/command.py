"""The flags of `tritonctl infer`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli import options
from triton_operator.cli.options import Format, Kubeconfig, KubeContext, ModelName, Name, Namespace, OutputFormat


class Metric(StrEnum):
    """The values of --metric."""

    COSINE = "cosine"
    TOP_K = "topK"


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
    save_check: Annotated[
        bool, typer.Option("--save-check", help="Print the request and its answer as a check. It is sent twice.")
    ] = False,
    check_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The check's name. Default: that of --file, or 'generated'.")
    ] = None,
    write: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST", exists=True, dir_okay=False, help="Put the check into this file instead."),
    ] = None,
    model_folder: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Write large tensors into checks/ here. Default: the working directory."),
    ] = None,
    compare: Annotated[
        list[str] | None, typer.Option(metavar="OUTPUT", help="An output to compare. Default: all that were asked for.")
    ] = None,
    metric: Annotated[
        Metric | None, typer.Option(help="How to compare each row. Default: value by value.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(min=1, metavar="K", help="The k of --metric topK. Default: 1.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="What the metric must reach. Default: 0.99 for cosine, and 1 for topK.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="How far a value may be off. Default: 0.00001, or more for FP16 and BF16.")
    ] = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:  # fmt: skip
    """Send one request to a model, and print the response or save it as a check."""
    if file and shape:
        raise typer.BadParameter("the request in --file has its own shapes: use only one of them", param_hint="--shape")
    if not save_check and any(
        each is not None for each in (check_name, write, model_folder, compare, metric, top_k, threshold, tolerance)
    ):
        raise typer.BadParameter("the other flags for a check do nothing without it: add it", param_hint="--save-check")
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.infer.request import parse_shape
    from triton_operator.cli.infer.save import SaveOptions, record_options
    from triton_operator.cli.infer.send import InferOptions, send

    check_name = check_name or (file.stem if file and file.stem != "-" else "generated")
    save = None
    if save_check:
        record = record_options(check_name, compare or [], metric, top_k, threshold, tolerance)
        save = SaveOptions(record, write, model_folder or Path())
    shapes = dict(map(parse_shape, shape or []))
    flags = InferOptions(model, version, pod, file, shapes, stream, options.parse_timeout(timeout), save)
    Connection(name, namespace, context, kubeconfig).run(send, flags, as_json=output_format is Format.JSON)

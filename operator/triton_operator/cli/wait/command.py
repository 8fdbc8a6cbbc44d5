"""The flags of `tritonctl wait`."""

from typing import Annotated

import typer

from triton_operator.cli.options import Format, Kubeconfig, KubeContext, Name, Namespace, OutputFormat, parse_timeout


def wait(
    name: Name,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Give up after this long, such as 90s; 0 checks once. Default: never."),
    ] = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Wait until every pod serves the current spec.

    Exits with 0 when the InferenceModel is Ready. Exits with 1 and prints the cause when it is Stalled or deleted,
    or when the timeout passes.
    """
    from triton_operator.cli import output
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.wait.poll import poll

    seconds = None if timeout is None else parse_timeout(timeout)
    as_json = output_format is Format.JSON
    resource, state = Connection(name, namespace, context, kubeconfig).run(poll, seconds, err=as_json)
    if as_json:
        output.print_resource(resource.body)
    if state.outcome != "ready":
        summary = "failed" if state.outcome == "failed" else f"is not ready after {timeout}"
        output.error(f"{name} {summary}. {state}")
        raise typer.Exit(1)
    output.info(str(state), err=as_json)

"""The flags of `tritonctl status`."""

from typing import Annotated

import typer

from triton_operator.cli.options import Format, Kubeconfig, KubeContext, Namespace, OptionalName, OutputFormat


def status(
    name: OptionalName = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep refreshing until Ctrl-C.")] = False,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Show conditions, and what each pod serves and how fast.

    Without NAME, it shows every InferenceModel in the namespace.
    """
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.status.report import print_status

    connection = Connection(name or "", namespace, context, kubeconfig)
    connection.run(print_status, watch=watch, as_json=output_format is Format.JSON)

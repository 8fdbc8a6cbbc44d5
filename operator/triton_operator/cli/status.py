"""tritonctl status."""

from typing import Annotated

import typer

from triton_operator.cli.cluster.options import Context, Format, Kubeconfig, Namespace, OptionalName, Output


def status(
    name: OptionalName = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Go on until Ctrl-C.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what an InferenceModel's servers are doing. Without a name, those of the whole namespace."""
    from triton_operator.cli.cluster.remote import Remote
    from triton_operator.cli.servers.showing import show

    remote = Remote(name or "", namespace, context, kubeconfig)
    remote.run(lambda remote: show(remote, watch=watch, as_json=output is Format.JSON))

"""The flags of `tritonctl logs`."""

from typing import Annotated

import typer

from triton_operator.api import names
from triton_operator.cli.options import (
    Format,
    Kubeconfig,
    KubeContext,
    Name,
    Namespace,
    OutputFormat,
    complete_model,
    complete_pod,
    parse_timeout,
)


def _complete_container(incomplete: str) -> list[str]:
    return [name for name in (names.TRITON, names.AGENT) if name.startswith(incomplete)]


def logs(
    name: Name,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", "-m", metavar="MODEL", autocompletion=complete_model, help="Only entries that name this model."
        ),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the time and pods of the last failed rollout.")
    ] = False,
    pods: Annotated[
        list[str] | None, typer.Option("--pod", metavar="POD", autocompletion=complete_pod, help="Only this pod.")
    ] = None,
    containers: Annotated[
        list[str] | None,
        typer.Option(
            "--container",
            "-c",
            metavar="NAME",
            autocompletion=_complete_container,
            help="Only this container. Default: triton and agent.",
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing, for new pods too.")] = False,
    tail: Annotated[int, typer.Option(metavar="N", min=-1, help="Only the last N entries. -1 is all.")] = -1,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only newer entries, such as 10m.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Put the time in front of each line.")] = False,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Print the logs of all servers and agents, merged by time.

    --model, --pod and --container can be repeated. With -o json, each entry is one line of JSON.
    """
    import time

    from triton_operator.cli.connection import Connection
    from triton_operator.cli.logs.printing import Printer
    from triton_operator.cli.logs.reading import Selection
    from triton_operator.cli.logs.show import show_logs

    if failed and follow:
        raise typer.BadParameter("a failed rollout has no new entries: leave out --follow", param_hint="--failed")
    selection = Selection(
        models=frozenset(models or ()),
        pods=frozenset(pods or ()),
        containers=tuple(dict.fromkeys(containers or (names.TRITON, names.AGENT))),
        since=0 if since is None else max(time.time() - parse_timeout(since, "--since"), 0),
        tail=None if tail < 0 else tail,
    )
    printer = Printer(as_json=output_format is Format.JSON, timestamps=timestamps)
    Connection(name, namespace, context, kubeconfig).run(show_logs, selection, printer, failed=failed, follow=follow)

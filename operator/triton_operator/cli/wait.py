"""tritonctl wait."""

from typing import Annotated

import typer

from triton_operator.cli.cluster.options import Context, Format, Kubeconfig, Name, Namespace, Output, duration


def wait(
    name: Name,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Give up after this long, such as 90s or 1h30m; 0 looks once."),
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """Follow a rollout until every pod serves the spec.

    Exits with 0 when it is Ready, and with 1 and the cause when it is Stalled, deleted or out of time.
    """
    from triton_operator.cli.cluster import terminal
    from triton_operator.cli.cluster.following import follow
    from triton_operator.cli.cluster.remote import Remote

    limit = None if timeout is None else duration(timeout)
    as_json = output is Format.JSON

    async def command(remote: Remote) -> bool:
        with terminal.progress(err=as_json) as show:
            now, progress = await follow(remote, limit, show)
        if as_json:
            terminal.show_resource(now.body)
        if progress.outcome == "ready":
            terminal.say(str(progress), err=as_json)
        elif progress.outcome == "failed":
            terminal.complain(f"{name} failed. {progress}")
        else:
            terminal.complain(f"{name} is not ready after {timeout}. {progress}")
        return progress.outcome == "ready"

    if not Remote(name, namespace, context, kubeconfig).run(command):
        raise typer.Exit(1)

"""tritonctl rollout history, promote, retry and undo."""

from typing import Annotated

import typer

from triton_operator.api import names
from triton_operator.cli.cluster.options import Context, Format, Kubeconfig, Name, Namespace, Output

app = typer.Typer(help="See and steer an InferenceModel's rollouts.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def history(
    name: Name,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """List the revisions that are kept, oldest first, and how each ended."""
    from triton_operator.cli.cluster import terminal
    from triton_operator.cli.cluster.history import as_json, as_rows
    from triton_operator.cli.cluster.remote import Remote

    async def command(remote: Remote) -> None:
        now = await remote.read()
        entries = await remote.history(now)
        if output is Format.JSON:
            terminal.show_json(as_json(now, entries))
        elif entries:
            terminal.show_table(as_rows(now, entries))
        else:
            terminal.say(f"{name} has no revision yet. See why with `tritonctl wait {name}`.", err=True)

    Remote(name, namespace, context, kubeconfig).run(command)


@app.command()
def promote(
    name: Name,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """End the current step's hold, pause or wait for requests. Checks must still pass."""
    from triton_operator.cli.cluster import steering, terminal
    from triton_operator.cli.cluster.remote import Remote
    from triton_operator.cli.cluster.snapshot import Snapshot

    remote = Remote(name, namespace, context, kubeconfig)

    async def write(now: Snapshot) -> None:
        attempt = steering.promotable(now, await remote.history(now))
        after = await remote.annotate(now, names.PROMOTE, _request(attempt.revision))
        if output is Format.JSON:
            terminal.show_resource(after.body)
        else:
            terminal.say(f"{name}: promoting revision {attempt.revision} past step {attempt.step + 1}.")

    remote.run(lambda connected: connected.change(write))


@app.command()
def retry(
    name: Name,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """Repeat a failed rollout, after mending something outside the spec."""
    from triton_operator.cli.cluster import steering, terminal
    from triton_operator.cli.cluster.remote import Remote
    from triton_operator.cli.cluster.snapshot import Snapshot

    remote = Remote(name, namespace, context, kubeconfig)

    async def write(now: Snapshot) -> None:
        attempt = steering.retriable(now)
        after = await remote.annotate(now, names.RETRY, _request(attempt.revision))
        if output is Format.JSON:
            terminal.show_resource(after.body)
        else:
            terminal.say(f"{name}: retrying revision {attempt.revision}.")

    remote.run(lambda connected: connected.change(write))


@app.command()
def undo(
    name: Name,
    to_revision: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBER_OR_ID",
            help="Default: last good if the spec has moved past it, or else the one that was good before.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Have the API server check the change, and only show it.")
    ] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """Write an earlier revision's models and server back into the spec."""
    from triton_operator.cli.cluster import terminal, undoing
    from triton_operator.cli.cluster.remote import Remote
    from triton_operator.cli.cluster.snapshot import Snapshot

    remote = Remote(name, namespace, context, kubeconfig)

    async def write(now: Snapshot) -> None:
        planned = undoing.plan(now, await remote.history(now), to_revision)
        after = await remote.replace_spec(now, planned.spec, dry_run=dry_run)
        for warning in planned.warnings:
            terminal.warn(warning)
        if output is Format.JSON:
            terminal.show_resource(after.body)
        elif after.spec == now.spec:
            terminal.say(f"{name} already has the spec of {planned.target}.")
        elif dry_run:
            terminal.show_diff(now.spec, after.spec)
            terminal.say(f"{name} would go back to {planned.target}. Nothing was written.")
        else:
            terminal.say(f"{name}: going back to {planned.target}.")

    remote.run(lambda connected: connected.change(write))


def _request(revision: str) -> str:
    """An annotation acts once for each new value."""
    import secrets

    return f"{revision}@{secrets.token_hex(4)}"

"""The subcommands of `tritonctl rollout`, and their flags."""

from functools import partial
from typing import Annotated

import typer

from triton_operator.cli.options import Format, Kubeconfig, KubeContext, Name, Namespace, OutputFormat

app = typer.Typer(help="Show and control an InferenceModel's rollouts.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def history(
    name: Name,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """List the stored revisions and their outcomes, oldest first."""
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.rollout.history import print_history

    Connection(name, namespace, context, kubeconfig).run(print_history, as_json=output_format is Format.JSON)


@app.command()
def promote(
    name: Name,
    full: Annotated[
        bool, typer.Option("--full", help="Skip the shadow trial, all remaining steps, and the analysis.")
    ] = False,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Let a paused rollout go on past its current step, or past its shadow trial.

    This also ends the step's hold, or its wait for enough requests. The model's checks must still pass;
    with --full, only those of the trial.
    """
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.rollout.promote_retry import request_promotion

    write = partial(request_promotion, full=full)
    Connection(name, namespace, context, kubeconfig).update(write, as_json=output_format is Format.JSON)


@app.command()
def retry(
    name: Name,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Try a failed rollout again with the same spec.

    Use this after you have fixed something outside the spec, such as a missing file.
    """
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.rollout.promote_retry import request_retry

    Connection(name, namespace, context, kubeconfig).update(request_retry, as_json=output_format is Format.JSON)


@app.command()
def refresh(
    name: Name,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """List the sources again, and roll out what has changed there.

    This picks up a newly uploaded version under a `latest` policy.
    """
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.rollout.refresh import request_refresh

    Connection(name, namespace, context, kubeconfig).update(request_refresh, as_json=output_format is Format.JSON)


@app.command()
def restart(
    name: Name,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Replace the pods with new ones, which have the current agent.

    The models keep their versions and files. If the new pods do not serve, the old ones stay.
    """
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.rollout.restart import request_restart

    Connection(name, namespace, context, kubeconfig).update(request_restart, as_json=output_format is Format.JSON)


@app.command()
def undo(
    name: Name,
    to_revision: Annotated[
        str | None, typer.Option(metavar="NUMBER_OR_ID", help="The revision, as `rollout history` lists it.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the change and have the API server check it, but write nothing.")
    ] = False,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Put an earlier revision's models and server back in the spec.

    During a rollout or after a failed one, the default is the last good revision, which is the latest that
    succeeded. Otherwise it is the one that succeeded before that.
    """
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.rollout.undo import restore_revision

    as_json = output_format is Format.JSON
    write = partial(restore_revision, to_revision=to_revision, dry_run=dry_run, show_diff=not as_json)
    Connection(name, namespace, context, kubeconfig).update(write, as_json=as_json)

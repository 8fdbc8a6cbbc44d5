"""The flags of `tritonctl diff`."""

from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli.options import Format, Kubeconfig, KubeContext, Namespace, OutputFormat

CHANGED, FAILED = 1, 2  # the exit statuses of `kubectl diff`


def diff(
    filenames: Annotated[
        list[Path],
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="The manifests to apply; - is standard input. Repeatable.",
        ),
    ],
    against: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="Compare with the manifests in this file, and not with the cluster. Repeatable.",
        ),
    ] = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Show what applying a manifest would do, and write nothing.

    It lists the models, files and fields that change, says whether the change goes in place or on new pods and why,
    and gives the steps. The exit status is 0 for no change, 1 for changes, and 2 for an error or a change that the
    operator would refuse.
    """
    import traceback

    from triton_operator.cli import files, output
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.diff import compare, display, manifests

    if [*filenames, *(against or ())].count(files.STDIN) > 1:
        raise typer.BadParameter("standard input can be read only once", param_hint="--filename")
    try:
        wanted = manifests.read(filenames, namespace)
        if against:
            diffs = compare.with_manifests(wanted, manifests.read(against, namespace, is_baseline=True))
        else:
            connection = Connection("", namespace, context, kubeconfig)
            connection.failure_status = FAILED
            diffs = connection.run(compare.with_cluster, wanted)
        display.show(diffs, as_json=output_format is Format.JSON)
    except output.CommandError as error:
        output.error(str(error))
        raise typer.Exit(FAILED) from None
    except typer.Exit:
        raise
    except Exception:  # Python would exit with 1, which a pipeline takes for a diff.
        traceback.print_exc()
        raise typer.Exit(FAILED) from None
    changed = [each for each in diffs if each.changed]
    raise typer.Exit(FAILED if any(each.refusal for each in changed) else CHANGED if changed else 0)

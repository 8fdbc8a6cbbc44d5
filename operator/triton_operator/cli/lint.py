"""tritonctl lint."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def lint(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            exists=True,
            allow_dash=True,
            help="A config.pbtxt, a model folder, a repository, or manifests; - is standard input.",
        ),
    ],
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print findings.")] = Output.TEXT,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Find what Triton would refuse, ignore or crash on.

    Exits with 1 on errors, and with 0 on warnings unless --strict.
    """
    from triton_operator.cli import report, targets
    from triton_operator.documents.diagnostics import printable

    try:
        notes = [note for path in dict.fromkeys(paths) for note in report.in_order(targets.lint(path))]
    except targets.NothingToLintError as error:
        raise typer.BadParameter(printable(str(error))) from None
    if output is Output.JSON:
        typer.echo(report.as_json(notes))
    else:
        report.show(notes)
        if notes:
            typer.echo(report.summary(notes))
    raise typer.Exit(1 if report.has_errors(notes) or (strict and notes) else 0)

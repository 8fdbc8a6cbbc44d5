"""The flags of `tritonctl lint`, and what it prints."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli.options import Format, OutputFormat


def lint(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", exists=True, allow_dash=True,
            help="A config.pbtxt, a model folder, a model repository, or manifests; - is standard input.",
        ),
    ],
    output_format: OutputFormat = Format.TEXT,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:  # fmt: skip
    """Find what Triton would refuse, ignore or crash on.

    Needs no cluster. Exits with 1 if there are errors, and with --strict also if there are warnings.
    """
    from triton_operator.cli import output
    from triton_operator.cli.lint.paths import lint_path
    from triton_operator.documents.diagnostics import has_errors, in_file_order
    from triton_operator.modelconfig import Severity

    diagnostics = [each for path in dict.fromkeys(paths) for each in in_file_order(lint_path(path))]
    if output_format is Format.JSON:
        output.print_json([asdict(each) for each in diagnostics])
    elif diagnostics:
        output.print_diagnostics(diagnostics)
        counts = {severity: sum(each.severity is severity for each in diagnostics) for severity in Severity}
        typer.echo(", ".join(f"{count} {severity}{'s' * (count != 1)}" for severity, count in counts.items()))
    raise typer.Exit(1 if has_errors(diagnostics) or (strict and diagnostics) else 0)

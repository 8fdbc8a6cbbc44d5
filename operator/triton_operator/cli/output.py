"""Prints for every command. A status quotes users' code and servers' logs, so control characters are escaped."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import typer

from triton_operator.documents.diagnostics import Diagnostic, printable
from triton_operator.modelconfig import Severity


class CommandError(Exception):
    """An error that is printed and ends the command with status 1; its text names the thing, the cause and the fix."""


def escape(text: str) -> str:
    """Later lines are indented, so that none can be mistaken for a message of its own."""
    return "\n  ".join(map(printable, text.split("\n")))


def info(text: str, *, err: bool = False) -> None:
    typer.echo(escape(text), err=err)


def warning(text: str) -> None:
    typer.echo(f"{typer.style('warning:', fg='yellow', bold=True)} {escape(text)}", err=True)


def error(text: str) -> None:
    typer.echo(f"{typer.style('error:', fg='red', bold=True)} {escape(text)}", err=True)


def print_diagnostics(diagnostics: Iterable[Diagnostic], *, err: bool = False) -> None:
    """Prints one line for each, in the form that editors and CI systems link to the file."""
    for each in diagnostics:
        severity = typer.style(each.severity, fg="red" if each.severity is Severity.ERROR else "yellow", bold=True)
        typer.echo(f"{printable(each.position)}: {severity}: {printable(each.message)} [{each.rule}]", err=err)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_resource(body: Mapping[str, Any]) -> None:
    """Prints it as JSON without its managed fields, as kubectl does."""
    metadata = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    print_json({**body, "metadata": metadata})


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo("   ".join(map(str.ljust, row, widths)).rstrip())

"""How notes are printed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import typer

from triton_operator.documents.diagnostics import Diagnostic, printable
from triton_operator.modelconfig import Severity

_COLOURS = {Severity.ERROR: typer.colors.RED, Severity.WARNING: typer.colors.YELLOW}


def has_errors(notes: Iterable[Diagnostic]) -> bool:
    return any(note.severity is Severity.ERROR for note in notes)


def in_order(notes: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(dict.fromkeys(notes), key=lambda note: (note.path, note.line or 0))


def show(notes: Iterable[Diagnostic], *, err: bool = False) -> None:
    """One line each, in the form that editors and CI systems link to the file."""
    for note in notes:
        severity = typer.style(note.severity, fg=_COLOURS[note.severity], bold=True)
        typer.echo(f"{printable(note.position)}: {severity}: {printable(note.message)} [{note.rule}]", err=err)


def summary(notes: Sequence[Diagnostic]) -> str:
    counts = {severity: sum(note.severity is severity for note in notes) for severity in Severity}
    return ", ".join(f"{count} {severity}{'s' * (count != 1)}" for severity, count in counts.items())


def as_json(notes: Iterable[Diagnostic]) -> str:
    return json.dumps([asdict(note) for note in notes], indent=2)

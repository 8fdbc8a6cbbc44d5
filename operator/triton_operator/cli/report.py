"""Findings with their places in files, and how they are printed. What users wrote is only ever text."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import typer

from triton_operator.modelconfig import Severity

_COLOURS = {Severity.ERROR: typer.colors.RED, Severity.WARNING: typer.colors.YELLOW}


@dataclass(frozen=True)
class Note:
    path: str
    line: int | None  # None for a folder, or for a field that is absent
    severity: Severity
    rule: str
    message: str


def error(path: object, line: int | None, rule: str, message: str) -> Note:
    return Note(str(path), line, Severity.ERROR, rule, message)


def warning(path: object, line: int | None, rule: str, message: str) -> Note:
    return Note(str(path), line, Severity.WARNING, rule, message)


def has_errors(notes: Iterable[Note]) -> bool:
    return any(note.severity is Severity.ERROR for note in notes)


def in_order(notes: Iterable[Note]) -> list[Note]:
    return sorted(dict.fromkeys(notes), key=lambda note: (note.path, note.line or 0))


def printable(text: str) -> str:
    """Spell out line breaks and terminal escapes, so that a name in a config cannot forge a finding."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def show(notes: Iterable[Note], *, err: bool = False) -> None:
    """One line each, in the form that editors and CI systems link to the file."""
    for note in notes:
        place = note.path if note.line is None else f"{note.path}:{note.line}"
        severity = typer.style(note.severity, fg=_COLOURS[note.severity], bold=True)
        typer.echo(f"{printable(place)}: {severity}: {printable(note.message)} [{note.rule}]", err=err)


def summary(notes: Sequence[Note]) -> str:
    counts = {severity: sum(note.severity is severity for note in notes) for severity in Severity}
    return ", ".join(f"{count} {severity}{'s' * (count != 1)}" for severity, count in counts.items())


def as_json(notes: Iterable[Note]) -> str:
    return json.dumps([asdict(note) for note in notes], indent=2)

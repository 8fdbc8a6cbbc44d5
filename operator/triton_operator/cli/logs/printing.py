"""Prints log entries. Models write to these logs, so control characters are escaped."""

import json
import zlib
from dataclasses import dataclass

import typer

from triton_operator.api.base import timestamp
from triton_operator.cli.logs.entries import Entry
from triton_operator.cli.logs.models import ModelNames
from triton_operator.documents.diagnostics import printable

_COLOURS = ("cyan", "green", "magenta", "blue", "yellow")


@dataclass(frozen=True)
class Printer:
    """Prints every line with its pod and container in front, or every entry as a line of JSON."""

    as_json: bool
    timestamps: bool

    def print(self, entry: Entry, models: ModelNames) -> None:
        origin, text = entry.origin, entry.header + entry.message
        if self.as_json:
            found = models.found_in(entry.message)
            typer.echo(json.dumps({"time": timestamp(entry.time), **origin._asdict(), "models": found, "text": text}))
            return
        label = f"[{origin.pod}/{origin.container}{' previous' * origin.previous}]"
        prefix = typer.style(printable(label), fg=_COLOURS[zlib.crc32(origin.pod.encode()) % len(_COLOURS)])
        prefix += f" {timestamp(entry.time)}" if self.timestamps else ""
        lines = (line if line.isprintable() else printable(line.expandtabs()) for line in text.split("\n"))
        typer.echo("\n".join(f"{prefix} {line}" for line in lines))

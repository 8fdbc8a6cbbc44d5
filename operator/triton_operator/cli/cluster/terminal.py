"""Printing. A status quotes users' code and servers' logs, so all of it is only ever text."""

import difflib
import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from triton_operator.api.base import Json
from triton_operator.documents import yaml_writer
from triton_operator.documents.diagnostics import printable


def plain(text: str) -> str:
    """Later lines are indented, so that none can pass for a message of its own."""
    return "\n  ".join(map(printable, text.split("\n")))


def say(text: str, *, err: bool = False) -> None:
    typer.echo(plain(text), err=err)


def warn(text: str) -> None:
    typer.echo(f"{typer.style('warning:', fg='yellow', bold=True)} {plain(text)}", err=True)


def complain(text: str) -> None:
    typer.echo(f"{typer.style('error:', fg='red', bold=True)} {plain(text)}", err=True)


def show_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def show_resource(body: Json) -> None:
    """Without its managed fields, like kubectl."""
    metadata = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    show_json(body | {"metadata": metadata})


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo("   ".join(map(str.ljust, row, widths)).rstrip())


def show_diff(before: Json, after: Json) -> None:
    old, new = (yaml_writer.dump([{"spec": spec}]).splitlines() for spec in (before, after))
    for line in difflib.unified_diff(old, new, "now", "after", lineterm=""):
        typer.secho(printable(line), fg={"-": "red", "+": "green"}.get(line[:1]))


@contextmanager
def progress(*, err: bool) -> Iterator[Callable[[str, str], None]]:
    """Yields `show(line, caption)`. Each new line is printed; on a terminal, the caption spins below."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=err, markup=False, emoji=False, highlight=False, soft_wrap=True)
    spinner = console.status("") if (sys.stderr if err else sys.stdout).isatty() else None
    last = ""

    def show(line: str, caption: str) -> None:
        nonlocal last
        if spinner:
            spinner.update(Text(printable(caption)))
            spinner.start()
        if line != last:
            console.print(Text(plain(line)))
        last = line

    try:
        yield show
    finally:
        if spinner:
            spinner.stop()


@contextmanager
def one_interrupt() -> Iterator[None]:
    """asyncio takes a first Ctrl-C in good order. A second, which `timeout` always sends, would print a traceback."""
    orderly = signal.getsignal(signal.SIGINT)
    if not callable(orderly):
        yield
        return

    def once(*arguments: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        orderly(*arguments)

    signal.signal(signal.SIGINT, once)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is once:
            signal.signal(signal.SIGINT, orderly)

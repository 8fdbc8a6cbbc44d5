"""Prints a profile's progress and its results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from triton_operator.cli import output
from triton_operator.documents.diagnostics import printable
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.reports.page import reported
from triton_operator.profiler.results import ModelResult


@contextmanager
def progress() -> Iterator[Callable[[ProfileProgress], None]]:
    """Yields a function that shows progress: as a bar on a terminal, and otherwise as a line for each update."""
    if not sys.stderr.isatty():
        yield lambda update: output.info(f"{update.model}: {update.activity}", err=True)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    activity = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True))
    columns = BarColumn(24), TimeElapsedColumn(), activity
    with Progress(*columns, console=Console(stderr=True), transient=True, expand=True, refresh_per_second=4) as bar:
        line = bar.add_task("", total=None)

        def show(update: ProfileProgress) -> None:
            text = printable(update.activity if update.expected else f"{update.model}: {update.activity}")
            bar.update(line, description=text, completed=update.done, total=update.expected or None)

        yield show


def print_result(result: ModelResult, config: AnalyzerConfig) -> None:
    if result.rows:
        output.info(f"{result.model}: measured for {result.seconds:.0f} s. Goal: {result.goal}")
        output.print_table([("VARIANT", "LOAD", "INFER/SEC", "P99 MS", "PASSES", "SETTINGS"), *_rows(result, config)])
    for name, variant in result.variants.items():
        if variant.failure and result.rows:
            output.warning(f"{name} ({result.settings(name)}) failed: {variant.failure}")
    for note in result.notes:
        output.warning(note)
    if result.winner:
        typer.secho(output.escape(" ".join(result.verdict())), bold=True)
    else:
        output.error(f"{result.model}: {' '.join(result.verdict())}")


def _rows(result: ModelResult, config: AnalyzerConfig) -> Iterator[tuple[str, ...]]:
    best = result.best_rows()
    for name in reported(result, config):
        row = best[name]
        numbers = (f"{row.values[tag]:.1f}" for tag in (THROUGHPUT, P99))
        yield name, str(row.load), *numbers, "yes" if row.passes else "no", result.settings(name)

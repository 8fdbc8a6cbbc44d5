"""What a run prints."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from triton_operator.cli.cluster import terminal
from triton_operator.documents.diagnostics import printable
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.reports.page import reported
from triton_operator.profiler.results import ModelResult


@contextmanager
def progress() -> Iterator[Callable[[ProfileProgress], None]]:
    """A bar on a terminal, and elsewhere a line for each step."""
    if not sys.stderr.isatty():
        yield lambda step: terminal.say(f"{step.model}: {step.activity}", err=True)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    activity = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True))
    columns = BarColumn(24), TimeElapsedColumn(), activity
    with Progress(*columns, console=Console(stderr=True), transient=True, expand=True, refresh_per_second=4) as bar:
        line = bar.add_task("", total=None)

        def watch(step: ProfileProgress) -> None:
            text = printable(step.activity if step.expected else f"{step.model}: {step.activity}")
            bar.update(line, description=text, completed=step.done, total=step.expected or None)

        yield watch


def show(outcome: ModelResult, config: AnalyzerConfig) -> None:
    if outcome.rows:
        terminal.say(f"{outcome.model}: measured for {outcome.seconds:.0f} s, for {outcome.goal}")
        terminal.show_table([("VARIANT", "LOAD", "INFER/SEC", "P99 MS", "PASSES", "SETTINGS"), *_rows(outcome, config)])
    for name, variant in outcome.variants.items():
        if variant.failure and outcome.rows:
            terminal.warn(f"{name} ({outcome.settings(name)}) failed: {variant.failure}")
    for note in outcome.notes:
        terminal.warn(note)
    if outcome.winner:
        typer.secho(terminal.plain(" ".join(outcome.verdict())), bold=True)
    else:
        terminal.complain(f"{outcome.model}: {' '.join(outcome.verdict())}")


def _rows(outcome: ModelResult, config: AnalyzerConfig) -> Iterator[tuple[str, ...]]:
    best = outcome.best_rows()
    for name in reported(outcome, config):
        row = best[name]
        figures = (f"{row.values[tag]:.1f}" for tag in (THROUGHPUT, P99))
        yield name, str(row.load), *figures, "yes" if row.passes else "no", outcome.settings(name)

"""What a run prints."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from triton_operator.cli.cluster import terminal
from triton_operator.documents.notes import printable
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.lab import Step
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.reports.page import reported
from triton_operator.profiler.results import Outcome


@contextmanager
def progress() -> Iterator[Callable[[Step], None]]:
    """A bar on a terminal, and elsewhere a line for each step."""
    if not sys.stderr.isatty():
        yield lambda step: terminal.say(f"{step.model}: {step.doing}", err=True)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    doing = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True))
    columns = BarColumn(24), TimeElapsedColumn(), doing
    with Progress(*columns, console=Console(stderr=True), transient=True, expand=True, refresh_per_second=4) as bar:
        line = bar.add_task("", total=None)

        def watch(step: Step) -> None:
            text = printable(step.doing if step.expected else f"{step.model}: {step.doing}")
            bar.update(line, description=text, completed=step.done, total=step.expected or None)

        yield watch


def show(outcome: Outcome, config: AnalyzerConfig) -> None:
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


def _rows(outcome: Outcome, config: AnalyzerConfig) -> Iterator[tuple[str, ...]]:
    best = outcome.best_rows()
    for name in reported(outcome, config):
        row = best[name]
        figures = (f"{row.values[tag]:.1f}" for tag in (THROUGHPUT, P99))
        yield name, str(row.load), *figures, "yes" if row.passes else "no", outcome.settings(name)

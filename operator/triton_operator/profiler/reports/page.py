"""The report: one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from triton_operator import modelconfig
from triton_operator.documents import yaml_writer
from triton_operator.profiler import metrics
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.metrics import METRICS, P99, THROUGHPUT
from triton_operator.profiler.reports.chart import chart, colour
from triton_operator.profiler.reports.markup import Child, tag
from triton_operator.profiler.results import ModelResult, Row
from triton_operator.profiler.windows import PHASES

_DETAILS = (
    THROUGHPUT, metrics.MEAN, P99, "perf_client_send_recv", *(f"perf_server_{phase}" for phase in PHASES),
    metrics.BATCH, "gpu_used_memory", "gpu_utilization",
)  # fmt: skip
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def reported(outcome: ModelResult, config: AnalyzerConfig) -> list[str]:
    """The best few, the config as it is, and those that the file asks for."""
    ranked = list(outcome.best_rows())
    chosen = {*ranked[: config.num_configs_per_model], *config.report_model_configs, *list(outcome.variants)[:1]}
    return [variant for variant in ranked if variant in chosen]


def as_html(outcomes: Sequence[ModelResult], config: AnalyzerConfig) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Profile of {', '.join(outcome.model for outcome in outcomes)}"),
        tag("style", files(__package__).joinpath("page.css").read_text()),
    )
    sections = (tag("section", _model(outcome, config, f"m{number}")) for number, outcome in enumerate(outcomes))
    page = tag("html", head, tag("body", tag("h1", "Triton profile"), sections), lang="en")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _model(outcome: ModelResult, config: AnalyzerConfig, anchor: str) -> Iterator[Element]:
    yield tag("h2", outcome.model)
    effort = f"{len(outcome.rows)} measurements of {len(outcome.best_rows())} variants, in {outcome.seconds:.0f} s"
    yield tag("p", f"Goal: {outcome.goal}. {effort}.", class_="soft")
    first, *rest = outcome.verdict()
    yield tag("p", tag("strong", first), " ", " ".join(rest), class_="verdict" if outcome.winner else "verdict bad")
    if outcome.notes:
        yield tag("ul", (tag("li", note) for note in outcome.notes))
    if outcome.winner and not outcome.is_unchanged:
        change = {"spec": {"models": {model: {"config": each} for model, each in outcome.overlays.items() if each}}}
        yield tag("pre", "# To merge into the InferenceModel", yaml_writer.dump([change]).removeprefix("---"))
    shown = reported(outcome, config)
    links = {} if config.skip_detailed_reports else {variant: f"{anchor}-{n}" for n, variant in enumerate(shown)}
    if outcome.rows:
        yield chart(outcome, shown)
        yield tag(
            "p", "Each dot is a load. A hollow one breaks a constraint, and the ring is the winner.", class_="soft"
        )
        yield _ranking(outcome, shown, links)
    if failed := {name: each.failure for name, each in outcome.variants.items() if each.failure}:
        yield tag("h3", "Variants that failed")
        yield tag("ul", (tag("li", f"{name} ({outcome.settings(name)}): {why}") for name, why in failed.items()))
    for variant, link in links.items():
        yield tag("section", _variant(outcome, variant, _key(variant, shown)), id=link)


def _key(variant: str, shown: Sequence[str]) -> Element:
    return tag("span", class_=f"key {colour(shown.index(variant)) if variant in shown else 'other'}")


def _table(
    outcome: ModelResult, headers: Iterable[str], rows: Iterable[tuple[Row, list[Child]]], kind: str = ""
) -> Element:
    def line(row: Row, cells: list[Child]) -> Element:
        passes = tag("td", "Yes") if row.passes else tag("td", "No", class_="bad")
        return tag("tr", (tag("td", cell) for cell in cells), passes, class_="won" if row is outcome.winner else "")

    head = tag("thead", tag("tr", (tag("th", header) for header in (*headers, "Meets constraints"))))
    return tag("div", tag("table", head, tag("tbody", (line(*each) for each in rows)), class_=kind), class_="scroll")


def _figures(row: Row, tags: Iterable[str]) -> list[Child]:
    return [f"{row.values[each]:,.1f}" if each in row.values else "" for each in tags]


def _ranking(outcome: ModelResult, shown: Sequence[str], links: dict[str, str]) -> Element:
    tags = list(dict.fromkeys([THROUGHPUT, P99, *sorted(outcome.goal.tags())]))

    def cells(variant: str, row: Row) -> list[Child]:
        name: Child = tag("a", variant, href=f"#{links[variant]}") if variant in links else variant
        tie = " (tie)" if variant in outcome.ties else ""
        return [[_key(variant, shown), name, tie], outcome.settings(variant), str(row.load), *_figures(row, tags)]

    headers = ["Variant", "Settings", "Best load", *(METRICS[each].header for each in tags)]
    return _table(outcome, headers, ((row, cells(name, row)) for name, row in outcome.best_rows().items()), "words")


def _variant(outcome: ModelResult, variant: str, key: Element) -> Iterator[Element]:
    rows = sorted((row for row in outcome.rows if row.variant == variant), key=lambda row: (row.items, row.level))
    tags = [each for each in (*_DETAILS, metrics.ERRORS) if any(row.values.get(each) for row in rows)]
    yield tag("h3", key, variant)
    yield tag("p", outcome.settings(variant), class_="soft")
    headers = ["Load", *(METRICS[each].header for each in tags)]
    yield _table(outcome, headers, ((row, [str(row.load), *_figures(row, tags)]) for row in rows))
    for model, config in outcome.configs(variant).items():
        yield tag("details", tag("summary", f"{model}/config.pbtxt"), tag("pre", modelconfig.to_text(config)))

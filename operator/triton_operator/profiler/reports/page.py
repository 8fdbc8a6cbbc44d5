"""The HTML report: one file with no scripts or external resources. It is built as a tree, which escapes all text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from triton_operator import modelconfig
from triton_operator.documents import yaml_writer
from triton_operator.profiler import metrics
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.metrics import LATENCIES, METRICS, P99, THROUGHPUT
from triton_operator.profiler.results import ModelResult, ResultRow
from triton_operator.profiler.windows import PHASES

Child = Element | str | Iterable["Child"]

WIDTH, HEIGHT = 920, 420
LEFT, RIGHT, TOP, BOTTOM = 64.0, WIDTH - 24.0, 16.0, HEIGHT - 48.0
COLOURS = 6
_DETAIL_METRICS = (
    THROUGHPUT, metrics.MEAN, P99, "perf_client_send_recv", *(f"perf_server_{phase}" for phase in PHASES),
    metrics.BATCH, "gpu_used_memory", "gpu_utilization",
)  # fmt: skip
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """Builds an element. In attribute names, `class_` stands for class and `text_anchor` for text-anchor."""
    spelled = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value != ""}
    element = Element(name, {key: f"{v:.1f}" if isinstance(v, float) else str(v) for key, v in spelled.items()})
    _append(element, children)
    return element


def _append(parent: Element, child: Child) -> None:
    if isinstance(child, Element):
        parent.append(child)
    elif not isinstance(child, str):
        for each in child:
            _append(parent, each)
    elif len(parent):
        parent[-1].tail = (parent[-1].tail or "") + child
    else:
        parent.text = (parent.text or "") + child


def reported(result: ModelResult, config: AnalyzerConfig) -> list[str]:
    """The variants to show in detail: the best few, the current config, and those in `report_model_configs`."""
    ranked = list(result.best_rows())
    chosen = {*ranked[: config.num_configs_per_model], *config.report_model_configs, *list(result.variants)[:1]}
    return [variant for variant in ranked if variant in chosen]


def as_html(results: Sequence[ModelResult], config: AnalyzerConfig) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Profile of {', '.join(result.model for result in results)}"),
        tag("style", files(__package__).joinpath("page.css").read_text()),
    )
    sections = (tag("section", _model_section(result, config, f"m{number}")) for number, result in enumerate(results))
    page = tag("html", head, tag("body", tag("h1", "Triton profile"), sections), lang="en")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _model_section(result: ModelResult, config: AnalyzerConfig, anchor: str) -> Iterator[Element]:
    yield tag("h2", result.model)
    extent = f"{len(result.rows)} measurements of {len(result.best_rows())} variants, in {result.seconds:.0f} s"
    yield tag("p", f"Goal: {result.goal}. {extent}.", class_="soft")
    first, *rest = result.verdict()
    yield tag("p", tag("strong", first), " ", " ".join(rest), class_="verdict" if result.winner else "verdict bad")
    if result.notes:
        yield tag("ul", (tag("li", note) for note in result.notes))
    if result.winner and not result.is_unchanged:
        change = {"spec": {"models": {model: {"config": each} for model, each in result.overlays.items() if each}}}
        yield tag("pre", "# To merge into the InferenceModel", yaml_writer.dump([change]).removeprefix("---"))
    shown = reported(result, config)
    links = {} if config.skip_detailed_reports else {variant: f"{anchor}-{n}" for n, variant in enumerate(shown)}
    if result.rows:
        yield _chart(result, shown)
        yield tag("p", "Each dot is a load. Hollow dots violate a constraint. The ring is the winner.", class_="soft")
        yield _ranking_table(result, shown, links)
    if failed := {name: each.failure for name, each in result.variants.items() if each.failure}:
        yield tag("h3", "Variants that failed")
        yield tag("ul", (tag("li", f"{name} ({result.settings(name)}): {why}") for name, why in failed.items()))
    for variant, link in links.items():
        yield tag("section", _variant_section(result, variant, _legend_key(variant, shown)), id=link)


def _legend_key(variant: str, shown: Sequence[str]) -> Element:
    return tag("span", class_=f"key {_colour(shown.index(variant)) if variant in shown else 'other'}")


def _table(
    result: ModelResult, headers: Iterable[str], rows: Iterable[tuple[ResultRow, list[Child]]], kind: str = ""
) -> Element:
    def line(row: ResultRow, cells: list[Child]) -> Element:
        passes = tag("td", "Yes") if row.passes else tag("td", "No", class_="bad")
        return tag("tr", (tag("td", cell) for cell in cells), passes, class_="won" if row is result.winner else "")

    head = tag("thead", tag("tr", (tag("th", header) for header in (*headers, "Meets constraints"))))
    return tag("div", tag("table", head, tag("tbody", (line(*each) for each in rows)), class_=kind), class_="scroll")


def _figures(row: ResultRow, tags: Iterable[str]) -> list[Child]:
    return [f"{row.values[each]:,.1f}" if each in row.values else "" for each in tags]


def _ranking_table(result: ModelResult, shown: Sequence[str], links: dict[str, str]) -> Element:
    tags = list(dict.fromkeys([THROUGHPUT, P99, *sorted(result.goal.tags())]))

    def cells(variant: str, row: ResultRow) -> list[Child]:
        name: Child = tag("a", variant, href=f"#{links[variant]}") if variant in links else variant
        tie = " (tie)" if variant in result.ties else ""
        return [[_legend_key(variant, shown), name, tie], result.settings(variant), str(row.load), *_figures(row, tags)]

    headers = ["Variant", "Settings", "Best load", *(METRICS[each].header for each in tags)]
    return _table(result, headers, ((row, cells(name, row)) for name, row in result.best_rows().items()), "words")


def _variant_section(result: ModelResult, variant: str, key: Element) -> Iterator[Element]:
    rows = sorted((row for row in result.rows if row.variant == variant), key=lambda row: (row.items, row.level))
    tags = [each for each in (*_DETAIL_METRICS, metrics.ERRORS) if any(row.values.get(each) for row in rows)]
    yield tag("h3", key, variant)
    yield tag("p", result.settings(variant), class_="soft")
    headers = ["Load", *(METRICS[each].header for each in tags)]
    yield _table(result, headers, ((row, [str(row.load), *_figures(row, tags)]) for row in rows))
    for model, config in result.configs(variant).items():
        yield tag("details", tag("summary", f"{model}/config.pbtxt"), tag("pre", modelconfig.to_text(config)))


@dataclass(frozen=True)
class _Axis:
    step: float
    most: float
    start: float
    end: float

    @staticmethod
    def to(value: float, start: float, end: float) -> "_Axis":
        reach = max(value, 1e-3) * 1.06
        power = 10.0 ** math.floor(math.log10(reach / 7))
        step = next(power * digit for digit in (1, 2, 5, 10, 20) if power * digit * 8 >= reach)
        return _Axis(step, step * math.ceil(reach / step), start, end)

    def at(self, value: float) -> float:
        return self.start + (self.end - self.start) * value / self.most

    def ticks(self) -> list[float]:
        return [self.step * number for number in range(round(self.most / self.step) + 1)]


def _colour(position: int) -> str:
    return f"c{position % COLOURS}"


def _chart(result: ModelResult, reported: Sequence[str]) -> Element:
    """Plots latency against throughput, with the reported variants as lines. A constraint picks the percentile."""
    constraints = result.goal.constraints
    latency = next((constraint.tag for constraint in constraints if constraint.tag in LATENCIES), P99)

    def reach(metric: str) -> float:
        return max([*(row.values[metric] for row in result.rows), *(x.value for x in constraints if x.tag == metric)])

    x, y = _Axis.to(reach(THROUGHPUT), LEFT, RIGHT), _Axis.to(reach(latency), BOTTOM, TOP)

    def position(row: ResultRow) -> dict[str, float]:
        return {"cx": x.at(row.values[THROUGHPUT]), "cy": y.at(row.values[latency])}

    def dot(row: ResultRow, radius: int) -> Element:
        hint = tag("title", f"{row.variant} ({result.settings(row.variant)}): {row}")
        return tag("circle", hint, **position(row), r=radius, class_="dot" if row.passes else "dot fails")

    def line(variant: str) -> Iterator[Element]:
        own = sorted((row for row in result.rows if row.variant == variant), key=lambda row: row.level)
        for items in {row.items for row in own}:
            points = " ".join("{cx:.1f},{cy:.1f}".format(**position(row)) for row in own if row.items == items)
            yield tag("polyline", points=points)
        yield from (dot(row, 5) for row in own)

    return tag(
        "svg",
        _axes(x, y, latency),
        _constraint_areas(result, x, y, latency),
        tag("g", (dot(row, 3) for row in result.rows if row.variant not in reported), class_="other"),
        (
            tag("g", line(variant), class_=_colour(position))
            for position, variant in reversed(list(enumerate(reported)))
        ),
        [tag("circle", **position(result.winner), r=11, class_="winner")] if result.winner else [],
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        role="img",
        aria_label=f"{METRICS[latency].name} against throughput",
    )


def _axes(x: _Axis, y: _Axis, latency: str) -> Iterator[Element]:
    for tick in x.ticks():
        yield tag("line", x1=x.at(tick), x2=x.at(tick), y1=TOP, y2=BOTTOM, class_="grid")
        yield tag("text", f"{tick:,g}", x=x.at(tick), y=BOTTOM + 18, text_anchor="middle")
    for tick in y.ticks():
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y.at(tick), y2=y.at(tick), class_="grid")
        yield tag("text", f"{tick:,g}", x=LEFT - 8, y=y.at(tick) + 4, text_anchor="end")
    yield tag("text", METRICS[THROUGHPUT].header, x=(LEFT + RIGHT) / 2, y=HEIGHT - 8, text_anchor="middle")
    rotated = f"translate(14 {(TOP + BOTTOM) / 2}) rotate(-90)"
    yield tag("text", METRICS[latency].header, transform=rotated, text_anchor="middle")


def _constraint_areas(result: ModelResult, x: _Axis, y: _Axis, latency: str) -> Iterator[Element]:
    """Shades the area in which a constraint is violated."""
    for constraint in result.goal.constraints:
        if constraint.tag == THROUGHPUT:
            at = x.at(constraint.value)
            shade = tag("rect", x=LEFT, y=TOP, width=at - LEFT, height=BOTTOM - TOP)
            edge = tag("line", x1=at, x2=at, y1=TOP, y2=BOTTOM)
            side = {"x": at + 6} if at < WIDTH / 2 else {"x": at - 6, "text_anchor": "end"}
            yield tag("g", shade, edge, tag("text", str(constraint), **side, y=TOP + 16), class_="limit")
        elif constraint.tag == latency:
            at = y.at(constraint.value)
            shade = tag("rect", x=LEFT, y=TOP, width=RIGHT - LEFT, height=at - TOP)
            label = tag("text", str(constraint), x=RIGHT - 6, y=at + 16, text_anchor="end")
            yield tag("g", shade, tag("line", x1=LEFT, x2=RIGHT, y1=at, y2=at), label, class_="limit")

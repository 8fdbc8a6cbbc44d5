"""Latency against throughput, with the constraints drawn in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from triton_operator.profiler.metrics import LATENCIES, METRICS, P99, THROUGHPUT
from triton_operator.profiler.reports.markup import tag
from triton_operator.profiler.results import ModelResult, Row

WIDTH, HEIGHT = 920, 420
LEFT, RIGHT, TOP, BOTTOM = 64.0, WIDTH - 24.0, 16.0, HEIGHT - 48.0
COLOURS = 6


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


def colour(place: int) -> str:
    return f"c{place % COLOURS}"


def chart(outcome: ModelResult, reported: Sequence[str]) -> Element:
    """The reported variants are lines, and other points are grey. A latency limit picks the percentile."""
    limits = outcome.goal.limits
    latency = next((limit.tag for limit in limits if limit.tag in LATENCIES), P99)

    def reach(metric: str) -> float:
        return max([*(row.values[metric] for row in outcome.rows), *(x.value for x in limits if x.tag == metric)])

    x, y = _Axis.to(reach(THROUGHPUT), LEFT, RIGHT), _Axis.to(reach(latency), BOTTOM, TOP)

    def place(row: Row) -> dict[str, float]:
        return {"cx": x.at(row.values[THROUGHPUT]), "cy": y.at(row.values[latency])}

    def dot(row: Row, radius: int) -> Element:
        hint = tag("title", f"{row.variant} ({outcome.settings(row.variant)}): {row}")
        return tag("circle", hint, **place(row), r=radius, class_="dot" if row.passes else "dot fails")

    def line(variant: str) -> Iterator[Element]:
        own = sorted((row for row in outcome.rows if row.variant == variant), key=lambda row: row.level)
        for items in {row.items for row in own}:
            points = " ".join("{cx:.1f},{cy:.1f}".format(**place(row)) for row in own if row.items == items)
            yield tag("polyline", points=points)
        yield from (dot(row, 5) for row in own)

    return tag(
        "svg",
        _frame(x, y, latency),
        _limits(outcome, x, y, latency),
        tag("g", (dot(row, 3) for row in outcome.rows if row.variant not in reported), class_="other"),
        (tag("g", line(variant), class_=colour(place)) for place, variant in reversed(list(enumerate(reported)))),
        [tag("circle", **place(outcome.winner), r=11, class_="winner")] if outcome.winner else [],
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        role="img",
        aria_label=f"{METRICS[latency].name} against throughput",
    )


def _frame(x: _Axis, y: _Axis, latency: str) -> Iterator[Element]:
    for tick in x.ticks():
        yield tag("line", x1=x.at(tick), x2=x.at(tick), y1=TOP, y2=BOTTOM, class_="grid")
        yield tag("text", f"{tick:,g}", x=x.at(tick), y=BOTTOM + 18, text_anchor="middle")
    for tick in y.ticks():
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y.at(tick), y2=y.at(tick), class_="grid")
        yield tag("text", f"{tick:,g}", x=LEFT - 8, y=y.at(tick) + 4, text_anchor="end")
    yield tag("text", METRICS[THROUGHPUT].header, x=(LEFT + RIGHT) / 2, y=HEIGHT - 8, text_anchor="middle")
    turned = f"translate(14 {(TOP + BOTTOM) / 2}) rotate(-90)"
    yield tag("text", METRICS[latency].header, transform=turned, text_anchor="middle")


def _limits(outcome: ModelResult, x: _Axis, y: _Axis, latency: str) -> Iterator[Element]:
    """The side that breaks a limit is shaded."""
    for limit in outcome.goal.limits:
        if limit.tag == THROUGHPUT:
            at = x.at(limit.value)
            shade = tag("rect", x=LEFT, y=TOP, width=at - LEFT, height=BOTTOM - TOP)
            edge = tag("line", x1=at, x2=at, y1=TOP, y2=BOTTOM)
            side = {"x": at + 6} if at < WIDTH / 2 else {"x": at - 6, "text_anchor": "end"}
            yield tag("g", shade, edge, tag("text", str(limit), **side, y=TOP + 16), class_="limit")
        elif limit.tag == latency:
            at = y.at(limit.value)
            shade = tag("rect", x=LEFT, y=TOP, width=RIGHT - LEFT, height=at - TOP)
            label = tag("text", str(limit), x=RIGHT - 6, y=at + 16, text_anchor="end")
            yield tag("g", shade, tag("line", x1=LEFT, x2=RIGHT, y1=at, y2=at), label, class_="limit")

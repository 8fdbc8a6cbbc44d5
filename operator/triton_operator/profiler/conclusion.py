"""From a lab's points to an outcome: the order, the overlay to commit, and what the user should know."""

from collections.abc import Iterator, Sequence

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.profiler import ranking
from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.ranking import Point
from triton_operator.profiler.results import ModelResult, Row, Tried
from triton_operator.profiler.search.shapes import Knobs
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import SATURATED


def conclude(lab: Lab) -> ModelResult:
    goal, points = lab.goal, ranking.ranked(lab.points, lab.goal)
    won = ranking.winner(points, goal)
    places = {variant: place for place, variant in enumerate(dict.fromkeys(point.variant for point in points))}
    rivals = (p for p in points if won and p.variant is not won.variant and not goal.broken(p.values))
    return ModelResult(
        model=lab.task.model,
        goal=goal,
        error="" if points else _why_nothing(lab),
        bases={model: modelconfig.to_text(config) for model, config in lab.bench.bases.items()},
        variants={
            each.name: Tried(patches=each.patches, loaded=each.loaded, failure=each.failure) for each in lab.variants
        },
        rows=[_row(point, lab) for point in sorted(points, key=lambda point: places[point.variant])],
        ties=list(dict.fromkeys(p.variant.name for p in rivals if won and ranking.ties(p, won, goal))),
        overlays=_overlays(lab, won.variant) if won else {},
        notes=list(_notes(lab, points, won)),
    )


def _row(point: Point, lab: Lab) -> Row:
    return Row(
        variant=point.variant.name,
        **point.load._asdict(),
        values={tag: float(f"{value:.6g}") for tag, value in point.values.items()},
        passes=not lab.goal.broken(point.values),
        final=point.final,
    )


def _why_nothing(lab: Lab) -> str:
    if lab.default.failure:
        return f"no variant could be measured. With its own config, {lab.default.failure}"
    return f"no variant takes requests of {lab.task.batch_sizes[0]} items. Lower batch_sizes, or raise max_batch_size."


def _overlays(lab: Lab, variant: Variant) -> dict[str, Json]:
    """A version is chosen in the manifest, not by tuning. The instances are stated even where they stay."""
    model, bench = lab.task.model, lab.bench
    overlays: dict[str, Json] = {model: {}}
    if bench.completed[model].instance_group and not variant.patches:
        knobs = Knobs.of(model, bench.bases, bench.completed)
        overlays[model] = {"instance_group": knobs.instance_group(knobs.present.instances)}
    for name, patch in variant.patches.items():
        overlays[name] = {field: value for field, value in patch.items() if field != "version_policy"}
    return overlays


def _notes(lab: Lab, points: Sequence[Point], won: Point | None) -> Iterator[str]:
    completed = lab.bench.completed
    if any(config.response_cache.enable for config in completed.values()):
        yield "The response cache is on, and the same requests are sent again and again: this measures the cache."
    if limited := [point for point in points if point.whole.busy >= SATURATED]:
        yield (
            f"The load generator was itself the limit in {len(limited)} of {len(points)} measurements, where the"
            " server can do more than is shown. Give it more cores, or send more items in a request."
        )
    if failing := next((point for point in points if point.whole.errors), None):
        yield f"Requests failed on {failing.variant.name} at {failing.load}: {failing.whole.error[:300]}"
    if any(each.loaded and max(each.loaded.max_batch_size, 1) < lab.task.batch_sizes[-1] for each in lab.variants):
        yield "Requests with more items than a variant's max_batch_size were not sent to it."
    if won is not None:
        yield from _of_the_winner(lab, won)


def _of_the_winner(lab: Lab, won: Point) -> Iterator[str]:
    completed, own, loaded = lab.bench.completed, lab.default.loaded, won.variant.loaded
    if own and loaded and own.versions[-1:] != loaded.versions[-1:]:
        yield f"The winner is version {loaded.versions[-1]}, which the change leaves out. Set `version` yourself."
    if not won.stable:
        tolerance = lab.task.flags.stability_percentage
        yield f"The winner's measurements never agreed within {tolerance:g}%. Use a quieter machine, or longer windows."
    for model, patch in won.variant.patches.items():
        if (most := patch.get("max_batch_size")) is not None and most < completed[model].max_batch_size:
            yield f"The winner lowers max_batch_size of {model} to {most}: requests with more items will be refused."
    if won.load.level == lab.task.load_span.most and not lab.task.loads:
        yield f"The winner is at the highest load that the search may use, {lab.task.load_span.most}."

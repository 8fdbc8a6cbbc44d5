"""Profile each model of a plan in turn. One that cannot be profiled costs the others nothing."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.profiler import ProfileError, ranking
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.config.tasks import ProfileTask, SearchMode
from triton_operator.profiler.hosts.base import Host
from triton_operator.profiler.hosts.repository import members_of
from triton_operator.profiler.load.pool import WorkerPool
from triton_operator.profiler.measurements import MeasurementCache, ProfileProgress
from triton_operator.profiler.model_runner import ModelRunner, base_configs
from triton_operator.profiler.ranking import MeasuredPoint
from triton_operator.profiler.results import ModelResult, ResultRow, VariantResult
from triton_operator.profiler.search import guided, members, sweep
from triton_operator.profiler.search.space import SearchSpace
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import SATURATED
from triton_operator.triton.client import TritonError


@dataclass(frozen=True)
class ProfileRun:
    plan: ProfilePlan
    host: Host
    checkpoints: Path
    on_progress: Callable[[ProfileProgress], None]
    fresh: bool = False
    files: Mapping[str, str] = field(default_factory=dict)  # input-data that came as text
    examples: Mapping[str, str] = field(default_factory=dict)  # by model: a request that it is known to answer

    async def outcomes(self) -> AsyncIterator[ModelResult]:
        models = list(self.plan.config.profile_models) or self.host.top_level_models()
        if not models:
            raise ProfileError("the repository has no models. Name a folder of model folders.")
        pool = WorkerPool()
        try:
            await pool.grow(1)  # it starts while the server does
            for model in models:
                began = time.monotonic()
                yield (await self._profile_or_error(self.plan.task(model), pool)).replace(
                    seconds=time.monotonic() - began
                )
        finally:
            await pool.kill()

    async def _profile_or_error(self, task: ProfileTask, pool: WorkerPool) -> ModelResult:
        self.on_progress(ProfileProgress(task.model, "loading its own config"))
        try:
            return await self._profile(task, pool)
        except BaseException as error:
            await pool.kill()  # its requests would keep the model from being put back
            if isinstance(error, OSError):
                return ModelResult(
                    model=task.model, goal=task.goal, error=f"{error}. Check the path, and the free space."
                )
            if isinstance(error, ProfileError | TritonError):
                return ModelResult(model=task.model, goal=task.goal, error=str(error))
            raise
        finally:
            await self.host.release()

    async def _profile(self, task: ProfileTask, pool: WorkerPool) -> ModelResult:
        models = await base_configs(task, self.host)
        if (non_members := task.swept.keys() - models.keys()) and len(self.plan.config.profile_models) == 1:
            others = ", ".join(list(models)[:-1]) or "it has none"
            raise ProfileError(
                f"the config lists variants of {min(non_members)}, which is no member. Name one of: {others}."
            )
        runner = ModelRunner(task, self.host, pool, models, self.plan.config.perf_analyzer_timeout)
        key = await runner.open(self.files, self.examples.get(task.model))
        checkpoint = Checkpoint(self.checkpoints / f"tritonctl-{key}.jsonl" if key else None, fresh=self.fresh)
        cache = MeasurementCache(task, runner, checkpoint, self.on_progress)
        await search(cache, self.plan)
        result = summarize(cache)
        notes = [] if key else ["A run cannot resume unless model_repository names a copy of the server's files."]
        notes += [
            f"The listed variants of {model} were left out, since it is no member." for model in sorted(non_members)
        ]
        if checkpoint.reused:
            notes.append(f"{checkpoint.reused} measurements are from an earlier run; --fresh takes them again.")
        return result.replace(notes=[*result.notes, *notes], gpus=runner.gpus)


async def search(cache: MeasurementCache, plan: ProfilePlan) -> None:
    task, models = cache.task, cache.measurer.completed
    variants = task.variants(list(models))
    named = {task.model, *task.callees, *(member for config in models.values() for member in members_of(config))}
    tunable = [model for model, config in models.items() if model in named and config.instance_group]
    if variants or task.search is SearchMode.LISTED:
        await sweep.search_listed(cache, variants, plan.config)
    elif tunable != [task.model]:
        await members.search(cache, tunable, plan.config)
    elif task.search is SearchMode.BRUTE:
        await sweep.search_listed(cache, sweep.brute_grid(cache), plan.config)
    else:
        await guided.search(cache, plan.config)


def summarize(cache: MeasurementCache) -> ModelResult:
    goal, points = cache.goal, ranking.ranked(cache.points, cache.goal)
    best = ranking.winner(points, goal)
    ranks = {variant: rank for rank, variant in enumerate(dict.fromkeys(point.variant for point in points))}
    others = (p for p in points if best and p.variant is not best.variant and not goal.violated(p.values))
    return ModelResult(
        model=cache.task.model,
        goal=goal,
        error="" if points else _why_nothing_was_measured(cache),
        bases={model: modelconfig.to_text(config) for model, config in cache.measurer.bases.items()},
        variants={
            each.name: VariantResult(patches=each.patches, loaded=each.loaded, failure=each.failure)
            for each in cache.variants
        },
        rows=[_row(point, cache) for point in sorted(points, key=lambda point: ranks[point.variant])],
        ties=list(dict.fromkeys(p.variant.name for p in others if best and ranking.ties(p, best, goal))),
        overlays=_overlays(cache, best.variant) if best else {},
        notes=list(_notes(cache, points, best)),
    )


def _row(point: MeasuredPoint, cache: MeasurementCache) -> ResultRow:
    return ResultRow(
        variant=point.variant.name,
        **point.load._asdict(),
        values={tag: float(f"{value:.6g}") for tag, value in point.values.items()},
        passes=not cache.goal.violated(point.values),
        confirmed=point.confirmed,
    )


def _why_nothing_was_measured(cache: MeasurementCache) -> str:
    if cache.default.failure:
        return f"no variant could be measured. With its own config, {cache.default.failure}"
    return (
        f"no variant takes requests of {cache.task.batch_sizes[0]} items. Lower batch_sizes, or raise max_batch_size."
    )


def _overlays(cache: MeasurementCache, variant: Variant) -> dict[str, Json]:
    """A version is chosen in the manifest, not by tuning. The instances are stated even where they stay."""
    model, measurer = cache.task.model, cache.measurer
    overlays: dict[str, Json] = {model: {}}
    if measurer.completed[model].instance_group and not variant.patches:
        space = SearchSpace.of(model, measurer.bases, measurer.completed)
        overlays[model] = {"instance_group": space.instance_group(space.current.instances)}
    for name, patch in variant.patches.items():
        overlays[name] = {field: value for field, value in patch.items() if field != "version_policy"}
    return overlays


def _notes(cache: MeasurementCache, points: Sequence[MeasuredPoint], best: MeasuredPoint | None) -> Iterator[str]:
    completed = cache.measurer.completed
    if any(config.response_cache.enable for config in completed.values()):
        yield "The response cache is on, and the same requests are sent again and again: this measures the cache."
    if limited := [point for point in points if point.total.busy >= SATURATED]:
        yield (
            f"The load generator was itself the limit in {len(limited)} of {len(points)} measurements, where the"
            " server can do more than is shown. Give it more cores, or send more items in a request."
        )
    if failing := next((point for point in points if point.total.errors), None):
        yield f"Requests failed on {failing.variant.name} at {failing.load}: {failing.total.error[:300]}"
    if any(each.loaded and max(each.loaded.max_batch_size, 1) < cache.task.batch_sizes[-1] for each in cache.variants):
        yield "Requests with more items than a variant's max_batch_size were not sent to it."
    if best is not None:
        yield from _notes_on_winner(cache, best)


def _notes_on_winner(cache: MeasurementCache, best: MeasuredPoint) -> Iterator[str]:
    completed, own, loaded = cache.measurer.completed, cache.default.loaded, best.variant.loaded
    if own and loaded and own.versions[-1:] != loaded.versions[-1:]:
        yield f"The winner is version {loaded.versions[-1]}, which the change leaves out. Set `version` yourself."
    if not best.stable:
        tolerance = cache.task.flags.stability_percentage
        yield f"The winner's measurements never agreed within {tolerance:g}%. Use a quieter machine, or longer windows."
    for model, patch in best.variant.patches.items():
        if (most := patch.get("max_batch_size")) is not None and most < completed[model].max_batch_size:
            yield f"The winner lowers max_batch_size of {model} to {most}: requests with more items will be refused."
    if best.load.level == cache.task.load_range.high and not cache.task.loads:
        yield f"The winner is at the highest load that the search may use, {cache.task.load_range.high}."

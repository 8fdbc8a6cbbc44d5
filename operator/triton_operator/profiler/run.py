"""Profiles the models of a plan one at a time, picks the search for each, and summarizes what it measured."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.profiler import ProfileError, margins, ranking
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.config.tasks import ProfileTask, SearchMode
from triton_operator.profiler.hosts.base import Host, members_of
from triton_operator.profiler.load.inputs import Example
from triton_operator.profiler.load.workers import WorkerPool
from triton_operator.profiler.measurements import MeasurementCache, OnProgress, ProfileProgress
from triton_operator.profiler.metrics import LATENCIES, MEDIAN, THROUGHPUT, Values
from triton_operator.profiler.model_runner import ModelRunner, base_configs
from triton_operator.profiler.ranking import Confirmation, MeasuredPoint
from triton_operator.profiler.results import ModelResult, ResultRow, VariantResult
from triton_operator.profiler.search import guided, members, sweep
from triton_operator.profiler.variants import Patches, Variant
from triton_operator.profiler.windows import SATURATED
from triton_operator.triton.client import TritonError


@dataclass(frozen=True)
class ProfileRun:
    """One run of a plan on a host. A model that cannot be profiled does not stop the others."""

    plan: ProfilePlan
    host: Host
    checkpoints: Path
    on_progress: OnProgress
    fresh: bool = False
    files: Mapping[str, str] = field(default_factory=dict)  # by path: the contents of input-data files
    examples: Mapping[str, Example] = field(default_factory=dict)  # by model

    async def outcomes(self) -> AsyncIterator[ModelResult]:
        models = list(self.plan.config.profile_models) or self.host.top_level_models()
        if not models:
            raise ProfileError("the repository has no models. Set model_repository to a folder of model folders.")
        pool, pinned = WorkerPool(), Patches()
        try:
            await pool.grow(1)  # The worker starts while the server does.
            for model in models:
                began = time.monotonic()
                result = await self._profile_or_error(replace(self.plan.task(model), pinned=pinned), pool)
                if result.winner:  # It was confirmed with these configs, so no later search may change them.
                    pinned = {name: result.overlays.get(name, {}) for name in result.bases} | pinned
                yield result.replace(seconds=time.monotonic() - began)
        finally:
            await pool.kill()

    async def _profile_or_error(self, task: ProfileTask, pool: WorkerPool) -> ModelResult:
        self.on_progress(ProfileProgress(task.model, "loading the current config"))
        try:
            return await self._profile(task, pool)
        except BaseException as error:
            await pool.kill()  # Requests in flight would keep the original model from being restored.
            if not isinstance(error, ProfileError | TritonError | OSError):
                raise
            fix = ". Check the path and the free disk space." if isinstance(error, OSError) else ""
            return ModelResult(model=task.model, goal=task.goal, error=f"{error}{fix}")
        finally:
            await self.host.release()

    async def _profile(self, task: ProfileTask, pool: WorkerPool) -> ModelResult:
        models = await base_configs(task, self.host)
        if (non_members := task.swept.keys() - models.keys()) and len(self.plan.config.profile_models) == 1:
            fix = f"The members are: {', '.join(list(models)[:-1]) or 'none'}"
            raise ProfileError(f"the config lists variants of {min(non_members)}, which is not a member. {fix}.")
        runner = ModelRunner(task, self.host, pool, models)
        key = await runner.open(self.files, self.examples.get(task.model))
        checkpoint = Checkpoint(self.checkpoints / f"tritonctl-{key}.jsonl" if key else None, fresh=self.fresh)
        cache = MeasurementCache(task, runner, checkpoint, self.on_progress)
        await search(cache)
        result = summarize(cache)
        notes = [] if key else ["A run cannot resume unless model_repository names a copy of the server's files."]
        notes += [f"The variants of {model} were skipped, since it is not a member." for model in sorted(non_members)]
        if checkpoint.reused:
            notes.append(f"{checkpoint.reused} measurements are from an earlier run; pass --fresh to repeat them.")
        return result.replace(notes=[*result.notes, *notes], gpus=runner.gpus)


async def search(cache: MeasurementCache) -> None:
    task, models = cache.task, cache.measurer.completed
    variants = task.variants(list(models))
    named = {task.model, *task.callees, *(member for config in models.values() for member in members_of(config))}
    tunable = [model for model, config in models.items() if model in named and config.instance_group]
    tunable = [model for model in tunable if model not in task.pinned]
    if variants or not tunable or task.search is SearchMode.LISTED:
        await sweep.search_listed(cache, variants)
    elif tunable != [task.model]:
        await members.search(cache, tunable)
    elif task.search is SearchMode.BRUTE:
        await sweep.search_listed(cache, sweep.brute_grid(cache))
    else:
        await guided.search(cache)


def summarize(cache: MeasurementCache) -> ModelResult:
    goal, points = cache.goal, ranking.ranked(cache.points, cache.goal)
    best = ranking.winner(points, goal)
    ranks = {variant: rank for rank, variant in enumerate(dict.fromkeys(point.variant for point in points))}
    others = (p for p in points if best and p.variant is not best.variant and not goal.violated(p.cautious))
    return ModelResult(
        model=cache.task.model,
        goal=goal,
        error="" if points else _why_nothing_was_measured(cache),
        bases={model: modelconfig.to_text(config) for model, config in cache.measurer.bases.items()},
        variants={
            each.name: VariantResult(patches=each.patches, loaded=each.loaded, failure=each.failure)
            for each in cache.variants
        },
        rows=[_row(point, cache, best) for point in sorted(points, key=lambda point: ranks[point.variant])],
        ties=list(
            dict.fromkeys(
                p.variant.name for p in others if best and p.cost >= best.cost and ranking.ties(p, best, goal)
            )
        ),
        overlays=_overlays(cache, best.variant) if best else {},
        notes=list(_notes(cache, points, best)),
    )


def _row(point: MeasuredPoint, cache: MeasurementCache, best: MeasuredPoint | None) -> ResultRow:
    return ResultRow(
        variant=point.variant.name,
        **point.load._asdict(),
        values=_rounded(point.values),
        passes=best is not None and not cache.goal.violated(point.cautious),
        confirmed=point.confirmation is Confirmation.CONFIRMED,
        bounds=_rounded(point.bounds),
    )


def _rounded(values: Values) -> dict[str, float]:
    return {tag: float(f"{value:.6g}") for tag, value in values.items()}


def _why_nothing_was_measured(cache: MeasurementCache) -> str:
    if cache.default.failure:
        return f"no variant could be measured. With the current config, {cache.default.failure}"
    items = cache.task.batch_sizes[0]
    return f"no variant accepts requests of {items} items. Lower batch_sizes, or raise max_batch_size."


def _overlays(cache: MeasurementCache, variant: Variant) -> dict[str, Json]:
    """The change to commit. It never sets a version, and it states the instances even if they are unchanged."""
    model = cache.task.model
    overlays: dict[str, Json] = {model: cache.task.pinned.get(model, {})}
    if cache.measurer.completed[model].instance_group and not variant.patches and not overlays[model]:
        space = cache.search_space(model)
        overlays[model] = {"instance_group": space.instance_group(space.current.instances)}
    for name, patch in variant.patches.items():
        overlays[name] = {field: value for field, value in patch.items() if field != "version_policy"}
    return overlays


def _notes(cache: MeasurementCache, points: Sequence[MeasuredPoint], best: MeasuredPoint | None) -> Iterator[str]:
    completed = cache.measurer.completed
    if pinned := ", ".join(model for model in completed if model in cache.task.pinned):
        yield f"The config of {pinned} was not tuned again, since an earlier model's winner was confirmed with it."
    if any(config.response_cache.enable for config in completed.values()):
        yield "The response cache is on and the same requests are repeated, so this measures the cache."
    if limited := [point for point in points if point.total.busy >= SATURATED]:
        yield (
            f"The load generator was the bottleneck in {len(limited)} of {len(points)} measurements, so the"
            " server may be faster than they show. Give it more cores, or send more items in a request."
        )
    if failing := next((point for point in points if point.total.errors), None):
        yield f"Requests failed on {failing.variant.name} at {failing.load}: {failing.total.error[:300]}"
    if any(each.loaded and max(each.loaded.max_batch_size, 1) < cache.task.batch_sizes[-1] for each in cache.variants):
        yield "Requests with more items than a variant's max_batch_size were not sent to it."
    if best is not None:
        yield from _notes_on_winner(cache, best)


def _drift_beyond_headroom(cache: MeasurementCache, best: MeasuredPoint) -> float | None:
    """At a request rate that the server cannot keep up with, the latency grows on a steady machine too."""
    repeated = [best, *(point for point in cache.points if point.rounds and not point.load.by_rate)]
    drift = max(margins.drift(point.windows) for point in repeated)
    headrooms = [each.headroom(best.values) for each in cache.goal.constraints if each.tag in (THROUGHPUT, *LATENCIES)]
    return drift if headrooms and drift > max(min(headrooms), 2 * ranking.SCREENING_NOISE) else None


def _notes_on_winner(cache: MeasurementCache, best: MeasuredPoint) -> Iterator[str]:
    completed, own, loaded = cache.measurer.completed, cache.default.loaded, best.variant.loaded
    if own and loaded and own.versions[-1:] != loaded.versions[-1:]:
        yield f"The winner is version {loaded.versions[-1]}, but tuning sets no version. Set the model's `version`."
    if not best.stable:
        tolerance = cache.task.flags.stability_percentage
        yield f"The winner's measurements never agreed within {tolerance:g}%. Use a quieter machine, or longer windows."
    if best.evidence(cache.goal) < 1:
        yield "The winner was measured too briefly to show rare slow requests. Raise max-trials in perf_analyzer_flags."
    if drift := _drift_beyond_headroom(cache, best):
        yield (
            f"Repeated measurements differed by up to {drift:.0%}, which is more than the winner has to spare. If the"
            " machine's speed varies that much in production, tune with tighter constraints."
        )
    fastest = min(point.values[MEDIAN] for point in cache.points)
    if loaded and loaded.delay and loaded.delay / 1000 + fastest > cache.goal.latency_budget:
        yield (
            f"The winner meets the latency limit at {best.load}. A request that arrives alone may not, since it waits"
            f" {loaded.delay / 1000:g} ms for others. To tune for such traffic, give a low request_rate."
        )
    for model, patch in best.variant.patches.items():
        if (most := patch.get("max_batch_size")) is not None and most < completed[model].max_batch_size:
            yield f"The winner lowers max_batch_size of {model} to {most}: requests with more items will be refused."
    if best.load.level == cache.task.load_range.high and not cache.task.loads:
        yield f"The winner is at the search's maximum load of {cache.task.load_range.high}. A higher one may do better."

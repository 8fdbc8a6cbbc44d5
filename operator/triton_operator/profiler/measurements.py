"""The interface between the searches and a server. A search asks for a variant and a load, and gets a point."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Protocol

from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError, ranking, variants
from triton_operator.profiler.checkpoint import Checkpoint, CheckpointEntry
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.metrics import P90, P99, THROUGHPUT
from triton_operator.profiler.ranking import MIN_TAIL_RATIO, TIE_MARGIN, MeasuredPoint
from triton_operator.profiler.variants import LoadedVariant, Patches, SearchSpace, Variant, VariantError
from triton_operator.profiler.windows import PROBE, SCREENING, ClientLoad, Window, WindowPolicy, pooled


class Measurer(Protocol):
    """Something that loads variants of one model and measures them, such as a ModelRunner."""

    bases: Mapping[str, ModelConfig]  # the configs of the model and its members, as written
    completed: Mapping[str, ModelConfig]  # the same, after Triton's auto-completion

    def is_loaded(self, patches: Patches) -> bool: ...
    async def load_variant(self, patches: Patches) -> LoadedVariant: ...
    async def measure(self, load: ClientLoad, policy: WindowPolicy) -> list[Window]: ...


@dataclass(frozen=True)
class ProfileProgress:
    """What a run is doing now, for a progress bar or a log line."""

    model: str
    activity: str
    done: int = 0
    expected: int = 0  # This is an estimate that grows, since a search does not know its length.


OnProgress = Callable[[ProfileProgress], None]


class MeasurementCache:
    """The variants and measured points of one model. It measures only what its checkpoint does not have."""

    def __init__(self, task: ProfileTask, measurer: Measurer, checkpoint: Checkpoint, on_progress: OnProgress) -> None:
        self.task, self.goal, self.measurer = task, task.goal, measurer
        self.default = Variant(variants.variant_name(task.model, None), {})
        self.variants = [self.default]
        self.stable_policy = WindowPolicy.stable(task.flags)
        self._checkpoint, self._on_progress = checkpoint, on_progress
        # Points are stored by the variant's identity, so that equal variants share them.
        self._points: dict[tuple[str, ClientLoad], MeasuredPoint] = {}
        self._requested: dict[tuple[Variant, ClientLoad], tuple[str, ClientLoad]] = {}
        self._done = self._expected = 0
        self._tail_ratio = MIN_TAIL_RATIO

    def expect_more(self, measurements: int) -> None:
        self._expected = self._done + measurements

    def search_space(self, model: str) -> SearchSpace:
        base, completed = self.measurer.bases[model], self.measurer.completed
        steps = ((config, step) for config in completed.values() for step in config.ensemble_scheduling.step)
        needs = [config.max_batch_size for config, step in steps if step.model_name == model]
        needs += [sample.batch_size for sample in base.model_warmup]
        return SearchSpace(base, completed[model], max(needs, default=1))

    def variant(self, patches: Patches) -> Variant:
        patches = variants.patches_on_cpu(patches, self.task.on_cpu)
        if known := next((each for each in self.variants[1:] if each.patches == patches), None):
            return known
        self.variants.append(Variant(variants.variant_name(self.task.model, len(self.variants) - 1), patches))
        return self.variants[-1]

    @property
    def points(self) -> list[MeasuredPoint]:
        """The points of variants that have not failed, at loads that the config allows."""
        requested = (each for each in self._requested if self.task.allows(*each[1]) and not each[0].failure)
        return [self._point(*each) for each in requested]

    def best_points(self, margin: float = TIE_MARGIN) -> list[MeasuredPoint]:
        return ranking.best_points(self.points, self.goal, margin)

    def _point(self, variant: Variant, load: ClientLoad) -> MeasuredPoint:
        point = self._points[key := self._requested[variant, load]]
        if point.variant is not variant or point.tail_ratio != self._tail_ratio:
            point = self._points[key] = replace(point, variant=variant, tail_ratio=self._tail_ratio)
        return point

    async def measure(
        self, variant: Variant, load: ClientLoad, policy: WindowPolicy = SCREENING, *, repeat: int = 0
    ) -> MeasuredPoint | None:
        """Returns None if the variant fails, or cannot take the request. Of several repeats, the fastest is kept."""
        if (windows := await self._windows(variant, load, policy, repeat)) is None:
            return None
        point = MeasuredPoint(variant, load, windows, stable=policy.windows == 1 or policy.is_stable(windows))
        old = self._points.get(key := self._requested[variant, load])
        if old is None or (not old.rounds and (repeat == 0 or point.values[THROUGHPUT] > old.values[THROUGHPUT])):
            self._points[key] = point
        if missing := self.goal.tags() - point.values.keys() if not point.total.errors else None:
            fix = "Remove it from the objectives and constraints, or measure on a server whose metrics have it"
            raise ProfileError(f"the server does not report {min(missing)}. {fix}.")
        return self._point(variant, load)

    async def probe(self, variant: Variant, load: ClientLoad) -> Window | None:
        """A very short measurement that is not reported. If its requests fail, the variant stays usable."""
        requested, failure = dict(self._requested), variant.failure
        windows = await self._windows(variant, load, PROBE, 0)
        self._requested, variant.failure = requested, variant.failure if variant.loaded is None else failure
        return pooled(windows) if windows and not pooled(windows).errors else None

    async def confirm(self, point: MeasuredPoint) -> MeasuredPoint | None:
        """Measures one more round of the point. The first one replaces its short measurement.

        No window is dropped for being unstable, since that would hide the slow requests. No round comes from the
        checkpoint, since the machine may have become slower.
        """
        variant, load = point.variant, point.load
        if not self.measurer.is_loaded(variant.patches):  # A new instance is slow on its first batch.
            await self._windows(variant, load, PROBE, repeat=None)
        policy = replace(self.stable_policy, max_windows=self.stable_policy.windows)
        if (windows := await self._windows(variant, load, policy, repeat=None)) is None:
            return None
        old = self._points[key := self._requested[variant, load]]
        kept, was_stable = (old.windows, old.stable) if old.rounds else ([], False)
        point = MeasuredPoint(variant, load, [*kept, *windows], was_stable or policy.is_stable(windows), old.rounds + 1)
        self._points[key] = ranking.judged(point, self.goal, self.stable_policy.max_windows)
        # A latency tail that every long measurement shows is real, and not noise.
        tails = (each.typical[P99] / each.typical[P90] for each in self._points.values() if each.rounds)
        self._tail_ratio = max(min(tails), MIN_TAIL_RATIO)
        return self._points[key]

    async def _windows(
        self, variant: Variant, load: ClientLoad, policy: WindowPolicy, repeat: int | None
    ) -> list[Window] | None:
        """`repeat` tells equal measurements apart in the checkpoint. With None, the checkpoint is not used."""
        if variant.failure:
            return None
        self._done += 1
        activity = f"{variant.name} ({variants.describe(self.task.model, variant.patches)}) at {load}"
        self._on_progress(ProfileProgress(self.task.model, activity, self._done - 1, max(self._expected, self._done)))
        try:
            variant.loaded = loaded = variant.loaded or await self._loaded(variant)
            if load.items > max(loaded.max_batch_size, 1):
                return None
            key = digest([loaded.identity, float(load.level), load[1:], astuple(policy), repeat], 20)
            if (entry := self._checkpoint.get(key)) is None:
                if not self.measurer.is_loaded(variant.patches):
                    await self.measurer.load_variant(variant.patches)
                entry = CheckpointEntry(key=key, windows=await self.measurer.measure(load, policy))
                if repeat is not None and not pooled(entry.windows).errors:  # Errors may not happen in the next run.
                    self._checkpoint.add(entry)
        except VariantError as error:
            variant.failure = str(error)
            return None
        self._requested[variant, load] = loaded.identity, load
        return entry.windows

    async def _loaded(self, variant: Variant) -> LoadedVariant:
        key = digest(variant.patches, 20)
        if (entry := self._checkpoint.get(key)) and entry.loaded:
            return entry.loaded
        loaded = await self.measurer.load_variant(variant.patches)
        self._checkpoint.add(CheckpointEntry(key=key, loaded=loaded))
        return loaded

"""What a search works with: it names variants and loads, and gets points. Nothing is measured twice."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Protocol

from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.checkpoint import Checkpoint, Entry
from triton_operator.profiler.config.tasks import Patches, Task
from triton_operator.profiler.metrics import P90, P99, THROUGHPUT
from triton_operator.profiler.ranking import THIN_TAIL, Point
from triton_operator.profiler.variants import Loaded, Variant, VariantError, as_on_cpu, in_words, variant_name
from triton_operator.profiler.windows import SCREEN, Effort, Load, Window, pooled


class Bench(Protocol):
    @property
    def bases(self) -> Mapping[str, ModelConfig]: ...
    @property
    def completed(self) -> Mapping[str, ModelConfig]: ...
    def holds(self, patches: Patches) -> bool: ...
    async def load(self, patches: Patches) -> Loaded: ...
    async def measure(self, load: Load, effort: Effort) -> list[Window]: ...


@dataclass(frozen=True)
class ProfileProgress:
    model: str
    activity: str
    done: int = 0
    expected: int = 0  # a search does not know its length, so this is a guess that grows


class Lab:
    def __init__(
        self, task: Task, bench: Bench, checkpoint: Checkpoint, watch: Callable[[ProfileProgress], None]
    ) -> None:
        self.task, self.goal, self.bench = task, task.goal, bench
        self.default = Variant(variant_name(task.model, None), {})
        self.variants = [self.default]
        self.steady = Effort.steady(task.flags)
        self._checkpoint, self._watch = checkpoint, watch
        self._points: dict[tuple[str, Load], Point] = {}  # by identity, so that equal variants share them
        self._asked: dict[tuple[Variant, Load], tuple[str, Load]] = {}
        self._done = self._expected = 0
        self._tail = THIN_TAIL

    def expect(self, measurements: int) -> None:
        self._expected = self._done + measurements

    def variant(self, patches: Patches) -> Variant:
        patches = as_on_cpu(patches, self.task.on_cpu)
        if known := next((each for each in self.variants[1:] if each.patches == patches), None):
            return known
        self.variants.append(Variant(variant_name(self.task.model, len(self.variants) - 1), patches))
        return self.variants[-1]

    @property
    def points(self) -> list[Point]:
        """Those at a load that the file allows, of variants that have never failed."""
        asked = (each for each in self._asked if self.task.admits(*each[1]) and not each[0].failure)
        return [self._point(*each) for each in asked]

    def _point(self, variant: Variant, load: Load) -> Point:
        point = self._points[self._asked[variant, load]]
        if point.variant is not variant or point.tail != self._tail:
            point = self._points[self._asked[variant, load]] = replace(point, variant=variant, tail=self._tail)
        return point

    async def measure(self, variant: Variant, load: Load, effort: Effort = SCREEN, *, take: int = 0) -> Point | None:
        """None if the variant fails, or takes no such request. Of several takes, the undisturbed one is kept."""
        if (windows := await self._windows(variant, load, effort, take)) is None:
            return None
        point = Point(variant, load, windows, stable=effort.windows == 1 or effort.is_stable(windows))
        old = self._points.get(key := self._asked[variant, load])
        if old is None or (not old.final and (take == 0 or point.values[THROUGHPUT] > old.values[THROUGHPUT])):
            self._points[key] = point
        if missing := self.goal.tags() - point.values.keys() if not point.whole.errors else None:
            mend = "Remove it from the objectives and constraints, or measure on a server whose metrics have it"
            raise ProfileError(f"the server does not report {min(missing)}. {mend}.")
        return self._point(variant, load)

    async def probe(self, variant: Variant, load: Load, effort: Effort) -> Window | None:
        """A look that is not reported, and whose failure is not held against the variant."""
        asked, failure = dict(self._asked), variant.failure
        windows = await self._windows(variant, load, effort, 0)
        self._asked, variant.failure = asked, variant.failure if variant.loaded is None else failure
        return pooled(windows) if windows and not pooled(windows).errors else None

    async def confirm(self, point: Point, take: int) -> Point | None:
        """One round of a final, from 1. The first replaces the measurement that brought the point there."""
        if (windows := await self._windows(point.variant, point.load, self.steady, take)) is not None:
            old = self._points[key := self._asked[point.variant, point.load]]
            kept = old.windows if take > 1 else []
            stable = self.steady.is_stable(windows) or (take > 1 and old.stable)
            self._points[key] = Point(point.variant, point.load, [*kept, *windows], stable, True)
            tails = (each.values[P99] / each.values[P90] for each in self._points.values() if each.final)
            self._tail = max(min(tails), THIN_TAIL)  # where long measurements all have a tail, it is no hiccup
            return self._points[key]
        return None

    async def _windows(self, variant: Variant, load: Load, effort: Effort, take: int) -> list[Window] | None:
        if variant.failure:
            return None
        self._done += 1
        activity = f"{variant.name} ({in_words(self.task.model, variant.patches)}) at {load}"
        self._watch(ProfileProgress(self.task.model, activity, self._done - 1, max(self._expected, self._done)))
        try:
            variant.loaded = loaded = variant.loaded or await self._loaded(variant)
            if load.items > max(loaded.max_batch_size, 1):
                return None
            key = digest([loaded.identity, float(load.level), load[1:], astuple(effort), take], 20)
            if (entry := self._checkpoint.get(key)) is None:
                if not self.bench.holds(variant.patches):
                    await self.bench.load(variant.patches)
                entry = Entry(key=key, windows=await self.bench.measure(load, effort))
                if not pooled(entry.windows).errors:  # the next run may not meet them
                    self._checkpoint.add(entry)
        except VariantError as error:
            variant.failure = str(error)
            return None
        self._asked[variant, load] = loaded.identity, load
        return entry.windows

    async def _loaded(self, variant: Variant) -> Loaded:
        key = digest(variant.patches, 20)
        if (entry := self._checkpoint.get(key)) and entry.loaded:
            return entry.loaded
        loaded = await self.bench.load(variant.patches)
        self._checkpoint.add(Entry(key=key, loaded=loaded))
        return loaded

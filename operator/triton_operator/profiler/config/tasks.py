"""Resolves the config's defaults and per-model overrides, so that the rest of the profiler does not have to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.modelconfig import ConfigError, ModelConfig
from triton_operator.profiler.config import sweeps
from triton_operator.profiler.config.schema import AnalyzerConfig, ModelBlock, PerfFlags, ServerFlags
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.ranking import Constraint, Goal
from triton_operator.profiler.variants import Patches
from triton_operator.workloads import flags as server_flags

MAX_MEASUREMENTS = 10_000
_OWN_FLAGS = tuple(flag.partition("=")[0] for flag in server_flags.FOR_PROFILING)


class SearchMode(StrEnum):
    """Where the variants come from: the config's lists, the full grid, or the default search."""

    LISTED = "listed"
    BRUTE = "brute"
    GUIDED = "guided"


class SearchRange(NamedTuple):
    """The inclusive bounds within which a search may change one number."""

    low: int
    high: int

    def doublings(self, start: int = 0) -> list[int]:
        first = min(max(start, self.low), self.high)
        return sorted({min(first << step, self.high) for step in range(self.high.bit_length() + 1)})

    def steps(self, per_doubling: int = 2) -> list[int]:
        """Every number up to 8, and from there a few numbers for each doubling."""
        steps = {*range(1, 8), *(base << step for base in range(8, 16, 8 // per_doubling) for step in range(14))}
        return sorted({self.clip(step) for step in steps})

    def clip(self, number: int) -> int:
        return min(max(number, self.low), self.high)

    def __str__(self) -> str:
        return str(self.low) if self.low == self.high else f"{self.low} to {self.high}"


@dataclass(frozen=True)
class ProfileTask:
    """Everything that decides how one model is profiled."""

    model: str
    search: SearchMode
    swept: dict[str, list[Json]]  # by model: the overlays that model_config_parameters lists
    callees: list[str]  # models that its Python code calls, to be tuned with it
    on_cpu: list[str] | None  # None for every model
    goal: Goal
    flags: PerfFlags
    batch_sizes: list[int]  # items in a request
    by_rate: bool  # loads are requests a second, not requests in flight
    loads: list[float]  # empty if they are searched for, within `load_range`
    load_range: SearchRange
    instance_range: SearchRange
    batch_range: SearchRange
    server_flags: list[str]
    environment: dict[str, str]
    config: AnalyzerConfig = field(compare=False)  # for the keys that are the same for every model
    pinned: Patches = field(default_factory=dict)  # by model: its patch in the winner of a model profiled earlier

    def triton_flags(self, configs: Iterable[ModelConfig]) -> list[str]:
        """The config's flags for Triton, and those without which Triton would ignore a part of a model's config."""
        listed = (modelconfig.overlay(ModelConfig(), patch) for patches in self.swept.values() for patch in patches)
        given = set(map(server_flags.flag_name, self.server_flags))
        needed = modelconfig.server_flags([*configs, *listed])
        return [*self.server_flags, *(flag for flag in needed if server_flags.flag_name(flag) not in given)]

    @property
    def may_lower_max_batch_size(self) -> bool:
        """A lower one refuses larger requests, so it is searched only if the config gives a bound for it."""
        return any(
            f"run_config_search_{side}_model_batch_size" in self.config.model_fields_set for side in ("min", "max")
        )

    def allows(self, level: float, items: int, by_rate: bool) -> bool:
        within = level in self.loads if self.loads else self.load_range.low <= level <= self.load_range.high
        return within and items in self.batch_sizes and by_rate == self.by_rate

    def variants(self, models: list[str]) -> list[Patches]:
        swept = {
            model: patches for model, patches in self.swept.items() if model in models and model not in self.pinned
        }
        unique = {repr(each): dict(zip(swept, each, strict=True)) for each in sweeps.product(list(swept.values()))}
        return list(unique.values()) if swept else []


def task_for(name: str, config: AnalyzerConfig, ignored: dict[str, str], *, cpu: bool) -> ProfileTask:
    """Raises ConfigError if keys contradict each other. Keys that have no effect are added to `ignored`."""
    own = config.profile_models.get(name) or ModelBlock()
    flags = own.perf_analyzer_flags or config.perf_analyzer_flags or PerfFlags()
    if flags.shared_memory == "cuda":
        ignored["shared-memory"] = "CUDA shared memory is not used: tensors travel in the requests"
    blocks = {**config.ensemble_composing_models, **config.bls_composing_models, name: own}
    by_rate, loads = _loads(name, config, own, flags)
    on_cpu = [*config.cpu_only_composing_models, *(model for model, block in blocks.items() if block.cpu_only)]
    environment = _own_or_shared(own.triton_server_environment, config.triton_server_environment)
    task = ProfileTask(
        model=name,
        search=_search(config, own),
        swept={model: _swept(model, block, config) for model, block in blocks.items() if block.model_config_parameters},
        callees=[model for model in config.bls_composing_models if model != name],
        on_cpu=None if cpu or own.cpu_only else on_cpu,
        goal=_goal(config, own, ignored, cpu=cpu),
        flags=flags,
        batch_sizes=[flags.batch_size] if flags.batch_size else own.parameters.batch_sizes or config.batch_sizes or [1],
        by_rate=by_rate,
        loads=loads,
        load_range=_search_range(config, "request_rate" if by_rate else "concurrency"),
        instance_range=_search_range(config, "instance_count"),
        batch_range=_search_range(config, "model_batch_size"),
        server_flags=_server_flags(_own_or_shared(own.triton_server_flags, config.triton_server_flags), ignored),
        environment={key: str(value) for key, value in environment.items()},
        config=config,
    )
    if (len(task.variants(list(task.swept))) + 1) * len(task.batch_sizes) * len(loads) > MAX_MEASUREMENTS:
        message = f"{name}: its variants and loads make more than {MAX_MEASUREMENTS:,} measurements. List fewer."
        raise ConfigError(message, field=("profile_models", name))
    return task


def _own_or_shared(own: Json | None, shared: Json | None) -> Json:
    return (shared or {}) if own is None else own


def _search(config: AnalyzerConfig, own: ModelBlock) -> SearchMode:
    if own.model_config_parameters or config.run_config_search_disable:
        return SearchMode.LISTED
    return SearchMode.BRUTE if config.run_config_search_mode == "brute" else SearchMode.GUIDED


def _swept(model: str, block: ModelBlock, config: AnalyzerConfig) -> list[Json]:
    try:
        return sweeps.expand(block.model_config_parameters)
    except ConfigError as error:
        keys = ("profile_models", "bls_composing_models", "ensemble_composing_models")
        under = next(key for key in keys if model in getattr(config, key))
        at = (under, model, "model_config_parameters", *error.field)
        raise ConfigError(f"{model}: model_config_parameters: {error.message}", field=at) from None


def _loads(name: str, config: AnalyzerConfig, own: ModelBlock, flags: PerfFlags) -> tuple[bool, list[float]]:
    for concurrency, rates in (
        (flags.concurrency_range, flags.request_rate_range),
        (own.parameters.concurrency, own.parameters.request_rate),
        (config.concurrency, config.request_rate),
    ):
        if concurrency and rates:
            message = f"{name} has both a concurrency and a request rate. Keep one."
            raise ConfigError(message, field=("profile_models", name))
        if concurrency or rates:
            return bool(rates), [*concurrency, *rates]
    if config.run_config_search_disable and not config.request_rate_search_enable:
        return False, [1]
    return config.request_rate_search_enable, []


def _search_range(config: AnalyzerConfig, what: str) -> SearchRange:
    """If only one bound is given, and the default of the other contradicts it, the given one is used for both."""
    keys = f"run_config_search_min_{what}", f"run_config_search_max_{what}"
    low, high = (max(round(getattr(config, key)), 1) for key in keys)
    if low <= high:
        return SearchRange(low, high)
    if config.model_fields_set.issuperset(keys):
        raise ConfigError(f"{keys[0]} is {low}, above the maximum of {high}. Swap them.", field=keys[:1])
    return SearchRange(low, low) if keys[0] in config.model_fields_set else SearchRange(high, high)


def _goal(config: AnalyzerConfig, own: ModelBlock, ignored: dict[str, str], *, cpu: bool) -> Goal:
    weights = {tag: weight for tag, weight in (own.objectives or config.objectives or {}).items() if weight}
    bounds = _own_or_shared(own.constraints, config.constraints)
    given = [(tag, side, getattr(bound, side)) for tag, bound in bounds.items() for side in ("min", "max")]
    given += [(P99, "max", config.latency_budget), (THROUGHPUT, "min", config.min_throughput)]
    constraints = [Constraint(tag=tag, side=side, value=value) for tag, side, value in given if value is not None]
    absent = {tag for tag in (*weights, *bounds) if cpu and tag.startswith("gpu_")}
    ignored |= dict.fromkeys(sorted(absent), "no GPU is used")
    return Goal(
        weights={tag: weight for tag, weight in weights.items() if tag not in absent} or {THROUGHPUT: 1},
        constraints=[constraint for constraint in constraints if constraint.tag not in absent],
    )


def _server_flags(given: ServerFlags, ignored: dict[str, str]) -> list[str]:
    arguments = []
    for key, value in given.items():
        flag = f"--{key.replace('_', '-')}"
        if server_flags.why_reserved(flag) or flag in _OWN_FLAGS:
            ignored[key] = "the profiler decides where its server listens and what it loads"
        elif flag == "--disable-auto-complete-config":  # This flag takes no value.
            arguments += [flag] if value else []
        else:
            values = value if isinstance(value, list) else [str(value).lower() if isinstance(value, bool) else value]
            arguments += [f"{flag}={each}" for each in values]
    return arguments

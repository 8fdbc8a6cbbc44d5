"""Variants of a model's config: how they are built, named, described and moved to the CPU."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import Field

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json, Record, digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.modelconfig.proto import enum_name
from triton_operator.protocol.server_state import instances_of

Patches = dict[str, Json]  # by model: a variant of an ensemble changes its members


class VariantError(Exception):
    """An error that rules out one variant. The search goes on with the others."""


class LoadedVariant(Record):
    """What Triton reported about a variant after loading it."""

    identity: str  # Variants that result in the same config have the same identity.
    instances: int
    instance_group: str
    max_batch_size: int
    largest_batch: int
    delay: int  # microseconds
    versions: list[int] = Field(default_factory=list)

    @staticmethod
    def of(model: str, configs: Mapping[str, ModelConfig], versions: Mapping[str, list[int]]) -> "LoadedVariant":
        groups = [group for config in configs.values() for group in config.instance_group]
        batchers = [config.dynamic_batching for config in configs.values()]
        contents = {name: [_comparable_text(config), versions.get(name)] for name, config in configs.items()}
        return LoadedVariant(
            identity=digest(contents, 16),
            instances=sum(map(instances_of, configs.values())),
            instance_group=" + ".join(f"{g.count}:{enum_name(g, 'kind').removeprefix('KIND_')}" for g in groups),
            max_batch_size=configs[model].max_batch_size,
            largest_batch=sum(max(batcher.preferred_batch_size, default=1) for batcher in batchers),
            delay=sum(batcher.max_queue_delay_microseconds for batcher in batchers),
            versions=versions[model],
        )


@dataclass(eq=False)
class Variant:
    """A named set of overlays on the configs of a model and its members."""

    name: str
    patches: Patches
    loaded: LoadedVariant | None = None
    failure: str = ""

    @property
    def cost(self) -> tuple[int, ...]:
        """Breaks a tie in favour of fewer instances, then of an unchanged config, then of less queueing."""
        loaded = self.loaded
        return (loaded.instances, bool(self.patches), loaded.delay, loaded.largest_batch) if loaded else ()


def variant_name(model: str, number: int | None) -> str:
    return f"{model}_config_{'default' if number is None else number}"


def _comparable_text(config: ModelConfig) -> str:
    rest = deepcopy(config)
    rest.ClearField("version_policy")
    rest.parameters.pop(names.MARKER, None)
    for group in rest.instance_group:
        group.ClearField("name")
    return modelconfig.to_text(rest)


def patches_on_cpu(patches: Patches, models: list[str] | None) -> Patches:
    """Moves the instance groups of these models to the CPU. None stands for every model."""

    def moved(group: Json) -> Json:
        if group.get("kind") in ("KIND_CPU", "KIND_MODEL"):
            return group
        return {key: value for key, value in group.items() if key != "gpus"} | {"kind": "KIND_CPU"}

    return {
        model: patch | {"instance_group": list(map(moved, patch["instance_group"] or [{}]))}
        if "instance_group" in patch and (models is None or model in models)
        else patch
        for model, patch in patches.items()
    }


def config_on_cpu(config: ModelConfig) -> ModelConfig:
    if config.HasField("ensemble_scheduling"):
        return config
    groups = {"instance_group": modelconfig.to_dict(config).get("instance_group", [])}
    return modelconfig.overlay(config, patches_on_cpu({"": groups}, None)[""])


def describe(model: str, patches: Patches) -> str:
    parts = []
    for name, patch in patches.items():
        settings = ", ".join(_settings(patch, ""))
        parts.append(settings if [*patches] == [model] else f"{name}: {settings}")
    return "; ".join(parts) or "unchanged"


_PHRASES = {
    "dynamic_batching": "dynamic batching",
    "dynamic_batching.preferred_batch_size": "batches of {}",
    "dynamic_batching.max_queue_delay_microseconds": "queue delay {} us",
    "version_policy.specific.versions": "version {}",
}


def _settings(value: Any, path: str) -> Iterator[str]:
    if path == "instance_group" and all(group.keys() <= {"count", "kind", "name", "gpus"} for group in value):
        yield " + ".join(f"{g.get('count', 1)} x {g.get('kind', 'AUTO').removeprefix('KIND_')}" for g in value)
    elif isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _settings(inner, f"{path}.{key}".lstrip("."))
    elif path in _PHRASES:
        if value or path == "dynamic_batching":
            yield _PHRASES[path].format(" or ".join(map(str, value)) if isinstance(value, list) else value)
    elif path:
        yield f"{path} {value}"


class ModelSettings(NamedTuple):
    """The three settings of a model's config that a search changes."""

    instances: int
    batch: int = 1
    delay: int = 0  # microseconds


def round_delay(microseconds: float) -> int:
    """Rounds up to 100, 150, 200, 300, 500, 700, 1000 and so on, but to no more than 100 ms."""
    delays = (digits * 10**power for power in (1, 2, 3) for digits in (10, 15, 20, 30, 50, 70))
    return next((delay for delay in delays if delay >= microseconds), 10**5)


@dataclass(frozen=True)
class SearchSpace:
    """The ModelSettings that one model's config allows, and the overlay that applies them."""

    base: ModelConfig
    completed: ModelConfig  # the base, after Triton's auto-completion
    min_max_batch_size: int  # A lower max_batch_size would break its warm-up, or an ensemble that calls it.

    @property
    def can_batch(self) -> bool:
        return self.completed.max_batch_size > 0 and not self.completed.HasField("sequence_batching")

    @property
    def current(self) -> ModelSettings:
        config, batcher = self.completed, self.completed.dynamic_batching
        batching = self.can_batch and config.HasField("dynamic_batching")
        batch = max(batcher.preferred_batch_size, default=config.max_batch_size) if batching else 1
        return ModelSettings(config.instance_group[0].count, batch, batcher.max_queue_delay_microseconds)

    def instance_group(self, count: int) -> list[Json]:
        """Sets the count of the first instance group, and leaves the other groups as they are."""
        groups = modelconfig.to_dict(self.base).get("instance_group")
        first, *rest = groups or [{"kind": enum_name(self.completed.instance_group[0], "kind")}]
        return [first | {"count": count}, *rest]

    def patch(self, settings: ModelSettings, keep_max: int) -> Json:
        """A smaller batch becomes a preferred size, with max_batch_size up to `keep_max`, so no client is refused."""
        patch: Json = {"instance_group": self.instance_group(settings.instances)}
        if not self.can_batch:
            return patch
        max_batch_size = max(settings.batch, self.min_max_batch_size, min(self.completed.max_batch_size, keep_max))
        if max_batch_size != self.base.max_batch_size:
            patch["max_batch_size"] = max_batch_size
        if settings.batch == 1 and not self.completed.HasField("dynamic_batching"):
            return patch
        old = self.base.dynamic_batching
        batcher: Json = {}
        if settings.batch < max_batch_size or old.preferred_batch_size:
            batcher["preferred_batch_size"] = [settings.batch]
        if settings.delay or old.max_queue_delay_microseconds:
            batcher["max_queue_delay_microseconds"] = settings.delay
        return patch | {"dynamic_batching": batcher}

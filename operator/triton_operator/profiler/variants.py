"""A variant is a set of overlays: on the model's own config, or on those of its members."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json, Record, digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.modelconfig.proto import enum_name
from triton_operator.protocol.server_state import instances_of
from triton_operator.revisions.pinning import copy_of

Patches = dict[str, Json]  # by model: a variant of an ensemble changes its members


class VariantError(Exception):
    """This variant cannot be used. Others may be."""


class LoadedVariant(Record):
    """What a server said of a variant that it had loaded."""

    identity: str  # equal for variants that are written differently, and come to the same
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
        return LoadedVariant(
            identity=digest(
                {name: [_comparable_text(config), versions.get(name)] for name, config in configs.items()}, 16
            ),
            instances=sum(map(instances_of, configs.values())),
            instance_group=" + ".join(f"{g.count}:{enum_name(g, 'kind').removeprefix('KIND_')}" for g in groups),
            max_batch_size=configs[model].max_batch_size,
            largest_batch=sum(max(batcher.preferred_batch_size, default=1) for batcher in batchers),
            delay=sum(batcher.max_queue_delay_microseconds for batcher in batchers),
            versions=versions[model],
        )


@dataclass(eq=False)
class Variant:
    name: str
    patches: Patches
    loaded: LoadedVariant | None = None
    failure: str = ""

    @property
    def cost(self) -> tuple[int, ...]:
        """Of two that tie, the lesser is better: fewer instances, then no change, then less waiting."""
        loaded = self.loaded
        return (loaded.instances, bool(self.patches), loaded.delay, loaded.largest_batch) if loaded else ()


def variant_name(model: str, number: int | None) -> str:
    return f"{model}_config_{'default' if number is None else number}"


def _comparable_text(config: ModelConfig) -> str:
    rest = copy_of(config)
    rest.ClearField("version_policy")
    rest.parameters.pop(names.MARKER, None)
    for group in rest.instance_group:
        group.ClearField("name")
    return modelconfig.to_text(rest)


def patches_on_cpu(patches: Patches, models: list[str] | None) -> Patches:
    """With the instance groups of these models, or with None of all, moved to the CPU."""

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

"""The settings that a search turns, and the overlay that gives them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.modelconfig import ModelConfig
from triton_operator.modelconfig.proto import enum_name


class ModelSettings(NamedTuple):
    instances: int
    batch: int = 1
    delay: int = 0  # microseconds


def round_delay(microseconds: float) -> int:
    """The nearest of 100, 200, 500, 1000 and so on, up to 100 ms."""
    delays = [digit * 10**power for power in (2, 3, 4) for digit in (1, 2, 5)] + [10**5]
    return min(delays, key=lambda delay: abs(math.log(delay / max(microseconds, 1))))


@dataclass(frozen=True)
class SearchSpace:
    base: ModelConfig
    completed: ModelConfig
    min_max_batch_size: int  # below this max_batch_size, its warm-up or an ensemble would break

    @staticmethod
    def of(model: str, bases: Mapping[str, ModelConfig], completed: Mapping[str, ModelConfig]) -> "SearchSpace":
        steps = ((config, step) for config in completed.values() for step in config.ensemble_scheduling.step)
        needs = [config.max_batch_size for config, step in steps if step.model_name == model]
        needs += [sample.batch_size for sample in bases[model].model_warmup]
        return SearchSpace(bases[model], completed[model], max(needs, default=1))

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
        """The count is that of the first group. Any others stay as they are."""
        groups = modelconfig.to_dict(self.base).get("instance_group")
        first, *rest = groups or [{"kind": enum_name(self.completed.instance_group[0], "kind")}]
        return [first | {"count": count}, *rest]

    def patch(self, settings: ModelSettings, keep_max: int) -> Json:
        """A smaller batch is a preferred size under a max_batch_size of `keep_max`, so that no client is refused."""
        patch: Json = {"instance_group": self.instance_group(settings.instances)}
        if not self.can_batch:
            return patch
        most = max(settings.batch, self.min_max_batch_size, min(self.completed.max_batch_size, keep_max))
        if most != self.base.max_batch_size:
            patch["max_batch_size"] = most
        if settings.batch == 1 and not self.completed.HasField("dynamic_batching"):
            return patch
        old = self.base.dynamic_batching
        batcher: Json = {}
        if settings.batch < most or old.preferred_batch_size:
            batcher["preferred_batch_size"] = [settings.batch]
        if settings.delay or old.max_queue_delay_microseconds:
            batcher["max_queue_delay_microseconds"] = settings.delay
        return patch | {"dynamic_batching": batcher}

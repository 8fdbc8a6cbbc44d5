"""What a manifest needs, so that it gives the config that won. Its own settings may never have been measured."""

from typing import NamedTuple

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.documents.yaml_editor import merged
from triton_operator.modelconfig import ModelConfig

_NOT_TUNED = ("name", "version_policy")
_NO_BATCHER = {"preferred_batch_size": [], "max_queue_delay_microseconds": 0}


class Amendment(NamedTuple):
    overlay: Json
    unmeasured: list[str]  # fields in which the manifest still differs from the winner


def amendment(model: Json, base: ModelConfig, winner: ModelConfig, overlay: Json) -> Amendment:
    """`model` is the manifest's entry, and `base` is taken for its source's config. Raises ConfigError."""
    if isinstance(text := model.get("configPbtxt"), str):
        base = modelconfig.parse(text)

    def given(overlay: Json) -> Json:
        config = modelconfig.overlay(base, merged(model.get("config") or {}, overlay), model.get("configUnset") or ())
        return modelconfig.to_dict(config)

    wanted, present = modelconfig.to_dict(winner), given(overlay)
    for field in ("instance_group", "max_batch_size"):
        if field in wanted and wanted[field] != present.get(field):
            overlay = overlay | {field: wanted[field]}
    if (batcher := present.get("dynamic_batching")) != wanted.get("dynamic_batching"):
        # An overlay cannot take the batcher out, but batches of one come to the same.
        wanted["dynamic_batching"] = ours = wanted.get("dynamic_batching", {"preferred_batch_size": [1]})
        resets = {key: value for key, value in _NO_BATCHER.items() if key in (batcher or {})}
        overlay = merged(overlay, {"dynamic_batching": resets | ours})
    present = given(overlay)
    fields = sorted({*wanted, *present}.difference(_NOT_TUNED))
    return Amendment(overlay, [field for field in fields if wanted.get(field) != present.get(field)])

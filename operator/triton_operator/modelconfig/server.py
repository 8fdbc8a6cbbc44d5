"""What a config asks of the server that loads it: flags, and a recent enough release."""

import re
from collections.abc import Iterable

from triton_operator.modelconfig import proto
from triton_operator.modelconfig.proto import ModelConfig

RESPONSE_CACHE_BYTES = 64 << 20

# The first release, and its container tag, whose tritonclient has each field. Fields up to 2.39 are left out.
_INTRODUCED = {
    "ModelSequenceBatching.iterative_sequence": ((2, 40), "23.11"),
    "ModelSequenceBatching.State.use_same_buffer_for_input_output": ((2, 40), "23.11"),
    "ModelSequenceBatching.State.use_growable_memory": ((2, 40), "23.11"),
    "ModelConfig.runtime": ((2, 42), "24.01"),
    "ModelInput.is_non_linear_format_io": ((2, 49), "24.08"),
    "ModelOutput.is_non_linear_format_io": ((2, 49), "24.08"),
    "ModelConfig.model_metrics": ((2, 52), "24.11"),
    "ModelEnsembling.max_inflight_requests": ((2, 63), "25.11"),
}


def server_flags(configs: Iterable[ModelConfig]) -> list[str]:
    """Without these flags, Triton loads the models and silently ignores the features."""
    configs = list(configs)
    flags = []
    if any(config.response_cache.enable for config in configs):
        flags.append(f"--cache-config=local,size={RESPONSE_CACHE_BYTES}")
    if any(group.HasField("rate_limiter") for config in configs for group in config.instance_group):
        flags.append("--rate-limit=execution_count")
    return flags


def too_new(config: ModelConfig, triton_version: str) -> list[str]:
    """Name the fields that this server would not know; it says only that it failed to poll."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})", triton_version)
    if not match:
        return []
    running = int(match[1]), int(match[2])
    messages = []
    for path, field, _ in proto.walk(config):
        version, tag = _INTRODUCED.get(field.full_name.removeprefix("inference."), ((0, 0), ""))
        if running < version:
            messages.append(
                f"{proto.dotted(path)} needs Triton {version[0]}.{version[1]}, but the server runs "
                f"{triton_version}. Use an image of release {tag} or later, or remove the field."
            )
    return messages

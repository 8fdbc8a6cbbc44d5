"""What a config means for the server that loads it: the versions it loads, its flags, and its minimum release."""

import re
from collections.abc import Iterable, Sequence

from triton_operator.modelconfig import proto
from triton_operator.modelconfig.proto import ModelConfig

RESPONSE_CACHE_BYTES = 64 << 20
_VERSION_FOLDER = re.compile(r"(0|[1-9][0-9]{0,17})/")

# The first release, and its container tag, whose tritonclient has each field. Fields up to 2.39 are left out.
_FIRST_RELEASE = {
    "ModelSequenceBatching.iterative_sequence": ((2, 40), "23.11"),
    "ModelSequenceBatching.State.use_same_buffer_for_input_output": ((2, 40), "23.11"),
    "ModelSequenceBatching.State.use_growable_memory": ((2, 40), "23.11"),
    "ModelConfig.runtime": ((2, 42), "24.01"),
    "ModelInput.is_non_linear_format_io": ((2, 49), "24.08"),
    "ModelOutput.is_non_linear_format_io": ((2, 49), "24.08"),
    "ModelConfig.model_metrics": ((2, 52), "24.11"),
    "ModelEnsembling.max_inflight_requests": ((2, 63), "25.11"),
}


def versions_in(files: Iterable[str] | None) -> list[int]:
    """Return a model's versions: its top-level folders whose names are numbers without a leading zero."""
    return sorted({int(match[1]) for path in files or () if (match := _VERSION_FOLDER.match(path))})


def select_versions(config: ModelConfig, available: Sequence[int]) -> list[int]:
    """Return the versions that Triton would load. Like Triton, this skips a listed version that is missing."""
    policy = config.version_policy
    present = sorted(set(available))
    match policy.WhichOneof("policy_choice"):
        case "specific":
            return [version for version in present if version in policy.specific.versions]
        case "latest":
            return present[max(0, len(present) - policy.latest.num_versions) :]
        case _:  # Triton treats an empty policy as `all`
            return present if config.HasField("version_policy") else present[-1:]


def server_flags(configs: Iterable[ModelConfig]) -> list[str]:
    """Return the flags that the configs need. Without them, Triton loads the models and ignores the features."""
    configs = list(configs)
    flags = []
    if any(config.response_cache.enable for config in configs):
        flags.append(f"--cache-config=local,size={RESPONSE_CACHE_BYTES}")
    if any(group.HasField("rate_limiter") for config in configs for group in config.instance_group):
        flags.append("--rate-limit=execution_count")
    return flags


def release_of(triton_version: str) -> tuple[int, int] | None:
    match = re.match(r"(\d{1,4})\.(\d{1,4})", triton_version)
    return (int(match[1]), int(match[2])) if match else None


def too_new(config: ModelConfig, triton_version: str) -> list[str]:
    """Describe each field that is newer than the server. Triton itself only reports that it failed to poll."""
    if (running := release_of(triton_version)) is None:
        return []
    messages = []
    for path, field, _ in proto.walk(config):
        version, tag = _FIRST_RELEASE.get(field.full_name.removeprefix("inference."), ((0, 0), ""))
        if running < version:
            messages.append(
                f"{proto.dotted(path)} needs Triton {version[0]}.{version[1]}, but the server runs "
                f"{triton_version}. Use an image of release {tag} or later, or remove the field."
            )
    return messages

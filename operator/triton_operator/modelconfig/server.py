"""What a config asks of the server that loads it: flags, and a recent enough release."""

import re
from collections.abc import Iterable, Iterator

from triton_operator.modelconfig import proto
from triton_operator.modelconfig.proto import FieldPath, Message, ModelConfig

RESPONSE_CACHE_BYTES = 64 << 20

# The last server version known to lack each field, with its container tag. Older fields are not listed.
_ABSENT_UP_TO = {
    "ModelConfig.model_metrics": ((2, 51), "24.10"),
    "ModelEnsembling.max_inflight_requests": ((2, 51), "24.10"),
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
    for name, path in _fields(config, ()):
        version, tag = _ABSENT_UP_TO.get(name, ((0, 0), ""))
        if tag and running <= version:
            messages.append(
                f"{proto.dotted(path)} is unknown to Triton {triton_version}, which the server runs. "
                f"Use an image newer than {tag}, or remove the field."
            )
    return list(dict.fromkeys(messages))


def _fields(message: Message, path: FieldPath) -> Iterator[tuple[str, FieldPath]]:
    for field, value in message.ListFields():
        at = (*path, field.name)
        yield field.full_name.removeprefix("inference."), at
        if field.message_type and not proto.is_map(field):
            for item in value if field.is_repeated else [value]:
                yield from _fields(item, at)

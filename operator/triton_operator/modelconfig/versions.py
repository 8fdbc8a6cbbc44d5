"""Which version folders Triton sees, and which of them a policy selects."""

import re
from collections.abc import Iterable, Sequence

from triton_operator.modelconfig.proto import ModelConfig

_VERSION = re.compile(r"(0|[1-9][0-9]{0,17})/")


def versions_in(files: Iterable[str] | None) -> list[int]:
    """Folders at the top of a model whose names are numbers without a leading zero."""
    return sorted({int(match[1]) for path in files or () if (match := _VERSION.match(path))})


def select_versions(config: ModelConfig, available: Sequence[int]) -> list[int]:
    """The versions that Triton would load. Like Triton, this passes over a listed one that is missing."""
    policy = config.version_policy
    present = sorted(set(available))
    match policy.WhichOneof("policy_choice"):
        case "specific":
            return [version for version in present if version in policy.specific.versions]
        case "latest":
            return present[max(0, len(present) - policy.latest.num_versions) :]
        case _:  # Triton takes an empty policy for `all`
            return present if config.HasField("version_policy") else present[-1:]

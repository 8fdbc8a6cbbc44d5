"""What a new pod gets from the operator's installation and from its namespace, and not from a spec."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from triton_operator.api.base import Json

AGENT_RESOURCES = {"requests": {"cpu": "10m", "memory": "96Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
PROFILER_RESOURCES = {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "2", "memory": "2Gi"}}
SHADOW_RESOURCES = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "2", "memory": "2Gi"}}


@dataclass(frozen=True)
class PodDefaults:
    """None of this is part of a revision's id, so a change to it replaces no pod."""

    agent_image: str  # the operator's own, which also runs the profiler and the shadow proxy
    pull_policy: str = "IfNotPresent"
    agent_resources: Json = field(default_factory=AGENT_RESOURCES.copy)
    profiler_resources: Json = field(default_factory=PROFILER_RESOURCES.copy)
    shadow_resources: Json = field(default_factory=SHADOW_RESOURCES.copy)
    openshift: bool = False  # It gives each pod a uid from its namespace's range, and refuses any other.
    limit_ranges: Sequence[Json] = ()

"""What a server says that it serves, and whether that is what a layout asks for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from operator import attrgetter
from typing import Any

from triton_operator.protocol.manifest import ModelFolder


@dataclass(frozen=True)
class Usage:
    """A model version's cumulative request counts and times in seconds, with the settings needed to interpret them."""

    requests: float = 0
    queued: float = 0
    computed: float = 0  # each request counts the time of its whole batch
    executions: float = 0
    busy: float = 0  # each execution counts once
    instances: int = 1  # on all GPUs together
    delay: float = 0  # for which the batcher holds a request back on purpose

    def since(self, earlier: "Usage") -> "Usage":
        """The rise of each counter, or zeros if the counters were reset meanwhile."""
        rises = [new - old for new, old in zip(_counters(self), _counters(earlier), strict=True)]
        return self._with_counters(rises if min(rises) >= 0 else [0] * len(rises))

    @staticmethod
    def total(versions: Iterable["Usage"]) -> "Usage":
        usages = list(versions)
        sums = map(sum, zip(*map(_counters, usages), strict=True))
        return max(usages, key=attrgetter("instances"))._with_counters(sums)

    def _with_counters(self, counters: Iterable[float]) -> "Usage":
        requests, queued, computed, executions, busy = counters
        return Usage(requests, queued, computed, executions, busy, self.instances, self.delay)


_counters = attrgetter("requests", "queued", "computed", "executions", "busy")


@dataclass(frozen=True)
class ServedVersion:
    """One ready version, from ModelConfig and ModelStatistics."""

    marker: str
    instances: tuple[int, ...] = ()
    cpu_groups: int = 0  # how many of its instance groups are KIND_CPU
    decoupled: bool = False
    ignores_cancellation: bool = False  # it has a dynamic batcher that does not keep its queue
    pins: Mapping[str, list[int]] = field(default_factory=dict)
    successes: int = 0
    failures: int = 0
    nanoseconds: int = 0
    usage: Usage = Usage()


Versions = Mapping[int, ServedVersion]


@dataclass(frozen=True)
class ServerState:
    """The models and versions that one Triton server reports as ready."""

    triton_version: str
    models: Mapping[str, Versions]
    unloading: frozenset[tuple[str, str]] = frozenset()  # models and versions that still have requests to finish
    waiting: Mapping[str, int] = field(default_factory=dict)  # requests, by model; read only for the autoscaler


def difference(folder: ModelFolder, versions: Versions) -> str | None:
    """How a served model differs from its folder. A load can answer OK and still leave it different."""
    if sorted(versions) != folder.versions:
        return f"versions {sorted(versions)} are ready, not {folder.versions}"
    for number, version in versions.items():
        if version.marker != folder.marker:
            return f"version {number} still has its earlier files or config"
        if folder.instances and not _counts_match(folder.instances, version.instances):
            return f"version {number} has {list(version.instances)} instances, not {folder.instances}"
    return None


def _counts_match(wanted: list[int], served: tuple[int, ...]) -> bool:
    return len(wanted) == len(served) and all(count in (0, n) for count, n in zip(wanted, served, strict=True))


def counts_of(config: Any) -> list[int]:
    """Each instance group's count. 0 leaves it to Triton."""
    return [max(group.count, 0) for group in config.instance_group]


def cpu_groups_of(config: Any) -> int:
    return sum(group.kind == group.KIND_CPU for group in config.instance_group)


def fell_back_to_cpu(versions: Versions, allowed_groups: int | None) -> bool:
    """Whether a served model has more groups on the CPU than it may have. None allows any number."""
    return allowed_groups is not None and any(version.cpu_groups > allowed_groups for version in versions.values())


def removes_instances(before: Sequence[int], after: Sequence[int]) -> bool:
    """A count that is left to Triton is taken for 1, as it is for every backend that streams."""
    pairs = zip_longest(
        [max(count, 1) for count in before or [0]], [max(count, 1) for count in after or [0]], fillvalue=0
    )
    return any(new < old for old, new in pairs)


def instances_of(config: Any) -> int:
    """Of a config that Triton has completed. A group's count is for each of its GPUs."""
    return sum(group.count * max(len(group.gpus), 1) for group in config.instance_group)


def keeps_its_queue(config: Any) -> bool:
    """Whether requests can be cancelled in the model's dynamic batcher, even under the rate limiter."""
    policy = config.dynamic_batching.default_queue_policy
    limits = policy.allow_timeout_override, policy.default_timeout_microseconds, policy.max_queue_size
    return any(limits) or config.dynamic_batching.priority_levels > 0


def pins_of(config: Any) -> dict[str, list[int]]:
    """The members' versions that an ensemble's steps name."""
    pins: dict[str, list[int]] = {}
    for step in config.ensemble_scheduling.step:
        if step.model_version >= 0:
            pins.setdefault(step.model_name, []).append(step.model_version)
    return pins

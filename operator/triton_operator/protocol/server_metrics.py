"""What Triton's metrics endpoint says about its queues. Statistics count a request only when it ends."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

_PENDING = "nv_inference_pending_request_count"
_EXECUTIONS = "nv_inference_exec_count"
_FAILURES = "nv_inference_request_failure"
_QUEUED = "nv_inference_queue_duration_us"


class QueueCounters(NamedTuple):
    """The counters of one version of a model. A request that an instance is executing appears in neither."""

    waiting: int
    finished: int  # It rises with each execution, but not for a cache hit or a request that expired in the queue.
    queued: float = 0  # the seconds that all finished requests have waited


def queues_in(metrics: str) -> dict[tuple[str, str], QueueCounters]:
    """The counters by model and version."""
    wanted = _PENDING, _EXECUTIONS, _FAILURES, _QUEUED
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith(wanted))
    waiting: Counter[tuple[str, str]] = Counter()
    finished: Counter[tuple[str, str]] = Counter()
    queued: Counter[tuple[str, str]] = Counter()
    for sample in (sample for family in text_string_to_metric_families(lines) for sample in family.samples):
        key = sample.labels.get("model", ""), sample.labels.get("version", "")
        if sample.name == _PENDING:
            waiting[key] += int(sample.value)
        elif sample.name == _QUEUED:
            queued[key] += int(sample.value)
        elif sample.name == _EXECUTIONS or sample.labels.get("reason") == "BACKEND":
            finished[key] += int(sample.value)
    return {key: QueueCounters(count, finished[key], queued[key] / 1e6) for key, count in waiting.items()}


def waiting_by_model(queues: Mapping[tuple[str, str], QueueCounters]) -> dict[str, int]:
    waiting: Counter[str] = Counter()
    for (model, _), counters in queues.items():
        waiting[model] += counters.waiting
    return dict(waiting)

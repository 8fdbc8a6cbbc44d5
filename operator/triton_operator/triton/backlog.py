"""How many requests wait. Statistics count a request when it ends, so only the metrics endpoint shows a stuck queue."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

METRIC = "nv_inference_pending_request_count"


def waiting_requests(metrics: str) -> dict[str, int]:
    """Counts by model, from the text of Triton's metrics. Raises ValueError if that cannot be parsed."""
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith(METRIC))
    waiting: Counter[str] = Counter()
    for family in text_string_to_metric_families(lines):
        for sample in family.samples:
            waiting[sample.labels.get("model", "")] += int(sample.value)
    return dict(waiting)

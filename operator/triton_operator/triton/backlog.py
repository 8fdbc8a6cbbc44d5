"""How many requests wait. Statistics count a request when it ends, so only the metrics page shows a stuck queue."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

METRIC = "nv_inference_pending_request_count"


def waiting_in(page: str) -> dict[str, int]:
    """By model. Raises ValueError."""
    lines = "\n".join(line for line in page.splitlines() if line.startswith(METRIC))
    waiting: Counter[str] = Counter()
    for family in text_string_to_metric_families(lines):
        for sample in family.samples:
            waiting[sample.labels.get("model", "")] += int(sample.value)
    return dict(waiting)

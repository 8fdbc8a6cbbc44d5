"""The columns of the CSV files, by the names that `inference_output_fields` gives them."""

import difflib
from collections.abc import Iterable

from triton_operator.profiler.metrics import METRICS, OLD_TAGS, P99, THROUGHPUT

PARAMETER = "backend_parameter/"

HEADERS = {
    "model_name": "Model",
    "gpu_uuid": "GPU UUID",
    "batch_size": "Batch",
    "concurrency": "Concurrency",
    "request_rate": "Request Rate",
    "model_config_path": "Model Config Path",
    "instance_group": "Instance Group",
    "max_batch_size": "Max Batch Size",
    "satisfies_constraints": "Satisfies Constraints",
    **{tag: metric.header for tag, metric in METRICS.items()},
    **{old: METRICS[tag].header for old, tag in OLD_TAGS.items()},
}

_ABOUT = ["batch_size", "concurrency", "model_config_path", "instance_group"]
INFERENCE = ["model_name", *_ABOUT, "max_batch_size", "satisfies_constraints", THROUGHPUT, P99]
GPU = [
    "model_name",
    "gpu_uuid",
    *_ABOUT,
    "satisfies_constraints",
    "gpu_used_memory",
    "gpu_utilization",
    "gpu_power_usage",
]


def header(field: str) -> str | None:
    return field.removeprefix(PARAMETER) if field.startswith(PARAMETER) else HEADERS.get(field)


def unknown(fields: Iterable[str]) -> dict[str, str]:
    def why(field: str) -> str:
        close = difflib.get_close_matches(field[:100], HEADERS, n=1, cutoff=0.8)
        return f"there is no such column; did you mean {close[0]}?" if close else "there is no such column"

    return {field: why(field) for field in fields if header(field) is None}

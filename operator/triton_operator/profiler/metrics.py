"""The metrics and CSV columns, under the tags and headers that Model Analyzer gives them."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Values = Mapping[str, float]


@dataclass(frozen=True)
class Metric:
    """How a metric is shown in reports, and which direction is better."""

    name: str
    unit: str
    more_is_better: bool = False

    @property
    def header(self) -> str:
        return f"{self.name} ({self.unit})"


THROUGHPUT = "perf_throughput"
MEAN = "perf_latency_avg"
MEDIAN = "perf_latency_p50"
P90 = "perf_latency_p90"
P95 = "perf_latency_p95"
P99 = "perf_latency_p99"
QUEUE = "perf_server_queue"
ERRORS = "perf_error_rate"
SHORTFALL = "perf_rate_shortfall"
BATCH = "perf_server_batch_size"

PERCENTILES = {MEDIAN: 50, P90: 90, P95: 95, P99: 99}
LATENCIES = (MEAN, *PERCENTILES)

METRICS = {
    THROUGHPUT: Metric("Throughput", "infer/sec", more_is_better=True),
    MEAN: Metric("Avg Latency", "ms"),
    **{tag: Metric(f"p{percent} Latency", "ms") for tag, percent in PERCENTILES.items()},
    ERRORS: Metric("Errors", "%"),
    SHORTFALL: Metric("Request Rate Shortfall", "%"),
    "perf_client_response_wait": Metric("Response Wait Time", "ms"),
    "perf_client_send_recv": Metric("Client Send/Recv", "ms"),
    QUEUE: Metric("Server Queue time", "ms"),
    "perf_server_compute_input": Metric("Server Compute Input time", "ms"),
    "perf_server_compute_infer": Metric("Server Compute Infer time", "ms"),
    "perf_server_compute_output": Metric("Server Compute Output time", "ms"),
    BATCH: Metric("Avg Executed Batch", "items", more_is_better=True),
    "gpu_used_memory": Metric("GPU Memory Usage", "MB"),
    "gpu_free_memory": Metric("GPU Memory Available", "MB", more_is_better=True),
    "gpu_total_memory": Metric("GPU Memory Total", "MB", more_is_better=True),
    "gpu_utilization": Metric("GPU Utilization", "%", more_is_better=True),
    "gpu_power_usage": Metric("GPU Power Usage", "W"),
    "cpu_used_ram": Metric("RAM Usage", "MB"),
    "cpu_available_ram": Metric("RAM Available", "MB", more_is_better=True),
}
OLD_TAGS = {"perf_latency": P99}
TOKEN_TAGS = ("output_token_throughput", "time_to_first_token_", "inter_token_latency_")


PARAMETER_COLUMN = "backend_parameter/"

_HEADERS = {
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

_VARIANT_COLUMNS = ["batch_size", "concurrency", "model_config_path", "instance_group"]
INFERENCE_COLUMNS = ["model_name", *_VARIANT_COLUMNS, "max_batch_size", "satisfies_constraints", THROUGHPUT, P99]
_GPU_METRICS = ["gpu_used_memory", "gpu_utilization", "gpu_power_usage"]
GPU_COLUMNS = ["model_name", "gpu_uuid", *_VARIANT_COLUMNS, "satisfies_constraints", *_GPU_METRICS]


def column_header(field: str) -> str | None:
    return field.removeprefix(PARAMETER_COLUMN) if field.startswith(PARAMETER_COLUMN) else _HEADERS.get(field)


def unknown_columns(fields: Iterable[str]) -> dict[str, str]:
    def why(field: str) -> str:
        close = difflib.get_close_matches(field[:100], _HEADERS, n=1, cutoff=0.8)
        return f"there is no such column; did you mean {close[0]}?" if close else "there is no such column"

    return {field: why(field) for field in fields if column_header(field) is None}

"""The file's keys as types, in every form that Model Analyzer takes."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from triton_operator.profiler.config import ignored
from triton_operator.profiler.config.base import Block, Count, Counts, Names, Rate, Rates, comma_list, unknown_key
from triton_operator.profiler.config.flags import Flags
from triton_operator.profiler.metrics import LATENCIES, METRICS, OLD_TAGS, THROUGHPUT, TOKEN_TAGS

_POSITIVE = r"latency_budget|run_config_search_m(in|ax)_(concurrency|request_rate|instance_count|model_batch_size)"


def _by_metric(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    for tag in given:
        if tag.startswith(TOKEN_TAGS):
            raise ValueError(f"{tag} cannot be measured, since tokens are not counted. Use a metric of whole requests")
        if tag not in METRICS and tag not in OLD_TAGS:
            raise unknown_key(tag, METRICS, "metric")
    return {OLD_TAGS.get(tag, tag): value for tag, value in given.items()}


def _weights(given: Any) -> Any:
    return _by_metric(given if isinstance(given, dict) else dict.fromkeys(map(str, comma_list(given)), 1))


def by_name(given: Any) -> dict[str, Any]:
    """Names with commas, a list of names, a map, or a list of both."""
    models: dict[str, Any] = {}
    for item in comma_list(given):
        for name, block in (item if isinstance(item, dict) else {str(item): None}).items():
            if name in models:
                raise ValueError(f"{name} is named twice. Keep one")
            if not name.strip(".") or "/" in name or not name.isprintable():
                raise ValueError(f"{name!a} is not a model's name. Name its folder in the repository")
            models[name] = block
    return models


def _file_name(name: str) -> str:
    if not re.fullmatch(r"[^/\\\0]+", name) or not name.strip(".") or name == "best.json":
        raise ValueError("give a file's name of its own, without a folder; export_path says where it goes")
    return name


class Bound(Block):
    min: float | None = Field(None, ge=0)
    max: float | None = Field(None, ge=0)


def _right_way_round(bounds: dict[str, Bound]) -> dict[str, Bound]:
    for tag, bound in bounds.items():
        if (tag == THROUGHPUT and bound.max is not None) or (tag in LATENCIES and bound.min is not None):
            raise ValueError(f"this would rule out the best {tag}. Swap min and max")
    return bounds


Objectives = Annotated[dict[str, Annotated[float, Field(ge=0)]], BeforeValidator(_weights)]
Constraints = Annotated[dict[str, Bound], BeforeValidator(_by_metric), AfterValidator(_right_way_round)]
ServerFlags = dict[Annotated[str, Field(pattern=r"^[a-z][-_a-z0-9]*$")], bool | int | str | list[str]]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], bool | str]
FileName = Annotated[str, AfterValidator(_file_name)]


class Loads(Block):
    batch_sizes: Counts = Field(default_factory=list)
    concurrency: Counts = Field(default_factory=list)
    request_rate: Rates = Field(default_factory=list)


class Overridable(Block):
    """A model's block replaces the top-level one whole."""

    objectives: Objectives | None = None
    constraints: Constraints | None = None
    perf_analyzer_flags: Flags | None = None
    triton_server_flags: ServerFlags | None = None
    triton_server_environment: Environment | None = None


class ModelBlock(Overridable):
    ignored = ignored.MODEL

    cpu_only: bool = False
    parameters: Loads = Field(default_factory=Loads)
    model_config_parameters: dict[str, Any] = Field(default_factory=dict)


Models = Annotated[dict[str, ModelBlock], BeforeValidator(by_name)]


class AnalyzerConfig(Overridable, Loads):
    ignored = ignored.TOP

    @model_validator(mode="before")
    @classmethod
    def _zero_is_unset(cls, given: Any) -> Any:
        """As in Model Analyzer, where 0 could mean nothing else."""
        return {key: value for key, value in given.items() if value != 0 or not re.fullmatch(_POSITIVE, key)}

    model_repository: str | None = None
    profile_models: Models = Field(default_factory=dict)
    ensemble_composing_models: Models = Field(default_factory=dict)
    bls_composing_models: Models = Field(default_factory=dict)
    cpu_only_composing_models: Models = Field(default_factory=dict)

    latency_budget: float | None = Field(None, gt=0)
    min_throughput: float | None = Field(None, ge=0)

    run_config_search_mode: Literal["brute", "quick", "optuna"] | None = None
    run_config_search_disable: bool = False
    run_config_search_min_concurrency: Count = 1
    run_config_search_max_concurrency: Count = 1024
    run_config_search_min_request_rate: Rate = 16
    run_config_search_max_request_rate: Rate = 8192
    run_config_search_min_instance_count: int = Field(1, ge=1, le=256)
    run_config_search_max_instance_count: int = Field(5, ge=1, le=256)
    run_config_search_min_model_batch_size: Count = 1
    run_config_search_max_model_batch_size: Count = 128
    run_config_search_max_binary_search_steps: int = Field(5, ge=0, le=32)
    request_rate_search_enable: bool = False
    early_exit_enable: bool = False
    concurrency_sweep_disable: bool = False
    perf_analyzer_timeout: float = Field(600, gt=0)

    triton_launch_mode: Literal["local", "docker", "remote", "c_api"] = "local"
    triton_server_path: str = "tritonserver"
    triton_output_path: str | None = None
    triton_grpc_endpoint: str | None = None
    triton_metrics_url: str | None = None
    gpus: Names = Field(default_factory=list)

    export_path: str = "."
    checkpoint_directory: str = "checkpoints"
    filename_model_inference: FileName = "metrics-model-inference.csv"
    filename_model_gpu: FileName = "metrics-model-gpu.csv"
    inference_output_fields: Names = Field(default_factory=list)
    gpu_output_fields: Names = Field(default_factory=list)
    num_configs_per_model: Count = 3
    report_model_configs: Models = Field(default_factory=dict)
    skip_summary_reports: bool = False
    skip_detailed_reports: bool = False

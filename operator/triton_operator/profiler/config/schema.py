"""The keys of a Model Analyzer config as types, in every form that Model Analyzer accepts."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from triton_operator.profiler.config import base, ignored
from triton_operator.profiler.config.base import ConfigBlock, Count, Counts, Names, Rate, Rates
from triton_operator.profiler.metrics import LATENCIES, METRICS, OLD_TAGS, THROUGHPUT, TOKEN_TAGS


def _shapes(given: Any) -> dict[str, list[int]]:
    shapes = {}
    for text in map(str, base.listed(given)):
        name, _, dims = text.rpartition(":")  # A tensor's name may contain colons too.
        if not name or not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", dims.replace(" ", "")):
            raise ValueError(
                f'"{text[:100]}" is not a shape. Write "NAME:80,140" in quotes, without the batch dimension'
            )
        shapes[name] = [int(dim) for dim in dims.split(",")]
    return shapes


def _request_parameters(given: Any) -> dict[str, bool | int | str]:
    parameters: dict[str, bool | int | str] = {}
    for text in map(str, base.listed(given)):
        if not (found := re.fullmatch(r"([^:]+):(?:(true|false):bool|(-?[0-9]{1,18}):u?int|(.*):string)", text)):
            raise ValueError(f'"{text[:100]}" is not a parameter. Write NAME:VALUE:TYPE, with bool, int or string')
        name, boolean, number, string = found.groups()
        parameters[name] = boolean == "true" if boolean else int(number) if number else string
    return parameters


def _id_range(given: Any) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9][0-9]{0,17})(?::([0-9]{1,18}))?", str(given))
    if not found or int(found[2] or 2**63) <= int(found[1]):
        raise ValueError("write START or START:END, with 0 < START < END")
    return int(found[1]), int(found[2] or int(found[1]) + 2**30)


class PerfFlags(ConfigBlock):
    """The `perf_analyzer_flags` block, which sets what is sent and how long a measurement takes."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))
    ignored = ignored.FLAGS

    model_version: int | None = Field(None, ge=0)
    shape: Annotated[dict[str, list[int]], BeforeValidator(_shapes)] = Field(default_factory=dict)
    input_data: Annotated[list[str], BeforeValidator(base.listed)] = Field(default_factory=list)
    string_length: int = Field(128, ge=0, le=2**24)
    string_data: str | None = None
    request_parameter: Annotated[dict[str, Any], BeforeValidator(_request_parameters)] = Field(default_factory=dict)
    streaming: bool = False
    shared_memory: Literal["none", "system", "cuda"] = "none"
    output_shared_memory_size: int = Field(102400, ge=1, le=2**32)
    sequence_length: Count = 20
    num_of_sequences: Count = 4
    sequence_id_range: Annotated[tuple[int, int], BeforeValidator(_id_range)] = (1, 2**30)

    batch_size: Count | None = None
    concurrency_range: base.CountRange = Field(default_factory=list)
    request_rate_range: base.RateRange = Field(default_factory=list)
    request_distribution: Literal["constant", "poisson"] = "constant"
    max_threads: Count | None = None

    measurement_mode: Literal["count_windows", "time_windows"] = "count_windows"
    measurement_interval: int | None = Field(None, ge=1)
    measurement_request_count: int = Field(50, ge=1)
    stability_percentage: float = Field(10, gt=0)
    max_trials: int = Field(10, ge=1, le=1000)
    percentile: int | None = Field(None, ge=1, le=99)

    @property
    def sets_inputs(self) -> bool:
        return bool(self.input_data or self.shape or self.string_data)

    @property
    def data_paths(self) -> list[str]:
        return [each for each in self.input_data if each not in ("zero", "random")]


_POSITIVE = r"latency_budget|run_config_search_m(in|ax)_(concurrency|request_rate|instance_count|model_batch_size)"


def _by_metric(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    for tag in given:
        if tag.startswith(TOKEN_TAGS):
            raise ValueError(f"{tag} cannot be measured, since tokens are not counted. Use a metric of whole requests")
        if tag not in METRICS and tag not in OLD_TAGS:
            raise base.unknown_key(tag, METRICS, "metric")
    return {OLD_TAGS.get(tag, tag): value for tag, value in given.items()}


def _weights(given: Any) -> Any:
    return _by_metric(given if isinstance(given, dict) else dict.fromkeys(map(str, base.comma_list(given)), 1))


def by_name(given: Any) -> dict[str, Any]:
    """Reads models that are written as comma-separated names, a list of names, a map, or a list of both."""
    models: dict[str, Any] = {}
    for item in base.comma_list(given):
        for name, block in (item if isinstance(item, dict) else {str(item): None}).items():
            if not isinstance(block, dict | None):
                raise ValueError(_not_a_block(name, block))
            if name in models:
                raise ValueError(f"{name} is named twice. Keep one")
            if not name.strip(".") or "/" in name or not name.isprintable():
                raise ValueError(f"{name!a} is not a model's name. Use the name of its folder in the repository")
            models[name] = block
    return models


def _not_a_block(name: str, value: Any) -> str:
    """Other tools list models as `- model_name: x`, which here is a model called model_name."""
    if re.fullmatch(r"(model[-_]?)?names?|models?", name, re.IGNORECASE):
        model = str(next(iter(base.comma_list(value)), "MODEL"))[:100]
        return f'there is no key "{name}": the name stands alone. Write "- {model}", or "{model}:" above its settings'
    return f"{name} cannot be {str(value)[:60]}: each key here is a model's name. Indent a model's settings under it"


def _file_name(name: str) -> str:
    if not re.fullmatch(r"[^/\\\0]+", name) or not name.strip(".") or name == "best.json":
        raise ValueError("give a file name other than best.json, without a folder; export_path sets the folder")
    return name


class MetricBounds(ConfigBlock):
    min: float | None = Field(None, ge=0)
    max: float | None = Field(None, ge=0)


def _check_direction(bounds: dict[str, MetricBounds]) -> dict[str, MetricBounds]:
    for tag, bound in bounds.items():
        if (tag == THROUGHPUT and bound.max is not None) or (tag in LATENCIES and bound.min is not None):
            raise ValueError(f"this would rule out the best {tag}. Swap min and max")
    return bounds


Objectives = Annotated[dict[str, Annotated[float, Field(ge=0)]], BeforeValidator(_weights)]
Constraints = Annotated[dict[str, MetricBounds], BeforeValidator(_by_metric), AfterValidator(_check_direction)]
ServerFlags = dict[Annotated[str, Field(pattern=r"^[a-z][-_a-z0-9]*$")], bool | int | str | list[str]]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], bool | str]
FileName = Annotated[str, AfterValidator(_file_name)]


class LoadParameters(ConfigBlock):
    batch_sizes: Counts = Field(default_factory=list)
    concurrency: Counts = Field(default_factory=list)
    request_rate: Rates = Field(default_factory=list)


class OverridableKeys(ConfigBlock):
    """The keys that a model's own block may set. Each then replaces the whole top-level value."""

    objectives: Objectives | None = None
    constraints: Constraints | None = None
    perf_analyzer_flags: PerfFlags | None = None
    triton_server_flags: ServerFlags | None = None
    triton_server_environment: Environment | None = None


class ModelBlock(OverridableKeys):
    """One model's entry under `profile_models`, or in a list of composing models."""

    ignored = ignored.MODEL

    cpu_only: bool = False
    parameters: LoadParameters = Field(default_factory=LoadParameters)
    model_config_parameters: dict[str, Any] = Field(default_factory=dict)


Models = Annotated[dict[str, ModelBlock], BeforeValidator(by_name)]


class AnalyzerConfig(OverridableKeys, LoadParameters):
    """A whole Model Analyzer config file."""

    ignored = ignored.TOP

    @model_validator(mode="before")
    @classmethod
    def _zero_is_unset(cls, given: Any) -> Any:
        """As in Model Analyzer, 0 means "not set" for keys that must be positive."""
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

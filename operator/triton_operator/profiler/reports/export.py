"""Writes the files under `export_path`. The CSV files have Model Analyzer's format."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import metrics
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.metrics import OLD_TAGS, P99, THROUGHPUT
from triton_operator.profiler.reports import page
from triton_operator.profiler.results import ModelResult, ResultRow

REPORT = "report.html"


def folder(config: AnalyzerConfig) -> Path:
    return Path(config.export_path).expanduser() / "results"


def export(results: Sequence[ModelResult], config: AnalyzerConfig) -> list[Path]:
    """Removes any file that this run has no content for, so that an old one is not mistaken for a new one."""
    on_gpus = [result for result in results if result.gpus]
    texts = {
        config.filename_model_gpu: _as_csv(on_gpus, config.gpu_output_fields, metrics.GPU_COLUMNS) if on_gpus else None,
        config.filename_model_inference: _as_csv(results, config.inference_output_fields, metrics.INFERENCE_COLUMNS),
        "best.json": _best_json(results),
        REPORT: None if config.skip_summary_reports else page.as_html(results, config),
    }
    written = []
    for name, text in texts.items():
        path = folder(config) / name
        if text is None:
            path.unlink(missing_ok=True)
        else:
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
            written.append(path)
    return written


def _as_csv(results: Sequence[ModelResult], asked: Sequence[str], usual: Sequence[str]) -> str:
    fields = [field for field in asked if metrics.column_header(field) is not None] or list(usual)
    if "concurrency" in fields and "request_rate" not in fields:
        kinds = {row.by_rate for result in results for row in result.rows}
        at = fields.index("concurrency")
        fields[at : at + 1] = [["concurrency", "request_rate"][kind] for kind in sorted(kinds)] or ["concurrency"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_as_text(metrics.column_header(field) or "") for field in fields)
    writer.writerows([_cell(result, row, field) for field in fields] for result in results for row in result.rows)
    return text.getvalue()


def _as_text(text: str) -> str:
    """Escapes a cell that a spreadsheet would run as a formula."""
    text = " ".join(text.splitlines())
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _cell(result: ModelResult, row: ResultRow, field: str) -> str:
    if field.startswith(metrics.PARAMETER_COLUMN):
        parameters = result.configs(row.variant)[result.model].parameters
        return _as_text(parameters[field.removeprefix(metrics.PARAMETER_COLUMN)].string_value)
    if (value := row.values.get(OLD_TAGS.get(field, field))) is not None:
        return f"{value:.1f}"
    loaded = result.variants[row.variant].loaded
    assert loaded
    cells = {
        "model_name": result.model,
        "gpu_uuid": " ".join(result.gpus),
        "batch_size": row.items,
        "request_rate" if row.by_rate else "concurrency": _number(row.level),
        "model_config_path": row.variant,
        "instance_group": loaded.instance_group,
        "max_batch_size": loaded.max_batch_size,
        "satisfies_constraints": "Yes" if row.passes else "No",
    }
    return _as_text(str(cells.get(field, "")))


def _number(level: float) -> float:
    return int(level) if level == int(level) else level


def _best_json(results: Sequence[ModelResult]) -> str:
    """A model with no winner is left out, so that no program applies a config that breaks the constraints."""
    best = {result.model: _best(result, result.winner) for result in results if result.winner}
    return json.dumps(best, indent=2) + "\n"


def _best(result: ModelResult, row: ResultRow) -> Json:
    configs: dict[str, ModelConfig] = result.configs(row.variant)
    members = {model: modelconfig.to_dict(config) for model, config in configs.items() if model != result.model}
    return {
        "config": modelconfig.to_dict(configs[result.model]),
        "concurrency": None if row.by_rate else _number(row.level),
        "throughput": round(row.values[THROUGHPUT], 2),
        "latency_p99_ms": round(row.values[P99], 2),
        "variant": row.variant,
        "batch_size": row.items,
        **({"request_rate": _number(row.level)} if row.by_rate else {}),
        **({"members": members} if members else {}),
    }

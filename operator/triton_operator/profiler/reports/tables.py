"""Model Analyzer's CSV files, and best.json."""

import csv
import io
import json
from collections.abc import Sequence

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler.metrics import OLD_TAGS, P99, THROUGHPUT
from triton_operator.profiler.reports import columns
from triton_operator.profiler.results import ModelResult, Row


def as_csv(outcomes: Sequence[ModelResult], asked: Sequence[str], usual: Sequence[str]) -> str:
    fields = [field for field in asked if columns.header(field) is not None] or list(usual)
    if "concurrency" in fields and "request_rate" not in fields:
        kinds = {row.by_rate for outcome in outcomes for row in outcome.rows}
        at = fields.index("concurrency")
        fields[at : at + 1] = [["concurrency", "request_rate"][kind] for kind in sorted(kinds)] or ["concurrency"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_as_text(columns.header(field) or "") for field in fields)
    writer.writerows([_cell(outcome, row, field) for field in fields] for outcome in outcomes for row in outcome.rows)
    return text.getvalue()


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = " ".join(text.splitlines())
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _cell(outcome: ModelResult, row: Row, field: str) -> str:
    if field.startswith(columns.PARAMETER):
        parameters = outcome.configs(row.variant)[outcome.model].parameters
        return _as_text(parameters[field.removeprefix(columns.PARAMETER)].string_value)
    if (value := row.values.get(OLD_TAGS.get(field, field))) is not None:
        return f"{value:.1f}"
    loaded = outcome.variants[row.variant].loaded
    assert loaded
    cells = {
        "model_name": outcome.model,
        "gpu_uuid": " ".join(outcome.gpus),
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


def best_json(outcomes: Sequence[ModelResult]) -> str:
    """A model with no winner is left out, so that no program applies a config that breaks the constraints."""
    best = {outcome.model: _best(outcome, outcome.winner) for outcome in outcomes if outcome.winner}
    return json.dumps(best, indent=2) + "\n"


def _best(outcome: ModelResult, row: Row) -> Json:
    configs: dict[str, ModelConfig] = outcome.configs(row.variant)
    members = {model: modelconfig.to_dict(config) for model, config in configs.items() if model != outcome.model}
    return {
        "config": modelconfig.to_dict(configs[outcome.model]),
        "concurrency": None if row.by_rate else _number(row.level),
        "throughput": round(row.values[THROUGHPUT], 2),
        "latency_p99_ms": round(row.values[P99], 2),
        "variant": row.variant,
        "batch_size": row.items,
        **({"request_rate": _number(row.level)} if row.by_rate else {}),
        **({"members": members} if members else {}),
    }

"""The files under `export_path`."""

from collections.abc import Sequence
from pathlib import Path

from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.reports import columns, page, tables
from triton_operator.profiler.results import ModelResult

REPORT = "report.html"


def folder(config: AnalyzerConfig) -> Path:
    return Path(config.export_path).expanduser() / "results"


def export(outcomes: Sequence[ModelResult], config: AnalyzerConfig) -> list[Path]:
    """A file that this run has no content for is removed, so that an earlier run's does not pass for it."""
    on_gpus = [outcome for outcome in outcomes if outcome.gpus]
    texts = {
        config.filename_model_gpu: tables.as_csv(on_gpus, config.gpu_output_fields, columns.GPU) if on_gpus else None,
        config.filename_model_inference: tables.as_csv(outcomes, config.inference_output_fields, columns.INFERENCE),
        "best.json": tables.best_json(outcomes),
        REPORT: None if config.skip_summary_reports else page.as_html(outcomes, config),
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

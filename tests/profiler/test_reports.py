import csv
import json
import random
from html.parser import HTMLParser

import pytest

from tests.profiler.fake_measurer import FakeMeasurer, tune
from tests.profiler.sleeping_models import Curve
from triton_operator.profiler import results
from triton_operator.profiler.config import plan
from triton_operator.profiler.load.generator import parse_gauges
from triton_operator.profiler.reports.export import export
from triton_operator.profiler.results import Results

UNSAFE_NAME = '=1+1,"</title><script>alert(1)</script>'
TWO_GPUS = """\
# TYPE nv_gpu_utilization gauge
nv_gpu_utilization{gpu_uuid="GPU-a"} 0.5
nv_gpu_utilization{gpu_uuid="GPU-b"} 0.25
nv_gpu_memory_total_bytes{gpu_uuid="GPU-a"} 8e9
nv_gpu_memory_total_bytes{gpu_uuid="GPU-b"} 8e9
nv_gpu_memory_used_bytes{gpu_uuid="GPU-a"} 1e9
nv_gpu_memory_used_bytes{gpu_uuid="GPU-b"} 2e9
nv_gpu_power_usage{gpu_uuid="GPU-a"} 70
nv_gpu_power_usage{gpu_uuid="GPU-b"} 30
nv_inference_count{model="m",version="1"} 3
"""


@pytest.fixture(scope="module")
def result():
    return tune(FakeMeasurer(Curve()), latency_budget=30, min_throughput=100, run_config_search_max_instance_count=2)


def exported(folder, result, **job):
    (folder / "results").mkdir(exist_ok=True)
    paths = export([result], plan.read("", json.dumps(job | {"export_path": str(folder)})).config)
    return {path.name: path.read_text() for path in paths}


class ParsedHtml(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_csv_and_best_json_lead_with_the_winner(tmp_path, result):
    files = exported(tmp_path, result)
    lines = files["metrics-model-inference.csv"].splitlines()
    assert lines[0] == (
        "Model,Batch,Concurrency,Model Config Path,Instance Group,Max Batch Size,Satisfies Constraints,"
        "Throughput (infer/sec),p99 Latency (ms)"
    )
    first, best = next(csv.DictReader(lines)), json.loads(files["best.json"])["m"]
    assert (first["Model Config Path"], first["Satisfies Constraints"]) == (best["variant"], "Yes")
    assert (int(first["Concurrency"]), first["Instance Group"]) == (best["concurrency"], "2:CPU")
    assert float(first["Throughput (infer/sec)"]) == pytest.approx(best["throughput"], abs=0.06)
    assert best["latency_p99_ms"] <= 30
    assert best["config"]["instance_group"][0]["count"] == 2


def test_the_report_is_self_contained_and_shows_the_constraints_and_the_reported_variants(tmp_path, result):
    ranked = list(result.best_rows())
    page = ParsedHtml(
        exported(tmp_path, result, num_configs_per_model=1, report_model_configs=ranked[1])["report.html"]
    )
    assert sum(tag == "section" and "id" in attributes for tag, attributes in page.tags) == 3
    assert sum(tag == "circle" for tag, _ in page.tags) == len(result.rows) + 1
    assert {"p99 Latency at most 30 ms", "Throughput at least 100 infer/sec"} <= set(page.texts)
    assert not [each for _, each in page.tags if "src" in each or each.get("href", "#")[0] != "#"]


def test_names_are_escaped_in_the_csv_and_the_report(tmp_path, result):
    text = result.model_dump_json().replace('"m"', json.dumps(UNSAFE_NAME)).replace('"m_', json.dumps(UNSAFE_NAME)[:-1])
    files = exported(tmp_path, results.ModelResult.model_validate_json(text).replace(notes=[UNSAFE_NAME]))
    rows = list(csv.reader(files["metrics-model-inference.csv"].splitlines()))
    assert rows[1][0] == f"'{UNSAFE_NAME}"
    assert not [cell for row in rows for cell in row if cell.startswith("=")]
    page = ParsedHtml(files["report.html"])
    assert ("script" in dict(page.tags), UNSAFE_NAME in page.texts) == (False, True)


def test_gpu_metrics_reach_a_csv_that_a_later_run_without_gpus_removes(tmp_path, result):
    read = parse_gauges(TWO_GPUS)
    on_gpus = result.replace(gpus=read.gpus, rows=[row.replace(values=row.values | read.values) for row in result.rows])
    row = next(csv.DictReader(exported(tmp_path, on_gpus)["metrics-model-gpu.csv"].splitlines()))
    columns = "GPU UUID", "GPU Memory Usage (MB)", "GPU Utilization (%)", "GPU Power Usage (W)"
    assert [row[each] for each in columns] == ["GPU-a GPU-b", "3000.0", "37.5", "100.0"]
    exported(tmp_path, result)
    assert not (tmp_path / "results/metrics-model-gpu.csv").exists()


def test_results_that_would_not_fit_a_configmap_lose_their_worst_rows(result):
    assert Results.unpacked(Results(outcomes=[result]).packed()).outcomes == [result]
    rng = random.Random(0)
    filler = [result.rows[-1].replace(values={str(n): rng.random() for n in range(20)}) for _ in range(5000)]
    packed = Results(outcomes=[result.replace(rows=[*result.rows, *filler])]).packed()
    (kept,) = Results.unpacked(packed).outcomes
    assert (len(packed) <= results.MAX_PACKED_BYTES, kept.winner) == (True, result.winner)
    assert "Only the best" in kept.notes[-1]

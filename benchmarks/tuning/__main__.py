"""Compares the default search with Model Analyzer's quick search. perf_analyzer measures what each one chose.

Run it on a quiet machine: `make bench`, or `python -m benchmarks.tuning [MODEL...]`.
"""

import csv
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.tuning import peers, truth
from benchmarks.tuning.truth import Choice, Reference
from tests.cluster.harness import TRITONCTL
from tests.profiler.sleeping_models import Curve, config, running, write_model, write_tritonserver
from triton_operator import modelconfig

CURVES = {"hifigan": Curve(10, 1), "linear": Curve(0, 12), "shared": Curve(10, 1, one_device=True)}
BUDGET = 30
TARGET_SPEEDUP = 10
TARGET_SHARE = 0.95
TARGET_AGREEMENT = 0.05


def verdict(is_met):
    return "met" if is_met else "MISSED"


def job_for(scratch, model, **more):
    return {
        "model_repository": str(scratch / "models"),
        "triton_server_path": str(scratch / "tritonserver"),
        "profile_models": {model: {"cpu_only": True}},
        "perf_analyzer_flags": {"shape": [peers.SHAPE]},
        **more,
    }


def run_tritonctl(scratch, job):
    """Returns the seconds that the command took, and the folder of its results."""
    work = Path(tempfile.mkdtemp(dir=scratch))
    (work / "job.yaml").write_text(yaml.safe_dump(job))
    began = time.monotonic()
    done = subprocess.run([TRITONCTL, "profile", "-f", "job.yaml"], cwd=work, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.monotonic() - began, work / "results"


def compare_searches(scratch, reference, model, budget):
    job = job_for(
        scratch,
        model,
        run_config_search_max_instance_count=truth.INSTANCES,
        run_config_search_max_model_batch_size=truth.BATCH,
        run_config_search_max_concurrency=truth.CONCURRENCY,
        **({"latency_budget": budget} if budget < math.inf else {}),
    )
    seconds, results = run_tritonctl(scratch, job)
    best = json.loads((results / "best.json").read_text())[model]
    choices = {"ours": Choice(json.dumps(best["config"]), best["concurrency"])}
    their_seconds, text, load = peers.model_analyzer(scratch, Path(tempfile.mkdtemp(dir=scratch)), job)
    choices["Model Analyzer"] = Choice(json.dumps(modelconfig.to_dict(modelconfig.parse(text))), load)

    measured = reference.interleaved([*choices.values(), *reference.candidates(budget)])
    choices["true best"] = max((a for a in measured if measured[a].p99 <= budget), key=lambda a: measured[a].throughput)
    shares = {name: measured[a].throughput / measured[choices["true best"]].throughput for name, a in choices.items()}
    speedup = their_seconds / seconds
    print(f"{model}, {f'p99 within {budget} ms' if budget < math.inf else 'no budget'}")
    times = f"ours {seconds:.1f} s, Model Analyzer {their_seconds:.0f} s"
    print(f"  {times}: {speedup:.1f}x, {verdict(speedup >= TARGET_SPEEDUP)}")
    for name, choice in choices.items():
        found = measured[choice]
        print(f"  {name:15}{choice!s:22}{found.throughput:6.0f}/s  p99 {found.p99:6.1f} ms  {shares[name]:4.0%}")
    is_met = shares["ours"] >= TARGET_SHARE and measured[choices["ours"]].p99 <= budget
    print(f"  within 5% of the true best, and within the budget: {verdict(is_met)}", flush=True)


def compare_generators(scratch, address):
    """Runs our load generator and perf_analyzer alternately on one server."""
    fields = ["perf_throughput", "perf_latency_avg"]
    for load in (1, 4, 16):
        job = job_for(scratch, "steady", triton_launch_mode="remote", triton_grpc_endpoint=address, concurrency=load)
        job |= {"run_config_search_disable": True, "inference_output_fields": fields}
        rounds = []
        for _ in range(truth.ROUNDS):
            _, row = csv.reader(
                (run_tritonctl(scratch, job)[1] / "metrics-model-inference.csv").read_text().splitlines()
            )
            rounds.append([*map(float, row), *peers.perf_analyzer(scratch, address, "steady", load, 1000)[:2]])
        rate, mean, their_rate, their_mean = map(statistics.median, zip(*rounds, strict=True))
        apart = max(abs(rate / their_rate - 1), abs(mean / their_mean - 1))
        print(
            f"concurrency {load:2}: ours {rate:.1f}/s and {mean:.2f} ms, perf_analyzer {their_rate:.1f}/s and"
            f" {their_mean:.2f} ms: {apart:.1%} apart, {verdict(apart <= TARGET_AGREEMENT)}",
            flush=True,
        )


def main():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        server = write_tritonserver(scratch)
        peers.write_perf_analyzer(scratch)
        for model, curve in CURVES.items():
            for repository in ("models", "reference"):
                write_model(scratch / repository, model, curve.code())
        four = config(instance_group=[{"kind": "KIND_CPU", "count": 4}])
        write_model(scratch / "reference", "steady", Curve(10, 0).code(), four)
        with running(server, scratch / "reference", "--disable-auto-complete-config", "--load-model=steady") as address:
            compare_generators(scratch, address)
            for model in sys.argv[1:] or CURVES:
                reference = Reference(scratch, address, model, CURVES[model])
                for budget in (math.inf, BUDGET):
                    compare_searches(scratch, reference, model, budget)


if __name__ == "__main__":
    main()

"""Compares the default search with Model Analyzer's quick search. perf_analyzer measures what each one chose.

Run it on a quiet machine: `make bench`, or `python -m benchmarks.tuning [--no-analyzer] [CASE...]`.
"""

import argparse
import csv
import json
import math
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

from benchmarks.tuning import peers, truth
from benchmarks.tuning.truth import Choice, Reference
from tests.cluster.harness import TRITONCTL
from tests.profiler.sleeping_models import Curve, config, running, write_model, write_tritonserver
from triton_operator import modelconfig

CURVES = {
    "hifigan": Curve(10, 1),
    "linear": Curve(0, 12),
    "shared": Curve(10, 1, one_device=True),
    "padded": Curve(4, 3.5, step=3),
    "spiky": Curve(6, 2, slow_share=0.04, slow_by=12),
}
CASES = ["hifigan", "hifigan:30", "linear", "linear:30", "shared", "shared:30", "padded:35", "spiky:35", "generator"]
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
    assert (work / "results/best.json").exists(), done.stdout + done.stderr
    return time.monotonic() - began, work / "results"


def compare_searches(scratch, reference, model, budget, with_analyzer):
    """Prints one case, and returns whether it met each target."""
    job = job_for(
        scratch,
        model,
        run_config_search_max_instance_count=truth.INSTANCES,
        run_config_search_max_model_batch_size=truth.BATCH,
        run_config_search_max_concurrency=truth.CONCURRENCY,
        **({"latency_budget": budget} if budget < math.inf else {}),
    )
    seconds, results = run_tritonctl(scratch, job)
    best = json.loads((results / "best.json").read_text()).get(model)
    choices = {"ours": Choice(json.dumps(best["config"]), best["concurrency"])} if best else {}
    print(f"{model}, {f'p99 within {budget:g} ms' if budget < math.inf else 'no budget'}\n  ours took {seconds:.1f} s")
    targets = {}
    if with_analyzer:
        their_seconds, choice = peers.model_analyzer(scratch, Path(tempfile.mkdtemp(dir=scratch)), job)
        if choice:
            choices["Model Analyzer"] = Choice(json.dumps(modelconfig.to_dict(modelconfig.parse(choice[0]))), choice[1])
        if their_seconds is None:
            print(f"  Model Analyzer had not ended after {peers.ANALYZER_LIMIT} s, so the times are not compared")
        else:
            print(f"  Model Analyzer took {their_seconds:.0f} s, {their_seconds / seconds:.1f}x as long")
            targets[f"{TARGET_SPEEDUP}x faster"] = their_seconds / seconds >= TARGET_SPEEDUP

    rounds = reference.interleaved([*choices.values(), *reference.candidates(budget)])
    measured = {choice: truth.median(each) for choice, each in rounds.items()}
    best_first = sorted(measured, key=lambda choice: -measured[choice].throughput)
    passing = [choice for choice in best_first if measured[choice].p99 <= budget]
    steady = [choice for choice in passing if all(each.p99 <= budget for each in rounds[choice])]
    choices |= dict(zip(["the best"], passing, strict=False))
    if steady and steady[0] != passing[0]:
        choices["best in every round"] = steady[0]
    top = measured[passing[0]].throughput if passing else math.nan
    for name in ("ours", "Model Analyzer")[: 1 + with_analyzer]:
        if name not in choices:
            print(f"  {name:20}no answer")
    for name, choice in choices.items():
        rate, _, p99 = measured[choice]
        each = ", ".join(f"{one.p99:.1f}" for one in rounds[choice])
        print(f"  {name:20}{choice!s:22}{rate:6.0f}/s {rate / top:5.0%}  p99 {p99:5.1f} ms ({each})")
    ours = measured.get(choices.get("ours"))
    targets["within 5% of the best"] = bool(ours) and ours.throughput >= TARGET_SHARE * top
    targets["not over the budget"] = not ours or ours.p99 <= budget
    print("  " + "; ".join(f"{target}: {verdict(is_met)}" for target, is_met in targets.items()))
    return targets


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
            f" {their_mean:.2f} ms: {apart:.1%} apart, {verdict(apart <= TARGET_AGREEMENT)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="MODEL, MODEL:BUDGET_MS or generator")
    parser.add_argument("--no-analyzer", action="store_true", help="leave out Model Analyzer, which takes the longest")
    options, outcomes = parser.parse_args(), []
    if unknown := {case.partition(":")[0] for case in options.cases} - {*CURVES, "generator"}:
        parser.error(f"there is no model {min(unknown)}. Use one of {', '.join(CURVES)}.")
    sys.stdout.reconfigure(line_buffering=True)  # An interrupted run keeps the cases that it has finished.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It also stops its Triton.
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
            references = {model: Reference(scratch, address, model, curve) for model, curve in CURVES.items()}
            psutil.cpu_times_percent()  # Each call reports on the time since the one before.
            for model, _, budget in (case.partition(":") for case in options.cases):
                if model == "generator":
                    compare_generators(scratch, address)
                else:
                    case = references[model], model, float(budget or math.inf), not options.no_analyzer
                    outcomes.append(compare_searches(scratch, *case))
                print(f"  CPU steal was {psutil.cpu_times_percent().steal:.1f}% meanwhile")
    for target in dict.fromkeys(target for outcome in outcomes for target in outcome):
        judged = [outcome[target] for outcome in outcomes if target in outcome]
        print(f"{target} in {sum(judged)} of {len(judged)} cases: {verdict(all(judged))}")


if __name__ == "__main__":
    main()

"""Runs NVIDIA's Model Analyzer and perf_analyzer, which are installed from PyPI into the sandbox's cache."""

import csv
import os
import shlex
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import yaml

from triton_sandbox import triton
from triton_sandbox.fetch.environments import SITE_PACKAGES, virtualenv

HERE = Path(__file__).parent
SHAPE = "spec:80,140"
ANALYZER_LIMIT = 300


class Measurement(NamedTuple):
    """perf_analyzer's throughput and latencies."""

    throughput: float
    mean: float
    p99: float


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def write_perf_analyzer(folder):
    """Installs the newest wheel that runs on this glibc. It needs two libraries from Triton's wheel."""
    program = virtualenv("perf-analyzer", HERE / "perf-analyzer-requirements.txt") / "bin/perf_analyzer"
    borrowed = triton.environment() / SITE_PACKAGES / "nvidia_pytriton.libs"
    for name, pattern in (("libb64.so.0d", "libb64*"), ("libcudart.so.12", "libcudart*")):
        (folder / name).symlink_to(next(borrowed.glob(pattern)))
    wrapper = folder / "perf_analyzer"
    wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(str(folder))} exec {shlex.quote(str(program))} "$@"\n')
    wrapper.chmod(0o755)


def perf_analyzer(folder, address, model, concurrency, window):
    """Three windows of about `window` milliseconds, whether or not they agree."""
    report = folder / "perf.csv"
    command = [folder / "perf_analyzer", "-m", model, "-i", "grpc", "-u", address, "--shape", SHAPE, "--async"]
    command += ["--concurrency-range", str(concurrency), "-p", str(window), "-s", "999"]
    command += ["--warmup-request-count", str(4 * concurrency), "-f", report, "--verbose-csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    with report.open() as file:
        (row,) = csv.DictReader(file)
    return Measurement(
        float(row["Inferences/Second"]), float(row["Avg latency"]) / 1000, float(row["p99 latency"]) / 1000
    )


def model_analyzer(tools, work, job):
    """Runs the quick search. Returns its seconds, and the config and concurrency of any best passing variant.

    That search can go back and forth between two variants for ever, so it is interrupted after ANALYZER_LIMIT.
    """
    program = virtualenv("model-analyzer", HERE / "analyzer-requirements.txt") / "bin/model-analyzer"
    http, grpc, metrics = free_ports(3)
    job = job | {
        "run_config_search_mode": "quick",
        "triton_launch_mode": "local",
        "perf_analyzer_path": str(tools / "perf_analyzer"),
        "triton_http_endpoint": f"127.0.0.1:{http}",
        "triton_grpc_endpoint": f"127.0.0.1:{grpc}",
        "triton_metrics_url": f"http://127.0.0.1:{metrics}/metrics",
        "triton_server_flags": {f"{what}-address": "127.0.0.1" for what in ("http", "grpc", "metrics")},
    }
    (work / "job.yaml").write_text(yaml.safe_dump(job))
    began = time.monotonic()
    with (work / "log").open("w") as log:
        env = os.environ | {"MPLBACKEND": "agg"}
        limited = ["timeout", "--foreground", "--signal=INT", "--kill-after=60", str(ANALYZER_LIMIT), program]
        done = subprocess.run([*limited, "profile", "-f", "job.yaml"], cwd=work, env=env, stdout=log, stderr=log)
    if (seconds := time.monotonic() - began) > ANALYZER_LIMIT:
        return None, None
    assert done.returncode == 0, (work / "log").read_text()[-3000:]
    with (work / "results/metrics-model-inference.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["Satisfies Constraints"] == "Yes"]
    if not rows:
        return seconds, None
    best = max(rows, key=lambda row: float(row["Throughput (infer/sec)"]))
    config = work / "output_model_repository" / best["Model Config Path"] / "config.pbtxt"
    return seconds, (config.read_text(), int(best["Concurrency"]))

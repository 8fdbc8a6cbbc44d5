"""Each feature of Triton, driven on the real server by `infer`, by a check and by the profiler."""

import csv
import json

import pytest
import yaml

from tests.cli.commands import run
from tests.profiler.sleeping_models import running, write_model, write_tritonserver
from tests.triton.features import FEATURES
from tests.triton.served import fake_port_forward, load, trial_failure

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    for name, feature in FEATURES.items():
        write_model(folder / "models", name, feature.code, feature.config)
    flags = "--cache-config=local,size=1048576", "--load-model=direct"
    with running(write_tritonserver(folder), folder / "models", *flags) as address:
        yield address


@pytest.mark.parametrize("name", FEATURES)
def test_infer_gets_its_answer_and_saves_a_check_that_passes(address, name, tmp_path, monkeypatch):
    feature = FEATURES[name]
    load(address, name)
    fake_port_forward(monkeypatch, address)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "request.json").write_text(json.dumps(feature.request))
    infer = ["infer", "web", name, "--timeout=20s", *(["-f", "request.json"] if feature.request else [])]

    responses = [json.loads(line)["outputs"] for line in run(*infer, "-o", "json").stdout.splitlines()]
    assert [outputs[0]["data"] if outputs else None for outputs in responses] == feature.answer

    saved = run(*infer, "--save-check")
    (check,) = yaml.safe_load(saved.stdout)
    assert trial_failure(address, name, check, tmp_path) is None
    assert "another answer" not in saved.stderr


@pytest.mark.parametrize("name", ["direct", "string_ids", "iterative"])
def test_a_warmup_sample_is_sent_as_a_sequence(address, name, tmp_path):
    load(address, name)
    zeros = {"data_type": "TYPE_FP32", "dims": [1], "zero_data": True}
    warmup, fails = [{"name": "w", "batch_size": 1, "inputs": {"IN": zeros}}], {"name": "after it", "inputs": []}
    assert 'check "after it" failed' in trial_failure(address, name, fails, tmp_path, model_warmup=warmup)


def test_the_profiler_measures_each_without_a_failed_request(address, tmp_path, monkeypatch):
    short = {"measurement-request-count": 1, "measurement-interval": 10, "max-trials": 1, "sequence-length": 3}
    models = {name: {"perf_analyzer_flags": short | feature.flags} for name, feature in FEATURES.items()}
    del models["calls_a_sequence"]  # The profiler cannot read a remote model's code, to find what it calls.
    job = {"triton_launch_mode": "remote", "triton_grpc_endpoint": address, "perf_analyzer_timeout": 60}
    job |= {"profile_models": models, "concurrency": 2, "run_config_search_disable": True}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))

    assert "failed" not in run("profile", "-f", "job.yaml").output

    with (tmp_path / "results/metrics-model-inference.csv").open(newline="") as file:
        assert {row["Model"] for row in csv.DictReader(file) if float(row["Throughput (infer/sec)"])} == set(models)

"""The load generator, against models that check what reaches them."""

import json

import pytest

from tests.cli.commands import tritonctl
from tests.cluster.models import tensor
from tests.profiler.sleeping_models import Curve, config
from triton_operator.profiler import run
from triton_operator.profiler.load import generator, workers

pytestmark = pytest.mark.triton

FIELDS = [
    "model_name", "batch_size", "concurrency", "perf_throughput", "perf_latency_avg", "perf_error_rate",
    "perf_server_queue", "perf_server_compute_infer", "cpu_used_ram",
]  # fmt: skip

STREAMER = """\
import time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for _ in range(3):
                time.sleep(0.02)
                sender.send(pb.InferenceResponse([pb.Tensor("audio", np.zeros((1, 1), np.float32))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
# Each step must be the next of its sequence, and the last must have the end flag.
IN_ORDER = (
    "self.steps = getattr(self, 'steps', {}); r = requests[0]; step = batches[0].flat[0];"
    " assert step == (0 if r.flags() & 1 else self.steps[r.correlation_id()] + 1), 'out of order';"
    " assert step < 2 or r.flags() & 2, 'no end'; self.steps[r.correlation_id()] = step"
)


def measure(workdir, **models):
    workdir.job(profile_models=models, run_config_search_disable=True, inference_output_fields=FIELDS)
    output = workdir.profile()
    assert "Requests failed" not in output
    return {row.pop("Model"): {key.split(" (")[0]: float(v or 0) for key, v in row.items()} for row in workdir.rows()}


def flags(**more):
    short_windows = {"shape": "spec:80,1", "measurement-request-count": 10, "max-trials": 3}
    return {"perf_analyzer_flags": short_windows | {key.replace("_", "-"): value for key, value in more.items()}}


def test_the_metrics_are_consistent_under_every_kind_of_load(workdir):
    for name in ("clients", "rate"):
        workdir.model(name, Curve(50, 0).code())
    workdir.model("streamer", STREAMER, config(model_transaction_policy={"decoupled": True}))

    found = measure(
        workdir,
        clients=flags() | {"parameters": {"concurrency": 4, "batch_sizes": 2}},
        rate=flags(streaming=True) | {"parameters": {"request_rate": 8}},
        streamer=flags(),
    )

    clients = found["clients"]
    assert clients["Throughput"] / 2 * clients["Avg Latency"] / 1000 == pytest.approx(4, rel=0.15)  # Little's law
    assert 50 <= clients["Server Compute Infer time"] < clients["Server Queue time"] < clients["Avg Latency"]
    assert clients["RAM Usage"] > 0
    assert (found["rate"]["Request Rate"], found["rate"]["Throughput"]) == (8, pytest.approx(8, rel=0.2))
    assert found["streamer"]["Avg Latency"] >= 60  # until the last of its responses


def test_the_users_data_arrives_in_requests_shared_memory_and_sequences(workdir):
    def step(value):
        return {"spec": {"content": [value] * 80, "shape": [80, 1]}}

    (workdir.folder / "sevens.json").write_text(json.dumps({"data": [step(7)]}))
    (workdir.folder / "steps.json").write_text(json.dumps({"data": [[step(0), step(1), step(2)]]}))
    workdir.model("shared", Curve().code(on_batch="assert (batches[0] == 7).all() and len(batches[0]) == 3"))
    workdir.model(
        "stateful",
        Curve().code(on_batch=IN_ORDER),
        config(max_batch_size=1, sequence_batching={"oldest": {"max_candidate_sequences": 4}}),
    )
    text = "assert pb.get_input_tensor_by_name(requests[0], 'text').as_numpy().tolist() == [[b'hello']]"
    inputs = [tensor("spec", dims=[80, -1]), tensor("text", "TYPE_STRING", [1])]
    workdir.model("worded", Curve().code(on_batch=f"{text} and not batches[0].any()"), config(input=inputs))

    found = measure(
        workdir,
        shared=flags(input_data="sevens.json", shared_memory="system", batch_size=3),
        stateful=flags(input_data="steps.json") | {"parameters": {"concurrency": 3}},
        worded=flags(input_data="zero", string_data="hello"),
    )

    assert {name: row["Errors"] for name, row in found.items()} == {"shared": 0, "stateful": 0, "worded": 0}


def test_a_saturated_generator_adds_workers_and_then_warns(workdir, monkeypatch):
    """The threshold is lowered, since on two cores the server leaves no worker enough CPU to reach it."""
    shared = []
    monkeypatch.setattr(generator, "split_load", lambda *args: shared.append(workers.split_load(*args)) or shared[-1])
    for module in (generator, run):
        monkeypatch.setattr(module, "SATURATED", 1e-6)
    monkeypatch.chdir(workdir.folder)
    workdir.model("m", Curve(20, 0).code())
    job = {"run_config_search_disable": True, "inference_output_fields": FIELDS, "concurrency": 4}
    workdir.job({"max-threads": 3}, triton_server_path="bin/tritonserver", **job)

    assert "The load generator was the bottleneck" in tritonctl("profile", "-f", "job.yaml").stderr

    assert [[spec.concurrency for spec in specs] for specs in shared[:3]] == [[4], [2, 2], [2, 1, 1]]
    (row,) = workdir.rows()
    assert float(row["Throughput (infer/sec)"]) * float(row["Avg Latency (ms)"]) == pytest.approx(4000, rel=0.2)

"""What the operator assumes about Triton on a GPU. These need a GPU to themselves, and skip without one.

They use the `tritonserver` on PATH, whose Python backend must have PyTorch, as in NVIDIA's image.
"""

import asyncio
import csv
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from tritonclient.grpc import InferenceServerClient, InferInput

from tests.cluster.harness import TRITONCTL
from tests.profiler.sleeping_models import config, running, write_model
from triton_operator.api.autoscaling import Autoscaling, ScalingState
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.decision import PodReadings, ScalingInput
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.protocol.server_state import fell_back_to_cpu
from triton_operator.triton.client import ResponseError, TritonClient
from triton_operator.triton.state import read_state
from triton_operator.workloads import flags

TRITON = shutil.which("tritonserver")
pytestmark = pytest.mark.skipif(not (TRITON and shutil.which("nvidia-smi")), reason="needs a GPU and tritonserver")

CODE = """\
import time, torch
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if args["model_instance_kind"] == "GPU" else "cpu"
        if self.device == "cuda":
            self.weights = torch.empty(int(torch.cuda.mem_get_info()[1] * {share}), dtype=torch.uint8, device="cuda")
        self.matrix = torch.ones({size}, {size}, device=self.device)
        self.compute()

    def compute(self):
        return (self.matrix @ self.matrix)[0, 0].item()

    def execute(self, requests):
        time.sleep({sleep})
        assert self.compute() == {size}
        batches = [pb.get_input_tensor_by_name(request, "spec").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("audio", batch[..., 0, :1].copy())]) for batch in batches]
"""


def code(share=0.01, size=64, sleep=0):
    """Each instance takes a share of the GPU's memory. A batch sleeps, and multiplies two matrices of that size."""
    return CODE.format(share=share, size=size, sleep=sleep)


class Server:
    """Triton with the operator's rate limiter, and one model, whose config is changed on the disk."""

    def __init__(self, repository, address):
        self._repository, self._address, self._client = repository, address, InferenceServerClient(address)

    def _call(self, method):
        async def call():
            client = TritonClient(self._address, "")
            try:
                return await method(client)
            finally:
                await client.close()

        return asyncio.run(call())

    def load(self, *groups):
        write_model(self._repository, "m", None, config(instance_group=list(groups)))
        self._call(lambda client: client.load("m", 120))

    def versions(self):
        return self._call(read_state).models["m"]

    def infer(self):
        spec = InferInput("spec", [1, 80, 1], "FP32").set_data_from_numpy(np.full((1, 80, 1), 7, np.float32))
        assert self._client.infer("m", [spec]).as_numpy("audio").tolist() == [[7]]

    def infer_until(self, is_over, pause=0):
        while not is_over():
            self.infer()
            time.sleep(pause)


@contextmanager
def serving(folder, model_code):
    with running(TRITON, write_model(folder, "m", model_code), flags.RATE_LIMITER) as address:
        yield Server(folder, address)


def on_gpu(count):
    return {"kind": "KIND_GPU", "count": count, "gpus": [0]}


def gpu_megabytes(figure):
    query = ["nvidia-smi", "--id=0", f"--query-gpu=memory.{figure}", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) * 2**20 / 1e6


def test_instances_come_and_go_with_their_memory_while_requests_are_answered(tmp_path):
    with serving(tmp_path, code(share=0.1)) as server, ThreadPoolExecutor() as threads:
        server.load(on_gpu(1))
        shares = []
        traffic = threads.submit(server.infer_until, lambda: len(shares) == 3, pause=0.05)
        try:
            for count in (3, 2, 1):
                server.load(on_gpu(count))
                time.sleep(3)  # The process of a removed instance ends after the load.
                shares.append((server.versions()[1].instances, gpu_megabytes("used") / gpu_megabytes("total")))
        finally:
            shares += [None] * (3 - len(shares))
        traffic.result()
    assert shares == [((count,), pytest.approx(count * 0.11, abs=0.04)) for count in (3, 2, 1)]


def test_instances_that_do_not_fit_leave_the_others_serving(tmp_path):
    with serving(tmp_path, code(share=0.4)) as server:
        server.load(on_gpu(1))
        with pytest.raises(ResponseError, match="out of memory"):
            server.load(on_gpu(3))
        assert server.versions()[1].instances == (1,)
        server.infer()
        server.load(on_gpu(2))
        assert server.versions()[1].instances == (2,)


@pytest.mark.parametrize("groups", [[], [{"kind": "KIND_AUTO"}]])
@pytest.mark.parametrize(("devices", "fell_back"), [("0", False), ("", True)])
def test_a_fall_back_to_the_cpu_is_seen(tmp_path, monkeypatch, groups, devices, fell_back):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
    with serving(tmp_path, code()) as server:
        server.load(*groups)
        assert fell_back_to_cpu(server.versions(), 0) == fell_back


@pytest.mark.parametrize(
    ("model_code", "steps"),
    [(code(size=8192), ["InstancesAdded", "InstancesDidNotHelp"]), (code(sleep=0.02), ["InstancesAdded"])],
    ids=["a full GPU", "an idle GPU"],
)
def test_the_autoscaler_keeps_instances_only_if_they_help(tmp_path, model_code, steps):
    spec = Autoscaling.model_validate({"targetQueueTime": "10ms", "maxInstances": {"m": 2}})
    state, meter, events = ScalingState(), Meter(), []
    with serving(tmp_path, model_code) as server, ThreadPoolExecutor(8) as threads:
        for second in range(10):
            server.load(on_gpu(state.counts("pod").get("m", 1)))
            end = time.monotonic() + 1
            list(threads.map(server.infer_until, [lambda end=end: time.monotonic() > end] * 8))
            version = server.versions()[1]
            pod = PodReadings("pod", readings={"m": Reading(version.instances[0], version.usage)})
            decision = policy.decide(ScalingInput(second, spec, 1, "r", {"m": 1}, [pod]), state, meter)
            state, meter = decision.state, decision.meter
            events += [reason for reason, _ in decision.events if reason != "ScalingLimited"]
    assert events == steps


def test_the_tuner_measures_the_gpu_and_keeps_to_its_memory(tmp_path):
    write_model(tmp_path / "models", "m", code(share=0.1, sleep=0.02), config(instance_group=[{"kind": "KIND_GPU"}]))
    limit = int(gpu_megabytes("total") * 0.28)
    job = {
        "model_repository": "models",
        "profile_models": ["m"],
        "gpus": ["0"],
        "run_config_search_max_instance_count": 4,
        "run_config_search_max_model_batch_size": 2,
        "run_config_search_max_concurrency": 32,
        "constraints": {"gpu_used_memory": {"max": limit}},
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    subprocess.run([TRITONCTL, "profile", "-f", "job.yaml"], cwd=tmp_path, check=True, timeout=400)

    best = json.loads((tmp_path / "results/best.json").read_text())["m"]
    with (tmp_path / "results/metrics-model-gpu.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Model Config Path"] == best["variant"]]
    assert {row["Instance Group"] for row in rows} == {"2:GPU"}
    assert all(limit * 0.7 < float(row["GPU Memory Usage (MB)"]) <= limit for row in rows)
    assert all(float(row["GPU Power Usage (W)"]) > 0 for row in rows)

"""Python models that sleep for as long as a real one would compute, and a `tritonserver` to run them."""

import math
import os
import shlex
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tritonclient.grpc import InferenceServerClient, InferenceServerException

from tests.cluster.harness import eventually
from tests.cluster.models import tensor
from triton_operator import modelconfig
from triton_sandbox import tritonserver_command

CODE = """\
import contextlib, fcntl, json, math, os, random, signal, time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        self.config = json.loads(args["model_config"])
        self.mode = self.config["parameters"].get("mode", {{}}).get("string_value")
        self.device = open(__file__)
        {on_load}

    def execute(self, requests):
        batches = [pb.get_input_tensor_by_name(request, "spec").as_numpy() for request in requests]
        {on_batch}
        if {one_device}:
            fcntl.flock(self.device, fcntl.LOCK_EX)
        items = math.ceil(sum(map(len, batches)) / {step}) * {step}
        time.sleep(({fixed} + {per_item} * items + {slow_by} * (random.random() < {slow_share})) / 1000)
        fcntl.flock(self.device, fcntl.LOCK_UN)
        return [pb.InferenceResponse([pb.Tensor("audio", batch[..., 0, :1].copy())]) for batch in batches]
"""


@dataclass(frozen=True)
class Curve:
    """A batch takes `fixed` milliseconds, and `per_item` for each item. A device runs one batch at a time."""

    fixed: float = 10
    per_item: float = 1
    one_device: bool = False
    step: int = 1  # A batch is padded to a multiple of this many items.
    slow_share: float = 0  # This share of the batches takes `slow_by` milliseconds longer.
    slow_by: float = 0

    def milliseconds(self, items):
        return self.fixed + self.per_item * math.ceil(items / self.step) * self.step

    def p99(self, items):
        return self.milliseconds(items) + self.slow_by * (self.slow_share > 0.01)

    def code(self, on_load="pass", on_batch="pass"):
        return CODE.format(on_load=on_load, on_batch=on_batch, **vars(self))


def config(**more):
    """Shaped like HiFi-GAN's: a spectrogram of any length goes in."""
    shape = {"input": [tensor("spec", dims=[80, -1])], "output": [tensor("audio", dims=[-1])]}
    return {"backend": "python", "max_batch_size": 8, **shape, "instance_group": [{"kind": "KIND_CPU"}], **more}


def ensemble(*members, **more):
    """Each member gets the input, and gives an output of its own."""
    steps = [
        {"model_name": name, "model_version": -1, "input_map": {"spec": "spec"}, "output_map": {"audio": name}}
        for name in members
    ]
    shape = {"input": config()["input"], "output": [tensor(name, dims=[-1]) for name in members]}
    return {"platform": "ensemble", "max_batch_size": 8, **shape, "ensemble_scheduling": {"step": steps}, **more}


def write_model(repository, name, code, settings=None):
    (repository / name / "1").mkdir(parents=True, exist_ok=True)
    if code:
        (repository / name / "1/model.py").write_text(code)
    text = modelconfig.to_text(modelconfig.overlay(modelconfig.ModelConfig(), settings or config()))
    (repository / name / "config.pbtxt").write_text(text)
    return repository


def write_tritonserver(folder):
    command = tritonserver_command()
    exports = "".join(f"export {name}={shlex.quote(command.env[name])}\n" for name in ("PATH", "LD_LIBRARY_PATH"))
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "tritonserver"
    program.write_text(f'#!/bin/sh\n{exports}exec {shlex.join(command.argv)} "$@"\n')
    program.chmod(0o755)
    return program


@contextmanager
def running(program, repository, *arguments):
    """Runs a server in explicit control mode, and yields its gRPC address."""
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
    command = [program, f"--model-repository={repository}", "--model-control-mode=explicit", *arguments]
    command += ["--allow-http=false", "--allow-metrics=false", "--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    address, quiet = f"127.0.0.1:{port}", subprocess.DEVNULL

    def is_ready():
        assert server.poll() is None
        with suppress(InferenceServerException), InferenceServerClient(address) as client:
            return client.is_server_ready()

    with subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True) as server:
        try:
            eventually(is_ready, "Triton to start")
            yield address
        finally:
            os.killpg(server.pid, signal.SIGKILL)

"""Small Python models for tests. Each takes IN, and returns OUT = IN * factor and, in WHO, its pod and process id."""

import os
from random import Random

import triton_sandbox
from triton_operator import modelconfig

IMAGE = os.environ.get("TRITON_TEST_IMAGE", triton_sandbox.TRITON_IMAGE)
NEXT_IMAGE = os.environ.get("TRITON_TEST_NEXT_IMAGE", triton_sandbox.NEXT_TRITON_IMAGE)
CLIENT_IMAGE = os.environ.get("TRITON_TEST_CLIENT_IMAGE", IMAGE)

CODE = """\
import json, os, socket, time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        self.config = json.loads(args["model_config"])
        self.who = np.array([[f"{{socket.gethostname()}}/{{os.getpid()}}"]], dtype=object)
        self.calls = 0
        {on_load}

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        x = pb.get_input_tensor_by_name(request, "IN").as_numpy()
        self.calls += 1
        {on_request}
        out = (x * ({factor})).astype(np.float32)
        return pb.InferenceResponse([pb.Tensor("OUT", out), pb.Tensor("WHO", self.who.repeat(len(x), 0))])
"""


def code(factor, on_load="pass", on_request="pass"):
    return CODE.format(factor=factor, on_load=on_load, on_request=on_request)


def calls(callee, factor):
    """The code of a BLS model, which multiplies its callee's answer."""
    arguments = f'model_name="{callee}", inputs=[pb.Tensor("IN", x)], requested_output_names=["OUT"]'
    ask = f"pb.InferenceRequest({arguments})"
    return code(factor, on_request=f'x = pb.get_output_tensor_by_name({ask}.exec(), "OUT").as_numpy()')


def tensor(name, data_type="TYPE_FP32", dims=(4,)):
    return {"name": name, "data_type": data_type, "dims": list(dims)}


def config(**more):
    return {
        "backend": "python",
        "max_batch_size": 8,
        "input": [tensor("IN")],
        "output": [tensor("OUT"), tensor("WHO", "TYPE_STRING", [1])],
        **more,
    }


CONFIG_PBTXT = modelconfig.to_text(modelconfig.overlay(modelconfig.ModelConfig(), config()))


def random_bytes(size):
    return Random(size).randbytes(size)


def model(*versions, **fields):
    """Each of `versions` is a factor or Python code; the first is version 1."""
    texts = [each if isinstance(each, str) else code(each) for each in versions]
    files = {f"{number}/model.py": {"inline": text} for number, text in enumerate(texts, 1)}
    return {"config": config(), "files": files, **fields}


def instances(count):
    return {"instance_group": [{"kind": "KIND_CPU", "count": count}]}


def warmup(input_data_file=None, **more):
    data = {"input_data_file": input_data_file} if input_data_file else {"zero_data": True}
    inputs = {"IN": {"data_type": "TYPE_FP32", "dims": [4], **data}}
    return {"model_warmup": [{"name": "sample", "batch_size": 1, "inputs": inputs, **more}]}


def check(answer, name="answers"):
    return {
        "name": name,
        "inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 4], "data": [1, 1, 1, 1]}],
        "outputs": [{"name": "OUT", "data": [answer] * 4}],
    }


def ensemble(*steps, **fields):
    """An ensemble that runs its steps in a chain. Each step is a member's name, or its name and a pinned version."""
    chain = [(step, -1) if isinstance(step, str) else step for step in steps]
    tensors = ["IN", *(f"between{n}" for n in range(len(chain) - 1)), "OUT"]
    wired = [
        {"model_name": name, "model_version": version, "input_map": {"IN": a}, "output_map": {"OUT": b}}
        for (name, version), a, b in zip(chain, tensors, tensors[1:], strict=False)
    ]
    shape = {"platform": "ensemble", "max_batch_size": 8, "input": [tensor("IN")], "output": [tensor("OUT")]}
    return {"config": shape | {"ensemble_scheduling": {"step": wired}}, **fields}


def manifest(models, replicas=1, name="web", server=None, **spec):
    return {
        "apiVersion": "triton-operator.dev/v1alpha1",
        "kind": "InferenceModel",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "models": models, "server": {"image": IMAGE, **(server or {})}, **spec},
    }


# Shell commands for a server pod's containers.
FIND_TRITON = "triton=$(grep -lx tritonserver /proc/[0-9]*/comm | cut -d/ -f3)"
FREEZE_TRITON = f"{FIND_TRITON}; kill -STOP $triton"
KILL_AGENT = "read child </proc/1/task/1/children; kill -9 $child"
# A replaced version's process may exit by itself meanwhile, so this fails only if it has killed none.
KILL_BACKEND = (
    "killed=; for pid in $(grep -l '(triton_python_b) [^Z]' /proc/[0-9]*/stat | cut -d/ -f3);"
    ' do kill -9 $pid && killed=$pid; done; test -n "$killed"'
)

# A script for the client pod. It tries each call that controls a server, with the key if it is given one.
CONTROL_CALLS = """
import json, sys, tritonclient.grpc as grpc, tritonclient.http as http
results = {}
for library, port, header in ((grpc, 8001, "triton-grpc-protocol-operator-key"), (http, 8000, "operator-key")):
    client = library.InferenceServerClient(f"{sys.argv[1]}:{port}")
    key = {"headers": {header: sys.argv[2]} if sys.argv[2:] else None}
    calls = {
        "load": lambda: client.load_model("m", **key),
        "upload": lambda: client.load_model("new", config="{}", files={"file:1/model.py": b"pass"}, **key),
        "unload": lambda: client.unload_model("new", **key),
        "logging": lambda: client.update_log_settings({"log_info": True}, **key),
        "tracing": lambda: client.update_trace_settings(settings={"trace_rate": "1000"}, **key),
        "shared memory": lambda: client.get_system_shared_memory_status(**key),
    }
    for name, call in calls.items():
        try:
            call()
            results[f"{port} {name}"] = "allowed"
        except Exception as error:
            results[f"{port} {name}"] = str(error)
print(json.dumps(results))
"""

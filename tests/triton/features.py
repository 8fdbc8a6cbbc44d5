"""One small model for each feature of Triton that changes what a client must send, or gets back."""

from dataclasses import dataclass, field

from tests.cluster.models import tensor

CODE = """\
import json
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        self.left = {{}}

    def execute(self, requests):
        responses = [self.answer(r, **{{t.name(): t for t in r.inputs()}}) for r in requests]
        return None if {decoupled} else responses

    def answer(self, r, IN=None, **more):
        out = lambda *values: pb.InferenceResponse([pb.Tensor("OUT", np.array(values, np.float32))])
        send, END = lambda *a, **k: r.get_response_sender().send(*a, **k), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        {body}
"""
ECHO = 'return pb.InferenceResponse([pb.Tensor("OUT", IN.as_numpy().copy())])'
WHOLE_SEQUENCE = "assert r.correlation_id(); return out(r.flags())"  # 3 is the start and the end
COUNT_DOWN = """n = self.left.pop(r.correlation_id(), 3)
        send(out(n), flags=END if n == 1 else 0)
        if n > 1:
            self.left[r.correlation_id()] = n - 1
            r.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)"""
COUNT_SILENTLY = """n = self.left.pop(r.correlation_id(), 3)
        if n == 1:
            return out(1)
        self.left[r.correlation_id()] = n - 1
        r.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)"""
CALLS_A_SEQUENCE = """call = pb.InferenceRequest(
            model_name="direct", inputs=[IN], requested_output_names=["OUT"],
            correlation_id=r.correlation_id(), flags=r.flags(),
        )
        return pb.InferenceResponse(call.exec().output_tensors())"""
DECOUPLED = {"model_transaction_policy": {"decoupled": True}}
ITERATIVE = {"iterative_sequence": True}


@dataclass
class Feature:
    config: dict
    body: str | None
    answer: list  # OUT of each response to `request`
    request: dict | None = None  # None has tritonctl make one up
    flags: dict = field(default_factory=dict)  # of the profiler

    @property
    def code(self):
        return self.body and CODE.format(body=self.body, decoupled="model_transaction_policy" in self.config)


def python(body, answer, request=None, flags=None, kind="FP32", dims=(1,), **config):
    tensors = {"input": [tensor("IN", f"TYPE_{kind}", dims)], "output": [tensor("OUT", f"TYPE_{kind}", dims)]}
    config = {"backend": "python", "instance_group": [{"kind": "KIND_CPU"}], **tensors, **config}
    return Feature(config, body, answer, request, flags or {})


def ensemble(answer, *members):
    names = ["IN", *(f"t{n}" for n in range(1, len(members))), "OUT"]
    steps = [
        {"model_name": member, "model_version": -1, "input_map": {"IN": a}, "output_map": {"OUT": b}}
        for member, a, b in zip(members, names, names[1:], strict=False)
    ]
    tensors = {"input": [tensor("IN", dims=[1])], "output": [tensor("OUT", dims=[1])]}
    return Feature({"platform": "ensemble", **tensors, "ensemble_scheduling": {"step": steps}}, None, answer)


def request(data, datatype="FP32", shape=None, **more):
    return {"inputs": [{"name": "IN", "datatype": datatype, "shape": shape or [len(data)], "data": data}], **more}


def ids(kind, **batching):
    control = {"kind": "CONTROL_SEQUENCE_CORRID", "data_type": f"TYPE_{kind}"}
    return {"sequence_batching": {"control_input": [{"name": "ID", "control": [control]}], **batching}}


def echo(kind, data, datatype=None):
    sent = request(data, datatype or kind)
    return python(ECHO, [data], sent, kind=kind, dims=[len(data)])


STATE = {"input_name": "OLD", "output_name": "NEW", "data_type": "TYPE_FP32", "dims": [1]}
ADDS_TO_STATE = """new = more["OLD"].as_numpy() + IN.as_numpy()
        return pb.InferenceResponse([pb.Tensor("OUT", new), pb.Tensor("NEW", new)])"""
ZERO = {"name": "zero", "data_type": "TYPE_FP32", "dims": [1], "zero_data": True}
OPTIONAL = tensor("EXTRA", dims=[1]) | {"optional": True}
RAGGED = {
    "max_batch_size": 4,
    "dynamic_batching": {},
    "input": [tensor("IN", dims=[-1]) | {"allow_ragged_batch": True}],
    "batch_input": [
        {"kind": "BATCH_ELEMENT_COUNT", "target_name": ["N"], "data_type": "TYPE_FP32", "source_input": ["IN"]}
    ],
}
SHAPE_TENSOR = {
    "platform": "tensorrt_plan",  # Triton allows shape tensors only there, but runs the backend that is named.
    "max_batch_size": 4,
    "input": [tensor("IN", dims=[1]), tensor("SHAPE", "TYPE_INT32", [2]) | {"is_shape_tensor": True}],
}
SCALAR = {"reshape": {"shape": []}}
SCALARS = {"input": [tensor("IN", dims=[1]) | SCALAR], "output": [tensor("OUT", dims=[1]) | SCALAR]}
PRIORITIES = {"dynamic_batching": {"priority_levels": 2, "default_priority_level": 2}, "max_batch_size": 4}
BINARY = ["é", "", {"b64": "/wA="}]

FEATURES = {
    "plain": python(ECHO, [[1]]),
    "direct": python(WHOLE_SEQUENCE, [[3]], sequence_batching={"direct": {}}),
    "oldest": python(WHOLE_SEQUENCE, [[3]], sequence_batching={"oldest": {"max_candidate_sequences": 4}}),
    "string_ids": python(WHOLE_SEQUENCE, [[3]], **ids("STRING")),
    "int32_ids": python(WHOLE_SEQUENCE, [[3]], **ids("INT32")),
    "state": python(ADDS_TO_STATE, [[1]], sequence_batching={"state": [STATE | {"initial_state": [ZERO]}]}),
    "iterative": python(COUNT_DOWN, [[3], [2], [1]], sequence_batching=ITERATIVE, **DECOUPLED),
    "iterative_string_ids": python(COUNT_DOWN, [[3], [2], [1]], **ids("STRING", **ITERATIVE), **DECOUPLED),
    "iterative_one_response": python(COUNT_SILENTLY, [[1]], sequence_batching=ITERATIVE),
    "streams": python("[send(out(n)) for n in range(200)]; send(flags=END)", [[n] for n in range(200)], **DECOUPLED),
    "streams_nothing": python("send(flags=END)", [], **DECOUPLED),
    "streaming_sequence": python("send(out(r.flags()), flags=END)", [[3]], sequence_batching={}, **DECOUPLED),
    "of_streams": ensemble([[n] for n in range(200)], "plain", "streams"),
    "of_nothing": ensemble([], "streams_nothing", "plain"),
    "of_iterative": ensemble([[3], [2], [1]], "plain", "iterative"),
    "of_string_ids": ensemble([[3]], "string_ids", "plain"),
    "of_ensemble": ensemble([[3], [2], [1]], "of_iterative"),
    "of_sequence_and_iterative": ensemble([[3], [2], [1]], "oldest", "iterative"),
    "calls_a_sequence": python(
        CALLS_A_SEQUENCE,
        [[3]],
        request([1], parameters={"sequence_id": 9, "sequence_start": True, "sequence_end": True}),
    ),
    "optional": python("return out(len(more))", [[0]], input=[tensor("IN", dims=[1]), OPTIONAL]),
    "all_optional": python("return out(len(more))", [[0]], input=[OPTIONAL]),
    "all_optional_batched": python("return out([len(more)])", [[1]], input=[OPTIONAL], max_batch_size=4),
    "no_inputs": python("return out(7)", [[7]], input=[]),
    "no_outputs": python("return pb.InferenceResponse([])", [None], output=[]),
    "ragged": python(
        "return out([IN.as_numpy().size])", [[3]], request([1, 2, 3], shape=[1, 3]), {"shape": "IN:3"}, **RAGGED
    ),
    "shape_tensor": python("return out([more['SHAPE'].as_numpy().size])", [[2]], **SHAPE_TENSOR),
    "batched_scalars": python(ECHO, [[1, 2]], request([1, 2], shape=[2, 1]), max_batch_size=4, **SCALARS),
    "empty": python(ECHO, [[]], request([]), {"shape": "IN:0"}, dims=[-1]),
    "empty_strings": python(ECHO, [[]], request([], "BYTES"), {"shape": "IN:0"}, kind="STRING", dims=[-1]),
    "bool": echo("BOOL", [True, False]),
    "uint64": echo("UINT64", [2**64 - 1, 0]),
    "fp16": echo("FP16", [0.0999755859375, "inf"]),
    "fp64": echo("FP64", [0.1, "nan", "-inf"]),
    "bytes": echo("STRING", BINARY, "BYTES"),
    "bf16": python("return out(1)", [[1]], input=[tensor("IN", "TYPE_BF16", [2])]),
    "cached": python(ECHO, [[1]], response_cache={"enable": True}),
    "priorities": python(
        ECHO, [[1]], request([1], shape=[1, 1], parameters={"priority": 1, "timeout": 10**7}), **PRIORITIES
    ),
    "parameters": python(
        'p = json.loads(r.parameters()); return out(p["n"] * p["on"] * len(p["s"]))',
        [[6]],
        request([1], parameters={"n": 3, "on": True, "s": "ab"}),
        {"request-parameter": ["n:3:int", "on:true:bool", "s:ab:string"]},
    ),
    "classes": python(
        ECHO,
        [["3.000000:1"]],
        request([1, 3, 2], outputs=[{"name": "OUT", "parameters": {"classification": 1}}]),
        dims=[3],
    ),
    "large": python(ECHO, [[1] * 1_200_000], dims=[1_200_000]),
}

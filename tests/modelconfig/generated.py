"""Random configs on both sides of Triton's rules. Nothing here knows which side a config is on.

Each starts valid, and gets one feature with values drawn from around its limits. Left out are the things
that crash or hang the server: a warm-up batch above max_batch_size, a bad metric_tags key, and a Python
model without its file.
"""

from dataclasses import dataclass, field
from random import Random
from typing import Any

from triton_operator.modelconfig import Model, ModelConfig, overlay

CODE = b"""import json
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([]) for _ in requests]
"""
TYPES = ["TYPE_FP32", "TYPE_INT32", "TYPE_UINT64", "TYPE_BOOL", "TYPE_INVALID"]
SHAPES = [[4], [2, 2], [-1], [2, -1], [-1, 2], [1, -1, 2], [1], [1, 2, 2], [], [0], [-2]]


def version(number: object) -> dict[str, bytes]:
    # A file called __pycache__ keeps Python from touching the folder, which would reload the model.
    return {f"{number}/model.py": CODE, f"{number}/__pycache__": b""}


def tensor(name: str, dims: list[int] | None = None, **more: object) -> dict[str, Any]:
    return {"name": name, "data_type": "TYPE_FP32", "dims": dims or [4], **more}


@dataclass
class Case:
    """One generated model to load."""

    data: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=lambda: version(1))

    @property
    def model(self) -> Model:
        sizes = {path: len(data) for path, data in self.files.items()}
        return Model(overlay(ModelConfig(), self.data), sizes, CODE.decode())


def plain(**more: object) -> Case:
    base = {"backend": "python", "max_batch_size": 4, "input": [tensor("IN")], "output": [tensor("OUT")]}
    return Case(base | more)


def mostly(random: Random, usual: Any, *others: Any) -> Any:
    return usual if random.random() < 0.8 else random.choice(others)


def general(random: Random, case: Case) -> None:
    case.data |= random.choice(
        [
            {"name": "another"},
            {"max_batch_size": -1},
            {"backend": ""},
            {"backend": "", "platform": "python"},
            {"backend": "", "default_model_filename": random.choice(["model.py", "other.py"])},
            {"default_model_filename": "other.py"},
            {"platform": "ensemble"},
            {"metric_tags": {"1team_a": "a-b"}},
            {"response_cache": {"enable": True}, "sequence_batching": {}},
            {"response_cache": {"enable": True}, "model_transaction_policy": {"decoupled": True}},
            {"output": [tensor("OUT", label_filename="labels.txt")]},
            {"input": [tensor("IN"), tensor("IN")]},
        ]
    )
    case.files |= {"1/other.py": CODE} | random.choice([{}, {"labels.txt": b"cat\n"}])


def versions(random: Random, case: Case) -> None:
    folders = random.sample(["0", "1", "2", "02", "v3"], 2)
    case.files = {path: data for folder in folders for path, data in version(folder).items()}
    listed = {"specific": {"versions": random.sample(range(4), random.randrange(3))}}
    latest = {"latest": {"num_versions": random.randrange(3)}}
    case.data["version_policy"] = random.choice([None, {}, {"all": {}}, latest, listed, listed])


def tensors(random: Random, case: Case) -> None:
    side = random.choice(["input", "output"])
    changed = case.data[side][0]
    changed["dims"] = random.choice(SHAPES)
    changed |= random.choice(
        [
            {},
            {"data_type": random.choice(TYPES)},
            {"name": ""},
            {"is_shape_tensor": True},
            {"is_non_linear_format_io": True},
            {"format": "FORMAT_NHWC"} if side == "input" else {},
        ]
    )


def reshapes(random: Random, case: Case) -> None:
    dims, shape = random.choice(SHAPES[:8]), random.choice(SHAPES)
    if random.random() < 0.4:
        dims, shape = random.choice([([1], []), ([4], [2, 2]), ([2, 3, -1], [6, -1, 1]), ([-1], [])])
    case.data[random.choice(["input", "output"])][0] |= {"dims": dims, "reshape": {"shape": shape}}


def batch_tensors(random: Random, case: Case) -> None:
    source = {"source_input": mostly(random, ["IN"], [], ["IN", "IN"], ["OUT"])}
    if random.random() < 0.5:
        case.data["batch_input"] = [source | {"target_name": ["N"], "data_type": random.choice(TYPES)}]
    else:
        case.data["batch_output"] = [source | {"target_name": random.choice([["OUT"], ["OUT"] * 2, ["IN"]])}]


def dynamic_batching(random: Random, case: Case) -> None:
    def policy() -> dict[str, Any]:
        action = random.choice(["REJECT", "DELAY"])
        return {"timeout_action": action, "default_timeout_microseconds": random.choice([0, 100])}

    case.data["dynamic_batching"] = {
        "preferred_batch_size": mostly(random, [], [0], [2, 4], [5]),
        "priority_levels": random.randrange(3),
        "default_priority_level": mostly(random, 1, 0, 2),
        "preserve_ordering": random.random() < 0.4,
        "default_queue_policy": policy(),
        "priority_queue_policy": mostly(random, {"1": policy()}, {"0": {}}, {"2": {}}),
    }


def sequence_batching(random: Random, case: Case) -> None:
    def signal(kind: str) -> dict[str, Any]:
        pair, flags = {"int32_false_true": [0, 1]}, {"bool_false_true": [False, True]}
        values = mostly(random, pair, flags, pair | flags, {}, {"fp32_false_true": [0]})
        if kind == "CORRID":
            values = mostly(random, {}, pair) | {"data_type": random.choice(TYPES)}
        return {"name": mostly(random, kind, "", "X"), "control": [{"kind": f"CONTROL_SEQUENCE_{kind}", **values}]}

    direct = {"direct": {"minimum_slot_utilization": random.choice([-0.5, 0, 1, 1.5])}}
    oldest = {"oldest": {"preferred_batch_size": [random.choice([0, 4, 5])]}}
    kinds = random.choices(["START", "END", "READY", "CORRID"], k=random.randrange(3))
    case.data["sequence_batching"] = mostly(random, {}, direct, oldest) | {"control_input": [*map(signal, kinds)]}


def _data(random: Random, case: Case, folder: str, file_field: str) -> dict[str, Any]:
    case.files[f"{folder}/data"] = bytes(random.choice([15, 16, 17]))
    choices = [{"zero_data": True}] * 3 + [{file_field: "data"}] * 3 + [{file_field: "absent"}, {}]
    return {
        "data_type": mostly(random, "TYPE_FP32", *TYPES),
        "dims": mostly(random, [4], [-1], [3], [1, 4]),
        **random.choice(choices),
    }


def states(random: Random, case: Case) -> None:
    initial = {"name": mostly(random, "start", "")} | _data(random, case, "initial_state", "data_file")
    state = {"input_name": "S", "output_name": "T", "data_type": "TYPE_FP32", "dims": random.choice([[4], [-1]])}
    case.data["sequence_batching"] = {"state": [state | {"initial_state": [initial] * mostly(random, 1, 0, 2)}]}


def warmups(random: Random, case: Case) -> None:
    case.data["input"] = [
        tensor("IN", random.choice([[4], [-1]])),
        *mostly(random, [], [tensor("MORE", optional=True)], [tensor("MORE")]),
    ]
    inputs = {"IN": _data(random, case, "warmup", "input_data_file")}
    inputs |= mostly(random, {}, {"EXTRA": {"data_type": "TYPE_FP32", "dims": [1], "random_data": True}})
    size = mostly(random, 1, 0, case.data["max_batch_size"])
    case.data["model_warmup"] = [{"name": "sample", "batch_size": size, "inputs": inputs}]


def instances(random: Random, case: Case) -> None:
    group = {"kind": random.choice(["KIND_AUTO", "KIND_CPU", "KIND_GPU", "KIND_MODEL"])}
    group |= random.choice([{}, {"count": -1}, {"gpus": [0]}, {"profile": ["0"]}])
    case.data["instance_group"] = [group]


FEATURES = [
    *(general, general, versions, tensors, reshapes, batch_tensors, dynamic_batching, sequence_batching),
    *(states, warmups, warmups, instances),
]


def single(random: Random, number: int) -> Case:
    case = plain(max_batch_size=random.choice([0, 4, 4]))
    FEATURES[number % len(FEATURES)](random, case)
    return case


MEMBERS = {
    "usual": plain(),
    "small": plain(max_batch_size=2),
    "unbatched": plain(max_batch_size=0, input=[tensor("IN", [-1, 4])], output=[tensor("OUT", [-1, 4])]),
    "integers": plain(output=[tensor("OUT", [-1], data_type="TYPE_INT32")]),
    "stream": plain(model_transaction_policy={"decoupled": True}),
    "join": plain(input=[tensor("IN"), tensor("MORE", [-1], optional=True)]),
}


def ensemble(random: Random) -> Case:
    steps, tensors = [], ["in"]
    for number in range(random.randint(1, 3)):
        member = random.choice([*MEMBERS, "usual", "stream", "join", "join"])
        inputs = {"IN": mostly(random, tensors[-1], *tensors)}
        inputs |= {"MORE": random.choice(tensors)} if member == "join" else {}
        tensors.append(f"t{number}")
        steps.append(
            {"model_name": member, "model_version": -1, "input_map": inputs, "output_map": {"OUT": tensors[-1]}}
        )
    outputs = [tensor(name) for name in tensors[1:] if name == tensors[-1] or random.random() < 0.3]
    data = {
        "platform": "ensemble",
        "max_batch_size": mostly(random, 2, 0, 4),
        "input": [tensor("in", mostly(random, [4], [-1], [5], [2, 4]))],
        "output": outputs,
        "ensemble_scheduling": {"step": steps},
    }
    if random.random() < 0.4:
        step, name = random.choice(steps), random.choice([*tensors, "nowhere"])
        target, change = random.choice(
            [
                (step, {"model_version": random.randrange(3)}),
                (step, {"model_name": "absent"}),
                (step, {"input_map": random.choice([{}, {"WRONG": name}, {"MORE": name}])}),
                (step["input_map"], {"IN": name}),
                (step, {"output_map": random.choice([{}, {"WRONG": name}, {"OUT": name}])}),
                (data, {"output": [*outputs, tensor(name)]}),
                (data, {"input": [tensor("in"), tensor(name)]}),
                (data, {"input": [tensor("in", [2, 2], reshape={"shape": [4]})]}),
                (data, random.choice([{"optimization": {}}, {"instance_group": [{}]}, {"platform": ""}])),
            ]
        )
        target |= change
    return Case(data, {"1/.keep": b""})

import json

import numpy as np
import pytest

from tests.cluster.models import tensor
from tests.profiler.sleeping_models import config
from triton_operator import modelconfig
from triton_operator.api.checks import Check
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import PerfFlags
from triton_operator.profiler.load.inputs import Example, input_streams
from triton_operator.profiler.load.workers import LoadSpec, split_load

WARMUP = {"name": "w", "inputs": {"x": {"data_type": "TYPE_INT32", "dims": [3], "zero_data": True}}}


def sent(flags, data=None, example=None, **more):
    settings = config(input=[tensor("x", "TYPE_INT32", [-1]), tensor("extra") | {"optional": True}], **more)
    flags = PerfFlags.model_validate(flags | ({"input-data": "d.json"} if data else {}))
    given = {"d.json": data if isinstance(data, str) else json.dumps({"data": data})}
    streams = input_streams(modelconfig.overlay(modelconfig.ModelConfig(), settings), flags, given, example)
    assert all(list(item) == ["x"] for stream in streams for item in stream)
    return [[np.frombuffer(item["x"].data, np.int32).tolist() for item in stream] for stream in streams]


def example(folder, **values):
    tensor = {"name": "x", "datatype": "INT32", "shape": [2, 2], **values}
    return Example(Check.model_validate({"name": "c", "inputs": [tensor]}), folder)


def test_where_the_data_comes_from(tmp_path):
    (tmp_path / "x").write_bytes(np.array([5, 6], np.int32).tobytes())
    check = example(tmp_path, data=[1, 2, 3, 4])
    assert sent({"shape": "x:2", "input-data": "zero"}) == [[[0, 0]]]
    assert sent({"input-data": "zero"}, model_warmup=[WARMUP]) == [[[0, 0, 0]]]
    assert sent({"shape": "x:2", "input-data": str(tmp_path)}) == [[[5, 6]]]
    assert sent({}, example=check) == [[[1, 2]]]
    assert sent({"shape": "x:1"}, [{"x": [7]}, {"x": {"content": [8, 9], "shape": [2]}}]) == [[[7], [8, 9]]]
    assert sent({"shape": "x:1"}, [[{"x": {"b64": "BwAAAA=="}}], [{"x": [8]}]]) == [[[7]], [[8]]]


@pytest.mark.parametrize(
    ("flags", "data", "words"),
    [
        ({}, None, 'as in shape: ["x:16"]'),
        ({"shape": "y:2"}, None, "Use one of: x, extra"),
        ({"shape": "x:1,2"}, None, "without the batch dimension"),
        ({"shape": "x:999999999"}, None, "more than 512 MiB"),
        ({"shape": "x:2", "input-data": "absent.json"}, None, "absent.json cannot be read"),
        ({"shape": "x:2"}, "{", "d.json cannot be used"),
        ({"shape": "x:2"}, "[]", "it has no data"),
        ({"shape": "x:2"}, [{"y": [1]}], "a step has y"),
        ({"shape": "x:2"}, [{"x": [1]}], "x has 1 values, and its shape [2] takes 2"),
        ({"shape": "x:1"}, [{"x": ["one"]}], 'has "one" at index 0, which is not INT32'),
    ],
)
def test_data_that_does_not_fit_is_refused_before_a_request(flags, data, words):
    with pytest.raises(ProfileError) as caught:
        sent(flags, data)
    assert words in str(caught.value)


@pytest.mark.parametrize("workers", [1, 2, 3, 8])
def test_workers_split_a_load_and_never_share_a_sequence_id(workers):
    parts = split_load(LoadSpec("", [], streaming=False, concurrency=5, rate=90, sequence_ids=range(1, 30)), workers)
    assert (sum(part.concurrency for part in parts), sum(part.rate for part in parts)) == (5, 90)
    assert sorted(number for part in parts for number in part.sequence_ids) == list(range(1, 30))

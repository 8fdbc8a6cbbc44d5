import json
from contextlib import nullcontext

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
from triton_operator.revisions.tensor_data import split_strings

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


def test_the_looser_forms_of_the_first_release_still_work():
    values = [[True, False], *({"content": [1, 0]} | more for more in ({"shape": None}, {"shape": []}, {"note": "a"}))]
    assert sent({"shape": "x:2"}, [{"x": each} for each in values]) == [[[1, 0]] * 4]


def test_where_the_data_comes_from(tmp_path):
    (tmp_path / "x").write_bytes(np.array([5, 6], np.int32).tobytes())
    check = example(tmp_path, data=[1, 2, 3, 4])
    assert sent({"shape": "x:2", "input-data": "zero"}) == [[[0, 0]]]
    assert sent({"input-data": "zero"}, model_warmup=[WARMUP]) == [[[0, 0, 0]]]
    assert sent({"shape": "x:2", "input-data": str(tmp_path)}) == [[[5, 6]]]
    assert sent({}, example=check) == [[[1, 2]]]
    np.save(tmp_path / "x.npy", np.array([[7, 8], [9, 10]], np.int32))
    assert sent({}, example=example(tmp_path, file="x.npy")) == [[[7, 8]]]
    with pytest.raises(ProfileError, match='first check, whose input "x" cannot read absent: No such file'):
        sent({}, example=example(tmp_path, file="absent"))
    with pytest.raises(ProfileError, match='first check, whose input "x" reads x, which has 8 bytes'):
        sent({}, example=example(tmp_path, file="x"))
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


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"content": [1], "shape": [1.0]}, "has 1.0 in its shape"),
        ({"content": [1], "shape": ["1"]}, 'has "1" in its shape'),
        ({"content": [1], "shape": [True]}, "has true in its shape"),
        ({"content": [1], "shape": [-1]}, "has -1 in its shape"),
        ({"content": [1], "shape": [None]}, "has null in its shape"),
        ({"content": [1], "shape": 1}, "has the shape 1, which is not a list"),
        ({"content": [1], "shape": [1, 1]}, "so its shape cannot be [1, 1]"),
        ({"content": [1, 2, 3], "shape": [2]}, "has 3 values, and its shape [2] takes 2"),
        ({"content": [[1, 2], [3]], "shape": [3]}, "has [3] beside the row [1, 2]"),
        ({"contents": [1, 2]}, 'is {"contents": [1, 2]}; give a list'),
        ({"shape": [2]}, 'is {"shape": [2]}; give a list'),
        ({"b64": "not base64!"}, 'is {"b64": "not base64!"}'),
        ({"b64": 5}, 'is {"b64": 5}'),
        ({"b64": "AAAA"}, "has 3 bytes, and 2 values of INT32 take 8"),
        (None, "has null at index 0"),
        ([1, None], "has null at index 1"),
        ([1, 1.7], "has 1.7 at index 1, which is not INT32"),
        ([1, 2**31], "has 2147483648 at index 1"),
        ([1, {"a": 1}], 'has {"a": 1} at index 1'),
    ],
)
def test_a_wrong_value_is_named_with_its_file_its_step_and_its_input(value, words):
    with pytest.raises(ProfileError, match=r"input-data d\.json cannot be used: in data\[1\], input x ") as caught:
        sent({"shape": "x:2"}, [{"x": [1, 2]}, {"x": value}])
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("value", "strings"),
    [
        (["é", {"b64": "/w=="}], [b"\xc3\xa9", b"\xff"]),
        ({"content": {"b64": "/9j/4AA="}, "shape": [1]}, [b"\xff\xd8\xff\xe0\x00"]),
        ({"content": [{"b64": "/9j/4AA=", "name": "cat"}], "shape": [1]}, [b"\xff\xd8\xff\xe0\x00"]),
        ({"b64": "AQAAAGEAAAAA"}, [b"a", b""]),
        ({"b64": "AQAAAGE="}, None),
        (["a", {"role": "user"}], None),
    ],
)
def test_strings_are_text_base64_or_a_serialized_tensor(value, strings):
    served = modelconfig.overlay(modelconfig.ModelConfig(), config(input=[tensor("x", "TYPE_STRING", [-1])]))
    given = PerfFlags.model_validate({"shape": "x:2", "input-data": "d"}), {"d": json.dumps({"data": [{"x": value}]})}
    with nullcontext() if strings else pytest.raises(ProfileError, match="input x "):
        assert split_strings(input_streams(served, *given, None)[0][0]["x"].data, 2) == strings


@pytest.mark.parametrize("workers", [1, 2, 3, 8])
def test_workers_split_a_load_and_never_share_a_sequence_id(workers):
    parts = split_load(LoadSpec("", [], streaming=False, concurrency=5, rate=90, sequence_ids=range(1, 30)), workers)
    assert (sum(part.concurrency for part in parts), sum(part.rate for part in parts)) == (5, 90)
    assert sorted(number for part in parts for number in part.sequence_ids) == list(range(1, 30))

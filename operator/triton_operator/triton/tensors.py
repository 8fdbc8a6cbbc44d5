"""Values and warm-up samples as inference requests, and responses as plain values."""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from tritonclient import utils
from tritonclient.grpc import model_config_pb2, service_pb2

from triton_operator.api.checks import MAX_COMPARED_BYTES, Check
from triton_operator.revisions.checks import OutputTensor
from triton_operator.revisions.tensor_data import item_size, split_strings
from triton_operator.triton.sequences import Parameters

LARGEST_SAMPLE = 128 * 2**20


class SampleError(Exception):
    """A warm-up sample that Triton could not run either."""


class Tensor(NamedTuple):
    """A tensor as it is sent or received."""

    name: str
    datatype: str
    shape: list[int]
    data: bytes


def numpy_type(datatype: str) -> Any:
    return ml_dtypes.bfloat16 if datatype == "BF16" else utils.triton_to_np_dtype(datatype)


def datatype_of(data_type: int) -> str:
    """A config's TYPE_STRING is a request's BYTES."""
    return str(model_config_pb2.DataType.Name(data_type).removeprefix("TYPE_").replace("STRING", "BYTES"))


def raw(datatype: str, values: Any) -> bytes:
    if datatype == "BYTES":
        texts = (each if isinstance(each, bytes) else each.encode() for each in values)
        return b"".join(len(each).to_bytes(4, "little") + each for each in texts)
    return np.array(values, dtype=numpy_type(datatype)).tobytes()


def serialized_strings(data: bytes, count: int) -> bytes | None:
    """`data` is a serialized BYTES tensor of so many elements, or else the tensor's only element. None if neither."""
    if len(split_strings(data, count) or ()) == count and (count or not data):
        return data
    return raw("BYTES", [data]) if count == 1 else None


def sent_by_default(config: Any) -> list[str]:
    """The inputs of a generated request. A batching model needs at least one, to tell the size of the batch."""
    required = [each.name for each in config.input if not each.optional]
    return required or [each.name for each in config.input[:1] if config.max_batch_size]


def request_of(model: str, version: int, inputs: Iterable[tuple[str, str, Sequence[int], bytes]]) -> Any:
    request = service_pb2.ModelInferRequest(model_name=model, model_version=str(version))
    for name, datatype, shape, data in inputs:
        request.inputs.add(name=name, datatype=datatype, shape=shape)
        request.raw_input_contents.append(data)
    return request


def with_parameters(request: Any, parameters: Parameters) -> Any:
    kinds = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
    for name, value in parameters.items():
        setattr(request.parameters[name], kinds[type(value)], value)
    return request


def for_warmup(model: str, version: int, config: Any, sample: Any, files: Mapping[str, bytes]) -> Any | None:
    """`config` is the one in use, since auto-completion may have changed it. None if too large to send."""
    most = max(config.max_batch_size, 1)
    if sample.batch_size > most:
        raise SampleError(
            f"it has batch_size {sample.batch_size}, but the loaded model has max_batch_size"
            f" {config.max_batch_size}. To run it {sample.batch_size} times, use batch_size: 1 and"
            f" count: {sample.batch_size}"
        )
    batch = 1 if config.HasField("sequence_batching") else sample.batch_size
    declared = {each.name: each for each in config.input}
    inputs = []
    for name, given in sorted(sample.inputs.items()):
        if name in _made_by_triton(config):
            continue
        batched = config.max_batch_size > 0 and not (name in declared and declared[name].is_shape_tensor)
        datatype = datatype_of(given.data_type)
        size = math.prod(given.dims) * item_size(datatype)
        if size * batch * len(sample.inputs) > LARGEST_SAMPLE:
            return None
        if len(item := _item(given, datatype, size, files)) * batch > LARGEST_SAMPLE:
            return None
        inputs.append((name, datatype, [batch] * batched + list(given.dims), item * (batch if batched else 1)))
    return request_of(model, version, inputs)


def _made_by_triton(config: Any) -> set[str]:
    """A warm-up must give these inputs, but a client cannot."""
    batching = config.sequence_batching
    made = {each.name for each in batching.control_input} | {each.input_name for each in batching.state}
    made |= {name for each in config.batch_input for name in each.target_name}
    return made - {each.name for each in config.input}


def _item(given: Any, datatype: str, size: int, files: Mapping[str, bytes]) -> bytes:
    if given.input_data_file:
        data = files[given.input_data_file]
        return data if datatype == "BYTES" else data[:size]
    return random.randbytes(size) if given.random_data and datatype != "BYTES" else bytes(size)


def joined(responses: Iterable[Any]) -> dict[str, Tensor]:
    """A stream's outputs are joined in order, and have the shape of the last of them."""
    last: dict[str, Any] = {}
    parts: dict[str, list[bytes]] = {}
    for response in responses:
        for output, data in zip(response.outputs, response.raw_output_contents, strict=False):
            last[output.name] = output
            parts.setdefault(output.name, []).append(data)
    return {name: Tensor(name, each.datatype, list(each.shape), b"".join(parts[name])) for name, each in last.items()}


def answer_of(responses: Iterable[Any], check: Check) -> dict[str, OutputTensor]:
    """Only the outputs that the check compares get their values."""
    found = joined(responses)
    compared = {output.name for output in check.outputs if output.data is not None or output.file} & found.keys()
    if sum(len(found[name].data) for name in compared) > MAX_COMPARED_BYTES:
        raise ValueError(f"the outputs to compare have over {MAX_COMPARED_BYTES} bytes")
    return {
        name: OutputTensor(shape, values_of(datatype, data) if name in compared else [], datatype)
        for name, datatype, shape, data in found.values()
    }


def values_of(datatype: str, data: bytes) -> Sequence[Any]:
    if datatype != "BYTES":
        return numbers_of(np.frombuffer(data, dtype=numpy_type(datatype)))
    if (strings := split_strings(data, len(data))) is None:
        raise ValueError("a BYTES tensor does not end with its last string")
    return list(map(_text_or_bytes, strings))


def numbers_of(array: Any) -> Sequence[Any]:
    """Flat, as Python's numbers or booleans. A list of them would take up to forty times the tensor's memory."""
    native = array.dtype.newbyteorder("=") if array.dtype.kind in "biu" else np.float64
    return memoryview(array.ravel().astype(native))


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data

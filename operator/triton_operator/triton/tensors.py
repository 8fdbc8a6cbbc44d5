"""Checks and warm-up samples as inference requests, and responses as plain values."""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from tritonclient import utils
from tritonclient.grpc import model_config_pb2, service_pb2

from triton_operator.api.checks import Check
from triton_operator.revisions.checks import OutputTensor

LARGEST_SAMPLE = 128 * 2**20
LARGEST_COMPARED = 4 * 2**20  # more than the values that fit in a resource


class SampleError(Exception):
    """A warm-up sample that Triton could not run either."""


def _numpy_type(datatype: str) -> Any:
    return ml_dtypes.bfloat16 if datatype == "BF16" else utils.triton_to_np_dtype(datatype)


def datatype_of(data_type: int) -> str:
    """A config's TYPE_STRING is a request's BYTES."""
    return str(model_config_pb2.DataType.Name(data_type).removeprefix("TYPE_").replace("STRING", "BYTES"))


def item_size(datatype: str) -> int:
    """A string takes at least the four bytes of its length."""
    return 4 if datatype == "BYTES" else int(np.dtype(_numpy_type(datatype)).itemsize)


def raw(datatype: str, values: Any) -> bytes:
    if datatype == "BYTES":
        texts = (each if isinstance(each, bytes) else each.encode() for each in values)
        return b"".join(len(each).to_bytes(4, "little") + each for each in texts)
    return np.array(values, dtype=_numpy_type(datatype)).tobytes()


def has_named_sequences(config: Any) -> bool:
    controls = [control for each in config.sequence_batching.control_input for control in each.control]
    return any(control.data_type == model_config_pb2.TYPE_STRING for control in controls)


def request_of(model: str, version: int, config: Any, inputs: Iterable[tuple[str, str, Sequence[int], bytes]]) -> Any:
    request = service_pb2.ModelInferRequest(model_name=model, model_version=str(version))
    for name, datatype, shape, data in inputs:
        request.inputs.add(name=name, datatype=datatype, shape=shape)
        request.raw_input_contents.append(data)
    if config.HasField("sequence_batching") or config.HasField("ensemble_scheduling"):
        _as_whole_sequence(request, config)
    return request


def set_parameters(request: Any, parameters: Mapping[str, bool | int | float | str]) -> None:
    """Whoever names a sequence also says where it starts and ends."""
    if "sequence_id" in parameters:
        request.parameters.clear()
    kinds = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
    for name, value in parameters.items():
        setattr(request.parameters[name], kinds[type(value)], value)


def _as_whole_sequence(request: Any, config: Any) -> None:
    """An ensemble may contain a sequence model, and members without sequences ignore these parameters."""
    number = random.randrange(2**30, 2**31)
    if has_named_sequences(config):
        request.parameters["sequence_id"].string_param = f"check-{number}"
    else:
        request.parameters["sequence_id"].int64_param = number
    request.parameters["sequence_start"].bool_param = True
    request.parameters["sequence_end"].bool_param = True


def for_check(model: str, version: int, config: Any, check: Check) -> Any:
    inputs = [(each.name, each.datatype, each.shape, raw(each.datatype, each.data)) for each in check.inputs]
    return request_of(model, version, config, inputs)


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
    return request_of(model, version, config, inputs)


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


def answer_of(responses: Iterable[Any], check: Check | None = None) -> dict[str, OutputTensor]:
    """A stream's outputs are joined in order, and have the shape of the last of them.

    Values take far more memory than their bytes, so for a check only those that it compares are decoded.
    """
    compared = {output.name for output in check.outputs if output.data is not None} if check else None
    answer: dict[str, OutputTensor] = {}
    size = 0
    for response in responses:
        for output, data in zip(response.outputs, response.raw_output_contents, strict=False):
            values = answer[output.name].data if output.name in answer else []
            if compared is None or output.name in compared:
                if compared and (size := size + len(data)) > LARGEST_COMPARED:
                    raise ValueError(f"the outputs to compare have over {LARGEST_COMPARED} bytes")
                values += _values(output.datatype, data)
            answer[output.name] = OutputTensor(list(output.shape), values)
    return answer


def _values(datatype: str, data: bytes) -> list[Any]:
    if datatype == "BYTES":
        return [each.decode(errors="replace") for each in utils.deserialize_bytes_tensor(data)]
    array = np.frombuffer(data, dtype=_numpy_type(datatype))
    return list((array.astype(float) if datatype == "BF16" else array).tolist())

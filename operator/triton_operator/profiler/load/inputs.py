"""Builds the requests to send, from generated data or from Perf Analyzer's `input-data` files."""

import base64
import hashlib
import json
import math
import secrets
import string
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tritonclient.grpc import service_pb2

from triton_operator import modelconfig
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import PerfFlags
from triton_operator.profiler.variants import VariantError
from triton_operator.triton import tensors

MAX_DATA_BYTES = 512 * 2**20  # of a file, and of all the requests of a measurement together

_ALIGNMENT = 64
_FORMAT_HINT = 'Write {"data": [{"INPUT": [1, 2, 3]}]}, or with a shape, {"INPUT": {"content": ..., "shape": ...}}'


class InputTensor(NamedTuple):
    datatype: str
    shape: list[int]  # without the batch dimension
    data: bytes


Item = dict[str, InputTensor]
Streams = list[list[Item]]  # For a sequence model, each stream is one sequence. Otherwise they are concatenated.


def input_streams(config: ModelConfig, flags: PerfFlags, files: Mapping[str, str], example: str | None) -> Streams:
    """`files` has input-data that was passed as text. The `example` request is used if no flag sets the inputs."""
    if unknown := flags.shape.keys() - {each.name for each in config.input}:
        known = ", ".join(each.name for each in config.input)
        raise ProfileError(f"perf_analyzer_flags has a shape for an unknown input {min(unknown)}. Use one of: {known}.")
    builder = _InputBuilder(config, flags)
    if example and not (flags.input_data or flags.shape or flags.string_data):
        with suppress(ValueError, ProfileError):
            return [[builder.from_request(json.loads(example))]]
    streams: Streams = []
    for name in flags.data_paths:
        try:
            if name not in files and Path(name).is_dir():
                streams.append([builder.from_folder(Path(name))])
            else:
                streams += builder.from_json(json.loads(files.get(name) or modelconfig.decode(read(Path(name)))))
        except OSError as error:
            raise ProfileError(f"input-data {error.filename} cannot be read: {error.strerror}.") from None
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise ProfileError(f"input-data {name} cannot be used: {error}.") from None
    return streams or [[builder.generate()]]


def read(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_DATA_BYTES + 1)
    if len(data) > MAX_DATA_BYTES:
        raise ProfileError(f"input-data {path} is larger than 512 MiB. Use fewer samples.")
    return data


class _InputBuilder:
    def __init__(self, config: ModelConfig, flags: PerfFlags) -> None:
        self._config, self._flags = config, flags
        self._inputs = {each.name: each for each in config.input}
        self._rng = np.random.default_rng(0)

    def _shape(self, name: str, given: list[int] | None = None) -> list[int]:
        dims = list(self._inputs[name].dims)
        samples = (list(each.inputs[name].dims) for each in self._config.model_warmup if name in each.inputs)
        shape = given or self._flags.shape.get(name) or (next(samples, dims) if -1 in dims else dims)
        if -1 in shape:
            example = ",".join(str(dim if dim > 0 else 16) for dim in dims)
            fix = f'Set its usual shape in perf_analyzer_flags, as in shape: ["{name}:{example}"]'
            raise ProfileError(f"input {name} has the variable dims {dims}. {fix}.")
        if len(shape) != len(dims) or any(dim not in (-1, size) for dim, size in zip(dims, shape, strict=True)):
            fix = "Use a shape that fits, without the batch dimension"
            raise ProfileError(f"input {name} has the dims {dims}, so its shape cannot be {shape}. {fix}.")
        return shape

    def generate(self) -> Item:
        return {
            name: self._generate(name, tensors.datatype_of(each.data_type))
            for name, each in self._inputs.items()
            if not each.optional or name in self._flags.shape
        }

    def _generate(self, name: str, datatype: str) -> InputTensor:
        """Generated integers are 0 or 1, since integer inputs are mostly indexes or masks."""
        shape, flags = self._shape(name), self._flags
        count = math.prod(shape)
        if count * (tensors.item_size(datatype) + flags.string_length * (datatype == "BYTES")) > MAX_DATA_BYTES:
            raise ProfileError(f"input {name} takes more than 512 MiB with the shape {shape}. Use a smaller one.")
        values: Any
        if datatype == "BYTES":
            letters = self._rng.choice(list(string.ascii_letters), flags.string_length)
            values = ["".join(letters) if flags.string_data is None else flags.string_data] * count
        elif "zero" in flags.input_data:
            values = np.zeros(count, np.int8)
        elif datatype in ("FP16", "BF16", "FP32", "FP64"):
            values = self._rng.random(count, np.float32)
        else:
            values = self._rng.integers(0, 2, count, np.int8)
        return InputTensor(datatype, shape, tensors.raw(datatype, values))

    def from_folder(self, folder: Path) -> Item:
        """Reads one file for each input, with its raw bytes or with one string on each line."""
        item = {}
        for name, each in self._inputs.items():
            if not each.optional or (folder / name).exists():
                data, datatype = read(folder / name), tensors.datatype_of(each.data_type)
                item[name] = self._checked(name, None, data.splitlines() if datatype == "BYTES" else data)
        return item

    def from_request(self, inputs: list[Any]) -> Item:
        """Takes the first item of an inference request."""
        item = {}
        for each in inputs:
            declared, shape = self._inputs.get(each["name"]), each["shape"]
            if declared and self._config.max_batch_size and not declared.is_shape_tensor:
                shape = shape[1:]
            item[each["name"]] = {"content": each["data"][: math.prod(shape)], "shape": shape}
        return self._from_step(item)

    def from_json(self, document: Any) -> Streams:
        data = document.get("data") if isinstance(document, dict) else None
        if not data or not isinstance(data, list) or not all(data):
            raise ValueError(f"it has no data. {_FORMAT_HINT}")
        streams = data if all(isinstance(each, list) for each in data) else [data]
        return [[self._from_step(step) for step in stream] for stream in streams]

    def _from_step(self, step: Any) -> Item:
        if not isinstance(step, dict):
            raise ValueError(f"a step is not an object. {_FORMAT_HINT}")
        required = {name for name, each in self._inputs.items() if not each.optional}
        if wrong := (step.keys() - self._inputs.keys()) or (required - step.keys()):
            verb = "has" if min(wrong) in step else "lacks"
            raise ValueError(f"a step {verb} {min(wrong)}, and the model's inputs are {', '.join(self._inputs)}")
        return {name: self._from_value(name, value) for name, value in step.items()}

    def _from_value(self, name: str, value: Any) -> InputTensor:
        shape, content = (value.get("shape"), value.get("content", value)) if isinstance(value, dict) else (None, value)
        if isinstance(content, dict):
            return self._checked(name, shape, base64.b64decode(content.get("b64", ""), validate=True))
        values = np.array(content, dtype=object).ravel().tolist()
        decoded = [base64.b64decode(each.get("b64", "")) if isinstance(each, dict) else each for each in values]
        return self._checked(name, shape, decoded)

    def _checked(self, name: str, given: list[int] | None, content: bytes | list[Any]) -> InputTensor:
        datatype, shape = tensors.datatype_of(self._inputs[name].data_type), self._shape(name, given)
        if isinstance(content, bytes) and datatype == "BYTES":  # This is either a serialized tensor, or one string.
            whole = int.from_bytes(content[:4], "little") == len(content) - 4 or math.prod(shape) > 1
            return InputTensor(datatype, shape, content if whole else tensors.raw(datatype, [content]))
        count = len(content) / tensors.item_size(datatype) if isinstance(content, bytes) else len(content)
        if count != math.prod(shape):
            raise ValueError(f"{name} has {count:g} values, and its shape {shape} takes {math.prod(shape)}")
        if isinstance(content, list) and any(isinstance(v, str | bytes) != (datatype == "BYTES") for v in content):
            raise ValueError(f"{name} has values that are not of its type, {datatype}")
        return InputTensor(datatype, shape, content if isinstance(content, bytes) else tensors.raw(datatype, content))


def fingerprint(streams: Streams) -> str:
    whole = hashlib.sha256()
    for number, stream in enumerate(streams):
        for name, (_, shape, data) in (each for item in stream for each in item.items()):
            whole.update(repr((number, name, shape, len(data))).encode() + data)
    return whole.hexdigest()


@dataclass
class SharedMemoryRegion:
    """The contents of a shared-memory region. As in Perf Analyzer, all requests write their outputs to one place."""

    name: str = field(default_factory=lambda: f"tritonctl-{secrets.token_hex(8)}")
    data: bytearray = field(default_factory=bytearray)

    def add(self, tensor: Any, data: bytes) -> None:
        tensor.parameters["shared_memory_region"].string_param = self.name
        tensor.parameters["shared_memory_offset"].int64_param = len(self.data)
        tensor.parameters["shared_memory_byte_size"].int64_param = len(data)
        self.data += data + bytes(-len(data) % _ALIGNMENT)


def serialize_requests(
    config: ModelConfig, flags: PerfFlags, streams: Streams, items: int, region: SharedMemoryRegion | None
) -> list[list[bytes]]:
    """A request with several items repeats one item, since the items of a batch must have the same shape."""
    size = sum(len(tensor.data) for stream in streams for item in stream for tensor in item.values())
    if size * items > MAX_DATA_BYTES:
        raise VariantError(f"requests of {items} items take more than 512 MiB. Use less input-data, or fewer items.")
    common = service_pb2.ModelInferRequest(model_name=config.name)
    if flags.model_version is not None:
        common.model_version = str(flags.model_version)
    common.parameters["triton_enable_empty_final_response"].bool_param = True
    if region:
        for output in config.output:
            region.add(common.outputs.add(name=output.name), bytes(_output_size(output, flags) * items))
    return [[_request(common, config, item, items, region) for item in stream] for stream in streams]


def _output_size(output: Any, flags: PerfFlags) -> int:
    datatype = tensors.datatype_of(output.data_type)
    if -1 in output.dims or datatype == "BYTES":
        return flags.output_shared_memory_size
    return int(math.prod(output.dims)) * tensors.item_size(datatype)


def _request(common: Any, config: ModelConfig, item: Item, items: int, region: SharedMemoryRegion | None) -> bytes:
    request = service_pb2.ModelInferRequest()
    request.CopyFrom(common)
    shapes = {each.name for each in config.input if each.is_shape_tensor}
    for name, (datatype, shape, data) in item.items():
        batch = [items] if config.max_batch_size and name not in shapes else []
        tensor = request.inputs.add(name=name, datatype=datatype, shape=[*batch, *shape])
        if region:
            region.add(tensor, data * math.prod(batch))
        else:
            request.raw_input_contents.append(data * math.prod(batch))
    return bytes(request.SerializeToString())

"""The tensors to send: generated, from Perf Analyzer's `input-data` files, or from one of the model's checks."""

import hashlib
import json
import math
import string
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from triton_operator import modelconfig
from triton_operator.api.checks import Check, flat
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import PerfFlags
from triton_operator.revisions import tensor_data
from triton_operator.revisions.tensor_data import item_size, shown
from triton_operator.triton import checks, tensor_files, tensors
from triton_operator.triton.tensor_files import TensorFileError

MAX_DATA_BYTES = 512 * 2**20  # of a file, and of all the requests of a measurement together

_FORMAT_HINT = 'Write {"data": [{"INPUT": [1, 2, 3]}]}, or with a shape, {"INPUT": {"content": ..., "shape": ...}}'


class Example(NamedTuple):
    """A request that is known to succeed, and the model's folder, which has the files that it names."""

    check: Check
    folder: Path


class InputTensor(NamedTuple):
    datatype: str
    shape: list[int]  # without the batch dimension
    data: bytes


Item = dict[str, InputTensor]
Streams = list[list[Item]]  # For a sequence model, each stream is one sequence. Otherwise they are concatenated.


def input_streams(config: ModelConfig, flags: PerfFlags, files: Mapping[str, str], example: Example | None) -> Streams:
    """`files` has input-data that was passed as text. An `example` is only for flags that set no inputs."""
    if unknown := flags.shape.keys() - {each.name for each in config.input}:
        known = ", ".join(each.name for each in config.input)
        raise ProfileError(f"perf_analyzer_flags has a shape for an unknown input {min(unknown)}. Use one of: {known}.")
    builder = _InputBuilder(config, flags)
    streams: Streams = []
    for name in flags.data_paths:
        try:
            if name not in files and Path(name).is_dir():
                streams.append([builder.from_folder(Path(name))])
            else:
                streams += builder.from_json(json.loads(files.get(name) or modelconfig.decode(read(Path(name)))))
        except OSError as error:
            raise ProfileError(f"input-data {error.filename} cannot be read: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise ProfileError(f"input-data {name} cannot be used: {error}.") from None
    try:
        if example:
            with suppress(ValueError):  # The check does not fit the model.
                return [[builder.from_example(example)]]
        return streams or [[builder.generate()]]
    except TensorFileError as error:
        fix = "Fix the check, or set input-data in perf_analyzer_flags"
        raise ProfileError(f"the inputs come from the model's first check, whose {error}. {fix}.") from None
    except ValueError as error:
        raise ProfileError(f"{error}.") from None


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
            raise ValueError(f"input {name} has the variable dims {dims}. {fix}")
        if len(shape) != len(dims) or any(dim not in (-1, size) for dim, size in zip(dims, shape, strict=True)):
            fix = "Use a shape that fits, without the batch dimension"
            raise ValueError(f"input {name} has the dims {dims}, so its shape cannot be {shape}. {fix}")
        return shape

    def generate(self) -> Item:
        wanted = {*self._flags.shape, *tensors.sent_by_default(self._config)}
        return {
            name: self._generate(name, tensors.datatype_of(each.data_type))
            for name, each in self._inputs.items()
            if name in wanted
        }

    def _generate(self, name: str, datatype: str) -> InputTensor:
        """Generated integers are 0 or 1, since integer inputs are mostly indexes or masks."""
        shape, flags = self._shape(name), self._flags
        count = math.prod(shape)
        if count * (item_size(datatype) + flags.string_length * (datatype == "BYTES")) > MAX_DATA_BYTES:
            raise ProfileError(f"input {name} takes more than 512 MiB with the shape {shape}. Use a smaller one.")
        values: Any
        if datatype == "BYTES":
            letters = self._rng.choice(list(string.ascii_letters), flags.string_length)
            values = ["".join(letters) if flags.string_data is None else flags.string_data] * count
        elif "zero" in flags.input_data:
            values = np.zeros(count, np.int8)
        elif tensor_data.is_float(datatype):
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
                if datatype == "BYTES":
                    _refuse(name, tensor_data.count_error(len(lines := data.splitlines()), self._shape(name)))
                    data = tensors.raw(datatype, lines)
                item[name] = self._from_bytes(name, self._shape(name), data)
        return item

    def from_example(self, example: Example) -> Item:
        """Takes the first item of the request's batch."""
        self._check_names({each.name for each in example.check.inputs})
        item = {}
        for each in example.check.inputs:
            try:
                files = {each.file: read(example.folder / each.file)} if each.file else {}
            except OSError as error:
                raise TensorFileError(f'input "{each.name}" cannot read {each.file}: {error.strerror}') from None
            shape, data = each.shape, checks.input_bytes(each, files)
            if self._config.max_batch_size and not self._inputs[each.name].is_shape_tensor:
                shape = shape[1:]
                data = _first(math.prod(shape), each.datatype, data)
            item[each.name] = self._from_bytes(each.name, self._shape(each.name, shape), data)
        return item

    def from_json(self, document: Any) -> Streams:
        data = document.get("data") if isinstance(document, dict) else None
        if not data or not isinstance(data, list) or [] in data:
            raise ValueError(f"it has no data. {_FORMAT_HINT}")
        if all(isinstance(each, list) for each in data):
            return [self._from_steps(steps, f"data[{number}]") for number, steps in enumerate(data)]
        return [self._from_steps(data, "data")]

    def _from_steps(self, steps: list[Any], where: str) -> list[Item]:
        items = []
        for number, step in enumerate(steps):
            try:
                if not isinstance(step, dict):
                    raise ValueError(f"the step {shown(step)} is not an object. {_FORMAT_HINT}")
                self._check_names(set(step))
                items.append({name: self._from_value(name, value) for name, value in step.items()})
            except ValueError as error:
                raise ValueError(f"in {where}[{number}], {error}") from None
        return items

    def _check_names(self, given: set[str]) -> None:
        required = {name for name, each in self._inputs.items() if not each.optional}
        if wrong := (given - self._inputs.keys()) or (required - given):
            verb = "has" if min(wrong) in given else "lacks"
            raise ValueError(f"a step {verb} {min(wrong)}, and the model's inputs are {', '.join(self._inputs)}")

    def _from_value(self, name: str, value: Any) -> InputTensor:
        """`value` is the content, or an object with the content and its shape. Content is values, or base64."""
        given, content = None, value
        if isinstance(value, dict):
            content = value.get("content", {"b64": value.get("b64")})
            if (given := value.get("shape")) is not None:
                _refuse(name, tensor_data.shape_error(given))
        shape = self._shape(name, given)
        if isinstance(content, dict):
            if (data := tensor_data.from_base64(content)) is None:
                forms = 'a list, {"b64": "..."} with valid base64, or one of those as "content" beside "shape"'
                raise ValueError(f"input {name} is {shown(value)}; give {forms}")
            return self._from_bytes(name, shape, data)
        datatype = tensors.datatype_of(self._inputs[name].data_type)
        rows = content if isinstance(content, list) else [content]
        _refuse(name, tensor_data.nesting_error(rows))
        if datatype != "BYTES":  # A mask of numbers is often saved as booleans.
            rows = [int(each) if isinstance(each, bool) else each for each in flat(rows)]
        _refuse(name, tensor_data.data_error(rows, datatype, shape))
        return InputTensor(datatype, shape, tensors.raw(datatype, tensor_data.from_json(rows, datatype)))

    def _from_bytes(self, name: str, shape: list[int], data: bytes) -> InputTensor:
        datatype = tensors.datatype_of(self._inputs[name].data_type)
        try:
            return InputTensor(datatype, shape, tensor_files.raw_tensor(data, datatype, math.prod(shape)))
        except TensorFileError as error:
            raise ValueError(f"input {name} {error}") from None


def _refuse(name: str, error: str | None) -> None:
    if error:
        raise ValueError(f"input {name} {error}")


def _first(count: int, datatype: str, data: bytes) -> bytes:
    if datatype == "BYTES":
        return tensors.raw(datatype, tensors.values_of(datatype, data)[:count])
    return data[: count * item_size(datatype)]


def fingerprint(streams: Streams) -> str:
    whole = hashlib.sha256()
    for number, stream in enumerate(streams):
        for name, (_, shape, data) in (each for item in stream for each in item.items()):
            whole.update(repr((number, name, shape, len(data))).encode() + data)
    return whole.hexdigest()

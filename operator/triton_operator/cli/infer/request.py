"""The request of `tritonctl infer`, from a JSON file or from the model's metadata."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from triton_operator import modelconfig
from triton_operator.api.base import readable_size
from triton_operator.api.checks import Datatype
from triton_operator.cli import files, output
from triton_operator.cli.output import CommandError
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.revisions import tensor_data
from triton_operator.revisions.checks import parameter_errors
from triton_operator.triton import tensor_files, tensors
from triton_operator.triton.sequences import Parameters, Sequencing
from triton_operator.triton.tensor_files import TensorFileError
from triton_operator.triton.tensors import Tensor

MAX_GENERATED_VALUES = 2**24
MAX_FILE_BYTES = 256 * 2**20
_EXAMPLE = '{"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [0.5, 1]}]}'


@dataclass(frozen=True)
class Request:
    """An inference request that has been checked, and is for no model yet."""

    inputs: list[Tensor]
    outputs: Mapping[str, int] = field(default_factory=dict)  # how many classes to return, or 0 for the values
    parameters: Parameters = field(default_factory=dict)
    id: str = ""

    def to_grpc(self, model: str, version: int, sequencing: Sequencing) -> Any:
        message = tensors.request_of(model, version, self.inputs)
        message.id = self.id
        for name, classes in self.outputs.items():
            message.outputs.add(name=name, parameters={"classification": {"int64_param": classes}} if classes else None)
        return tensors.with_parameters(message, sequencing.as_whole_sequence(self.parameters))


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _JsonInput(_StrictModel):
    name: str
    datatype: Datatype
    shape: list[int]
    data: list[Any] | None = None
    file: str | None = None
    parameters: _StrictModel = _StrictModel()


class _OutputParameters(_StrictModel):
    binary_data: bool = False  # This is accepted and ignored, because it only applies to HTTP.
    classification: int = Field(0, ge=0, lt=2**31)


class _JsonOutput(_StrictModel):
    name: str
    parameters: _OutputParameters = _OutputParameters()


class _JsonRequest(_StrictModel):
    """An inference request in the form of Triton's HTTP API."""

    id: str = ""
    inputs: list[_JsonInput]
    outputs: list[_JsonOutput] = Field(default_factory=list)
    parameters: dict[str, Any] = Field(default_factory=dict)


def read_request(path: Path) -> Request:
    label = files.label(path)
    try:
        given = _JsonRequest.model_validate_json(modelconfig.decode(files.read(path)))
    except DocumentError as error:
        raise CommandError(f"{label}: {error.diagnostic.message}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        value = f", not {tensor_data.shown(first['input'])}" if first["msg"].startswith("Input should") else ""
        raise CommandError(
            f"{label} is not a valid request{where}: {first['msg']}{value}. Example: {_EXAMPLE}"
        ) from None
    if wrong := next(parameter_errors(given.parameters), None):
        raise CommandError(f"{label}: {wrong}.")
    inputs = []
    for each in given.inputs:
        try:
            inputs.append(Tensor(each.name, each.datatype, each.shape, _input_bytes(each, path.parent)))
        except ValueError as error:
            raise CommandError(f'{label}: input "{each.name}" {error}.') from None
    outputs = {each.name: each.parameters.classification for each in given.outputs}
    return Request(inputs, outputs, given.parameters, given.id)


def _input_bytes(given: _JsonInput, folder: Path) -> bytes:
    if wrong := tensor_data.shape_error(given.shape):
        raise ValueError(wrong)
    if given.file and given.data is None:
        try:
            return tensor_files.input_bytes(given.file, _read(folder / given.file), given.datatype, given.shape)
        except TensorFileError as error:
            raise ValueError(f"reads {folder / given.file}, which {error}") from None
    if given.file or given.data is None:
        raise ValueError("needs exactly one of data and file")
    if wrong := tensor_data.data_error(given.data, given.datatype, given.shape):
        raise ValueError(wrong)
    if ragged := tensor_data.nesting_error(given.data):
        output.warning(f'input "{given.name}" {ragged}.')
    return tensors.raw(given.datatype, tensor_data.from_json(given.data, given.datatype))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TensorFileError(f"cannot be read: {error.strerror}; a path starts at the request's folder") from None
    if len(data) > MAX_FILE_BYTES:
        raise TensorFileError(f"is over {readable_size(MAX_FILE_BYTES)}; use a smaller tensor")
    return data


def parse_shape(text: str) -> tuple[str, list[int]]:
    name, _, dims = text.rpartition(":")
    if not name or not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", dims):
        raise typer.BadParameter(f"{text!a} is not a shape: write it like INPUT:1,80,140", param_hint="--shape")
    return name, list(map(int, dims.split(",")))


def generate_request(metadata: Any, shapes: Mapping[str, list[int]], config: Any) -> Request:
    """Fills the inputs with ones, a safe index, mask or divisor. An optional input is sent only with a --shape."""
    names = [each.name for each in metadata.inputs]
    if unknown := shapes.keys() - set(names):
        raise CommandError(f"{config.name} has no input {min(unknown)}. Use one of: {', '.join(names)}.")
    wanted, inputs = {*shapes, *tensors.sent_by_default(config)}, []
    unbatched = {each.name: each.dims for each in config.input if each.is_shape_tensor}  # whatever the metadata says
    for each in metadata.inputs:
        shape = shapes.get(each.name) or [dim if dim >= 0 else 1 for dim in unbatched.get(each.name, each.shape)]
        if math.prod(shape) > MAX_GENERATED_VALUES:
            raise CommandError(f"{each.name} would have over {MAX_GENERATED_VALUES:,} values. Give a smaller --shape.")
        if each.name in wanted:
            one = tensors.raw(each.datatype, ["hello" if each.datatype == "BYTES" else 1])
            inputs.append(Tensor(each.name, each.datatype, shape, one * math.prod(shape)))
    return Request(inputs)

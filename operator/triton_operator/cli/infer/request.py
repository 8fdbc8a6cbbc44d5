"""Builds the gRPC request of `tritonctl infer`, from a JSON file or from the model's metadata."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from triton_operator import modelconfig
from triton_operator.api.checks import Input
from triton_operator.cli import files
from triton_operator.cli.output import CommandError
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.revisions.checks import input_errors
from triton_operator.triton import tensors

MAX_GENERATED_VALUES = 2**24
_EXAMPLE = '{"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [0.5, 1]}]}'


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _RequestInput(Input):
    parameters: _StrictModel = _StrictModel()


class _OutputParameters(_StrictModel):
    classification: int = Field(0, ge=0, lt=2**31)
    binary_data: bool = False  # This is accepted and ignored, because it only applies to HTTP.


class _RequestOutput(_StrictModel):
    name: str
    parameters: _OutputParameters = _OutputParameters()


class JsonRequest(_StrictModel):
    """An inference request in the form of Triton's HTTP API."""

    id: str = ""
    inputs: list[_RequestInput]
    outputs: list[_RequestOutput] = Field(default_factory=list)
    parameters: dict[str, bool | int | float | str] = Field(default_factory=dict)


def read_request(path: Path) -> JsonRequest:
    label = files.label(path)
    try:
        request = JsonRequest.model_validate_json(modelconfig.decode(files.read(path)))
    except DocumentError as error:
        raise CommandError(f"{label}: {error.diagnostic.message}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise CommandError(f"{label} is not a valid request{where}: {first['msg']}. Example: {_EXAMPLE}") from None
    if input_error := next(input_errors(request.inputs), None):
        raise CommandError(f"{label}: {input_error}.")
    return request


def parse_shape(text: str) -> tuple[str, list[int]]:
    name, _, dims = text.rpartition(":")
    if not name or not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", dims):
        raise typer.BadParameter(f"{text!a} is not a shape: write it like INPUT:1,80,140", param_hint="--shape")
    return name, list(map(int, dims.split(",")))


def to_grpc(request: JsonRequest, version: int, config: Any) -> Any:
    inputs = [(each.name, each.datatype, each.shape, tensors.raw(each.datatype, each.data)) for each in request.inputs]
    message = tensors.request_of(config.name, version, config, inputs)
    message.id = request.id
    for output in request.outputs:
        classes = {"classification": {"int64_param": output.parameters.classification}}
        message.outputs.add(name=output.name, parameters=classes if output.parameters.classification else None)
    try:
        tensors.set_parameters(message, request.parameters)
    except ValueError as error:
        raise CommandError(f"a request parameter is out of range: {error}. Use a smaller number.") from None
    return message


def generate_request(metadata: Any, shapes: Mapping[str, list[int]], version: int, config: Any) -> Any:
    """Fills the inputs with ones, a safe index, mask or divisor. An optional input is sent only with a --shape."""
    names = [each.name for each in metadata.inputs]
    if unknown := shapes.keys() - set(names):
        raise CommandError(f"{config.name} has no input {min(unknown)}. Use one of: {', '.join(names)}.")
    optional, inputs = {each.name for each in config.input if each.optional}, []
    for each in metadata.inputs:
        shape = shapes.get(each.name) or [dim if dim >= 0 else 1 for dim in each.shape]
        if math.prod(shape) > MAX_GENERATED_VALUES:
            raise CommandError(f"{each.name} would have over {MAX_GENERATED_VALUES:,} values. Give a smaller --shape.")
        if each.name in shapes or each.name not in optional:
            one = tensors.raw(each.datatype, ["hello" if each.datatype == "BYTES" else 1])
            inputs.append((each.name, each.datatype, shape, one * math.prod(shape)))
    return tensors.request_of(config.name, version, config, inputs)

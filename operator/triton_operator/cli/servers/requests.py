"""One request: from a file in the form of Triton's HTTP API, or made up from a model's metadata."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from triton_operator import modelconfig
from triton_operator.api.models import Input
from triton_operator.cli import files
from triton_operator.cli.cluster.snapshot import CommandError
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.revisions.checks import input_errors
from triton_operator.triton import tensors

MOST_VALUES = 2**24
_FORM = '{"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [0.5, 1]}]}'


class _Exact(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Input(Input):
    parameters: _Exact = _Exact()


class _Wishes(_Exact):
    classification: int = Field(0, ge=0, lt=2**31)
    binary_data: bool = False  # only HTTP has the choice


class _Output(_Exact):
    name: str
    parameters: _Wishes = _Wishes()


class Request(_Exact):
    id: str = ""
    inputs: list[_Input]
    outputs: list[_Output] = Field(default_factory=list)
    parameters: dict[str, bool | int | float | str] = Field(default_factory=dict)


def read(path: Path) -> Request:
    label = files.label(path)
    try:
        request = Request.model_validate_json(modelconfig.decode(files.read(path)))
    except DocumentError as error:
        raise CommandError(f"{label}: {error.diagnostic.message}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise CommandError(f"{label} is no request{where}: {first['msg']}. Write it like {_FORM}.") from None
    if fault := next(input_errors(request.inputs), None):
        raise CommandError(f"{label}: {fault}.")
    return request


def shape_of(text: str) -> tuple[str, list[int]]:
    name, _, dims = text.rpartition(":")
    if not name or not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", dims):
        raise typer.BadParameter(f"{text!a} is no shape: write it like INPUT:1,80,140", param_hint="--shape")
    return name, list(map(int, dims.split(",")))


def from_file(request: Request, version: int, config: Any) -> Any:
    inputs = [(each.name, each.datatype, each.shape, tensors.raw(each.datatype, each.data)) for each in request.inputs]
    message = tensors.request_of(config.name, version, config, inputs)
    message.id = request.id
    for output in request.outputs:
        classes = {"classification": {"int64_param": output.parameters.classification}}
        message.outputs.add(name=output.name, parameters=classes if output.parameters.classification else None)
    try:
        tensors.set_parameters(message, request.parameters)
    except ValueError as error:
        raise CommandError(f"a parameter does not fit in a request: {error}. Use a smaller number.") from None
    return message


def made_up(metadata: Any, shapes: Mapping[str, list[int]], version: int, config: Any) -> Any:
    """Ones, which index, mask and divide without harm. An optional input is sent only if it is given a shape."""
    names = [each.name for each in metadata.inputs]
    if stray := shapes.keys() - set(names):
        raise CommandError(f"{config.name} has no input {min(stray)}. Use one of: {', '.join(names)}.")
    optional, inputs = {each.name for each in config.input if each.optional}, []
    for each in metadata.inputs:
        shape = shapes.get(each.name) or [dim if dim >= 0 else 1 for dim in each.shape]
        if math.prod(shape) > MOST_VALUES:
            raise CommandError(f"{each.name} would have over {MOST_VALUES:,} values. Give a smaller --shape.")
        if each.name in shapes or each.name not in optional:
            one = tensors.raw(each.datatype, ["hello" if each.datatype == "BYTES" else 1])
            inputs.append((each.name, each.datatype, shape, one * math.prod(shape)))
    return tensors.request_of(config.name, version, config, inputs)

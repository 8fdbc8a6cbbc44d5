"""A user's checks: whether one can be sent, and whether an answer passes it."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from triton_operator.api.checks import Check, Input, Output

_LARGEST = {"FP16": 65504, "BF16": 3.39e38, "FP32": 3.4028235e38, "FP64": sys.float_info.max}


@dataclass(frozen=True)
class OutputTensor:
    """One output of an inference response, with its values in a flat list."""

    shape: list[int]
    data: list[Any]


def input_errors(inputs: Iterable[Input]) -> Iterator[str]:
    for tensor in inputs:
        if len(tensor.data) != (size := math.prod(tensor.shape)):
            yield f'input "{tensor.name}" has {len(tensor.data)} values; shape {tensor.shape} takes {size}'
        if wrong := [value for value in tensor.data if not _fits(value, tensor.datatype)]:
            yield f'input "{tensor.name}" has {wrong[0]!r}, which is not {tensor.datatype}; fix the data or datatype'


def _fits(value: Any, datatype: str) -> bool:
    if datatype == "BYTES":
        return isinstance(value, str)
    if datatype == "BOOL":
        return value in (0, 1)
    if type(value) not in (int, float):
        return False
    if "INT" not in datatype:
        return not _LARGEST[datatype] < abs(value) < math.inf
    bits = int(datatype.rpartition("INT")[2])
    lowest = 0 if datatype.startswith("U") else -(2 ** (bits - 1))
    return bool(lowest <= value < lowest + 2**bits and value == int(value))


def wrong_answer(check: Check, answer: Mapping[str, OutputTensor]) -> str | None:
    return next(filter(None, (_wrong_output(output, answer, check.tolerance) for output in check.outputs)), None)


def _wrong_output(wanted: Output, answer: Mapping[str, OutputTensor], tolerance: float) -> str | None:
    output = f'output "{wanted.name}"'
    if (got := answer.get(wanted.name)) is None:
        return f"{output} is missing; the answer has {sorted(answer)}"
    if wanted.shape is not None and got.shape != wanted.shape:
        return f"{output} has shape {got.shape}, not {wanted.shape}"
    if wanted.data is None:
        return None
    if len(got.data) != len(wanted.data):
        return f"{output} has {len(got.data)} values, not {len(wanted.data)}"
    for index, (value, right) in enumerate(zip(got.data, wanted.data, strict=True)):
        if not _is_close(value, right, tolerance):
            return f"{output} has {value!r:.80} at index {index}, not {right!r:.80}"
    return None


def _is_close(value: Any, right: Any, tolerance: float) -> bool:
    if isinstance(value, float) and isinstance(right, int | float):
        return math.isclose(value, right, rel_tol=tolerance, abs_tol=tolerance)
    return bool(value == right)

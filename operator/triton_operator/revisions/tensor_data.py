"""Tensors that people write in JSON or YAML: in checks, in `tritonctl infer` and in the profiler's input data.

JSON has no NaN, no infinity and no bytes. They are written "nan", "inf", "-inf" and {"b64": "..."}.
Each error continues a sentence that begins with the tensor's name.
"""

import base64
import json
import math
import struct
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from triton_operator.api.base import shorten
from triton_operator.api.checks import flat

NOT_FINITE = ("nan", "inf", "-inf")
_LARGEST = {"FP16": 65504, "BF16": 3.39e38, "FP32": 3.4028235e38, "FP64": sys.float_info.max}
_MAX_DIMENSION = 2**63 - 1


def is_float(datatype: str) -> bool:
    return datatype in _LARGEST


def item_size(datatype: str) -> int:
    """A string takes at least the four bytes of its length."""
    return {"BYTES": 4, "BOOL": 1}.get(datatype) or int(datatype.lstrip("UINTFPB")) // 8


def shown(value: Any) -> str:
    """A value as its author wrote it, for a message."""
    if isinstance(value, bytes):
        return shorten(repr(value), 80)
    return shorten(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode(), 80)


def from_base64(value: Any) -> bytes | None:
    """None for anything but a valid {"b64": "..."}."""
    if not (isinstance(value, dict) and isinstance(value.get("b64"), str)):
        return None
    try:
        return base64.b64decode("".join(value["b64"].split()), validate=True)
    except ValueError:
        return None


def to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def from_json(data: list[Any], datatype: str) -> list[Any]:
    """The flat values. "nan" is a number only in a floating-point tensor."""
    if is_float(datatype):
        return [float(value) if type(value) is int or value in NOT_FINITE else value for value in flat(data)]
    return [from_base64(value) if isinstance(value, dict) else value for value in flat(data)]


def split_strings(data: bytes, most: int) -> list[bytes] | None:
    """The elements of a serialized BYTES tensor, each of which follows its length. None unless it has up to `most`."""
    strings: list[bytes] = []
    at = 0
    while at + 4 <= len(data) and len(strings) < most:
        end = at + 4 + struct.unpack_from("<I", data, at)[0]
        strings.append(data[at + 4 : end])
        at = end
    return strings if at == len(data) else None


def shape_error(shape: Any) -> str | None:
    if not isinstance(shape, list):
        return f"has the shape {shown(shape)}, which is not a list; write it like [3, 224]"
    for size in shape:
        if type(size) is not int or not 0 <= size <= _MAX_DIMENSION:
            return f"has {shown(size)} in its shape; write each size as a whole number of 0 or more, without quotes"
    return None


def data_error(data: list[Any], datatype: str, shape: Sequence[int]) -> str | None:
    values = flat(data)
    for index, value in enumerate(values):
        if not _fits(value, datatype):
            return f"has {shown(value)} at index {index}, which is not {datatype}; use {_allowed(datatype)}"
    return count_error(len(values), shape)


def count_error(count: int, shape: Sequence[int]) -> str | None:
    size = math.prod(shape)
    return None if count == size else f"has {count} values, and its shape {list(shape)} takes {size}; fix one of them"


def nesting_error(data: list[Any]) -> str | None:
    """Ragged rows can add up to the right number of values, and still put each in the wrong place."""
    level = data
    while rows := [each for each in level if isinstance(each, list)]:
        for each in level:
            if not isinstance(each, list) or len(each) != len(rows[0]):
                return f"has {shown(each)} beside the row {shown(rows[0])}; give every row the same length"
        level = [value for row in rows for value in row]
    return None


@cache
def _range(datatype: str) -> range:
    bits = 8 * item_size(datatype)
    return range(2**bits) if datatype.startswith("U") else range(-(2 ** (bits - 1)), 2 ** (bits - 1))


def _fits(value: Any, datatype: str) -> bool:
    if datatype == "BYTES" and isinstance(value, str):
        return value.encode(errors="replace").decode() == value  # JSON can spell half of a surrogate pair.
    if datatype == "BYTES":
        return from_base64(value) is not None
    if datatype == "BOOL":
        return value in (0, 1)
    if type(value) not in (int, float):
        return is_float(datatype) and value in NOT_FINITE
    if is_float(datatype):
        return not _LARGEST[datatype] < abs(value) < math.inf
    return value % 1 == 0 and int(value) in _range(datatype)


def _allowed(datatype: str) -> str:
    if datatype == "BYTES":
        return 'a string, or {"b64": "..."} with valid base64'
    if datatype == "BOOL":
        return "true or false"
    if is_float(datatype):
        return f'a number within ±{_LARGEST[datatype]:g}, "nan", "inf" or "-inf"'
    return f"a whole number from {_range(datatype)[0]} to {_range(datatype)[-1]}"

"""Tensors in files: NumPy's .npy, the raw bytes that Triton's warm-up reads, or a whole file as one string."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from triton_operator.revisions import tensor_data
from triton_operator.revisions.checks import NPY
from triton_operator.triton import tensors

MAX_NPY_STRINGS = 2**18  # Each becomes an object in the operator's memory.


class TensorFileError(Exception):
    """A file does not have the tensor that it should. The text continues a sentence about the file."""


def input_bytes(name: str, data: bytes, datatype: str, shape: Sequence[int]) -> bytes:
    """The file's tensor as it is sent in a request."""
    if name.endswith(NPY):
        array = _read_npy(data)
        if (found := _datatype_of(array)) != datatype:
            raise TensorFileError(f"has {found} values, not {datatype}; fix the file or the datatype")
        if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
            raise TensorFileError(f"has the shape {list(array.shape)}, not {list(shape)}; fix the file or the shape")
        return tensors.raw(datatype, _strings_of(array) if datatype == "BYTES" else array.ravel())
    return raw_tensor(data, datatype, math.prod(shape))


def expected_values(name: str, data: bytes, datatype: str, count: int) -> Sequence[Any]:
    """The file's values, for an output of this type that has `count`. A .npy file may have another type."""
    if name.endswith(NPY):
        array = _read_npy(data)
        return _strings_of(array) if _datatype_of(array) == "BYTES" else tensors.numbers_of(array)
    return tensors.values_of(datatype, raw_tensor(data, datatype, count))


def as_file(datatype: str, shape: Sequence[int], data: bytes) -> tuple[str, bytes]:
    """The suffix and the contents of a file for a tensor. NumPy has no BF16, and pads or pickles strings."""
    if datatype in ("BF16", "BYTES"):
        return ".bin", data
    file, array = io.BytesIO(), np.frombuffer(data, tensors.numpy_type(datatype))
    np.save(file, array.reshape(shape) if array.size == math.prod(shape) else array)  # A stream has more values.
    return NPY, file.getvalue()


def raw_tensor(data: bytes, datatype: str, count: int) -> bytes:
    """The bytes, if they are `count` values. The only string of a tensor gets its length if it has none."""
    if datatype != "BYTES":
        if len(data) != (size := count * tensor_data.item_size(datatype)):
            raise TensorFileError(
                f"has {len(data)} bytes, and {count} values of {datatype} take {size}; fix the data or the shape"
            )
        return data
    if (serialized := tensors.serialized_strings(data, count)) is None:
        raise TensorFileError(f"does not have {count} strings, each after its length in 4 bytes")
    return serialized


def _read_npy(data: bytes) -> Any:
    """`np.load` would allocate whatever the header asks for, before it finds that the file is shorter."""
    file = io.BytesIO(data)
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.kind not in "biufSU":
            raise TensorFileError(f"has values of the NumPy type {dtype}; save numbers, booleans or strings")
        return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
    except TensorFileError:
        raise
    except Exception as error:  # NumPy evaluates the header as Python, and so raises errors of many types.
        raise TensorFileError(f"is not a valid .npy file ({str(error)[:100]}); write it with numpy.save") from None


def _strings_of(array: Any) -> list[str | bytes]:
    if array.size > MAX_NPY_STRINGS:
        raise TensorFileError(f"has over {MAX_NPY_STRINGS:,} strings; use a smaller tensor")
    if array.dtype.kind == "U":  # NumPy stores any number as a code point.
        try:
            array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
        except UnicodeDecodeError:
            raise TensorFileError("has text that is not valid Unicode; save it as bytes") from None
    return list(array.ravel().tolist())


def _datatype_of(array: Any) -> str:
    kind, bits = array.dtype.kind, 8 * array.dtype.itemsize
    return {"b": "BOOL", "i": f"INT{bits}", "u": f"UINT{bits}", "f": f"FP{bits}"}.get(kind, "BYTES")

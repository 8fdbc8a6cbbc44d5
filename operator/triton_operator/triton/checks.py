"""A check as a request, and whether the responses pass it. The controller and `tritonctl infer` both go by this."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from triton_operator.api.base import shorten
from triton_operator.api.checks import Check, Input, Output
from triton_operator.revisions import tensor_data
from triton_operator.revisions.checks import wrong_answer
from triton_operator.triton import tensor_files, tensors
from triton_operator.triton.sequences import Sequencing
from triton_operator.triton.tensor_files import TensorFileError

T = TypeVar("T")


def input_bytes(tensor: Input, files: Mapping[str, bytes]) -> bytes:
    """Raises TensorFileError. `files` has those that the check names, by their paths."""
    if tensor.file is None:
        return tensors.raw(tensor.datatype, tensor_data.from_json(tensor.data or [], tensor.datatype))
    return _read(tensor_files.input_bytes, tensor, files, tensor.datatype, tensor.shape)


def request_for(model: str, version: int, sequencing: Sequencing, check: Check, files: Mapping[str, bytes]) -> Any:
    inputs = [(each.name, each.datatype, each.shape, input_bytes(each, files)) for each in check.inputs]
    request = tensors.request_of(model, version, inputs)
    return tensors.with_parameters(request, sequencing.as_whole_sequence(check.parameters))


def failure_of(check: Check, responses: Sequence[Any], files: Mapping[str, bytes]) -> str | None:
    """What is wrong with the answer, or None if it passes."""
    try:
        answer = tensors.answer_of(responses, check)
        from_files = {
            output.name: _read(tensor_files.expected_values, output, files, got.datatype, len(got.data))
            for output in check.outputs
            if output.file and (got := answer.get(output.name))
        }
    except TensorFileError as error:
        return str(error)
    except ValueError as error:
        return f"its answer cannot be read: {shorten(str(error), 800)}"
    return wrong_answer(check, answer, from_files)


def _read(reader: Callable[..., T], tensor: Input | Output, files: Mapping[str, bytes], *arguments: object) -> T:
    try:
        return reader(tensor.file, files[tensor.file or ""], *arguments)
    except TensorFileError as error:
        kind = "input" if isinstance(tensor, Input) else "output"
        raise TensorFileError(f'{kind} "{tensor.name}" reads {tensor.file}, which {error}') from None

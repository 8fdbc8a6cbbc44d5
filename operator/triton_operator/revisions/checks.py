"""A user's checks: whether one makes sense, and whether an answer passes it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from triton_operator.api import checks as api
from triton_operator.api.base import readable_size
from triton_operator.api.checks import Check, Input, Output, flat
from triton_operator.modelconfig import Finding, Severity
from triton_operator.revisions import tensor_data
from triton_operator.revisions.comparison import Comparison, difference, expectation_error
from triton_operator.revisions.tensor_data import shown

NPY = ".npy"


@dataclass(frozen=True)
class OutputTensor:
    """One output of an inference response, with its values row by row. A string is bytes if it is not UTF-8."""

    shape: list[int]
    data: Sequence[Any]
    datatype: str = ""


def comparison_of(check: Check, output: Output) -> Comparison:
    return Comparison(output.metric, output.threshold, output.k, check.tolerance)


def wrong_answer(
    check: Check, answer: Mapping[str, OutputTensor], from_files: Mapping[str, Sequence[Any]] | None = None
) -> str | None:
    """`from_files` has the expected values of the outputs that name a file."""
    for wanted in check.outputs:
        output = f'output "{wanted.name}"'
        if (got := answer.get(wanted.name)) is None:
            return f"{output} is missing; the answer has {sorted(answer)}"
        if wanted.shape is not None and got.shape != wanted.shape:
            return f"{output} has shape {got.shape}, not {wanted.shape}"
        if wanted.file:
            expected = (from_files or {})[wanted.name]
        elif wanted.data is not None:
            expected = tensor_data.from_json(wanted.data, got.datatype)
        else:
            continue
        if wrong := difference(got.data, expected, got.shape, comparison_of(check, wanted)):
            return f"{output} {wrong}"
    return None


def check_findings(model: str, checks: Iterable[Check], sizes: Mapping[str, int] | None) -> Iterator[Finding]:
    """What `check_errors` leaves out. `sizes` has the files that the model's pods get, if they are known."""
    for index, check in enumerate(checks):
        found = [] if sizes is None else [(Severity.ERROR, "check-file", error) for error in file_errors(check, sizes)]
        for tensor in check.inputs:  # A warning, since such a check can pass. An output's rows may come from a stream.
            if ragged := tensor_data.nesting_error(tensor.data or []):
                found.append((Severity.WARNING, "check-data", f'input "{tensor.name}" {ragged}'))
        for severity, rule, text in found:
            message = f'{model}: check "{check.name}": {text}'
            yield Finding("", severity, rule, message, ("models", model, "checks", index))


def check_errors(check: Check) -> Iterator[str]:
    yield from input_errors(check.inputs)
    for output in check.outputs:
        if error := _output_error(output, comparison_of(check, output)):
            yield f'output "{output.name}" {error}'
    yield from parameter_errors(check.parameters)
    if "sequence_id" in check.parameters and check.parameters.get("sequence_start") is not True:
        yield "it continues a sequence, which a new pod does not have; set sequence_start, or remove sequence_id"


def input_errors(inputs: Iterable[Input]) -> Iterator[str]:
    for tensor in inputs:
        if (tensor.data is None) == (tensor.file is None):
            error: str | None = "needs exactly one of data and file"
        else:
            error = tensor_data.shape_error(tensor.shape)
        if not error and tensor.data is not None:
            error = tensor_data.data_error(tensor.data, tensor.datatype, tensor.shape)
        if error:
            yield f'input "{tensor.name}" {error}'


def parameter_errors(parameters: Mapping[str, Any]) -> Iterator[str]:
    for name, value in parameters.items():
        if not isinstance(value, bool | int | float | str) or (type(value) is int and not -(2**63) <= value < 2**63):
            yield f'parameter "{name}" is {shown(value)}; use a string, a boolean, or a number that fits in 64 bits'


def _output_error(output: Output, how: Comparison) -> str | None:
    if output.data is not None and output.file:
        return "has both data and file; remove one"
    if (output.k is not None) != (output.metric == "topK"):
        return f"is wrong: {api.K_RULE}"
    if output.threshold and not output.metric:
        return f"is wrong: {api.THRESHOLD_RULE}"
    if output.data is None:
        return "has a metric, and nothing to compare with; add data or file" if how.metric and not output.file else None
    for index, value in enumerate(flat(output.data)):
        if not isinstance(value, bool | int | float | str) and tensor_data.from_base64(value) is None:
            allowed = 'a number, a boolean, a string, or {"b64": "..."} with valid base64'
            return f"has {shown(value)} at index {index}, which no tensor can have; use {allowed}"
    error = expectation_error(tensor_data.from_json(output.data, "FP64"), output.shape or [], how)
    return error and f"{error}; fix the data, or compare it in another way"


def file_errors(check: Check, sizes: Mapping[str, int]) -> Iterator[str]:
    """What can be said about a check's files from their sizes."""
    limits = ("input", check.inputs, api.MAX_INPUT_FILE_BYTES), ("output", check.outputs, api.MAX_COMPARED_BYTES)
    for kind, tensors, limit in limits:
        total = 0
        for tensor in tensors:
            if tensor.file is None:
                continue
            what = f'{kind} "{tensor.name}" reads {tensor.file}'
            if (size := sizes.get(tensor.file)) is None:
                yield f"{what}, which is not among the model's served files; add it to the source, or under files"
            elif (total := total + size) > limit:
                yield f"{what}, which takes the check's {kind} files over {readable_size(limit)}; use a smaller tensor"
            elif isinstance(tensor, Input) and (error := _raw_size_error(tensor, size)):
                yield f"{what}, which {error}"


def _raw_size_error(tensor: Input, size: int) -> str | None:
    needed = math.prod(tensor.shape) * tensor_data.item_size(tensor.datatype)
    if size == needed or tensor.datatype == "BYTES" or (tensor.file or "").endswith(NPY):
        return None
    return f"has {size} bytes, and {tensor.datatype} of shape {tensor.shape} takes {needed}; fix the file or the shape"

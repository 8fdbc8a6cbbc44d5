"""Turns a request and two answers to it into a check that both pass. It does no I/O."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from triton_operator.api import checks as api
from triton_operator.api.base import Json, readable_size
from triton_operator.api.checks import Check
from triton_operator.cli.infer.request import Request
from triton_operator.cli.output import CommandError
from triton_operator.revisions.checks import check_errors, file_errors
from triton_operator.revisions.comparison import Comparison, expectation_error
from triton_operator.revisions.tensor_data import is_float, to_json
from triton_operator.triton import checks, tensor_files, tensors
from triton_operator.triton.sequences import Sequencing
from triton_operator.triton.tensors import Tensor

MAX_INLINE_BYTES = 64 * 2**10  # of a check's values as text. `kubectl apply` takes a manifest of up to 256 KiB.
_TOLERANCE = {"FP16": 0.002, "BF16": 0.016}  # two steps of each type
_FP32_STEP = 2**-23


@dataclass(frozen=True)
class RecordOptions:
    """How the check is to compare."""

    name: str
    outputs: Sequence[str] = ()
    comparison: Comparison = field(default_factory=Comparison)
    tolerance: float | None = None


class Recording:
    """A check that begins with only its request, and the files that it names."""

    def __init__(self, request: Request, sequencing: Sequencing, options: RecordOptions) -> None:
        self.files: dict[str, bytes] = {}
        self.notes: list[str] = []
        self._request, self._options, self._room = request, options, MAX_INLINE_BYTES
        parameters = dict(request.parameters)
        if sequencing.needs_id and parameters.get("sequence_start") is True:  # A check gets an id of its own.
            parameters = {name: value for name, value in parameters.items() if not name.startswith("sequence_")}
        inputs = [
            {"name": each.name, "datatype": each.datatype, "shape": each.shape, **self._stored(each)}
            for each in request.inputs
        ]
        if len(parameters) > api.MAX_PARAMETERS:
            raise CommandError(f"a check may have {api.MAX_PARAMETERS} parameters. Leave some out of the request.")
        self.check = Check.model_validate({"name": options.name, "inputs": inputs, "parameters": parameters})
        sizes = {path: len(data) for path, data in self.files.items()}
        if error := next(check_errors(self.check), None) or next(file_errors(self.check, sizes), None):
            raise CommandError(f"the request cannot be a check: {error}.")

    def expect(self, answer: Sequence[Any], again: Sequence[Any]) -> None:
        """Each is all the responses to the check's request."""
        found, options = tensors.joined(answer), self._options
        names = list(dict.fromkeys(options.outputs or self._request.outputs or found))
        if missing := [name for name in names if name not in found]:
            raise CommandError(f"the answer has no output {missing[0]}. It has: {', '.join(found) or 'none'}.")
        outputs, size = [found[name] for name in names], 0
        comparisons = self._comparisons(outputs)
        coarse = [_TOLERANCE.get(each.datatype, 0) for each in outputs if each.name not in comparisons]
        tolerance = max([self.check.tolerance, *coarse]) if options.tolerance is None else options.tolerance
        self.check = self._with(tolerance=tolerance)
        expected = []
        for output in outputs:
            fits = size + _file_size(output) <= api.MAX_COMPARED_BYTES
            size += _file_size(output) * fits
            expected += self._expected(output, comparisons.get(output.name), again, fits=fits)
        self.check = self._with(outputs=expected)
        self.files = {path: self.files[path] for path in self.check.files()}
        if not expected:
            self.notes.append("there is no output to compare, so the check passes on any answer that is no error.")

    def _with(self, **fields: object) -> Check:
        return Check.model_validate(self.check.dump() | fields)

    def _comparisons(self, outputs: Sequence[Tensor]) -> dict[str, Comparison]:
        """A request for classes is about the top k. --metric is for the floating-point outputs, if there are any."""
        how = self._options.comparison
        wanted = {name: Comparison("topK", k=classes) for name, classes in self._request.outputs.items() if classes}
        targets = ([each for each in outputs if is_float(each.datatype)] or outputs) if how.metric else []
        wanted |= {each.name: how for each in targets}
        errors = {each.name: _metric_error(each, wanted[each.name]) for each in outputs if each.name in wanted}
        if how.metric and all(errors[each.name] for each in targets):
            cause = f"{targets[0].name} {errors[targets[0].name]}" if targets else "the answer has no outputs"
            raise CommandError(f"no output can be compared by {how.metric}: {cause}. Compare them in another way.")
        self.notes += [f"{name} {error}, so it gets no metric." for name, error in errors.items() if error]
        return {name: wanted[name] for name, error in errors.items() if not error}

    def _expected(self, output: Tensor, how: Comparison | None, again: Sequence[Any], *, fits: bool) -> list[Json]:
        """The most that can be asked of the output, given that it came back as `again` the second time."""

        def failure(expected: Json) -> str | None:
            return checks.failure_of(self._with(outputs=[expected]), again, self.files)

        shaped: Json = {"name": output.name, "shape": output.shape}
        if fits:
            metric = {"metric": how.metric, "k": how.k, "threshold": how.threshold} if how else {}
            whole = shaped | metric | self._stored(output, exact=self.check.tolerance < _FP32_STEP)
            if not (wrong := failure(whole)):
                if not how and _is_within(output, tolerance := self.check.tolerance):
                    self.notes.append(
                        f"every value of {output.name} is within the tolerance of {tolerance:g}, so an answer of"
                        " zeros would pass too. Use a lower --tolerance, or a --metric."
                    )
                return [whole]
            cause, fix = f"the same request got another answer: {wrong}", "--metric, --threshold or --tolerance"
            fix = f" To allow for small differences, use {fix}." * is_float(output.datatype)
        else:
            cause = f"{output.name} takes the outputs to compare over {readable_size(api.MAX_COMPARED_BYTES)}"
            fix = " Use a smaller input, or choose outputs with --compare."
        if how and self._options.comparison.metric:
            raise CommandError(f"no check was saved, because {cause}.{fix}")
        self.notes.append(f"the values of {output.name} are left out, because {cause}.{fix}")
        return [each for each in (shaped, {"name": output.name}) if not failure(each)][:1]

    def _stored(self, tensor: Tensor, *, exact: bool = False) -> Json:
        """Its `data`, or else its `file`. The API server would round an integer of more than 63 bits."""
        if len(tensor.data) <= self._room:
            values = tensors.values_of(tensor.datatype, tensor.data)
            if tensor.datatype in ("FP16", "BF16", "FP32") and not exact:
                values = [float(str(np.float32(value))) for value in values]  # 0.1, and not 0.10000000149011612
            size = len(json.dumps(data := list(map(to_json, values))))
            if size <= self._room and (tensor.datatype != "UINT64" or max(values, default=0) < 2**63):
                self._room -= size
                return {"data": data}
        suffix, contents = tensor_files.as_file(tensor.datatype, tensor.shape, tensor.data)
        # With a digest in its name, it replaces no file that an earlier revision or check needs.
        name = re.sub(r"[^A-Za-z0-9_]", "_", tensor.name[:64])
        self.files[path := f"checks/{name}-{hashlib.sha256(contents).hexdigest()[:10]}{suffix}"] = contents
        return {"file": path}


def _is_within(tensor: Tensor, tolerance: float) -> bool:
    values = tensors.values_of(tensor.datatype, tensor.data) if is_float(tensor.datatype) else ()
    return any(values) and all(abs(value) <= tolerance for value in values)


def _file_size(tensor: Tensor) -> int:
    return len(tensor_files.as_file(tensor.datatype, tensor.shape, tensor.data)[1])


def _metric_error(tensor: Tensor, how: Comparison) -> str | None:
    return expectation_error(tensors.values_of(tensor.datatype, tensor.data), tensor.shape, how)

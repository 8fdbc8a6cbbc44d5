"""How the candidate's answer to one request differs from the serving revision's."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from triton_operator.api.shadow import Compare, DifferenceKind, SkipCause
from triton_operator.revisions.comparison import Comparison, difference, expectation_error
from triton_operator.triton.tensors import Tensor, numpy_type, values_of

Outputs = Mapping[str, Tensor] | None  # None for an error


@dataclass(frozen=True)
class Result:
    """What became of one request. It has none of the request's data, or of its answers'."""

    skipped: SkipCause | None = None
    differences: list[tuple[DifferenceKind, str]] = field(default_factory=list)  # each with its output
    values_compared: list[str] = field(default_factory=list)
    seconds: tuple[float, float] | None = None  # of the serving revision and the candidate, if both answered


@dataclass(frozen=True)
class Criteria:
    """What one request's answers are judged by."""

    fixed_dims: Mapping[str, list[int]] = field(default_factory=dict)  # by output: those that must be the same
    compare: Compare | None = None
    classified: Collection[str] = ()  # outputs that the client asked for as classes, which Triton gives as SCORE:INDEX


def fixed_dims(config: Any) -> dict[str, list[int]]:
    """For each output, the dimensions that the batch or the config decides. The Python backend checks neither."""
    batch = [0] * (config.max_batch_size > 0)
    return {each.name: [at for at, size in enumerate([*batch, *each.dims]) if size >= 0] for each in config.output}


def judge(serving: Outputs, candidate: Outputs, seconds: tuple[float, float], criteria: Criteria) -> Result:
    compare, classified = criteria.compare, criteria.classified
    if candidate is None:
        return Result(skipped="refused") if serving is None else Result(differences=[("error", "")])
    found = list(_not_finite(serving or {}, candidate, classified))
    if serving is None:
        return Result(differences=[each for each in found if each[0] == "nan"])  # Masked logits are infinite.
    found += _other_forms(serving, candidate, criteria.fixed_dims)
    flawed, compared = {output for _, output in found}, []
    for name in (each for each in serving if each not in flawed and each not in classified):
        if compare is None or name not in (compare.outputs or serving):
            continue
        if (agrees := _agrees(serving[name], candidate[name], compare)) is not None:
            compared.append(name)
            found += [] if agrees else [("values", name)]
    return Result(differences=found, values_compared=compared, seconds=seconds)


def _other_forms(
    serving: Mapping[str, Tensor], candidate: Mapping[str, Tensor], fixed: Mapping[str, list[int]]
) -> Iterator[tuple[DifferenceKind, str]]:
    yield from (("extra", name) for name in candidate if name not in serving)
    for name, old in serving.items():
        if (new := candidate.get(name)) is None:
            yield "missing", name
        elif new.datatype != old.datatype:
            yield "type", name
        elif len(new.shape) != len(old.shape):
            yield "rank", name
        elif any(new.shape[at : at + 1] != old.shape[at : at + 1] for at in fixed.get(name, ())):
            yield "shape", name


def _not_finite(
    serving: Mapping[str, Tensor], candidate: Mapping[str, Tensor], classified: Collection[str]
) -> Iterator[tuple[DifferenceKind, str]]:
    for name, tensor in candidate.items():
        new, old = (_floats(each, is_classified=name in classified) for each in (tensor, serving.get(name)))
        if np.isnan(new).any() and not np.isnan(old).any():
            yield "nan", name
        if np.isinf(new).any() and not np.isinf(old).any():
            yield "infinity", name


def _floats(tensor: Tensor | None, *, is_classified: bool) -> np.ndarray:
    if tensor and is_classified:
        return np.array([float(each.partition(":")[0]) for each in map(str, values_of("BYTES", tensor.data))])
    if tensor and tensor.datatype in ("FP16", "BF16", "FP32", "FP64"):
        return np.frombuffer(tensor.data, numpy_type(tensor.datatype))
    return np.empty(0)


def _agrees(serving: Tensor, candidate: Tensor, compare: Compare) -> bool | None:
    """None if the metric says nothing about the serving revision's values, as cosine does about text."""
    how = Comparison(compare.metric, compare.threshold, compare.k, compare.tolerance)
    expected = values_of(serving.datatype, serving.data)
    if expectation_error(expected, serving.shape, how):
        return None
    got = values_of(candidate.datatype, candidate.data)
    return candidate.shape == serving.shape and difference(got, expected, serving.shape, how) is None

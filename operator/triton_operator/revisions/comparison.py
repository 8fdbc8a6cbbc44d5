"""Whether a tensor's values agree with the expected ones. It knows nothing of where either came from."""

import heapq
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triton_operator.api.checks import Metric
from triton_operator.revisions.tensor_data import shown

DEFAULT_THRESHOLD = {"cosine": 0.99, "topK": 1.0}
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Comparison:
    """How two tensors are compared: row by row with a metric, or else value by value within the tolerance."""

    metric: Metric | None = None
    threshold: float | None = None
    k: int | None = None
    tolerance: float = 0


def difference(got: Sequence[Any], expected: Sequence[Any], shape: Sequence[int], how: Comparison) -> str | None:
    """None if they agree. Otherwise the rest of a sentence that begins with the name of `got`, which has `shape`."""
    if len(got) != len(expected):
        return f"has {len(got)} values, not {len(expected)}"
    if how.metric is None:
        return _first_wrong_value(got, expected, how.tolerance)
    if error := metric_error(got, shape, how):
        return error
    if error := expectation_error(expected, shape, how):
        return f"is compared with a tensor that {error}"
    threshold, width = how.threshold or DEFAULT_THRESHOLD[how.metric], row_length(len(got), shape, how.metric)
    for start in range(0, len(got), width):
        row, right = got[start : start + width], expected[start : start + width]
        where = f" in row {start // width}" if width < len(got) else ""
        if how.metric == "cosine":
            if (similarity := cosine_similarity(row, right)) < threshold - _ROUNDING:
                return f"has a cosine similarity of {similarity:.6g}{where}, and the threshold is {threshold:g}"
        elif top_k_agreement(row, right, k := how.k or 1) < threshold - _ROUNDING:
            return f"has its top {k}{where} at {shown(_top(row, right, k))}, not {shown(_top(right, row, k))}"
    return None


def metric_error(values: Sequence[Any], shape: Sequence[int], how: Comparison) -> str | None:
    """Why the metric says nothing about these values. Infinity has a rank, as in masked logits, but no direction."""
    if how.metric is None:
        return None
    for index, value in enumerate(values):
        if type(value) not in (int, float) or math.isnan(value) or (how.metric == "cosine" and math.isinf(value)):
            return f"has {shown(value)} at index {index}, which {how.metric} cannot compare"
    if (width := row_length(len(values), shape, how.metric)) <= (how.k or 1):
        needs = f"k: {how.k} needs more than that" if how.k else f"{how.metric} needs at least 2"
        return f"has rows of {width} values, and {needs}"
    return None


def expectation_error(expected: Sequence[Any], shape: Sequence[int], how: Comparison) -> str | None:
    """Why these values are of no use as the expected ones. A constant answer is the worst that topK can get."""
    if (error := metric_error(expected, shape, how)) or how.metric != "topK":
        return error
    k, threshold = how.k or 1, how.threshold or DEFAULT_THRESHOLD["topK"]
    width = row_length(len(expected), shape, "topK")
    rows = (expected[start : start + width] for start in range(0, len(expected), width))
    if any(top_k_agreement(bytes(width), row, k) < threshold - _ROUNDING for row in rows):
        return None
    cause = "too many equal values" if 2 * k - width < k * threshold - _ROUNDING else f"rows of only {width} values"
    return f"has {cause} for k: {k} and a threshold of {threshold:g}, so every answer would pass"


def row_length(count: int, shape: Sequence[int], metric: Metric) -> int:
    """Cosine compares each item of a batch, and topK ranks along the last dimension.

    Dimensions of 1 at the end do not count, so [8, 1] is one row of eight scores, and [1000, 1, 1] one of classes.
    A stream has more values than the shape of one response, and is a single row if they do not divide into rows.
    """
    dims = list(shape)
    while dims and dims[-1] == 1:
        dims.pop()
    width = math.prod(dims[1:] if metric == "cosine" and len(dims) > 1 else dims[-1:])
    return width if width > 1 and count and count % width == 0 else count


def cosine_similarity(row: Sequence[float], other: Sequence[float]) -> float:
    """A vector of zeros has no direction, so it is like only another such vector."""
    scale, other_scale = max(map(abs, row)), max(map(abs, other))
    if not (scale and other_scale):
        return float(scale == other_scale)

    def scaled(values: Sequence[float], by: float) -> Iterator[float]:
        return (value / by for value in values)  # so that no square overflows

    product = math.fsum(map(operator.mul, scaled(row, scale), scaled(other, other_scale)))
    squares = (math.fsum(x * x for x in each) for each in (scaled(row, scale), scaled(other, other_scale)))
    return product / math.sqrt(math.prod(squares))


def top_k_agreement(row: Sequence[float], expected: Sequence[float], k: int) -> float:
    """The share of the expected top k that is in the row's top k. Of expected values that tie, any will do."""
    top = heapq.nlargest(k, expected)
    chosen = [expected[index] for index in _top(row, expected, k)]
    return (sum(value > top[-1] for value in chosen) + min(chosen.count(top[-1]), top.count(top[-1]))) / k


def _top(row: Sequence[float], other: Sequence[float], k: int) -> list[int]:
    """A tie goes to what `other` ranks lower, so that a constant answer cannot pass by luck."""
    return heapq.nlargest(k, range(len(row)), key=lambda index: (row[index], -other[index]))


def _first_wrong_value(got: Sequence[Any], expected: Sequence[Any], tolerance: float) -> str | None:
    for index, (value, right) in enumerate(zip(got, expected, strict=True)):
        if value != right and not _is_close(value, right, tolerance):
            return f"has {value!r:.80} at index {index}, not {right!r:.80}"
    return None


def _is_close(value: Any, right: Any, tolerance: float) -> bool:
    if isinstance(value, float) and isinstance(right, int | float):
        both_nan = math.isnan(value) and math.isnan(right)
        return both_nan or math.isclose(value, right, rel_tol=tolerance, abs_tol=tolerance)
    if isinstance(value, str) and isinstance(right, bytes):
        return value.encode() == right
    return isinstance(value, bytes) and value.decode(errors="replace") == right

"""What counts as a difference between two answers."""

from math import inf, nan

import pytest

from triton_operator.api.shadow import Compare, ShadowCounts
from triton_operator.modelconfig import parse
from triton_operator.shadow.judging import Criteria, Result, fixed_dims, judge
from triton_operator.shadow.tally import Tally
from triton_operator.triton.tensors import Tensor, raw


def answer(*values, name="OUT", datatype="FP32", shape=None):
    return {name: Tensor(name, datatype, shape or [1, len(values)], raw(datatype, values))}


def judged(serving, candidate, compare=None, classified=()):
    compare = None if compare is None else Compare.model_validate(compare)
    return judge(serving, candidate, (1, 2), Criteria({"OUT": [0]}, compare, classified))


@pytest.mark.parametrize(
    ("serving", "candidate", "kinds"),
    [
        (answer(1, 2), answer(3, 4), []),
        (answer(1, 2), answer(3, 4, 5), []),
        (answer(1, 2), None, ["error"]),
        (None, answer(1, 2), []),
        (None, answer(nan, -inf), ["nan"]),
        (answer(nan, 1), answer(1, nan), []),
        (answer(-inf, 1), answer(-inf, 2), []),
        (answer(-inf, 1), answer(nan, 2), ["nan"]),
        (answer(1, 2), answer(inf, nan), ["nan", "infinity"]),
        *((answer(1, datatype=each), answer(nan, datatype=each), ["nan"]) for each in ("FP16", "BF16", "FP64")),
        (answer(1), answer(1, name="OTHER"), ["extra", "missing"]),
        (answer(1), answer(1, datatype="FP64"), ["type"]),
        (answer(1, 2), answer(1, 2, shape=[2]), ["rank"]),
        (answer(1, 2), answer(1, 2, shape=[2, 1]), ["shape"]),
        (answer("nan", datatype="BYTES"), answer("inf", datatype="BYTES"), []),
    ],
)
def test_the_default_differences(serving, candidate, kinds):
    assert [kind for kind, _ in judged(serving, candidate).differences] == kinds


@pytest.mark.parametrize(("batch", "fixed"), [(0, [1]), (8, [0, 2])])
def test_the_batch_and_the_config_fix_dimensions(batch, fixed):
    assert fixed_dims(parse(f'max_batch_size: {batch} output {{ name: "OUT" dims: [-1, 4] }}')) == {"OUT": fixed}


def test_a_request_that_both_refuse_is_not_compared():
    assert judged(None, None) == Result(skipped="refused")


def test_classes_are_checked_for_nan_and_not_for_their_labels():
    serving, good, bad = (answer(text, datatype="BYTES") for text in ("0.9:3:cat", "0.9:3", "-nan:0"))
    assert judged(serving, good, {}, classified=["OUT"]) == Result(seconds=(1, 2))
    assert judged(serving, bad, classified=["OUT"]).differences == [("nan", "OUT")]


@pytest.mark.parametrize(
    ("compare", "serving", "candidate", "agrees"),
    [
        ({}, answer(1, 2), answer(1, 2.000001), True),
        ({}, answer(1, 2), answer(1, 2.1), False),
        ({"tolerance": 0.1}, answer(1, 2), answer(1, 2.1), True),
        ({}, answer(1, 2), answer(1, 2, 3), False),
        ({}, answer("a", datatype="BYTES"), answer("b", datatype="BYTES"), False),
        ({"metric": "cosine"}, answer(1, 2), answer(10, 20), True),
        ({"metric": "cosine"}, answer(1, 2), answer(2, 1), False),
        ({"metric": "cosine", "threshold": 0.7}, answer(1, 2), answer(2, 1), True),
        ({"metric": "cosine"}, answer("a", datatype="BYTES"), answer("b", datatype="BYTES"), None),
        ({"metric": "topK", "k": 2}, answer(1, 2, 3), answer(0, 9, 8), True),
        ({"metric": "topK", "k": 1}, answer(1, 2, 3), answer(0, 9, 8), False),
        ({"metric": "topK", "k": 3}, answer(1, 2, 3), answer(0, 9, 8), None),
        ({"outputs": ["OTHER"]}, answer(1), answer(2), None),
    ],
)
def test_values_agree_differ_or_cannot_be_compared(compare, serving, candidate, agrees):
    result = judged(serving, candidate, compare)
    assert (bool(result.values_compared), bool(result.differences)) == (agrees is not None, agrees is False)


def test_counts_go_on_from_earlier_ones_and_stay_within_their_limits():
    many = [f"{number}{'x' * 200}" for number in range(100)]
    wide = Result(differences=[(kind, name) for name in many for kind in ("nan", "values")], values_compared=many)
    first = Tally(ShadowCounts())
    for result in (wide, Result(seconds=(0.001, 0.004)), Result(skipped="busy")):
        first.add(result)
    second = Tally(first.counts())
    assert second.counts() == first.counts()
    second.add(Result(seconds=(0.003, 0.002)))
    counts = second.counts()
    assert (counts.compared, counts.differed, counts.skipped) == (3, 1, {"busy": 1})
    assert (counts.serving_milliseconds, counts.candidate_milliseconds, len(counts.differences)) == (2, 3, 64)

from itertools import permutations
from math import inf, nan
from random import Random

import numpy as np
import pytest

from triton_operator.revisions.comparison import (
    Comparison,
    cosine_similarity,
    difference,
    expectation_error,
    row_length,
    top_k_agreement,
)

COSINE, TOP_1, TOP_2 = Comparison("cosine"), Comparison("topK", k=1), Comparison("topK", k=2)


@pytest.mark.parametrize(
    ("how", "shape", "got", "expected", "words"),
    [
        (COSINE, [2], [10, 20], [1, 2], None),
        (COSINE, [2], [1, 0], [1, 1], "a cosine similarity of 0.707107, and the threshold is 0.99"),
        (Comparison("cosine", 0.7), [2], [1, 0], [1, 1], None),
        (Comparison("cosine", 1), [3], [0.1, 0.2, 0.3], [0.3, 0.6, 0.9], None),
        (COSINE, [2, 2], [1000, 1000, 1, -1], [1000, 1000, -1, 1], "of -1 in row 1"),
        (COSINE, [2], [0, 0], [0, 0], None),
        (COSINE, [2], [0, 0], [1, 1], "similarity of 0,"),
        (COSINE, [2], [1, 1], [0, 0], "similarity of 0,"),
        (COSINE, [2], [1e308, 1.5e308], [1e-320, 1.5e-320], None),
        (COSINE, [2], [1, nan], [1, 1], "NaN at index 1, which cosine cannot compare"),
        (COSINE, [2], [1, inf], [1, 1], "Infinity at index 1"),
        (COSINE, [2], [1, 1], [nan, 1], "is compared with a tensor that has NaN"),
        (COSINE, [2], ["a", "b"], [1, 1], '"a" at index 0'),
        (COSINE, [2], [True, True], [1, 1], "true at index 0"),
        (COSINE, [1], [5], [1], "rows of 1 values"),
        (COSINE, [0], [], [], "rows of 0 values"),
        (COSINE, [3], [1, 2, 3], [1, 2], "3 values, not 2"),
        (TOP_1, [3], [0, 9, -inf], [0.2, 0.7, 0.1], None),
        (TOP_1, [2, 2], [0, 1, 0, 1], [0, 1, 1, 0], "its top 1 in row 1 at [1], not [0]"),
        (TOP_2, [3], [2, 3, 1], [3, 2, 1], None),
        (TOP_2, [3], [3, 1, 2], [3, 2, 1], "its top 2 at [0, 2], not [0, 1]"),
        (Comparison("topK", 0.5, 2), [4], [3, 1, 2, 0], [3, 2, 1, 0], None),
        (Comparison("topK", 0.5, 2), [3], [3, 1, 2], [3, 2, 1], "rows of only 3 values for k: 2"),
        (TOP_1, [2, 2], [0, 1, 0, 1], [5, 5, 7, 7], "too many equal values for k: 1"),
        (TOP_1, [2, 2], [0, 1, 0, 1], [5, 5, 0, 7], None),
        (TOP_1, [3], [1, 2, 0], [5, 5, 0], None),
        (TOP_2, [3], [0, 1, 2], [9, 5, 5], "its top 2"),
        (TOP_1, [3], [0, 0, 0], [1, 0, 0], "its top 1 at [1], not [0]"),
        (TOP_1, [2], [nan, 1], [0, 1], "NaN at index 0"),
        (TOP_2, [2], [1, 2], [2, 1], "rows of 2 values, and k: 2 needs more than that"),
        (Comparison(), [2], [nan, inf], [nan, inf], None),
        (Comparison(), [1], [1.0], [nan], "1.0 at index 0, not nan"),
        (Comparison(), [2], [b"\xff", "a"], [b"\xff", b"a"], None),
        (Comparison(), [1], [b"\xff"], [b"\xfe"], "at index 0"),
        (Comparison(), [1], [b"a\xff"], ["a\ufffd"], None),
    ],
)
def test_differences(how, shape, got, expected, words):
    found = difference(got, expected, shape, how)
    assert found is None if words is None else words in found


@pytest.mark.parametrize(
    ("count", "shape", "for_cosine", "for_top_k"),
    [
        (8, [8, 1], 8, 8),
        (20, [2, 10, 1, 1], 10, 10),
        (24, [2, 3, 4], 12, 4),
        (12, [1, 3, 4], 12, 4),
        (5, [1], 5, 5),
        (12, [1, 4], 4, 4),
        (7, [1, 4], 7, 7),
    ],
)
def test_rows(count, shape, for_cosine, for_top_k):
    assert (row_length(count, shape, "cosine"), row_length(count, shape, "topK")) == (for_cosine, for_top_k)


def test_the_metrics_agree_with_numpy_and_a_row_always_agrees_with_itself():
    rng = Random(0)
    for _ in range(300):
        size = rng.randint(2, 12)
        k, (a, b) = rng.randrange(1, size), ([rng.gauss() for _ in range(size)] for _ in range(2))
        assert cosine_similarity(a, b) == pytest.approx(np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))
        assert top_k_agreement(a, b, k) == len(set(np.argsort(a)[-k:]) & set(np.argsort(b)[-k:])) / k
        tied = [rng.randrange(3) for _ in range(size)]
        assert (top_k_agreement(tied, tied, k), cosine_similarity(tied, tied)) == (1, pytest.approx(1))


def test_top_k_is_refused_exactly_where_no_answer_could_fail_it():
    rng, refused = Random(1), 0
    for _ in range(200):
        expected = [rng.randrange(3) for _ in range(rng.randint(2, 5))]
        how = Comparison("topK", rng.choice([0.3, 0.5, 1]), rng.randrange(1, len(expected)))
        worst = min(top_k_agreement(answer, expected, how.k) for answer in permutations(range(len(expected))))
        error = expectation_error(expected, [], how)
        assert bool(error) == (worst >= how.threshold)
        refused += bool(error)
    assert 20 < refused < 180

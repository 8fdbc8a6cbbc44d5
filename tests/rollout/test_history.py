"""Which revisions are kept, in what order, and with what noted."""

import pytest

from tests.rollout.scenes import PAUSE, release, serving
from triton_operator.api import names
from triton_operator.rollout.history import LIMIT


def listed(cluster):
    entries = sorted(cluster.stored.values(), key=lambda entry: entry.number)
    return [(entry.number, entry.revision.summary(), entry.notes[names.OUTCOME]) for entry in entries]


@pytest.mark.parametrize(
    ("code", "rollout", "outcome", "cause"),
    [
        ("works 1", {}, "Succeeded", None),
        ("fails 1", {}, "Failed", "a: fails"),
        ("works 1", PAUSE, "Progressing", None),
    ],
)
def test_outcome(code, rollout, outcome, cause):
    cluster = serving(rollout=rollout)
    release(cluster, code)
    cluster.settle()
    assert listed(cluster) == [(1, "a:1", "Succeeded"), (2, "a:2", outcome)]
    assert cluster.stored[cluster.status.update_revision].notes.get(names.CAUSE) == cause


@pytest.mark.parametrize(("code", "outcome"), [("works 1", "Superseded"), ("fails 1", "Failed")])
def test_a_revision_that_is_left_behind(code, outcome):
    cluster = serving(rollout=PAUSE)
    good = cluster.wish
    release(cluster, code)
    cluster.settle()
    cluster.ask(good)
    cluster.settle()
    assert listed(cluster) == [(1, "a:1", "Succeeded"), (2, "a:2", outcome)]


def test_a_revision_that_is_rolled_out_again_moves_to_the_top():
    cluster = serving()
    first = cluster.wish
    release(cluster, "works 1")
    cluster.settle()
    cluster.ask(first)
    cluster.settle()
    assert listed(cluster) == [(2, "a:2", "Succeeded"), (3, "a:1", "Succeeded")]


def test_scaling_and_retries_add_nothing():
    cluster = serving()
    release(cluster, "fails 1")
    cluster.settle()
    before = listed(cluster)
    cluster.ask(replicas=3)
    cluster.retry()
    cluster.settle()
    assert listed(cluster) == before


def test_the_oldest_are_dropped_but_never_last_good():
    cluster = serving(replicas=1)
    for number in range(LIMIT + 2):
        release(cluster, f"fails {number}")
        cluster.settle()
    assert [number for number, _, _ in listed(cluster)] == [1, *range(5, LIMIT + 4)]

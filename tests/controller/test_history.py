"""Which ControllerRevisions are kept, in what order, and with which outcome."""

import pytest

from tests.fakes.specs import PAUSE
from triton_operator.api import names
from triton_operator.kube.kinds import CONTROLLER_REVISION

LIMIT = 10


def history(web):
    """Each revision's number, the version of its model, and its outcome."""
    return [
        (body["revision"], body["data"]["spec"]["models"]["a"]["version"], annotations(body)[names.OUTCOME])
        for body in web.revisions
    ]


def annotations(body):
    return body["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("code", "rollout", "outcome"),
    [("works 1", {}, "Succeeded"), ("fails 1", {}, "Failed"), ("works 1", PAUSE, "Progressing")],
)
def test_a_revision_records_its_outcome(env, code, rollout, outcome):
    web = env.serve(rollout=rollout)
    web.release(code)
    web.settle()
    assert history(web) == [(1, 1, "Succeeded"), (2, 2, outcome)]
    cause = annotations(web.revisions[-1]).get(names.CAUSE)
    assert "ImportError: fails 1" in cause if outcome == "Failed" else cause is None


@pytest.mark.parametrize(("code", "outcome"), [("works 1", "Superseded"), ("fails 1", "Failed")])
def test_the_outcome_of_a_reverted_revision(env, code, outcome):
    web = env.serve(rollout=PAUSE)
    good = web.spec
    web.release(code)
    web.settle()
    web.update(good)
    web.settle()
    assert history(web) == [(1, 1, "Succeeded"), (2, 2, outcome)]


def test_a_revision_that_is_rolled_out_again_moves_to_the_top(env):
    web = env.serve(replicas=1)
    first = web.spec
    web.release("works 1")
    web.settle()
    web.update(first)
    web.settle()
    assert history(web) == [(2, 2, "Succeeded"), (3, 1, "Succeeded")]


def test_scaling_and_retries_add_no_revision(env):
    web = env.serve()
    web.release("fails 1")
    web.settle()
    before = history(web)
    web.update(replicas=3)
    web.retry()
    web.settle()
    assert history(web) == before


def test_the_oldest_revisions_are_deleted_but_never_the_last_good_one(env):
    web = env.serve(replicas=1)
    for number in range(LIMIT + 2):
        web.release(f"fails {number}")
        env.run_until(lambda: web.is_observed and web.reason == "LoadFailed")
    assert [number for number, _, _ in history(web)] == [1, *range(5, LIMIT + 4)]


def test_the_last_good_revision_is_restored_when_it_is_deleted(env):
    web = env.serve(replicas=1)
    (before,), pods = web.revisions, web.pods
    env.api.delete(CONTROLLER_REVISION, before["metadata"]["name"])
    assert web.settle() == "Serving"
    assert ([each["data"] for each in web.revisions], web.pods) == ([before["data"]], pods)

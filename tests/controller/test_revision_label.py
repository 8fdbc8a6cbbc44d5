"""A pod's label says which revision it serves."""

import pytest

from tests.fakes.specs import IMAGES, PAUSE, Model
from triton_operator.api import names


def labels(web):
    return sorted(pod.body["metadata"]["labels"].get(names.REVISION, "") for pod in web.pods)


@pytest.mark.parametrize("change", [{"version": 2, "inline": "works 2"}, {"instances": 2}])
def test_a_canary_has_its_own_label_until_it_goes_back(env, change):
    web = env.serve(replicas=3, rollout=PAUSE)
    spec, good = web.spec, web.status.current_revision
    web.update_model(**change)
    web.settle()
    assert labels(web) == sorted([good, good, web.status.update_revision])
    assert web.selected_pods[0].body["metadata"]["labels"][names.REVISION] != good

    web.update(spec)
    web.settle()
    assert labels(web) == [good] * 3


def test_a_candidate_that_fails_its_trial_is_never_on_a_label(env):
    web = env.serve(Model(checked=True))
    env.writes.clear()
    web.release("wrong 1")
    assert web.settle() == "CheckFailed"
    assert [write for write in env.writes if write.kind == "Pod" and "labels" in write.body["metadata"]] == []


@pytest.mark.parametrize("replicas", [1, 2])
def test_new_pods_and_those_that_started_without_the_operator_are_labelled(env, replicas):
    web = env.serve(replicas=replicas)
    web.update(image=IMAGES[1])
    web.settle()
    env.operator.restart(30)
    web.pods[0].delete()
    web.settle()
    assert labels(web) == [web.status.current_revision] * replicas

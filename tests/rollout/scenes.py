"""Short ways to bring the fake cluster to where a test begins."""

from tests.rollout.fake_cluster import FakeCluster
from tests.rollout.wishes import MEMBER, Model, Wish

PAUSE = {"steps": [{"pods": 1, "pause": True}]}


def serving(model=None, gpus=9, **fields):
    cluster = FakeCluster(Wish({MEMBER: model or Model()}, **fields), gpus)
    assert cluster.settle() == "Serving"
    return cluster


def release(cluster, code, **changes):
    """Ask for the next version; with no `code`, from the claim."""
    version = cluster.wish.models[MEMBER].version + 1
    cluster.ask(cluster.wish.with_model(MEMBER, version=version, inline=code, **changes))


def is_loading(cluster):
    return any(pod.triton and pod.triton.jobs for pod in cluster.pods)


def reasons(cluster):
    return [event.reason for event in cluster.events]


def message(cluster):
    return cluster.status.condition("Ready").message


def pods_on(cluster, code):
    return sum(pod.triton is not None and pod.triton.answers(MEMBER) == code for pod in cluster.pods)

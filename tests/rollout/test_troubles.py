"""Why pods cannot run: read from their status, and carried through to the resource's."""

from dataclasses import replace

import pytest

from tests.rollout import statuses
from tests.rollout.fake_cluster import FakeCluster
from tests.rollout.scenes import message, release, serving
from tests.rollout.statuses import crash_looping, ended, restarted, terminated, unscheduled, waiting
from tests.rollout.wishes import IMAGES, Wish
from triton_operator.rollout.decide import decide
from triton_operator.rollout.pod_status import eviction_of, last_exit_of, no_pods_of, trouble_of

INITIALIZING = {"waiting": {"reason": "PodInitializing"}}
NO_CPU = "0/1 nodes are available: 1 Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never."
NO_MIG = "0/1 nodes are available: 1 Insufficient nvidia.com/mig-1g.10gb."
LOG = "I0101 starting\nE0101 main.cc:12] unrecognized option\nUsage: tritonserver [options]\n"
AGENT_UNPULLED = {"waiting": {"reason": "ErrImagePull", "message": "denied"}}

TROUBLES = {
    "no GPU": (unscheduled("p", statuses.NO_GPU), "NoSpareGpu", None, "nvidia.com/gpu. Free or add a GPU"),
    "no MIG slice": (unscheduled("p", NO_MIG), "NoSpareGpu", None, "rollout.maxUnavailable"),
    "no CPU": (unscheduled("p", NO_CPU), "Unschedulable", None, "Insufficient cpu. Mend server.resources"),
    "first pull": (waiting("p", "ErrImagePull", "not found"), "ImagePullFailed", 30, "triton:1: not found"),
    "later pulls": (waiting("p", "ImagePullBackOff"), "ImagePullFailed", 30, "imagePullSecrets"),
    "no such name": (waiting("p", "InvalidImageName"), "ImagePullFailed", 0, "Mend its name"),
    "agent's image": (statuses.pod("p", INITIALIZING, agent=AGENT_UNPULLED), "ImagePullFailed", 30, "agent:1"),
    "no Secret": (
        waiting("p", "CreateContainerConfigError", 'secret "keys" not found'),
        "ContainerCannotStart",
        None,
        'secret "keys" not found. Create what is missing',
    ),
    "just killed": (terminated("p", "OOMKilled"), "OutOfMemory", 0, "server.resources.limits.memory"),
    "killed again": (crash_looping("p", "OOMKilled"), "OutOfMemory", 0, "container triton of pod p"),
    "sidecar killed": (
        statuses.pod("p", INITIALIZING, agent=ended("OOMKilled")),
        "OutOfMemory",
        0,
        "Raise its limit in server.podTemplate",
    ),
    "crash loop": (
        crash_looping("p", "Error", LOG),
        "Crashed",
        0,
        "code 1: E0101 main.cc:12] unrecognized option Usage: tritonserver [options]. See `kubectl logs p -c",
    ),
    "clean exits": (crash_looping("p", "Completed"), "Crashed", 0, "exited with code 0. See"),
    "no shell": (terminated("p", "StartError", '"sh": not found'), "Crashed", 0, 'code 128: "sh": not found'),
}


@pytest.mark.parametrize(("pod", "reason", "patience", "words"), TROUBLES.values(), ids=TROUBLES)
def test_trouble(pod, reason, patience, words):
    trouble = trouble_of(pod)
    assert (trouble.failure.reason, trouble.patience) == (reason, patience)
    assert words in trouble.failure.message
    assert "preemption" not in trouble.failure.message


WELL = {
    "just created": {"metadata": {"name": "p"}},
    "starting": waiting("p", "ContainerCreating"),
    "running": statuses.running("p"),
    "running again": restarted("p", "OOMKilled"),
    "an init container that is done": statuses.pod("p", INITIALIZING, agent=ended("Completed")),
}


@pytest.mark.parametrize("pod", WELL.values(), ids=WELL)
def test_no_trouble(pod):
    assert trouble_of(pod) is None


def test_the_last_exit_is_tritons_and_outlasts_its_restart():
    assert last_exit_of(restarted("p", "OOMKilled")).reason == "OutOfMemory"
    assert last_exit_of(statuses.pod("p", INITIALIZING, agent=ended("Error"))) is None
    assert last_exit_of({"metadata": {"name": "p"}}) is None


def test_a_deployment_that_cannot_create_pods_says_why():
    failing = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: gpus"}
    assert "exceeded quota: gpus" in no_pods_of({"status": {"conditions": [failing]}}).message
    assert no_pods_of({"status": {"conditions": [failing | {"status": "False"}]}}) is None
    assert no_pods_of({}) is None


@pytest.mark.parametrize("downtime", [0, 20], ids=["seen at once", "seen after the restart"])
@pytest.mark.parametrize("strategy", ["InPlace", "RollingUpdate"])
def test_a_picked_pod_that_runs_out_of_memory_stalls_the_rollout(strategy, downtime):
    cluster = serving(rollout={"strategy": strategy})
    release(cluster, "hogs 1")
    cluster.run_until(lambda: any(pod.triton and pod.triton.jobs for pod in cluster.pods))
    cluster.stop_operator(downtime)
    assert cluster.settle() == "OutOfMemory"
    assert cluster.status.is_true("Stalled")
    assert "Raise server.resources.limits.memory" in message(cluster)


@pytest.mark.parametrize(
    ("image", "gpus", "reason", "seconds"),
    [("missing", 3, "ImagePullFailed", 30), ("exits", 3, "Crashed", 0), (IMAGES[1], 2, "NoSpareGpu", 40)],
)
def test_new_pods_that_cannot_run_are_given_up_in_their_time(image, gpus, reason, seconds):
    cluster = serving(gpus=gpus)
    began, pods = cluster.now, cluster.pods
    cluster.ask(image=image)
    cluster.run_until(lambda: cluster.status.is_true("Stalled"))
    assert seconds <= cluster.now - began < seconds + 10
    assert cluster.settle() == reason
    assert cluster.pods == pods


def test_a_first_revision_resumes_when_a_gpu_turns_up():
    cluster = FakeCluster(Wish(), gpus=0)
    assert cluster.settle() == "NoSpareGpu"
    assert cluster.status.is_true("Stalled")
    cluster.deployment.gpus = 2
    assert cluster.settle() == "Serving"


def test_a_hung_load_costs_its_own_pod_and_no_other():
    cluster = serving(replicas=3)
    pods = set(cluster.pods)
    release(cluster, "hangs 1")
    assert cluster.settle() == "LoadTimedOut"
    assert len(pods & set(cluster.pods)) == 2


@pytest.mark.parametrize(("gpus", "fewest_ready"), [(2, 1), (1, 0)], ids=["a spare GPU", "none"])
def test_a_hung_pod_serves_until_its_successor_does(gpus, fewest_ready):
    cluster = serving(replicas=1, gpus=gpus)
    (hung,), ready = cluster.pods, []
    release(cluster, "hangs 1")

    def is_replaced():
        ready.append(sum(pod.ready for pod in cluster.pods))
        return hung not in cluster.pods

    cluster.run_until(is_replaced)
    assert (min(ready), cluster.settle(), len(cluster.pods)) == (fewest_ready, "LoadTimedOut", 1)


def test_an_evicted_canary_fails_the_rollout():
    cluster = serving()
    release(cluster, "works 1")
    cluster.run_until(lambda: cluster.attempt)
    evicted = {"metadata": {"name": "p"}, "status": {"phase": "Failed", "reason": "Evicted", "message": "Low."}}
    plan = decide(replace(cluster.observe(), evictions={cluster.attempt.id: eviction_of(evicted)}))
    assert plan.status.rollout.attempt.failure.message.startswith("pod p was evicted: Low.")


def test_a_missing_claim_is_named_with_its_mend():
    cause = '0/1 nodes are available: persistentvolumeclaim "typo" not found.'
    conditions = [{"type": "PodScheduled", "status": "False", "message": cause}]
    assert "pvc:// URI" in trouble_of({"metadata": {"name": "p"}, "status": {"conditions": conditions}}).failure.message


def test_hung_pods_are_replaced_one_at_a_time():
    cluster = serving(replicas=3, rollout={"steps": [{"pods": "100%"}]})
    pods = set(cluster.pods)
    release(cluster, "hangs 1")
    cluster.run_until(lambda: cluster.status.ready_replicas < 2 or cluster.status.is_true("Stalled"))
    assert cluster.status.ready_replicas >= 2
    assert cluster.settle() == "LoadTimedOut"
    assert not pods & set(cluster.pods)

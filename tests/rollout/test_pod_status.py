"""Why pods cannot run, as read from their status."""

import pytest

from tests.rollout import statuses
from tests.rollout.statuses import crash_looping, ended, restarted, terminated, unscheduled, waiting
from triton_operator.rollout.pod_status import eviction_of, failure_of, last_exit_of, replica_failure_of

INITIALIZING = {"waiting": {"reason": "PodInitializing"}}
NO_CPU = "0/1 nodes are available: 1 Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never."
NO_MIG = "0/1 nodes are available: 1 Insufficient nvidia.com/mig-1g.10gb."
LOG = "I0101 starting\nE0101 main.cc:12] unrecognized option\nUsage: tritonserver [options]\n"
NO_PVC = '0/1 nodes are available: persistentvolumeclaim "cache" not found.'
PVC_ELSEWHERE = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) didn't match PersistentVolume's node affinity."
AGENT_UNPULLED = {"waiting": {"reason": "ErrImagePull", "message": "denied"}}

FAILURES = {
    "no GPU": (unscheduled("p", statuses.NO_GPU), "NoSpareGpu", None, "nvidia.com/gpu. Free or add a GPU"),
    "no MIG slice": (unscheduled("p", NO_MIG), "NoSpareGpu", None, "rollout.maxUnavailable"),
    "no CPU": (unscheduled("p", NO_CPU), "Unschedulable", None, "Insufficient cpu. Change server.resources"),
    "no PVC": (unscheduled("p", NO_PVC), "Unschedulable", None, "pvc:// URI or server.cacheClaim"),
    "PVC on a full node": (unscheduled("p", PVC_ELSEWHERE), "Unschedulable", None, "Use a ReadWriteMany PVC"),
    "first pull": (waiting("p", "ErrImagePull", "not found"), "ImagePullFailed", 30, "triton:1: not found"),
    "later pulls": (waiting("p", "ImagePullBackOff"), "ImagePullFailed", 30, "imagePullSecrets"),
    "no such name": (waiting("p", "InvalidImageName"), "ImagePullFailed", 0, "Check the image's name"),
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


@pytest.mark.parametrize(("pod", "reason", "timeout", "words"), FAILURES.values(), ids=FAILURES)
def test_failure(pod, reason, timeout, words):
    failure = failure_of(pod)
    assert (failure.reason, failure.timeout) == (reason, timeout)
    assert words in failure.message
    assert "preemption" not in failure.message


HEALTHY = {
    "just created": {"metadata": {"name": "p"}},
    "starting": waiting("p", "ContainerCreating"),
    "running": statuses.running("p"),
    "running again": restarted("p", "OOMKilled"),
    "an init container that is done": statuses.pod("p", INITIALIZING, agent=ended("Completed")),
}


@pytest.mark.parametrize("pod", HEALTHY.values(), ids=HEALTHY)
def test_no_failure(pod):
    assert failure_of(pod) is None


def test_the_last_exit_is_tritons_and_outlasts_its_restart():
    assert last_exit_of(restarted("p", "OOMKilled")).reason == "OutOfMemory"
    assert last_exit_of(statuses.pod("p", INITIALIZING, agent=ended("Error"))) is None
    assert last_exit_of({"metadata": {"name": "p"}}) is None


def test_a_deployment_that_cannot_create_pods_says_why():
    failing = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: gpus"}
    assert "exceeded quota: gpus" in replica_failure_of({"status": {"conditions": [failing]}}).message
    assert replica_failure_of({"status": {"conditions": [failing | {"status": "False"}]}}) is None
    assert replica_failure_of({}) is None


def test_a_missing_pvc_is_named_with_its_fix():
    cause = '0/1 nodes are available: persistentvolumeclaim "typo" not found.'
    conditions = [{"type": "PodScheduled", "status": "False", "message": cause}]
    assert "pvc:// URI" in failure_of({"metadata": {"name": "p"}, "status": {"conditions": conditions}}).message


def test_an_eviction_names_every_limit_that_could_have_caused_it():
    status = {"reason": "Evicted", "message": 'Usage of EmptyDir volume "shm" exceeds the limit "1Gi". '}
    message = eviction_of({"metadata": {"name": "p"}, "status": status}).message
    assert all(words in message for words in ('"shm" exceeds', "server.shmSize", "server.storageSize"))


def test_a_profiler_that_runs_out_of_memory_is_not_told_to_edit_the_pod_template():
    status = {"containerStatuses": [{"name": "profiler", "state": ended("OOMKilled")}]}
    assert failure_of({"metadata": {"name": "p"}, "status": status}).message.endswith("a node with more memory.")

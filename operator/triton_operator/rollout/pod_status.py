"""Turns what Kubernetes and the agent report about a pod into failures and messages, each with its fix."""

from collections.abc import Iterable, Sequence

from triton_operator.api import names
from triton_operator.api.base import Json, epoch, readable_size, seconds, true_conditions
from triton_operator.api.server import Watchdog
from triton_operator.api.status import Failure
from triton_operator.protocol.agent_status import BACKEND_DIED, ServerFault
from triton_operator.rollout.pods import Pod, PodFailure
from triton_operator.workloads.start_script import UNKNOWN_FLAGS

REJECTED = "Rejected"
NO_GPU = "NoSpareGpu"
UNSCHEDULABLE = "Unschedulable"
IMAGE_PULL = "ImagePullFailed"
CANNOT_START = "ContainerCannotStart"
NO_PODS = "PodsNotCreated"
NOT_STARTED = "PodsNotStarted"
NOT_READY = "PodsNotReady"
OUT_OF_MEMORY = "OutOfMemory"
UNREACHABLE = "Unreachable"
TOO_OLD = "TritonTooOld"
DEADLINE = "ProgressDeadlineExceeded"

NOT_SCHEDULED = (NO_GPU, UNSCHEDULABLE)
# Failures of the cluster. With no revision to go back to, a rollout resumes by itself when a pod can start.
CLUSTER_FAILURES = (NO_GPU, UNSCHEDULABLE, IMAGE_PULL, CANNOT_START, NO_PODS, NOT_STARTED, NOT_READY)
# The agents' reasons for a store that may come back. A rollout that failed on one is repeated after a delay.
SOURCE_OUTAGES = ("SourceUnreachable", "NoCredentials")

OLDEST_TRITON = (2, 49)
PULL_TIMEOUT = 30.0  # the kubelet's first two tries, and a little more
SOONEST_UNREADY = 3.0  # An earlier change after a container's start is the kubelet's late report of its last exit.
GONE_AFTER = 60.0  # from the end of a pod's grace period
STUCK_WARNING_AFTER = 600
WITHOUT_A_SPARE = ". If this pod replaces another, setting rollout.maxUnavailable to 1 does that with no spare GPU"

_PULL_TIMEOUTS = {"ErrImagePull": PULL_TIMEOUT, "ImagePullBackOff": PULL_TIMEOUT}
_PULL_TIMEOUTS |= {"InvalidImageName": 0.0, "ErrImageNeverPull": 0.0}
_PVC_IS_TIED = ("ReadWriteOncePod access", "volume node affinity conflict", "PersistentVolume's node affinity")
_BEFORE_FIRST_START = ("PodInitializing", "ContainerCreating")
_MEMORY_FIXES = {
    names.TRITON: "Raise server.resources.limits.memory. A change in place needs room for the old and the new model",
    names.PROFILER: "Use smaller input data, or a node with more memory",
}


def is_ready(pod: Json) -> bool:
    return "Ready" in true_conditions(pod)


def has_ended(pod: Json, now: float) -> bool:
    """A pod on a lost node stays Terminating for ever, since only its kubelet can remove it."""
    deleted = pod["metadata"].get("deletionTimestamp")
    is_overdue = deleted is not None and (is_on_lost_node(pod) or now > epoch(deleted) + GONE_AFTER)
    return is_overdue or pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def was_ready(pod: Json) -> bool:
    """Whether it has become unready since Triton's container started."""
    changed, started = _ready_condition(pod).get("lastTransitionTime"), started_at(pod, names.TRITON)
    return bool(changed and started is not None and not is_ready(pod) and epoch(changed) > started + SOONEST_UNREADY)


def unready_cause(pod: Json) -> str:
    return str(_ready_condition(pod).get("message", ""))


def is_on_lost_node(pod: Json) -> bool:
    """For a node that has stopped reporting, Kubernetes changes only the Ready condition of its pods."""
    ready, conditions = _ready_condition(pod), true_conditions(pod)
    is_gated = ready.get("reason") == "ReadinessGatesNotReady"
    return "ContainersReady" in conditions and ready.get("status") in ("False", "Unknown") and not is_gated


def pulling_since(pod: Json) -> float | None:
    """A pod's status has no word for a pull. It is all that remains once its volumes and network are set up, and the
    containers before the one that waits have started."""
    status = pod.get("status", {})
    containers = _container_statuses(pod)
    has_begun = [each.get("started") or "terminated" in each.get("state", {}) for each in containers]
    if not (any(has_begun) or "PodReadyToStartContainers" in true_conditions(pod)) or "startTime" not in status:
        return None
    waiting: Json = next((each for each, begun in zip(containers, has_begun, strict=True) if not begun), {})
    is_first_start = waiting.get("state", {}).get("waiting", {}).get("reason") in _BEFORE_FIRST_START
    return epoch(status["startTime"]) if is_first_start and not waiting.get("lastState") else None


def _container_statuses(pod: Json) -> list[Json]:
    """In the order in which the containers start."""
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _ready_condition(pod: Json) -> Json:
    return next((each for each in pod.get("status", {}).get("conditions", []) if each["type"] == "Ready"), {})


def started_at(pod: Json, name: str) -> float | None:
    containers = _container_statuses(pod)
    states = (container.get("state", {}) for container in containers if container["name"] == name)
    return next((epoch(state["running"]["startedAt"]) for state in states if "running" in state), None)


def failure_of(pod: Json) -> PodFailure | None:
    status, name = pod.get("status", {}), pod["metadata"]["name"]
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return _unschedulable(name, condition.get("message", ""))
    containers = _container_statuses(pod)
    return next(filter(None, (_container_failure(name, container) for container in containers)), None)


def last_exit_of(pod: Json) -> Failure | None:
    containers = _container_statuses(pod)
    triton: Json = next((container for container in containers if container["name"] == names.TRITON), {})
    return _exit(pod["metadata"]["name"], triton)


def eviction_of(pod: Json) -> Failure | None:
    status = pod.get("status", {})
    if status.get("reason") != "Evicted":
        return None
    cause = status.get("message", "").strip()
    fix = "If it exceeded a limit of its own, raise server.storageSize, server.shmSize or server.resources"
    return Failure(reason="Evicted", message=f"pod {pod['metadata']['name']} was evicted: {cause} {fix}.")


def replica_failure_of(deployment: Json) -> Failure | None:
    if condition := true_conditions(deployment).get("ReplicaFailure"):
        return Failure(reason=NO_PODS, message=f"the Deployment cannot create pods: {condition['message']}")
    return None


def _unschedulable(pod: str, cause: str) -> PodFailure:
    cause = cause.partition(" preemption:")[0].rstrip(".,")
    if "Insufficient nvidia.com/" in cause:
        fix = f"Free or add a GPU{WITHOUT_A_SPARE}"
        return PodFailure(reason=NO_GPU, message=f"no node has a free GPU for pod {pod}: {cause}. {fix}.")
    fix = "Change server.resources or server.podTemplate, or add a node"
    if any(words in cause for words in _PVC_IS_TIED):
        fix = "Use a ReadWriteMany PVC in server.cacheClaim and pvc:// URIs, or make room on the PVC's node"
    elif "persistentvolumeclaim" in cause.lower():
        fix = "Create the PVC, or correct its name in the pvc:// URI or server.cacheClaim"
    return PodFailure(reason=UNSCHEDULABLE, message=f"pod {pod} cannot be scheduled: {cause}. {fix}.")


def _container_failure(pod: str, container: Json) -> PodFailure | None:
    state = container.get("state", {})
    reason, cause = (state.get("waiting", {}).get(field, "") for field in ("reason", "message"))
    if reason in _PULL_TIMEOUTS:
        fix = "Check the image's name, or add imagePullSecrets in server.podTemplate"
        message = f"pod {pod} cannot pull image {container['image']}: {cause}. {fix}."
        return PodFailure(reason=IMAGE_PULL, message=message, timeout=_PULL_TIMEOUTS[reason])
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        fix = "Create what is missing, or correct server.env or server.podTemplate"
        message = f"container {container['name']} of pod {pod} cannot be created: {cause}. {fix}."
        return PodFailure(reason=CANNOT_START, message=message)
    down = reason in ("CrashLoopBackOff", "RunContainerError") or state.get("terminated", {}).get("exitCode")
    return _exit(pod, container) if down else None


def _exit(pod: str, container: Json) -> PodFailure | None:
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended:
        return None
    what = f"container {container['name']} of pod {pod}"
    if ended.get("reason") == "OOMKilled":
        fix = _MEMORY_FIXES.get(container["name"], "Raise its limit in server.podTemplate")
        message = f"{what} was killed for using too much memory. {fix}."
        return PodFailure(reason=OUT_OF_MEMORY, message=message, timeout=0)
    if ended.get("message", "").rstrip().endswith(UNKNOWN_FLAGS):
        return too_old(pod, "a Triton that does not know the operator's flags")
    output = " ".join(ended.get("message", "").strip().splitlines()[-2:])[-400:]
    how = f"exited with code {ended.get('exitCode')}{f': {output}' if output else ''}"
    fix = f"See `kubectl logs {pod} -c {container['name']} --previous`"
    return PodFailure(reason="Crashed", message=f"{what} {how}. {fix}.", timeout=0)


def runs_on_cpu(model: str, pod: str, cuda_error: str = "") -> Failure:
    cause = f'CUDA reported "{cuda_error}"' if cuda_error else "Triton found no GPU that it can use"
    fix = "Check that the node's driver supports the image's CUDA. To use the CPU, give the model a group of KIND_CPU"
    message = f"{model} was loaded on the CPU, although pod {pod} has a GPU: {cause}. {fix}."
    return Failure(reason="RunsOnCpu", message=message)


def too_old(pod: str, what: str) -> PodFailure:
    fix = "The oldest that is supported is 2.49: set server.image to release 24.08 or later"
    return PodFailure(reason=TOO_OLD, message=f"pod {pod} runs {what}. {fix}.", timeout=0)


def progress_of(pods: Sequence[Pod]) -> str | None:
    """A message about the pod that has the most left to fetch."""
    busy = [(pod.name, pod.agent.progress) for pod in pods if pod.agent and pod.agent.progress]
    if not busy:
        return None
    name, progress = max(busy, key=lambda each: each[1].total - each[1].done)
    amount = readable_size(progress.done)
    if progress.total:
        amount += f" of {readable_size(progress.total)} ({progress.done * 100 // progress.total}%)"
    others = f" {len(busy)} pods are working on it." if len(busy) > 1 else ""
    if waiting := sum(pod.is_waiting_for_files for pod in pods):
        others += f" {waiting} more {'pods wait' if waiting > 1 else 'pod waits'} to copy the files from a sibling."
    return f"pod {name} is {progress.activity}: {amount}.{others}"


def drift_of(pods: Iterable[Pod]) -> str | None:
    """A message about the pods whose files are not those that their revision pinned."""
    drifted = {
        (pod.name, folder.real_name)
        for pod in pods
        for folder in pod.disk.folders
        if pod.agent and set(pod.agent.drifted).intersection(folder.artifacts.values())
    }
    if not drifted:
        return None
    on, models = (", ".join(sorted(set(names))) for names in zip(*drifted, strict=True))
    fix = "Give the new files a new version or path in the spec, or put the old ones back and delete those pods"
    return f"The source of {models} changed after it was rolled out, and {on} may serve the new files. {fix}."


def fault_of(pod: Pod) -> Failure | None:
    if pod.fault is None:
        return None
    message = f"Triton on pod {pod.name} is being restarted, because {pod.fault.cause}. {_fix_for(pod, pod.fault)}."
    return Failure(reason=pod.fault.reason, message=message)


def restart_message(pod: Pod, fault: ServerFault) -> str:
    return f"Pod {pod.name} restarted its Triton, because {fault.cause}. {_fix_for(pod, fault)}."


def _fix_for(pod: Pod, fault: ServerFault) -> str:
    also = ", and check that the pod has enough memory" if fault.reason == BACKEND_DIED else ""
    return f"See `kubectl logs {pod.name} --previous`{also}"


def stuck_of(pods: Iterable[Pod], watchdog: Watchdog) -> str | None:
    """A message about the first model that has been stuck for long enough to warn of."""
    if watchdog.stuck_after and not seconds(watchdog.stuck_after):
        return None
    for pod in pods:
        for model in (model for model, age in pod.stuck_for.items() if age >= STUCK_WARNING_AFTER):
            what = f"Requests wait for {model} on pod {pod.name}, and none has finished for 10 minutes"
            return f"{what}. If it hangs, delete the pod. To have that repaired, set server.watchdog.stuckAfter."
    return None

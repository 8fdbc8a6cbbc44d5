"""Why a pod cannot run, read from its Kubernetes status, with the mend."""

from triton_operator.api import names
from triton_operator.api.base import Json, epoch
from triton_operator.api.status import Failure
from triton_operator.rollout.pods import Trouble

REJECTED = "Rejected"
NO_GPU = "NoSpareGpu"
UNSCHEDULABLE = "Unschedulable"
IMAGE_PULL = "ImagePullFailed"
CANNOT_START = "ContainerCannotStart"
NO_PODS = "PodsNotCreated"
NOT_STARTED = "PodsNotStarted"
OUT_OF_MEMORY = "OutOfMemory"
UNREACHABLE = "Unreachable"
BACKEND_DIED = "BackendDied"
DEADLINE = "ProgressDeadlineExceeded"

NO_ROOM = (NO_GPU, UNSCHEDULABLE)

# Faults of the environment. With no revision to go back to, a rollout resumes when one of them has passed.
PASSING = (NO_GPU, UNSCHEDULABLE, IMAGE_PULL, CANNOT_START, NO_PODS, NOT_STARTED)

# The agents' words for a store that may come back. A rollout that gave up on it is repeated after a rest.
OUT_OF_REACH = ("SourceUnreachable", "NoCredentials")

PULL_PATIENCE = 30.0  # the kubelet's first two tries, and a little more
WITHOUT_A_SPARE = "; or, to replace pods without a spare one, set rollout.maxUnavailable to 1"

_PULL_FAULTS = {"ErrImagePull": PULL_PATIENCE, "ImagePullBackOff": PULL_PATIENCE}
_PULL_FAULTS |= {"InvalidImageName": 0.0, "ErrImageNeverPull": 0.0}
_START_FAULTS = ("CreateContainerConfigError", "CreateContainerError")
_MORE_MEMORY = "Raise server.resources.limits.memory: a change in place holds the old and the new model at once"


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def agent_since(pod: Json) -> float | None:
    containers = pod.get("status", {}).get("initContainerStatuses", [])
    states = (container.get("state", {}) for container in containers if container["name"] == names.AGENT)
    return next((epoch(state["running"]["startedAt"]) for state in states if "running" in state), None)


def trouble_of(pod: Json) -> Trouble | None:
    status, name = pod.get("status", {}), pod["metadata"]["name"]
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return Trouble(_unschedulable(name, condition.get("message", "")), None)
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        if trouble := _container_trouble(name, container):
            return trouble
    return None


def last_exit_of(pod: Json) -> Failure | None:
    containers = pod.get("status", {}).get("containerStatuses", [])
    triton: Json = next((container for container in containers if container["name"] == names.TRITON), {})
    return _exit(pod["metadata"]["name"], triton)


def eviction_of(pod: Json) -> Failure | None:
    status = pod.get("status", {})
    if status.get("reason") != "Evicted":
        return None
    cause, mend = status.get("message", "").strip(), "Raise server.resources to fit two revisions"
    return Failure(reason="Evicted", message=f"pod {pod['metadata']['name']} was evicted: {cause} {mend}.")


def no_pods_of(deployment: Json) -> Failure | None:
    for condition in deployment.get("status", {}).get("conditions", []):
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            return Failure(reason=NO_PODS, message=f"the Deployment cannot create pods: {condition['message']}")
    return None


def _unschedulable(pod: str, cause: str) -> Failure:
    cause = cause.partition(" preemption:")[0].rstrip(".,")
    if "Insufficient nvidia.com/" not in cause:
        mend = "Mend server.resources or server.podTemplate, or add a node"
        if "persistentvolumeclaim" in cause.lower():
            mend = "Create the claim, or mend its name in the pvc:// URI"
        return Failure(reason=UNSCHEDULABLE, message=f"pod {pod} fits no node: {cause}. {mend}.")
    mend = f"Free or add a GPU{WITHOUT_A_SPARE}"
    return Failure(reason=NO_GPU, message=f"pod {pod} finds no free GPU: {cause}. {mend}.")


def _container_trouble(pod: str, container: Json) -> Trouble | None:
    state = container.get("state", {})
    reason, cause = (state.get("waiting", {}).get(field, "") for field in ("reason", "message"))
    if reason in _PULL_FAULTS:
        mend = "Mend its name, or give imagePullSecrets in server.podTemplate"
        message = f"pod {pod} cannot pull image {container['image']}: {cause}. {mend}."
        return Trouble(Failure(reason=IMAGE_PULL, message=message), _PULL_FAULTS[reason])
    if reason in _START_FAULTS:
        mend = "Create what is missing, or mend server.env or server.podTemplate"
        message = f"container {container['name']} of pod {pod} cannot be created: {cause}. {mend}."
        return Trouble(Failure(reason=CANNOT_START, message=message), None)
    down = reason in ("CrashLoopBackOff", "RunContainerError") or state.get("terminated", {}).get("exitCode")
    if down and (failure := _exit(pod, container)):
        return Trouble(failure, 0.0)
    return None


def _exit(pod: str, container: Json) -> Failure | None:
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended:
        return None
    what = f"container {container['name']} of pod {pod}"
    if ended.get("reason") == "OOMKilled":
        mend = _MORE_MEMORY if container["name"] == names.TRITON else "Raise its limit in server.podTemplate"
        return Failure(reason=OUT_OF_MEMORY, message=f"{what} was killed for using too much memory. {mend}.")
    last_words = " ".join(ended.get("message", "").strip().splitlines()[-2:])[-400:]
    said = f": {last_words}" if last_words else ""
    mend = f"See `kubectl logs {pod} -c {container['name']} --previous`"
    return Failure(reason="Crashed", message=f"{what} exited with code {ended.get('exitCode')}{said}. {mend}.")

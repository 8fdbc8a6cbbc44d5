"""Pods as the API server shows them, with the scheduler's and the kubelet's own words."""

NO_GPU = (
    "0/3 nodes are available: 3 Insufficient nvidia.com/gpu. preemption: 0/3 nodes are available:"
    " 3 No preemption victims found for incoming pod."
)
_RUNNING = {"running": {"startedAt": "2026-01-01T00:00:00Z"}}


def _container(name, state, last):
    return {"name": name, "image": f"{name}:1", "restartCount": int(bool(last)), "state": state, "lastState": last}


def pod(name, triton, last=None, agent=_RUNNING):
    status = {
        "conditions": [{"type": "PodScheduled", "status": "True"}],
        "initContainerStatuses": [_container("agent", agent, {})],
        "containerStatuses": [_container("triton", triton, last or {})],
    }
    return {"metadata": {"name": name}, "status": status}


def ended(reason, message=""):
    code = {"OOMKilled": 137, "Completed": 0, "StartError": 128}.get(reason, 1)
    return {"terminated": {"exitCode": code, "reason": reason} | ({"message": message} if message else {})}


def unscheduled(name, message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {"metadata": {"name": name}, "status": {"phase": "Pending", "conditions": [condition]}}


def running(name):
    return pod(name, _RUNNING)


def waiting(name, reason, message=""):
    return pod(name, {"waiting": {"reason": reason, "message": message}})


def terminated(name, reason, message=""):
    return pod(name, ended(reason, message))


def restarted(name, reason):
    return pod(name, _RUNNING, ended(reason))


def crash_looping(name, reason, message=""):
    back_off = {"reason": "CrashLoopBackOff", "message": "back-off 20s restarting failed container=triton"}
    return pod(name, {"waiting": back_off}, ended(reason, message))

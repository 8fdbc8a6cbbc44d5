"""The faults that the soak injects. Each function returns once its fault has taken effect."""

import signal
import time
from contextlib import suppress

from tests.cluster.harness import eventually, is_true
from tests.cluster.models import FREEZE_TRITON, KILL_AGENT, KILL_BACKEND
from tests.cluster.shadowing import proxy_pods
from tests.soak.state import HANG_FILE


def none(_):
    pass


def leader_frozen(state):
    operator, leader = state.operator, state.operator.leader()
    with state.injector.frozen(leader, "operator"):
        eventually(lambda: operator.lease_holder() != leader["metadata"]["name"], "the standby to lead")


def leader_killed(state):
    if state.operator.lease_holder() in state.protected:
        leader_frozen(state)
    state.operator.kill_leader(state.injector)
    state.operator.wait_rolled_out()


def owned_object_deleted(state):
    kind = state.random.choice(["configmaps", "poddisruptionbudgets", "controllerrevisions", "secrets"])
    state.web.ns.kubectl("delete", kind, "-l", "triton-operator.dev/name=web", "--wait=false")


def api_server_restarted(state):
    ns = state.web.ns
    with state.injector.api_server_down():
        state.injector.erase(f"poddisruptionbudgets/{ns.name}/web")
        time.sleep(state.random.uniform(0, 15))
    eventually(lambda: ns.kubectl("get", "pdb/web", "--ignore-not-found"), "the budget to be back")


def operator_cut_off(state):
    with state.injector.cut_off(state.web.pods(), state.operator.pods()):
        time.sleep(state.random.uniform(5, 20))


def agent_killed(state):
    state.web.shell(state.pick_pod(), KILL_AGENT, container="agent")


def pod_deleted(state):
    state.web.ns.kubectl("delete", "pod", state.pick_pod()["metadata"]["name"])


def triton_killed(state):
    pod, restarts = state.pick_pod(), state.web.restart_counts()
    state.injector.signal(pod, "triton", signal.SIGKILL)
    eventually(lambda: state.web.restart_counts() != restarts, "a restart")


def proxy_killed(state):
    (pod,) = (pod for pod in proxy_pods(state.web) if is_true(pod, "Ready"))
    state.injector.signal(pod, "shadow", signal.SIGKILL)


def backend_killed(state):
    pod, restarts = state.pick_pod(), state.web.restart_counts()
    state.web.shell(pod, f"{KILL_BACKEND}; true")

    def has_no_zombie():
        return not state.web.shell(pod, "grep -l '(triton_python_b) Z' /proc/[0-9]*/stat; true")

    eventually(
        lambda: state.web.restart_counts() != restarts or _false_if_container_ends(has_no_zombie),
        "a restart, or an unload",
    )


def triton_frozen(state):
    _until_restarted(state, FREEZE_TRITON)


def model_stuck(state):
    _until_restarted(state, f"touch {HANG_FILE}")


def _until_restarted(state, script):
    pod, restarts = state.pick_pod(), state.web.restart_counts()
    state.web.shell(pod, script)
    uid = pod["metadata"]["uid"]
    eventually(lambda: state.web.restart_counts().get(uid) != restarts[uid], "a restart, or a replacement")


def status_lost(state):
    patch = '[{"op": "remove", "path": "/status"}]'
    state.web.ns.kubectl("patch", "im/web", "--subresource=status", "--type=json", "-p", patch)


def _false_if_container_ends(probe):
    with suppress(AssertionError):  # The container ended during the probe.
        return probe()
    return False


SAFE_WITH_NEW_PODS = (none, leader_frozen, leader_killed, owned_object_deleted, status_lost)
KILL_TRITON = (triton_killed, backend_killed, triton_frozen, model_stuck)
FAIL_REQUESTS = (*KILL_TRITON, proxy_killed)
RESTART_PODS = (*KILL_TRITON, pod_deleted)
# While pods are replaced, these could pick a pod that is gone, and without the API server no Service drops an old pod.
IN_PLACE_ONLY = (api_server_restarted, operator_cut_off, agent_killed, *RESTART_PODS)
SPARE_STREAMS = (*SAFE_WITH_NEW_PODS, operator_cut_off, agent_killed)

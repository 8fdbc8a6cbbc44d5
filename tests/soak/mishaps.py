"""Faults. Each returns once it has had its effect."""

import signal
import time
from contextlib import suppress

from tests.cluster.harness import eventually
from tests.cluster.models import KILL_AGENT, KILL_BACKEND


def none(_):
    pass


def leader_frozen(scene):
    operator, leader = scene.operator, scene.operator.leader()
    with scene.faults.frozen(leader, "operator"):
        eventually(lambda: operator.holder() != leader["metadata"]["name"], "the standby to lead")


def leader_killed(scene):
    if scene.operator.holder() in scene.spared:
        leader_frozen(scene)
    scene.operator.kill_leader(scene.faults)
    scene.operator.settle()


def child_deleted(scene):
    kind = scene.chance.choice(["configmaps", "poddisruptionbudgets", "controllerrevisions", "secrets"])
    scene.web.ns.kubectl("delete", kind, "-l", "triton-operator.dev/name=web", "--wait=false")


def api_server_restarted(scene):
    ns = scene.web.ns
    with scene.faults.api_server_down():
        scene.faults.erase(f"poddisruptionbudgets/{ns.name}/web")
        time.sleep(scene.chance.uniform(0, 15))
    eventually(lambda: ns.kubectl("get", "pdb/web", "--ignore-not-found"), "the budget to be back")


def operator_cut_off(scene):
    with scene.faults.cut_off(scene.web.pods(), scene.operator.pods()):
        time.sleep(scene.chance.uniform(5, 20))


def agent_killed(scene):
    scene.web.in_pod(scene.victim(), KILL_AGENT, container="agent")


def pod_deleted(scene):
    scene.web.ns.kubectl("delete", "pod", scene.victim()["metadata"]["name"])


def triton_killed(scene):
    pod, lives = scene.victim(), scene.web.lives()
    scene.faults.signal(pod, "triton", signal.SIGKILL)
    eventually(lambda: scene.web.lives() != lives, "a restart")


def backend_killed(scene):
    pod, lives = scene.victim(), scene.web.lives()
    scene.web.in_pod(pod, f"{KILL_BACKEND}; true")

    def is_mended():
        return not scene.web.in_pod(pod, "grep -l '(triton_python_b) Z' /proc/[0-9]*/stat; true")

    eventually(lambda: scene.web.lives() != lives or _unless_it_ends(is_mended), "a restart, or an unload")


def _unless_it_ends(look):
    with suppress(AssertionError):  # the container went while it was being looked at
        return look()
    return False


OF_THE_OPERATOR = (none, leader_frozen, leader_killed, child_deleted)
# While pods come and go these would aim at nothing; and with no API server, no Service learns that a pod has gone.
OTHERS = (api_server_restarted, operator_cut_off, agent_killed, pod_deleted, triton_killed, backend_killed)
COST_REQUESTS = (triton_killed, backend_killed)
COST_PODS = (*COST_REQUESTS, pod_deleted)

"""Starts the nodes from the host, and waits until they can run pods."""

import json
import os
import socket
import sys
from datetime import UTC, datetime
from pathlib import Path

import triton_sandbox
from triton_sandbox.commands import report, run, wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.fetch import debian, environments
from triton_sandbox.folders import CACHE_VARIABLE, STATE_VARIABLE, cache_folder
from triton_sandbox.node import network, pki
from triton_sandbox.node.namespaces import start_init, start_nested_init
from triton_sandbox.node.network import NODE_NAME, Node
from triton_sandbox.node.state import StateFolder
from triton_sandbox.sandbox import Sandbox
from triton_sandbox.shape import Shape

GPUS = 6  # on each node
CTR = ("ctr", "--namespace=k8s.io")


def start(state: StateFolder, shape: Shape) -> None:
    """Start a new cluster's first node, which runs the control plane."""
    env = node_env(state, shape)
    report(f"starting a cluster with {shape}")
    state.create(shape)
    state.resolv_conf.write_text(network.resolv_conf(shape.first_node))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pki.write(state, api_port=listener.getsockname()[1])
        command = [*_init_command(shape, shape.first_node), str(listener.fileno())]
        state.record_init(start_init(command, env, state.logs / "init.log", listener.fileno()))


def ensure_running(sandbox: Sandbox, node: Node) -> None:
    """Start a node unless it runs, and wait until it takes pods. One that ran before still has its files."""
    folder, started = sandbox.state.of(node), datetime.min.replace(tzinfo=UTC)
    if not node.is_first and not folder.running_init():
        started = datetime.now(UTC).replace(microsecond=0)
        first, env = sandbox.require_init(), node_env(sandbox.state, sandbox.shape)
        init = start_nested_init(first, _init_command(sandbox.shape, node), env, folder.logs / "init.log")
        folder.record_init(init)
        run(*first.nsenter("net"), *network.connect_command(node, init.pid), env=env)
    _await_schedulable(sandbox, node, started)
    ranges = {"podCIDR": str(node.pod_range), "podCIDRs": [str(node.pod_range)]}
    gpus = {"nvidia.com/gpu": str(GPUS)}
    patch = ("patch", "node", node.name, "--type=merge", "--patch")
    sandbox.kubectl(*patch, json.dumps({"spec": ranges}))
    sandbox.kubectl(*patch, json.dumps({"status": {"capacity": gpus, "allocatable": gpus}}), "--subresource=status")


def node_env(state: StateFolder, shape: Shape) -> dict[str, str]:
    """The environment of the nodes' programs. The caller's proxies and credentials stay out of it."""
    return {
        "PATH": f"{environments.servers(shape.kubernetes) / 'bin'}:{debian.search_path()}",
        "HOME": str(state.folder),
        "PYTHONPATH": str(Path(triton_sandbox.__file__).parents[1]),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),  # some Pythons cannot start without it
        CACHE_VARIABLE: str(cache_folder()),
        STATE_VARIABLE: str(state.folder),
    }


def import_image(sandbox: Sandbox, archive: bytes) -> None:
    """Put a `docker save` archive where every kubelet finds it."""
    for node in sandbox.nodes:
        on_node(sandbox, *CTR, "images", "import", "-", stdin=archive, node=node)


def on_node(sandbox: Sandbox, *command: str, stdin: bytes = b"", node: str = NODE_NAME) -> str:
    """Run a command among a node's own processes, files and interfaces."""
    enter = sandbox.require_init(node).nsenter("mount", "net", "pid")
    return run(*enter, *command, env=node_env(sandbox.state, sandbox.shape), stdin=stdin)


def _init_command(shape: Shape, node: Node) -> list[str]:
    cni_plugins = environments.servers(shape.kubernetes) / "lib/cni"
    return [sys.executable, "-m", "triton_sandbox.node.init", node.name, str(cni_plugins)]


def _await_schedulable(sandbox: Sandbox, node: Node, started: datetime) -> None:
    """A Ready condition from before `started` is that of the node's last run. A user's own taints do not count."""

    def is_schedulable() -> bool:
        sandbox.require_init(node.name)
        try:
            found = json.loads(sandbox.kubectl("get", "node", node.name, "--output=json"))
            sandbox.kubectl("get", "--namespace=default", "serviceaccount/default", "cm/kube-root-ca.crt")
        except SandboxError:
            return False
        taints = {taint["key"] for taint in found["spec"].get("taints", [])}
        return not taints & {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"} and any(
            (each["type"], each["status"]) == ("Ready", "True")
            and datetime.fromisoformat(each["lastHeartbeatTime"]) >= started
            for each in found["status"].get("conditions", [])
        )

    logs = sandbox.state.of(node).logs
    wait_until(is_schedulable, f"the node {node.name} to be ready (its logs are in {logs})", timeout=180)

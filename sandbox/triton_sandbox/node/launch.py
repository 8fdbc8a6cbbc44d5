"""Starts the node from the host, and waits until it can run pods."""

import json
import os
import socket
import sys
from pathlib import Path

import triton_sandbox
from triton_sandbox.commands import report, run, wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.fetch import debian, environments
from triton_sandbox.folders import CACHE_VARIABLE, STATE_VARIABLE, cache_folder
from triton_sandbox.node import network, pki
from triton_sandbox.node.namespaces import start_init
from triton_sandbox.node.network import NODE_NAME
from triton_sandbox.node.state import StateFolder
from triton_sandbox.sandbox import Sandbox

GPUS = 6
CTR = ("ctr", "--namespace=k8s.io")


def start(state: StateFolder) -> None:
    env = node_env(state)
    report("starting the cluster")
    state.create()
    state.resolv_conf.write_text(network.resolv_conf())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pki.write(state, api_port=listener.getsockname()[1])
        cni_plugins = environments.servers() / "lib/cni"
        command = [sys.executable, "-m", "triton_sandbox.node.init", str(listener.fileno()), str(cni_plugins)]
        state.record_init(start_init(command, env, state.logs / "init.log", listener.fileno()))


def node_env(state: StateFolder) -> dict[str, str]:
    """The environment of the node's programs. The caller's proxies and credentials stay out of it."""
    return {
        "PATH": f"{environments.servers() / 'bin'}:{debian.search_path()}",
        "HOME": str(state.folder),
        "PYTHONPATH": str(Path(triton_sandbox.__file__).parents[1]),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),  # some Pythons cannot start without it
        CACHE_VARIABLE: str(cache_folder()),
        STATE_VARIABLE: str(state.folder),
    }


def await_schedulable(sandbox: Sandbox) -> None:
    gpus = {"nvidia.com/gpu": str(GPUS)}
    patch = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
    ready_and_taints = '{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}'

    def is_schedulable() -> bool:
        sandbox.require_init()
        try:
            if sandbox.kubectl("get", "node", NODE_NAME, f"--output=jsonpath={ready_and_taints}") != "True":
                return False
            sandbox.kubectl("get", "--namespace=default", "serviceaccount/default", "cm/kube-root-ca.crt")
        except SandboxError:
            return False
        return True

    wait_until(is_schedulable, f"the node to be ready (its logs are in {sandbox.state.logs})", timeout=180)
    sandbox.kubectl("patch", "node", NODE_NAME, "--subresource=status", "--type=merge", f"--patch={patch}")


def import_image(sandbox: Sandbox, archive: bytes) -> None:
    """Put a `docker save` archive where the kubelet finds it."""
    on_node(sandbox, *CTR, "images", "import", "-", stdin=archive)


def on_node(sandbox: Sandbox, *command: str, stdin: bytes = b"") -> str:
    """Run a command among the node's own processes, files and interfaces."""
    enter = sandbox.require_init().nsenter("mount", "net", "pid")
    return run(*enter, *command, env=node_env(sandbox.state), stdin=stdin)

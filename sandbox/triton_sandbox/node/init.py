"""PID 1 of a node: `python -m triton_sandbox.node.init NODE CNI_PLUGINS [LISTENER_FD]`.

It sets up the namespaces, starts every component, and reaps orphans. When a component exits, the whole node stops,
because a node that is half up is harder to debug than one that is down. Only the API server can be stopped on
purpose. The first node gets the listener, and runs the control plane too.
"""

import os
import socket
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from triton_sandbox.commands import tail, wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.folders import state_folder
from triton_sandbox.node import control_plane, isolation, network, relay, worker
from triton_sandbox.node.network import Node
from triton_sandbox.node.state import StateFolder


class ComponentExitedError(SandboxError):
    def __init__(self, name: str, pid: int, code: int, output: str) -> None:
        super().__init__(f"{name} exited with {code}:\n{output}")
        self.pid = pid


class Components:
    """The node's child processes, each with a log file."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, command: list[str]) -> int:
        with self._log(command[0]).open("ab") as log:
            self._running[command[0]] = subprocess.Popen(command, stdout=log, stderr=log)
        return self._running[command[0]].pid

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def reap(self, *, block: bool) -> None:
        """Collect one child that has ended, and raise if it was a component."""
        pid, status = os.waitpid(-1, 0 if block else os.WNOHANG)
        for name, process in self._running.items():
            if process.pid == pid:
                output = tail(self._log(name).read_text(errors="replace"))
                raise ComponentExitedError(name, pid, os.waitstatus_to_exitcode(status), output)

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"


def run_other_node(state: StateFolder, node: Node, cni_plugins: Path) -> None:
    components = _set_up(state, node, cni_plugins)
    _start_kubelet_and_proxy(state, node, components)
    while True:
        components.reap(block=True)


def run_first_node(state: StateFolder, node: Node, cni_plugins: Path, listener: socket.socket) -> None:
    components = _set_up(state, node, cni_plugins)
    # The API server takes the listener's port number, so that one kubeconfig works inside and outside.
    port = listener.getsockname()[1]
    network.reserve_port(port)
    relay.start(listener, port)
    components.start(control_plane.etcd(state))

    def api_is_ready() -> bool:
        components.reap(block=False)
        return _is_ready(state, port)

    def start_control_plane() -> None:
        state.api_server_pid.write_text(str(components.start(control_plane.api_server(state, port))))
        wait_until(api_is_ready, "the API server", timeout=120)
        components.start(control_plane.controller_manager(state))

    start_control_plane()
    components.start(control_plane.scheduler(state))
    components.start(worker.coredns(state))
    _start_kubelet_and_proxy(state, node, components)
    while True:
        try:
            components.reap(block=True)
        except ComponentExitedError as ended:
            if ended.pid != int(state.api_server_pid.read_text()) or not state.api_server_outage_marker.exists():
                raise
            # An elected controller manager exits in an outage too. One that stayed would have a stale cache for a
            # minute afterwards: it would miss the kubelets' heartbeats, and take every pod out of its Service.
            components.kill("kube-controller-manager")
            wait_until(
                lambda: not state.api_server_outage_marker.exists(), "the API server's outage to be ended", timeout=600
            )
            start_control_plane()


def _set_up(state: StateFolder, node: Node, cni_plugins: Path) -> Components:
    socket.sethostname(node.name)
    isolation.set_up(state.of(node).folder)
    network.set_up(node, state.shape.all_nodes)
    components = Components(state.of(node).logs)
    components.start(worker.containerd(state, node, cni_plugins))
    return components


def _start_kubelet_and_proxy(state: StateFolder, node: Node, components: Components) -> None:
    def containerd_listens() -> bool:
        components.reap(block=False)
        return Path(worker.CONTAINERD_SOCKET).exists()

    wait_until(containerd_listens, "containerd", timeout=120)  # the kubelet exits without it
    components.start(worker.kubelet(state, node))
    components.start(worker.kube_proxy(state, node))


def _is_ready(state: StateFolder, port: int) -> bool:
    context = ssl.create_default_context(cafile=state.pki / "ca.crt")
    try:
        with closing(HTTPSConnection("127.0.0.1", port, timeout=5, context=context)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def main() -> None:
    if os.getpid() != 1:
        sys.exit("This program rearranges mounts and networks, so only `triton-sandbox up` may start it.")
    print(Path("/proc/self").readlink(), flush=True)  # /proc is still the host's, and so is this pid
    try:
        state = StateFolder(state_folder())
        node, cni_plugins = state.shape.node(sys.argv[1]), Path(sys.argv[2])
        if node.is_first:
            run_first_node(state, node, cni_plugins, socket.socket(fileno=int(sys.argv[3])))
        else:
            run_other_node(state, node, cni_plugins)
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

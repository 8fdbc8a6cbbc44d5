"""PID 1 of the node: `python -m triton_sandbox.node.init LISTENER_FD CNI_PLUGINS`.

It sets up the namespaces, starts every component, and reaps orphans. When a component exits, the whole node stops,
because a cluster that is half up is harder to debug than one that is down. Only the API server can be stopped on
purpose.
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

    def reap(self, *, block: bool) -> None:
        """Collect one child that has ended, and raise if it was a component."""
        pid, status = os.waitpid(-1, 0 if block else os.WNOHANG)
        for name, process in self._running.items():
            if process.pid == pid:
                output = tail(self._log(name).read_text(errors="replace"))
                raise ComponentExitedError(name, pid, os.waitstatus_to_exitcode(status), output)

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"


def run_node(state: StateFolder, listener: socket.socket, cni_plugins: Path) -> None:
    # The API server takes the listener's port number, so that one kubeconfig works inside and outside.
    port = listener.getsockname()[1]
    socket.sethostname(network.NODE_NAME)
    isolation.set_up(state.folder)
    network.set_up(port)
    relay.start(listener, port)

    components = Components(state.logs)
    components.start(worker.containerd(state, cni_plugins))
    components.start(control_plane.etcd(state))

    def start_api_server() -> None:
        state.api_server_pid.write_text(str(components.start(control_plane.api_server(state, port))))

    def api_is_ready() -> bool:
        components.reap(block=False)
        return _is_ready(state, port)

    start_api_server()
    wait_until(api_is_ready, "the API server", timeout=120)
    components.start(control_plane.controller_manager(state))
    components.start(control_plane.scheduler(state))
    components.start(worker.kubelet(state))
    components.start(worker.kube_proxy(state))
    components.start(worker.coredns(state))
    while True:
        try:
            components.reap(block=True)
        except ComponentExitedError as ended:
            if ended.pid != int(state.api_server_pid.read_text()) or not state.api_server_outage_marker.exists():
                raise
            wait_until(
                lambda: not state.api_server_outage_marker.exists(), "the API server's outage to be ended", timeout=600
            )
            start_api_server()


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
        run_node(StateFolder(state_folder()), socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

"""A handle on the running cluster: how to reach its API, and how to run commands on its network."""

import os
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_sandbox.commands import Command, run
from triton_sandbox.errors import SandboxError
from triton_sandbox.fetch import environments
from triton_sandbox.node.namespaces import Process
from triton_sandbox.node.network import NODE_NAME
from triton_sandbox.node.state import StateFolder
from triton_sandbox.shape import Shape

WITH_CLUSTER_DNS = 'mount --no-mtab --bind "$0" /etc/resolv.conf && exec "$@"'
SEND_LISTENER = """
import socket, sys
listener = socket.create_server((sys.argv[1], 0), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


@dataclass(frozen=True)
class Sandbox:
    """A running sandbox cluster."""

    state: StateFolder

    @property
    def shape(self) -> Shape:
        return self.state.shape

    @property
    def nodes(self) -> list[str]:
        """The nodes' names. The first also runs the control plane."""
        return [node.name for node in self.shape.all_nodes]

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig. It works on the host and on the cluster's network alike."""
        return self.state.kubeconfig

    @property
    def client_settings(self) -> dict[str, str]:
        """Variables that point kubectl and helm at this cluster, and keep their caches with it."""
        return {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.state.folder / "kubectl-cache")}

    @property
    def env(self) -> dict[str, str]:
        """The caller's environment with those settings, and the clients and our Python first on PATH."""
        path = (environments.clients(), sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath))
        return {**os.environ, **self.client_settings, "PATH": ":".join(map(str, path))}

    @property
    def is_inside(self) -> bool:
        """Whether this process can reach pod and Service addresses."""
        return self.require_init().shares("net")

    def command(self, argv: Sequence[str]) -> Command:
        """Wrap a command so that it runs on the cluster's network, with the cluster's DNS.

        It keeps the host's files, working directory and process ids. Each wrapper replaces itself with
        the next, so a signal to the process reaches the command.
        """
        if self.is_inside:
            return Command(list(argv), self.env)
        enter = self.require_init().nsenter("net")
        resolve = ["unshare", "--mount", "sh", "-c", WITH_CLUSTER_DNS, str(self.state.resolv_conf)]
        return Command([*enter, *resolve, *argv], self.env)

    def listen(self) -> socket.socket:
        """A listening socket on the first node's address, so that a server outside the cluster can answer pods."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            inside = self.command([sys.executable, "-c", SEND_LISTENER, self.shape.first_node.address])
            subprocess.run(inside.argv, env=inside.env, stdin=theirs.fileno(), check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def kubectl(self, *args: str, stdin: str = "") -> str:
        """Run kubectl and return what it printed, or raise SandboxError with its output."""
        return run("kubectl", *args, env=self.env, stdin=stdin.encode())

    def helm(self, *args: str) -> str:
        return run("helm", *args, env=self.env)

    def require_init(self, node: str = NODE_NAME) -> Process:
        """A node's first process, or an error that says why there is none."""
        folder = self.state.of(self.shape.node(node))
        if init := folder.running_init():
            return init
        if node != NODE_NAME:
            self.require_init()
        what = "The sandbox" if node == NODE_NAME else f"The node {node}"
        log = folder.logs / "init.log"
        cause = log.read_text().strip() if log.exists() else ""
        if cause:
            raise SandboxError(f"{what} has stopped: {cause}\nIts logs are in {folder.logs}.")
        raise SandboxError(f"{what} is not up. Start it with `triton-sandbox up`.")

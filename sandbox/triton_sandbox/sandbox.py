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
from triton_sandbox.node.network import NODE_ADDRESS
from triton_sandbox.node.state import StateFolder

WITH_CLUSTER_DNS = 'mount --no-mtab --bind "$0" /etc/resolv.conf && exec "$@"'
SEND_LISTENER = """
import socket, sys
listener = socket.create_server((sys.argv[1], 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


@dataclass(frozen=True)
class Sandbox:
    """A running sandbox cluster."""

    state: StateFolder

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
        """A listening socket on the node's address, so that a server outside the cluster can answer pods."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            inside = self.command([sys.executable, "-c", SEND_LISTENER, NODE_ADDRESS])
            subprocess.run(inside.argv, env=inside.env, stdin=theirs.fileno(), check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def kubectl(self, *args: str, stdin: str = "") -> str:
        """Run kubectl and return what it printed, or raise SandboxError with its output."""
        return run("kubectl", *args, env=self.env, stdin=stdin.encode())

    def helm(self, *args: str) -> str:
        return run("helm", *args, env=self.env)

    def require_init(self) -> Process:
        """The node's first process, or an error that says why there is none."""
        if init := self.state.running_init():
            return init
        log = self.state.logs / "init.log"
        cause = log.read_text().strip() if log.exists() else ""
        if cause:
            raise SandboxError(f"The sandbox has stopped: {cause}\nIts logs are in {self.state.logs}.")
        raise SandboxError("The sandbox is not up. Start it with `triton-sandbox up`.")

"""Faults that kubectl cannot inject: kill or freeze a container, drop packets, lose a node, or stop the API server."""

import json
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from triton_sandbox import triton
from triton_sandbox.commands import wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.images.catalog import TRITON_IMAGE
from triton_sandbox.node import network
from triton_sandbox.node.control_plane import ETCD_URL
from triton_sandbox.node.launch import CTR, ensure_running, on_node
from triton_sandbox.sandbox import Sandbox

Pod = Mapping[str, Any]

PROBE_NAMESPACE = "kube-system"
PROBE_PORT = 8000
LISTEN = f"""
import socket, sys, time
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
listener = socket.create_server((sys.argv[1], {PROBE_PORT}), family=family)
time.sleep(600)
"""
CONNECT = f"import socket, sys; socket.create_connection((sys.argv[1], {PROBE_PORT}), 1)"


@dataclass(frozen=True)
class Faults:
    """A fault injector for one sandbox."""

    sandbox: Sandbox

    def signal(self, pod: Pod, container: str, number: signal.Signals) -> None:
        """Send a signal to the container's first process, which cannot be killed or stopped from inside."""
        self._on_node_of(pod, *CTR, "tasks", "kill", f"--signal={number.value}", _container_id(pod, container))

    @contextmanager
    def frozen(self, pod: Pod, container: str) -> Iterator[None]:
        self.signal(pod, container, signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(pod, container, signal.SIGCONT)

    @contextmanager
    def cut_off(self, pods: Sequence[Pod], strangers: Sequence[Pod]) -> Iterator[None]:
        """Drop every packet from `pods` to `strangers`, whose calls then time out as they do under a NetworkPolicy."""
        listings = (self._on_node_of(pod, *CTR, "tasks", "list") for pod in pods)
        tasks = dict(line.split()[:2] for listing in listings for line in listing.splitlines())

        def routes(verb: str) -> None:
            batch = "".join(f"route {verb} blackhole {each['status']['podIP']}\n" for each in strangers)
            for pod in pods:
                pid = tasks[_container_id(pod, pod["spec"]["containers"][0]["name"])]
                self._on_node_of(pod, "nsenter", f"--target={pid}", "--net", "ip", "-batch", "-", stdin=batch.encode())

        routes("add")
        try:
            yield
        finally:
            routes("delete")

    @contextmanager
    def node_lost(self, name: str) -> Iterator[None]:
        """End a node as a power cut does. On exit, boot it again with its files, and wait until it takes pods."""
        node = self.sandbox.shape.node(name)
        if node.is_first:
            raise SandboxError(
                f"The node {name} cannot be lost, because it runs the control plane. "
                "Name another node of a cluster that was started with `up --nodes 2`."
            )
        init = self.sandbox.require_init(name)
        on_node(self.sandbox, *network.disconnect_command(node))  # first, so that no peer sees a connection close
        init.kill()
        try:
            yield
        finally:
            ensure_running(self.sandbox, node)

    @contextmanager
    def api_server_down(self) -> Iterator[None]:
        """Stop the API server. On exit, restart it and wait until Services work again, which can take a minute."""
        state = self.sandbox.state
        state.api_server_outage_marker.touch()
        try:
            on_node(self.sandbox, "sh", "-c", 'kill -9 "$0"', state.api_server_pid.read_text())
            wait_until(lambda: not self._api_server_is_ready(), "the API server to end", timeout=60)
            yield
        finally:
            state.api_server_outage_marker.unlink()
            wait_until(self._api_server_is_ready, "the API server to be back", timeout=180)
            _await_routing(self.sandbox)

    def erase(self, path: str) -> None:
        """Delete an object, such as configmaps/NAMESPACE/NAME, from etcd.

        If the API server is down meanwhile, no watch reports the deletion.
        """
        if on_node(self.sandbox, "etcdctl", f"--endpoints={ETCD_URL}", "del", f"/registry/{path}").strip() != "1":
            raise SandboxError(f"etcd has no {path}.")

    def _on_node_of(self, pod: Pod, *command: str, stdin: bytes = b"") -> str:
        return on_node(self.sandbox, *command, stdin=stdin, node=pod["spec"]["nodeName"])

    def _api_server_is_ready(self) -> bool:
        with suppress(SandboxError):
            return self.sandbox.kubectl("get", "--raw=/readyz", "--request-timeout=3s") == "ok"
        return False


@dataclass(frozen=True)
class NodeClient:
    """A traffic client on the first node's network. Unlike `kubectl exec`, it outlasts an API server outage."""

    sandbox: Sandbox

    @property
    def env(self) -> dict[str, str]:
        return self.sandbox.env

    def python(self, code: str, *arguments: str) -> list[str]:
        return self.sandbox.command([str(triton.environment() / "bin/python3"), "-c", code, *arguments]).argv


def _await_routing(sandbox: Sandbox) -> None:
    """Wait until a connection to the name of a new Service reaches a new pod.

    Kubernetes' components back off while the API server is down, and reconnect up to a minute after it is ready. Until
    then a new Service has no DNS name or drops every packet, and an old one still points at deleted pods.
    """
    name = f"routing-{secrets.token_hex(4)}"
    metadata = {"name": name, "namespace": PROBE_NAMESPACE, "labels": {"app": name}}
    command = ["python3", "-c", LISTEN, sandbox.shape.network.any_address]
    container = {"name": "listener", "image": TRITON_IMAGE, "command": command}
    specs = {
        "Service": {"selector": metadata["labels"], "ports": [{"port": PROBE_PORT}]},
        "Pod": {"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False},
    }
    items = [{"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec} for kind, spec in specs.items()]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    connect = sandbox.command([sys.executable, "-I", "-c", CONNECT, f"{name}.{PROBE_NAMESPACE}.svc"])

    def connects() -> bool:
        return subprocess.run(connect.argv, env=connect.env, capture_output=True).returncode == 0

    sandbox.kubectl("create", "--filename=-", stdin=manifest)
    try:
        wait_until(connects, "a new Service to reach its pod", timeout=300)
    finally:
        sandbox.kubectl("delete", "--filename=-", "--wait=false", stdin=manifest)


def _container_id(pod: Pod, name: str) -> str:
    containers = [*pod["status"].get("initContainerStatuses", []), *pod["status"]["containerStatuses"]]
    return str(next(each["containerID"] for each in containers if each["name"] == name)).rpartition("/")[2]

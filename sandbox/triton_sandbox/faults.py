"""What kubectl cannot do to a cluster: kill or freeze a container, cut a pod off, stop the API server."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from triton_sandbox import triton
from triton_sandbox.commands import wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.node.control_plane import ETCD_URL
from triton_sandbox.node.launch import CTR, on_node
from triton_sandbox.routing import await_routing
from triton_sandbox.sandbox import Sandbox

Pod = Mapping[str, Any]


@dataclass(frozen=True)
class Faults:
    sandbox: Sandbox

    def signal(self, pod: Pod, container: str, number: signal.Signals) -> None:
        """To the container's first process, which cannot be killed or stopped from inside."""
        on_node(self.sandbox, *CTR, "tasks", "kill", f"--signal={number.value}", _container_id(pod, container))

    @contextmanager
    def frozen(self, pod: Pod, container: str) -> Iterator[None]:
        self.signal(pod, container, signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(pod, container, signal.SIGCONT)

    @contextmanager
    def cut_off(self, pods: Sequence[Pod], strangers: Sequence[Pod]) -> Iterator[None]:
        """The pods drop all that they would send to the strangers, who get silence as under a NetworkPolicy."""
        tasks = dict(line.split()[:2] for line in on_node(self.sandbox, *CTR, "tasks", "list").splitlines())

        def routes(verb: str) -> None:
            batch = "".join(f"route {verb} blackhole {each['status']['podIP']}\n" for each in strangers)
            for pod in pods:
                pid = tasks[_container_id(pod, pod["spec"]["containers"][0]["name"])]
                on_node(self.sandbox, "nsenter", f"--target={pid}", "--net", "ip", "-batch", "-", stdin=batch.encode())

        routes("add")
        try:
            yield
        finally:
            routes("delete")

    @contextmanager
    def api_server_down(self) -> Iterator[None]:
        """It ends when the rest of the cluster has found the API server again, which can take a minute more."""
        state = self.sandbox.state
        state.api_server_hold.touch()
        try:
            on_node(self.sandbox, "sh", "-c", 'kill -9 "$0"', state.api_server_pid.read_text())
            wait_until(lambda: not self._api_server_is_ready(), "the API server to end", timeout=60)
            yield
        finally:
            state.api_server_hold.unlink()
            wait_until(self._api_server_is_ready, "the API server to be back", timeout=180)
            await_routing(self.sandbox)

    def erase(self, path: str) -> None:
        """Delete an object, such as configmaps/NAMESPACE/NAME, from etcd. With the API server down, no watch hears."""
        if on_node(self.sandbox, "etcdctl", f"--endpoints={ETCD_URL}", "del", f"/registry/{path}").strip() != "1":
            raise SandboxError(f"etcd has no {path}.")

    def _api_server_is_ready(self) -> bool:
        with suppress(SandboxError):
            return self.sandbox.kubectl("get", "--raw=/readyz", "--request-timeout=3s") == "ok"
        return False


@dataclass(frozen=True)
class NodeClient:
    """A place for traffic to come from that, unlike `kubectl exec`, outlives the API server."""

    sandbox: Sandbox

    @property
    def env(self) -> dict[str, str]:
        return self.sandbox.env

    def python(self, code: str, *arguments: str) -> list[str]:
        return self.sandbox.command([str(triton.environment() / "bin/python3"), "-c", code, *arguments]).argv


def _container_id(pod: Pod, name: str) -> str:
    containers = [*pod["status"].get("initContainerStatuses", []), *pod["status"]["containerStatuses"]]
    return str(next(each["containerID"] for each in containers if each["name"] == name)).rpartition("/")[2]

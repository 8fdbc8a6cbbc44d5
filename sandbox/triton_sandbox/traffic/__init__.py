"""Continuous load on a model, for the demo, the benchmark and the tests.

It comes from a pod, so it needs nothing of a cluster but a kubeconfig, and goes through the Service as any
client's would.
"""

import json
import subprocess
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from triton_sandbox.commands import wait_until
from triton_sandbox.errors import SandboxError

CLIENT = Path(__file__).with_name("client.py")


@dataclass(frozen=True)
class Reply:
    """The result of one request: its latency, and either an error or the answer and the process that gave it."""

    protocol: str
    seconds: float
    answer: float | None = None
    who: str = ""
    error: str = ""


def client_pod(name: str, image: str) -> dict[str, Any]:
    """A pod for clients to run in. The image needs `python3` with tritonclient."""
    confined = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "client", "image": image, "command": ["sleep", "86400"], "securityContext": confined}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


class Client(Protocol):
    """Somewhere on the cluster's network that can run Python code."""

    @property
    def env(self) -> Mapping[str, str]: ...

    def python(self, code: str, *arguments: str) -> list[str]: ...


@dataclass(frozen=True)
class ClientPod:
    """A running pod in which client code is started with `kubectl exec`."""

    namespace: str
    name: str
    env: Mapping[str, str]  # with kubectl on PATH, and KUBECONFIG

    def python(self, code: str, *arguments: str) -> list[str]:
        """The command that runs Python code in the pod."""
        return ["kubectl", "exec", "-i", "-n", self.namespace, self.name, "--", "python3", "-c", code, *arguments]


class Traffic:
    """A context manager that sends one gRPC and one HTTP request each interval, and collects the `replies`."""

    def __init__(
        self, pod: Client, host: str, model: str, version: str = "", interval: float = 0.05, extra_clients: int = 0
    ) -> None:
        """`extra_clients` is the number of HTTP clients to run besides the first."""
        command = pod.python(CLIENT.read_text(), host, model, version, str(interval), str(extra_clients))
        self.replies: list[Reply] = []
        self._process = subprocess.Popen(command, env=pod.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        self.next_replies(2)
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._reader.join(30)
        self._process.kill()
        self._process.wait()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self.replies.append(Reply(**json.loads(line)))

    @property
    def failures(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.error]

    def answers(self) -> set[float | None]:
        """The distinct answers to the next few requests."""
        return {reply.answer for reply in self.next_replies(15)}

    def next_replies(self, count: int) -> list[Reply]:
        """Wait for `count` fresh replies on each protocol. The first is skipped, as it may have been in flight."""
        start = len(self.replies)

        def fresh() -> list[list[Reply]]:
            return [[r for r in self.replies[start:] if r.protocol == each][1:] for each in ("grpc", "http")]

        def have_arrived() -> bool:
            if self._process.poll() is not None:
                raise SandboxError(f"The traffic client ended with code {self._process.returncode}.")
            return all(len(replies) >= count for replies in fresh())

        wait_until(have_arrived, "replies to the traffic client", timeout=120)
        return [reply for replies in fresh() for reply in replies]

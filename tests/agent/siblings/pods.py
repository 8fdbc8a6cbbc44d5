"""Several real agents of one resource, each at a loopback address. A test takes the controller's part."""

import json
import socket
import threading
from contextlib import ExitStack

from tests.agent.pod import AgentPod
from tests.agent.test_s3 import noise
from tests.cluster.harness import eventually
from tests.stores.fakes import FakeWire
from triton_operator.agent.web import StatusServer
from triton_operator.api import names
from triton_operator.protocol.manifest import AGENT_KEY
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings
from triton_operator.revisions.layouts import layout_of

KEY = "0123456789abcdef"
SECRET = {"secretRef": {"name": "keys"}}
SIZE = 2**21
FILES = {"1/a": noise(SIZE), "1/b": noise(SIZE + 1), "1/model.py": b"code", "1/sub dir/模型": b"", "labels.txt": b"cat"}


def listener(address):
    """Listen where an agent at this address would."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, names.AGENT_PORT), family=family)


class SiblingPod(AgentPod):
    """A pod whose agent runs its web server, which its siblings reach through `wire`."""

    def __init__(self, root, address, key=KEY, **options):
        self.address, self.key, self.siblings, self.server = address, key, Siblings(), None
        super().__init__(root, **options)
        self.wire = FakeWire(self.server.socket.getsockname()[1], listener(address))

    def restart_agent(self):
        super().restart_agent()
        port = self.server.socket.getsockname()[1] if self.server else 0
        self._stop_server()
        self.server = StatusServer(port, self.agent, health=None)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def _stop_server(self):
        if self.server:
            self.server.shutdown()
            self.server.server_close()

    def project(self, data):
        super().project(data | {AGENT_KEY: self.key, SIBLINGS_KEY: json.dumps(self.siblings.dump())})

    def tell(self, *pods, checksums=None, first=None):
        """Pass on the addresses of these pods, and by default the checksums that they report."""
        if checksums is None:
            sharing = (pod.agent.status.sharing for pod in pods if isinstance(pod, SiblingPod))
            checksums = {artifact: digest for each in sharing for artifact, digest in each.checksums.items()}
        addresses = [getattr(pod, "address", pod) for pod in (self, *pods)]
        self.siblings = Siblings(addresses=addresses, checksums=checksums, first=first or {})
        if self.data:
            self.project(self.data)

    def shares(self, revision):
        return self.agent.status.sharing.checksums.keys() >= set(artifacts(revision))

    def close(self):
        self.wire.__exit__()
        super().close()
        self._stop_server()


def artifacts(revision):
    return layout_of(revision).layout.artifacts()


def started(pod, revision, *others, **told):
    pod.tell(*others, **told)
    pod.publish(revision)
    pod.start_triton()
    assert (pod.agent.status.failures, pod.agent.status.drifted) == ({}, [])
    return pod


def wait_for(pod, first, revision):
    pod.tell(checksums={}, first=dict.fromkeys(artifacts(revision), getattr(first, "address", first)))
    pod.publish(revision)
    return pod


class SiblingPods(ExitStack):
    """The pods, and the fakes at other addresses, of one test."""

    def __init__(self, tmp_path_factory, credentials):
        super().__init__()
        self._folders, self._credentials, self._pods, self._count = tmp_path_factory, credentials, [], 1

    def new_address(self):
        self._count += 1
        return f"127.0.0.{self._count}"

    def new(self, address=None, **options):
        pod = SiblingPod(self._folders.mktemp("pod"), address or self.new_address(), **options)
        pod.mount_secret(self._credentials)
        self._pods.append(pod)
        self.callback(pod.close)
        return pod

    def until(self, test):
        """Tick every agent until the test passes."""
        return eventually(lambda: [pod.agent.tick() for pod in self._pods] and test(), "the agents", every=0.005)

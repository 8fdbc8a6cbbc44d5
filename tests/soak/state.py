"""The state that a soak run's changes, faults and checks share."""

from dataclasses import dataclass, field
from random import Random

from tests.cluster.harness import ModelHandle, condition, eventually, is_true
from tests.cluster.models import code, random_bytes
from tests.cluster.operator import Operator
from triton_sandbox.faults import Faults

WEIGHTS_BYTES = 2**22
HANG_FILE = "/dev/shm/triton_python_backend_shm_region_hang"  # The start script removes files with such names.
HANGS_ON_DEMAND = f"os.path.exists('{HANG_FILE}') and time.sleep(9999)"


@dataclass
class SoakState:
    """The resource under test, and what it is expected to serve."""

    web: ModelHandle
    bucket: object
    operator: Operator
    injector: Faults
    random: Random
    sleeper: ModelHandle | None = None
    version: int = 1  # Each version answers with its own number.
    instances: int = 1
    streaming_instances: int = 1
    callee_factor: int = 1
    replicas: int = 2
    published: int = 1
    good: list = field(default_factory=lambda: [1])
    protected: set = field(default_factory=set)  # These pods are never killed, so that a leak in them can show.

    def publish(self, **behaviour):
        self.published += 1
        number = self.published
        text = code(behaviour.pop("factor", number), on_request=HANGS_ON_DEMAND, **behaviour)
        self.bucket.put({f"{number}/model.py": text, f"{number}/weights": random_bytes(WEIGHTS_BYTES) + text.encode()})
        return number

    def pick_pod(self):
        return self.random.choice([pod for pod in self.web.pods() if pod["metadata"]["name"] not in self.protected])

    def protect_pods(self):
        """Exempt the leader and one server pod from being killed, and return them."""
        leader, pod = self.operator.leader(), self.web.pods()[0]
        self.protected = {leader["metadata"]["name"], pod["metadata"]["name"]}
        deletion_cost = "controller.kubernetes.io/pod-deletion-cost=1000"
        self.web.ns.kubectl("annotate", "pod", pod["metadata"]["name"], deletion_cost)
        return leader, pod

    def wait_converged(self):
        """Wait until the resource is Ready or Stalled with all its pods ready, and return the reason."""

        def final_reason():
            ns = self.web.ns
            resource = ns.get("im", self.web.name)
            if resource["status"]["observedGeneration"] != resource["metadata"]["generation"]:
                return None  # A status that was lost has no selector yet.
            pods = ns.get("pods", "-l", resource["status"]["selector"])["items"]
            all_ready = len(pods) == sum(is_true(pod, "Ready") for pod in pods) == self.replicas
            ended = is_true(resource, "Ready") or is_true(resource, "Stalled")
            return all_ready and ended and condition(resource, "Ready")["reason"]

        return eventually(final_reason, "it to converge", every=0.5)

"""One resource under load, and what it must serve."""

from dataclasses import dataclass, field
from random import Random

from tests.agent.test_s3 import noise
from tests.cluster.harness import Model, condition, eventually, holds
from tests.cluster.models import code
from tests.cluster.operator import Operator
from triton_sandbox.faults import Faults

WEIGHTS = 2**22


@dataclass
class Scene:
    web: Model
    bucket: object
    operator: Operator
    faults: Faults
    chance: Random
    version: int = 1  # it answers with its own number
    instances: int = 1
    replicas: int = 2
    published: int = 1
    good: list = field(default_factory=lambda: [1])
    spared: set = field(default_factory=set)  # pods that must live to the end, so that growth can show

    def publish(self, **behaviour):
        self.published += 1
        number = self.published
        text = code(behaviour.pop("factor", number), **behaviour)
        self.bucket.put({f"{number}/model.py": text, f"{number}/weights": noise(WEIGHTS) + text.encode()})
        return number

    def victim(self):
        return self.chance.choice([pod for pod in self.web.pods() if pod["metadata"]["name"] not in self.spared])

    def spare(self):
        """The leader and a server pod."""
        leader, pod = self.operator.leader(), self.web.pods()[0]
        self.spared = {leader["metadata"]["name"], pod["metadata"]["name"]}
        last_to_go = "controller.kubernetes.io/pod-deletion-cost=1000"
        self.web.ns.kubectl("annotate", "pod", pod["metadata"]["name"], last_to_go)
        return leader, pod

    def settled(self):
        """The reason of Ready or of Stalled, once every pod is there and ready."""

        def verdict():
            ns = self.web.ns
            resource = ns.get("im", self.web.name)
            pods = ns.get("pods", "-l", f"triton-operator.dev/name={self.web.name}")["items"]
            current = resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
            whole = len(pods) == sum(holds(pod, "Ready") for pod in pods) == self.replicas
            ended = holds(resource, "Ready") or holds(resource, "Stalled")
            return current and whole and ended and condition(resource, "Ready")["reason"]

        return eventually(verdict, "it to converge", every=0.5)

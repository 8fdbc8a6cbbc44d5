"""All the fakes and the real controller, wired together."""

from tests.fakes.activators import FakeActivators
from tests.fakes.api_server import NAMESPACE, FakeApiServer
from tests.fakes.clock import FakeClock
from tests.fakes.deployment_controller import FakeDeploymentController
from tests.fakes.operator import InProcessOperator
from tests.fakes.resource import Resource
from tests.fakes.shadow_proxies import FakeShadowProxies
from tests.fakes.specs import MODEL, FakeStore, Model, Spec

QUIET_TIME = 35  # longer than any of the operator's own timers
PAUSED_QUIET_TIME = 3  # A paused rollout is reconciled every second, which makes a long wait costly.
TIMEOUT = 500


class FakeCluster:
    """A cluster with the operator in it. With a seed, the fakes' delays vary. Close it, or use it in a `with`."""

    def __init__(self, gpus=99, seed=None, *, has_activator=False):
        self.clock = FakeClock(seed)
        self.api, self.store = FakeApiServer(self.clock), FakeStore()
        self.deployments = FakeDeploymentController(self.api, self.clock, self.store, gpus, self._on_rolling_update)
        self.activators = FakeActivators(self) if has_activator else None
        self.shadow_proxies = FakeShadowProxies(self)
        self.operator = InProcessOperator(self.clock, self.api, self.find_pod, self.activators, self.shadow_proxies)
        self.operator.write_listeners.append(self._on_write)
        self.resources = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.operator.stop()
        self.shadow_proxies.close()
        if self.activators:
            self.activators.close()

    @property
    def now(self):
        return self.clock.now

    @property
    def writes(self):
        """Every Write of the operator's so far, in order."""
        return self.operator.writes

    def create(self, model=None, *, name="web", namespace=NAMESPACE, **fields):
        """Creates an InferenceModel from one Model and the other fields of a Spec. No time passes."""
        self.resources.append(Resource(self, name, namespace, Spec(**{"models": {MODEL: model or Model()}} | fields)))
        return self.resources[-1]

    def serve(self, model=None, **fields):
        """Creates an InferenceModel, and waits until it is served."""
        resource = self.create(model, **fields)
        self.run_until(lambda: resource.conditions & {"Ready", "Stalled"})
        assert resource.reason == "Serving", resource.message
        return resource

    def run(self, seconds):
        self.run_until(lambda: False, seconds, must=False)

    def run_until(self, condition, timeout=TIMEOUT, *, must=True):
        """Stops at the first moment at which the condition is true, which may be before the operator has reacted."""
        deadline = self.now + timeout
        processes = list(filter(None, [self.operator, self.activators, self.shadow_proxies]))
        self._check()
        while not condition():
            for process in processes:
                process.run_until_idle()
            if condition():
                return
            if self.now >= deadline:
                assert not must, (
                    f"still waiting after {timeout} s: {[each.status.conditions for each in self.resources]}"
                )
                return
            self.clock.advance(min(deadline, *(process.next_wakeup for process in processes)))
            for callback in self.clock.due_callbacks():
                callback()
                self._check()

    def settle(self):
        """Runs until no resource is progressing and the operator has written nothing for a good while."""
        busy_at = self.now

        def is_idle():
            nonlocal busy_at
            if any(resource.is_progressing for resource in self.resources):
                busy_at = self.now
            written_at = self.writes[-1].at if self.writes else 0
            is_paused = all(each.is_observed and each.status.is_true("Paused") for each in self.resources)
            quiet_time = PAUSED_QUIET_TIME if is_paused and self.resources else QUIET_TIME
            return self.now >= max(busy_at, written_at, self.operator.active_since) + quiet_time

        self.run_until(is_idle)
        for resource in self.resources:
            resource.invariants.check_idle()

    def _check(self):
        for resource in self.resources:
            resource.invariants.check_pods()
            pods = [pod for pod in resource.all_pods if pod.triton]
            endpoints = [pod for pod in pods if pod.ready and pod.is_active]
            for pod in pods:
                pod.triton.set_request_rate(resource.traffic / len(endpoints) if pod in endpoints else 0)

    def find_pod(self, address):
        return next((pod for pod in self.deployments.pods if pod.address == address), None)

    def _on_write(self, write):
        for resource in self.resources:
            if resource.namespace == write.namespace:
                resource.invariants.check_write(write)

    def _on_rolling_update(self, deployment):
        for resource in self.resources:
            if any(owner["uid"] == resource.uid for owner in deployment["metadata"].get("ownerReferences", ())):
                resource.invariants.check_rolling_update()

"""What a test uses to change one InferenceModel as a user would, and to see what became of it."""

from dataclasses import replace
from itertools import count

from tests.fakes.invariants import Invariants
from tests.fakes.specs import MODEL
from triton_operator.api import names
from triton_operator.api.status import Status
from triton_operator.kube.kinds import CONTROLLER_REVISION, EVENT, INFERENCE_MODEL


class Resource:
    """An InferenceModel in a FakeCluster."""

    def __init__(self, cluster, name, namespace, spec):
        self._cluster, self._api = cluster, cluster.api
        self.name, self.namespace, self.spec = name, namespace, spec
        self.traffic = 0  # requests per second to each model, spread evenly over the ready pods
        metadata = {"name": name, "namespace": namespace}
        self.uid = self._api.create(INFERENCE_MODEL, {"metadata": metadata, "spec": spec.to_json()})["metadata"]["uid"]
        self.uids = {self.uid}  # with those that it had before it was restored from a backup
        self._parsed, self._requests = (None, Status()), count()
        self.invariants = Invariants(cluster, self)

    def update(self, spec=None, **changes):
        """Replaces the Spec, or changes some of its fields."""
        self.spec = replace(spec or self.spec, **changes)
        self._api.update(INFERENCE_MODEL, self.body | {"spec": self.spec.to_json()})

    def update_model(self, name=MODEL, **changes):
        """Changes some fields of a Model, or adds one."""
        self.update(self.spec.with_model(name, **changes))

    def release(self, code, **changes):
        """Asks for the next version of the model, with this code, or with None, from the PVC."""
        self.update_model(version=self.spec.models[MODEL].version + 1, inline=code, **changes)

    def annotate(self, annotation, value):
        self._api.patch(INFERENCE_MODEL, self.name, {"metadata": {"annotations": {annotation: value}}}, self.namespace)

    def lose_status(self):
        """As after a restore from a backup."""
        self._api.update(INFERENCE_MODEL, {field: value for field, value in self.body.items() if field != "status"})
        self.invariants.note_lost_status()

    def promote(self, *, full=False):
        self.annotate(
            names.PROMOTE_FULL if full else names.PROMOTE, f"{self.status.update_revision}@{next(self._requests)}"
        )

    def retry(self):
        self.annotate(names.RETRY, f"{self.status.update_revision}@{next(self._requests)}")

    def refresh(self):
        self.annotate(names.REFRESH, str(next(self._requests)))

    def infer(self):
        """Sends one request through the Service. This needs a cluster with an activator."""
        return self._cluster.activators.send(
            self.namespace, self.spec.to_json().get("service", {}).get("name", self.name)
        )

    def delete(self):
        self._api.delete(INFERENCE_MODEL, self.name, self.namespace)
        self._cluster.resources.remove(self)
        self.invariants.stop()

    def settle(self):
        """Runs the cluster until it is idle, and returns the reason of the Ready condition."""
        self._cluster.settle()
        return self.reason

    @property
    def body(self):
        return self._api.get(INFERENCE_MODEL, self.name, self.namespace)

    @property
    def generation(self):
        return self.body["metadata"]["generation"]

    @property
    def status(self):
        if (stored := self.body.get("status")) is not self._parsed[0]:
            self._parsed = stored, Status.model_validate(stored or {})
        return self._parsed[1]

    @property
    def attempt(self):
        return self.status.rollout.attempt

    @property
    def shadow(self):
        return self.status.rollout.shadow

    @property
    def proxy(self):
        """Its running FakeShadowProxy, or None."""
        return next((each for each in self._cluster.shadow_proxies.running if each.resource is self), None)

    @property
    def sleep_phase(self):
        return self.status.sleep.phase if self.status.sleep else "Awake"

    @property
    def reason(self):
        return getattr(self.status.condition("Ready"), "reason", None)

    @property
    def message(self):
        return self.status.condition("Ready").message

    @property
    def conditions(self):
        """The types of the conditions that are true."""
        return {condition.type for condition in self.status.conditions if condition.status == "True"}

    @property
    def events(self):
        return [event for event in self._api.list(EVENT) if event["involvedObject"]["uid"] == self.uid]

    @property
    def event_reasons(self):
        return [event["reason"] for event in self.events]

    def owned(self, kind):
        """The stored objects of one kind that name this resource as their owner."""
        bodies = self._api.list(kind, self.namespace)
        return [
            each for each in bodies if any(o["uid"] == self.uid for o in each["metadata"].get("ownerReferences", ()))
        ]

    @property
    def revisions(self):
        """Its ControllerRevisions, oldest first."""
        return sorted(self.owned(CONTROLLER_REVISION), key=lambda body: body["revision"])

    @property
    def all_pods(self):
        return [pod for pod in self._cluster.deployments.pods if pod.labels.get(names.OWNER) in self.uids]

    @property
    def pods(self):
        """Its FakePods that are not terminating, evicted, or known to be on a lost node, oldest first."""
        return [pod for pod in self.all_pods if pod.is_active and (pod.ready or not pod.is_lost)]

    @property
    def selected_pods(self):
        """The pods that the current attempt has given the candidate."""
        return [pod for pod in self.pods if self.attempt and pod.assignment.attempt == self.attempt.id]

    def pods_serving(self, code, model=MODEL):
        return [pod for pod in self.pods if pod.triton and pod.triton.code_of(model) == code]

    @property
    def is_loading(self):
        return any(pod.triton and pod.triton.jobs for pod in self.pods)

    @property
    def is_observed(self):
        return self.status.observed_generation == self.generation

    @property
    def is_progressing(self):
        """A pause waits for the user, and pods of the last good revision wait for a GPU without a deadline."""
        lacks_pods = self.reason == "PodsNotCreated" or not all(pod.is_scheduled for pod in self.pods)
        is_waiting = self.status.is_true("Paused") or (self.attempt is None and lacks_pods)
        return self.status.is_true("Reconciling") and not is_waiting

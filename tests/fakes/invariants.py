"""The project's promises, judged by what the fake servers really serve and by what the user really asked for."""

import json
import math
from dataclasses import replace
from typing import NamedTuple

from pydantic_core import to_json

from tests.fakes.agent import NOT_MOUNTED
from tests.fakes.specs import ENSEMBLE, MODEL, Spec, behavior_of, callee_of
from triton_operator.api import names
from triton_operator.api.base import pod_count
from triton_operator.kube.kinds import CONFIG_MAP, CONTROLLER_REVISION
from triton_operator.protocol.manifest import MANIFEST_KEY
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings

MAX_STATUS_AGE = 15  # How long the status may lag behind the pods, while nothing hinders the operator.


class ServedModel(NamedTuple):
    """A ready model on one pod. The code and the instances are those of its highest version."""

    versions: tuple
    code: str
    instances: int


class PodSnapshot(NamedTuple):
    """One pod at one moment. `boot` and `models` are empty while Triton does not run."""

    image: str
    boot: str
    healthy: bool
    ready: bool
    models: dict
    is_silent: bool = False

    @staticmethod
    def of(pod):
        models = {
            name: ServedModel(tuple(versions), pod.triton.code_of(name), versions[max(versions)].instances)
            for name, versions in (pod.triton.ready_models() if pod.triton else {}).items()
        }
        boot, is_silent = (pod.agent.boot, pod.triton.is_silent) if pod.triton else ("", False)
        return PodSnapshot(pod.image, boot, pod.healthy, pod.ready, models, is_silent)

    def serves(self, spec):
        """Lower versions may be there too, for clients that pin them, and more instances, from the autoscaler."""
        if self.models.keys() != {*spec.models, *[ENSEMBLE] * bool(spec.ensemble)} or self.image != spec.image:
            return False
        if spec.ensemble and self.models[ENSEMBLE].code != self.models[MODEL].code:
            return False
        served = [(self.models[name], model) for name, model in spec.models.items()]
        return all(
            (model.latest or (max(found.versions), found.code) == (model.version, model.code))
            and (found.instances >= model.instances if spec.autoscaling else found.instances == model.instances)
            for found, model in served
        )


class ResourceSnapshot(NamedTuple):
    """A resource's spec, and the PodSnapshots of its pods that are not terminating, by name."""

    spec: Spec
    pods: dict

    @property
    def ready(self):
        return [pod for pod in self.pods.values() if pod.ready]


class Invariants:
    """Checks one InferenceModel after every event in the cluster, and after every write of the operator's."""

    def __init__(self, cluster, resource):
        self._cluster, self._resource = cluster, resource
        self._history = [(-math.inf, ResourceSnapshot(resource.spec, {}))]
        self._specs = {}  # by revision
        self._last_good, self._start_revisions, self._min_ready = "", {""}, 0
        self._unchecked_code, self._next_status_check, self._lost_status = set(), None, False
        self._shadow, self._code_before = None, set()
        self.good = []  # Each Spec that has succeeded, with the code that its models then had.

    def stop(self):
        if self._next_status_check:
            self._next_status_check.cancel()

    def allow_wrong_answers(self, code):
        self._unchecked_code.add(code)

    def note_lost_status(self):
        """The operator may have recorded a success in the ControllerRevisions that the status did not have yet."""
        self._lost_status = True

    def _recent(self, since=None):
        """The states that the operator may have seen. Unless something has held it up, that is only the present."""
        self.check_pods()
        since = (self._cluster.operator.observing_since if since is None else since) - self._cluster.api.watch_delay
        ends = [*(began for began, _ in self._history[1:]), math.inf]
        return [snapshot for (_, snapshot), ended in zip(self._history, ends, strict=True) if ended >= since - 1e-6]

    def check_pods(self):
        spec, pods, before = self._resource.spec, self._resource.pods, self._history[-1][1]
        for pod in pods:
            assert not (pod.agent and NOT_MOUNTED in pod.agent.failures.values()), f"{pod} needs a PVC that it lacks"
        self._unchecked_code |= {model.code for name, model in spec.models.items() if not spec.is_checked(name)}
        if (snapshot := ResourceSnapshot(spec, {pod.name: PodSnapshot.of(pod) for pod in pods})) == before:
            return
        self._history.append((self._cluster.now, snapshot))
        for pod in pods:
            self._check_pod(pod, before.pods.get(pod.name), snapshot.pods[pod.name])
        self._next_status_check = self._next_status_check or self._cluster.clock.call_later(
            MAX_STATUS_AGE, self._check_status_is_recent
        )

    def check_write(self, write):
        resource = self._resource
        match write.kind, write.verb:
            case names.KIND, _ if write.name == resource.name:
                self._check_new_status(resource.status)
            case "ConfigMap", _ if write.name == names.config_map(resource.name):
                # It is written before the status, so it may already name a candidate that has just succeeded.
                attempt = resource.attempt
                self._start_revisions = {self._last_good, *([attempt.revision] if attempt else ())}
            case "Deployment", _ if write.name == resource.name:
                self._min_ready = min(_min_ready(snapshot.spec) if snapshot.ready else 0 for snapshot in self._recent())
                if resource.status.sleep:  # It may have woken on one pod, or have yet to get the others.
                    self._min_ready = min(self._min_ready, _min_ready(replace(resource.spec, replicas=1)))
            case "Agent", "close":
                assert all(pod.name != write.name for pod in resource.pods), "a pod that stays lost its Triton"
            case "Agent", _:
                saved = [pod.assignment.number for pod in resource.all_pods if pod.name == write.name]
                assert all(number >= write.body.number for number in saved), "an order was sent before it was saved"
            case "Pod" | "Triton", _:
                for pod in resource.all_pods:
                    if pod.name == write.name:
                        self._check_pod_write(pod, write)

    # A change costs no request, and a bad change never replaces a good one.

    def _check_pod(self, pod, before, now):
        if not now.boot or now.is_silent or pod.agent.fault:
            return  # A model that kills Triton takes its pod out until the restart, and nothing can prevent that.
        if before is None or before.boot != now.boot:
            self._check_start(pod, now)
        elif self._last_good:
            assert now.healthy or not (before.healthy and before.ready), f"the operator made {pod} unready"
        for name, model in now.models.items() if now.ready else ():
            if self._last_good and name in self._resource.spec.models and not pod.triton.jobs:
                assert callee_of(model.code) in (None, *now.models), f"{name} on {pod} calls a model that is gone"
            is_preventable = behavior_of(model.code) == "wrong" and model.code not in self._unchecked_code
            assert not is_preventable or name.startswith("trial-"), f"clients of {pod} get wrong answers from {name}"

    def check_rolling_update(self):
        if self._last_good:
            assert sum(pod.ready for pod in self._resource.pods) >= self._min_ready, "too few pods are left"

    def _check_pod_write(self, pod, write):
        continues_a_load = write.kind == "Triton" and pod.triton.job_ended_at is not None
        if not (continues_a_load and pod.triton.job_ended_at >= self._cluster.operator.observing_since):
            assert not all(each.spec.suspend for each in self._recent()), f"{write}, though the resource is suspended"
        if write.verb == "delete":
            # Only a restart ends a hung load. That may cost one pod beyond maxUnavailable, but never two.
            is_stuck = any(behavior_of(code) == "stuck" for code in self._code_ever_on(pod))
            assert pod.triton is None or pod.triton.jobs or is_stuck or pod.was_damaged, (
                f"{pod} was deleted, though nothing hangs on it"
            )
            others = [
                each for each in self._resource.all_pods if each.is_terminating and each.ready and each is not pod
            ]
            assert not (pod.ready and others), f"{pod} was deleted while it was ready and {others} were terminating"

    def _code_ever_on(self, pod):
        seen = (snapshot.pods[pod.name] for _, snapshot in self._history if pod.name in snapshot.pods)
        return {model.code for each in seen for model in each.models.values()}

    def _check_success(self, revision):
        spec = self._resource.spec
        assert revision == self._resource.status.update_revision, "the new last good revision is not the spec's"
        assert not spec.failure_reasons(), f"a bad revision became the last good one: {spec.failure_reasons()}"
        pods = [pod for snapshot in self._recent() for pod in snapshot.pods.values()]
        serving = [pod for pod in pods if pod.serves(spec) and pod.ready]
        assert serving, "no ready pod serves the new last good revision"
        self.good.append((spec, {name: model.code for name, model in serving[-1].models.items()}))

    # Serving does not need the operator.

    def _check_start(self, pod, snapshot):
        api, name, namespace = self._cluster.api, self._resource.name, self._resource.namespace
        config_map = api.get(CONFIG_MAP, names.config_map(name), namespace)
        if config_map is None or pod.agent.volume.files != config_map["data"]:
            return  # It starts on an earlier last good revision, and the fake has checked that this loads.

        def is_start_on(revision):
            stored = api.get(CONTROLLER_REVISION, names.controller_revision(name, revision), namespace)
            if stored is None and pod.template_id in json.loads(config_map["data"][MANIFEST_KEY])["start"]:
                return revision in self._specs and snapshot.serves(self._specs[revision])
            if stored and stored["data"]["template"]["id"] == pod.template_id:
                return snapshot.serves(self._specs[revision]) and snapshot.healthy
            return not snapshot.models

        assert any(map(is_start_on, self._start_revisions)), f"{pod} did not start on the last good revision"

    # The status is what the servers said.

    def _check_new_status(self, status):
        self._check_conditions(status)
        if status.condition("Ready").reason == "Unreadable":
            return  # The rest of the status is left as it was.
        self._specs[status.update_revision] = self._resource.spec
        if status.current_revision != self._last_good:
            assert status.current_revision, "the last good revision was lost"
            if self._lost_status and status.current_revision != status.update_revision:
                assert not self._specs[status.current_revision].failure_reasons(), "a bad revision was recovered"
            else:
                self._check_success(status.current_revision)
            self._last_good = status.current_revision
        self._lost_status = False
        if not (self._resource.spec.suspend or self._cluster.api.has_faults):
            self._start_revisions = {self._last_good}
        _check_status(status, self._resource.spec, self._recent())
        self._check_shadow_trial(status)

    def _check_shadow_trial(self, status):
        """No step begins before it has ended, and a candidate passes only on its own answers to enough copies."""
        (before, self._shadow), attempt = (self._shadow, status.rollout.shadow), status.rollout.attempt
        state, policy = self._shadow, self._resource.spec.rollout.get("shadow")
        if attempt and attempt.phase == "Shadowing" and attempt.in_place:
            pods, good = self._recent()[-1].ready, self.good[-1][1] if self.good else {}
            served = {(name, pod.models[name].code) for pod in pods for name in good if name in pod.models}
            assert served <= {*good.items(), *self._code_before}, "clients get the candidate during its shadow trial"
        else:
            pods = self._recent()[-1].pods.values()
            self._code_before = {(name, model.code) for pod in pods for name, model in pod.models.items()}
        assert not (state and state.outcome == "Running" and attempt.phase == "Rolling"), "a step has begun too early"
        if state and state.outcome == "Passed" and state != before:
            answers = self._cluster.shadow_proxies.answers[state.id]
            assert len(answers) >= policy["requests"], "it has passed on too few requests"
            assert not {"errs", "raises", "stuck"} & {new for old, new in answers if old == "works"}, "it was bad"

    def _check_conditions(self, status):
        """kstatus takes a resource with neither Reconciling nor Stalled for finished."""
        generations = {status.observed_generation, *(each.observed_generation for each in status.conditions)}
        assert generations == {self._resource.generation}
        verdicts = [kind for kind in ("Ready", "Reconciling", "Stalled") if status.is_true(kind)]
        assert len(verdicts) == 1 or (self._resource.spec.suspend and not verdicts), verdicts
        assert status.is_true("Reconciling") or not status.is_true("Paused")

    def _check_status_is_recent(self):
        self._next_status_check, cluster, since = None, self._cluster, self._cluster.now - MAX_STATUS_AGE
        if max(cluster.operator.active_since, cluster.api.last_fault_at, cluster.operator.waiting_until) < since:
            self._check_stored_status(self._recent(since))

    def _check_stored_status(self, snapshots):
        resource = self._resource
        if resource.body and resource.is_observed and resource.reason != "Unreadable":
            _check_status(resource.status, resource.spec, snapshots)

    # Git stays the source of truth, and only the operator controls a server.

    def _check_ownership(self):
        resource = self._resource
        assert resource.body["spec"] == resource.spec.to_json(), "the spec was written"
        assert not resource.body["metadata"].get("finalizers")
        for pod in (pod for pod in resource.pods if pod.triton):
            flags = [flag.partition("=")[0] for flag in pod.body["spec"]["containers"][0]["args"]]
            assert {"--grpc-restricted-protocol", "--http-restricted-api"} <= set(flags), f"anybody controls {pod}"
            readable = [resource.body, pod.body, pod.agent.volume.files, resource.events]
            assert pod.triton.key.encode() not in to_json(readable), "the control key has leaked"

    def _check_siblings(self):
        """A pod that starts with no operator can find what the others have."""
        resource, sharing = (
            self._resource,
            [pod for pod in self._resource.pods if pod.agent and pod.agent.sharing.checksums],
        )
        config_map = self._cluster.api.get(CONFIG_MAP, names.config_map(resource.name), resource.namespace)
        if not (config_map and sharing) or resource.spec.suspend:
            return
        siblings = Siblings.model_validate_json(config_map["data"].get(SIBLINGS_KEY, "{}"))
        assert set(siblings.addresses) <= {pod.address for pod in resource.pods}, "a pod that is gone is published"
        for pod in (pod for pod in sharing if pod.agent.sharing.is_enabled):
            versions = {folder.artifacts[str(each)] for folder in pod.agent.layout.folders for each in folder.versions}
            for artifact in versions & pod.agent.sharing.checksums.keys():
                assert (pod.address in siblings.addresses, artifact in siblings.checksums) == (True, True), (
                    f"{pod} is hidden"
                )

    # Every run ends in an idle state.

    def check_idle(self):
        resource, status = self._resource, self._resource.status
        assert resource.is_observed, "the operator has not seen the latest spec"
        self._check_stored_status(self._recent())
        self._check_ownership()
        self._check_siblings()
        if not status.is_true("Paused"):
            assert not (resource.proxy and resource.proxy.is_ready), "a proxy stays in the Service"
        attempt, lacks_gpus = resource.attempt, not all(pod.is_scheduled for pod in resource.pods)
        if attempt and attempt.failure and status.current_revision and not (resource.spec.suspend or lacks_gpus):
            pods, good = self._history[-1][1].pods.values(), self._specs[status.current_revision]
            assert _is_enough(len(pods), resource.spec) or _has_fewer_pods(status)
            assert all(pod.ready and pod.serves(good) for pod in pods), "stalled, but not on the last good revision"


def _min_ready(spec):
    return spec.replicas - pod_count(spec.rollout.get("maxUnavailable", 0), spec.replicas)


def _has_fewer_pods(status):
    is_waking = status.condition("Ready").reason == "Waking"
    return status.sleep is not None and (status.sleep.phase != "Awake" or status.sleep.for_change or is_waking)


def _is_enough(count, spec):
    return count >= spec.replicas if spec.autoscaling else count == spec.replicas


def _check_status(status, spec, snapshots):
    """Each claim of the status must be true of one of the snapshots."""
    counts = [(len(snapshot.pods), len(snapshot.ready)) for snapshot in snapshots]
    assert (status.replicas, status.ready_replicas) in counts, f"the status miscounts the pods, which were {counts}"
    assert status.is_true("Available") == (status.ready_replicas > 0)
    ready = [pod for snapshot in snapshots for pod in snapshot.ready]
    for name, model in status.models.items():
        served = {number for pod in ready if name in pod.models for number in pod.models[name].versions}
        assert set(model.versions) <= served, f"the status has {name} {model.versions}, and ready pods serve {served}"
        assert not name.startswith("trial-")
    if status.is_true("Ready") and _has_fewer_pods(status):
        assert status.current_revision == status.update_revision, "asleep and Ready, but not on the spec's revision"
    elif status.is_true("Ready"):
        assert any(_is_served(spec, snapshot) for snapshot in snapshots), "Ready, but the pods do not serve the spec"


def _is_served(spec, snapshot):
    """The autoscaler's pods may come and go meanwhile."""
    is_complete = _is_enough(len(snapshot.ready), spec) and (spec.autoscaling or len(snapshot.pods) == spec.replicas)
    return is_complete and all(pod.serves(spec) for pod in snapshot.ready)

"""A fake Deployment controller with its ReplicaSets, and a scheduler that gives each pod one of a few GPUs."""

from collections import defaultdict
from dataclasses import dataclass

from tests.fakes.pod import FakePod
from triton_operator.api.base import digest, pod_count
from triton_operator.kube.kinds import DEPLOYMENT, POD, REPLICA_SET

SYNC_DELAY = 0.01


@dataclass
class _ReplicaSet:
    template: dict
    size: int = 0


class FakeDeploymentController:
    """Creates, schedules and deletes the pods of every Deployment."""

    def __init__(self, api, clock, store, gpus, on_rolling_update):
        """`on_rolling_update` is called with a Deployment after it has given up a ready pod for a new template."""
        self._api, self._clock, self._gpus, self._on_rolling_update = api, clock, gpus, on_rolling_update
        self._store = store
        self._replica_sets = defaultdict(dict)  # by the Deployment's uid, and then by a digest of the template
        self._replicas, self._created, self._is_queued = {}, 0, False
        self._quota, self._is_paused = None, False
        self.pods = []  # with those that are terminating
        api.watchers.append(self._on_change)

    def set_gpus(self, count):
        self._gpus = count
        self._queue_sync()

    def set_pod_quota(self, count):
        """No pod is created while there are so many. None is no limit."""
        self._quota = count
        self._queue_sync()

    def set_paused(self, is_paused):
        """While it is paused, changes to Deployments have no effect on their pods."""
        self._is_paused = is_paused
        self._queue_sync()

    def _on_change(self, kind, old, new):
        if kind is POD:
            for pod in self.pods:
                if pod.name == (new or old)["metadata"]["name"]:
                    pod.on_update(new)
            self.pods = [pod for pod in self.pods if pod.body]
        if kind in (POD, DEPLOYMENT):
            self._queue_sync()

    def _queue_sync(self):
        if not self._is_queued:
            self._is_queued = True
            self._clock.call_later(SYNC_DELAY, self._sync_all)

    def _sync_all(self):
        self._is_queued = False
        for deployment in self._api.list(DEPLOYMENT):
            if "strategy" in deployment["spec"] and not self._is_paused:
                self._sync(deployment)
        for pod in self.pods:
            if pod.is_active and not pod.is_scheduled:
                pod.schedule(fits=sum(each.uses_gpu for each in self.pods) < self._gpus)

    def _sync(self, deployment):
        spec, uid = deployment["spec"], deployment["metadata"]["uid"]
        replicas, strategy, sets = spec["replicas"], spec["strategy"]["rollingUpdate"], self._replica_sets[uid]
        surge, needed = (
            pod_count(strategy["maxSurge"], replicas),
            replicas - pod_count(strategy["maxUnavailable"], replicas),
        )
        if self._replicas.get(uid) != replicas:
            self._replicas[uid] = replicas
            _scale_proportionally([each for each in sets.values() if each.size], replicas, surge)
        new = sets.setdefault(digest(spec["template"]), _ReplicaSet(spec["template"]))
        new.size = min(replicas, new.size + max(0, replicas + surge - sum(each.size for each in sets.values())))
        is_complete = all([self._resize(deployment, each) for each in sets.values()])  # noqa: C419
        self._report(deployment, is_complete)

        old = [(pod, each) for each in sets.values() if each is not new for pod in self._pods_of(each)]
        old_ready, new_ready = [each for each in old if each[0].ready], sum(pod.ready for pod in self._pods_of(new))
        unready = [each for each in old if not each[0].ready][: max(0, len(old) + new_ready - needed)]
        ready = old_ready[: max(0, len(old_ready) + new_ready - needed)]
        for pod, replica_set in unready + ready:
            replica_set.size -= 1
            pod.delete()
        if ready:
            self._on_rolling_update(deployment)

    def _pods_of(self, replica_set):
        return [pod for pod in self.pods if pod.replica_set is replica_set and pod.is_active]

    def _resize(self, deployment, replica_set):
        """Returns whether all of its pods could be created."""
        pods = self._pods_of(replica_set)
        for pod in sorted(pods, key=lambda pod: (not pod.ready, not pod.is_scheduled))[replica_set.size :]:
            pod.delete()
        for _ in range(replica_set.size - len(pods)):
            if self._quota is not None and len(self.pods) >= self._quota:
                return False
            self._create_pod(deployment["metadata"], replica_set)
        return True

    def _create_pod(self, owner, replica_set):
        self._created += 1
        metadata = replica_set.template["metadata"] | {
            "name": f"{owner['name']}-{self._clock.choose('abcdef')}{self._created}",
            "namespace": owner["namespace"],
            "ownerReferences": [self._reference_to(replica_set, owner)],
        }
        body = self._api.create(POD, replica_set.template | {"metadata": metadata, "status": {"phase": "Pending"}})
        address = f"10.0.{self._created // 256}.{self._created % 256}"
        self.pods.append(FakePod(self._api, self._clock, body, replica_set, address, self._store, self._find_agent))

    def _find_agent(self, address):
        return next((pod.agent for pod in self.pods if pod.address == address), None)

    def _reference_to(self, replica_set, deployment):
        name, namespace = (
            f"{deployment['name']}-{digest([replica_set.template, deployment['uid']])}",
            deployment["namespace"],
        )
        owners = [{"kind": "Deployment", "name": deployment["name"], "uid": deployment["uid"]}]
        stored = self._api.get(REPLICA_SET, name, namespace) or self._api.create(
            REPLICA_SET, {"metadata": {"name": name, "namespace": namespace, "ownerReferences": owners}}
        )
        return {"kind": "ReplicaSet", "name": name, "uid": stored["metadata"]["uid"]}

    def _report(self, deployment, is_complete):
        failure = {"type": "ReplicaFailure", "status": "True", "message": "pods is forbidden: exceeded quota"}
        conditions = [] if is_complete else [failure]
        if conditions != deployment.get("status", {}).get("conditions", []):
            self._api.update(DEPLOYMENT, deployment | {"status": {"conditions": conditions}})


def _scale_proportionally(active, replicas, surge):
    """During a rolling update, the ReplicaSets keep their proportions, and the largest gets what is left over."""
    if active:
        total = replicas + (surge if len(active) > 1 and replicas else 0)
        before, largest = sum(each.size for each in active), max(active, key=lambda each: each.size)
        for each in active:
            each.size = each.size * total // before
        largest.size += total - sum(each.size for each in active)

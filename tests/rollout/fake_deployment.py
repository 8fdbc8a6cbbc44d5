"""A fake Deployment controller, with its ReplicaSets, and a scheduler that has only so many GPUs."""

from tests.rollout.fake_pod import FakePod
from triton_operator.api.base import pod_count

DRAIN = 2


class FakeDeployment:
    def __init__(self, gpus, chance):
        self.gpus, self._chance = gpus, chance
        self.all_pods = []
        self.applied = None
        self._template, self._replicas, self._surge, self._unavailable = None, 0, 0, 0
        self._templates, self._sizes, self._created = {}, {}, 0

    @property
    def pods(self):
        return [pod for pod in self.all_pods if pod.leaving_since is None]

    def apply(self, spec, template, now):
        self.applied, self._template = spec, template.id
        self._templates[template.id] = template
        pace, before, replicas = spec["strategy"]["rollingUpdate"], self._replicas, spec["replicas"]
        self._replicas, self._surge = replicas, pod_count(pace["maxSurge"], replicas)
        self._unavailable = min(replicas, pod_count(pace["maxUnavailable"], replicas))
        if replicas != before:
            self._scale(now)

    def _scale(self, now):
        """In mid-rollout, ReplicaSets are scaled in proportion, and the largest gets what is left over."""
        active = {key: size for key, size in self._sizes.items() if size}
        total = self._replicas + (self._surge if len(active) > 1 and self._replicas else 0)
        if active:
            self._sizes = {key: size * total // sum(active.values()) for key, size in active.items()}
            self._sizes[max(active, key=active.get)] += total - sum(self._sizes.values())
        self._keep_sizes(now)

    def sync(self, now):
        """Returns whether a ready pod was removed to make way for the new template."""
        self.all_pods = [p for p in self.all_pods if p.leaving_since is None or p.leaving_since + DRAIN > now]
        if self._template is None:
            return False
        self._keep_sizes(now)
        sizes, new = self._sizes, self._template
        room = max(0, self._replicas + self._surge - sum(sizes.values()))
        sizes[new] = min(self._replicas, sizes.get(new, 0) + room)
        self._keep_sizes(now)

        needed = self._replicas - self._unavailable
        old = [pod for pod in self.pods if pod.template.id != new]
        spare = len(old) + sum(pod.ready for pod in self.pods if pod.template.id == new) - needed
        unready = [pod for pod in old if not pod.ready][: max(0, spare)]
        ready = [pod for pod in old if pod.ready][: max(0, sum(pod.ready for pod in self.pods) - needed)]
        for pod in unready + ready:
            pod.leaving_since = now
            sizes[pod.template.id] -= 1
        for pod in self.pods:
            pod.scheduled = pod.scheduled or sum(each.scheduled for each in self.all_pods) < self.gpus
        return bool(ready)

    def _keep_sizes(self, now):
        for key, size in self._sizes.items():
            pods = [pod for pod in self.pods if pod.template.id == key]
            for pod in sorted(pods, key=lambda pod: (not pod.ready, not pod.scheduled))[size:]:
                pod.leaving_since = now
            for _ in range(size - len(pods)):
                self._created += 1
                name = f"web-{self._chance.choice('abcdef')}{self._created}"
                self.all_pods.append(FakePod(name, self._templates[key], self._chance))

"""A fake cluster with the real decision in it. It moves in seconds, and checks the promises in each.

A pass writes in the reconciler's order, can be cut short after any write, and reads back only what was
dumped as JSON. It happens when the plan asked for one, or when a watch or the end of a call would wake it.
"""

import json
from dataclasses import replace
from functools import cache
from random import Random

from tests.rollout import promises
from tests.rollout.fake_deployment import FakeDeployment
from tests.rollout.fake_link import FakeLink
from triton_operator.api import names
from triton_operator.api.resource import InferenceModel, Metadata, Spec
from triton_operator.api.status import Phase, Status
from triton_operator.revisions.revision import Revision
from triton_operator.rollout import history
from triton_operator.rollout.actions import Assign, Check, Load, Replace
from triton_operator.rollout.decide import decide
from triton_operator.rollout.world import World
from triton_operator.workloads import objects
from triton_operator.workloads.template import AgentImage

QUIET = 35  # longer than any of the operator's own timers
MOST_TICKS = 500

_revision = cache(Revision.model_validate_json)


class FakeCluster:
    def __init__(self, wish, gpus=9, seed=0):
        self._chance = Random(seed)
        self.now = self._leading_since = self._due = 1_800_000_000.0
        self.deployment = FakeDeployment(gpus, self._chance)
        self.status, self.stored, self.config_map = Status(), {}, {}
        self.annotations, self.generation = {}, 0
        self.traffic = 0  # requests a second to each ready pod
        self.events, self.writes = [], 0
        self.blessed = None  # the wish that the ConfigMap names as last good, and its revision
        self.unchecked = set()  # code that was once asked for without a check
        self._wishes, self._links, self._earlier_map, self._watched = {}, {}, {}, None
        self._back_at, self._crash = 0.0, None
        self.wish = self.allowance = None
        self.ask(wish)

    @property
    def pods(self):
        return self.deployment.pods

    @property
    def attempt(self):
        return self.status.rollout.attempt

    @property
    def reason(self):
        return self.status.condition("Ready").reason

    def ask(self, wish=None, **changes):
        wish = replace(wish or self.wish, **changes)
        self.generation += wish != self.wish
        self.wish, self.spec = wish, Spec.model_validate(wish.spec())
        self.unchecked |= {model.code for name, model in wish.models.items() if not wish.is_checked(name)}

    def request(self, annotation):
        self.annotations = self.annotations | {annotation: f"{self.status.update_revision}@{self.now}"}

    def stop_operator(self, downtime=0):
        """Its calls are abandoned, but the loads that they began go on."""
        self._links, self._crash = {}, None
        self._back_at = self._leading_since = self._due = self.now + downtime

    def hold_passes(self, ticks):
        """A busy operator: its calls go on, and it finds all that happened meanwhile at once."""
        self._back_at = max(self._back_at, self.now + ticks)

    def crash_operator(self, after_writes, downtime=0):
        self._crash = self.writes + after_writes, downtime

    def run(self, ticks):
        for _ in range(ticks):
            self.tick()

    def run_until(self, reached):
        for _ in range(MOST_TICKS):
            if reached():
                return
            self.tick()
        raise AssertionError(f"still waiting after {MOST_TICKS} ticks: {self.status.conditions}")

    def settle(self):
        """Run until nothing has been written or done for a good while, and return the reason of Ready."""
        last = [self.writes, self.now]

        def is_quiet():
            if self.writes != last[0] or self.now < self._back_at or promises.is_under_way(self):
                last[:] = self.writes, self.now
            return self.now > last[1] + QUIET

        self.run_until(is_quiet)
        promises.check_rest(self)
        return self.reason

    def tick(self):
        self.now += 1
        for pod in self.pods:
            was_healthy = pod.healthy
            if pod.scheduled and pod.tick((self.config_map, self._earlier_map)):
                promises.check_start(self, pod)
            promises.check_pod(self, pod, was_healthy)
            for folder in pod.layout.folders if pod.ready and self.traffic else ():
                pod.triton.take_requests(folder.name, 0 if folder.hidden else self.traffic)
        self._earlier_map = self.config_map
        self._sync_deployment()
        self._links = {pod: link for pod, link in self._links.items() if pod.leaving_since is None}
        ended = [link.tick() for link in self._links.values()]
        pods = [(pod.status(), pod.ready, pod.leaving_since) for pod in self.deployment.all_pods]
        watched = self.generation, self.annotations, pods
        if self.now >= self._back_at and (any(ended) or watched != self._watched or self.now >= self._due):
            self._watched = watched
            self._reconcile()

    def _sync_deployment(self):
        if self.deployment.sync(self.now):
            promises.check_capacity(self)

    def observe(self):
        mid_rollout = self.attempt is not None and self.attempt.phase is not Phase.FAILED
        for pod in self.deployment.all_pods:
            self._links.setdefault(pod, FakeLink(pod, lambda: self.now, self._chance))
        metadata = Metadata(name="web", generation=self.generation, annotations=self.annotations)
        return World(
            resource=InferenceModel(metadata=metadata, spec=self.spec, status=self.status),
            now=self.now,
            agent=AgentImage("agent"),
            revisions={key: entry.revision for key, entry in self.stored.items()},
            all_pods=tuple(self._links[pod].look(mid_rollout) for pod in self.deployment.all_pods),
            leading_since=self._leading_since,
        )

    def _reconcile(self):
        plan = decide(self.observe())
        promises.check_plan(self, plan)
        self._due = self.now + plan.again
        for _ in self._write(plan):
            self.writes += 1
            if self._crash and self.writes >= self._crash[0]:
                self.stop_operator(self._crash[1])
                return
        self.events += plan.world.events

    def _write(self, plan):
        """Yields after each write."""
        if not plan.world.frozen:
            yield from self._write_children(plan)
        if (status := Status.model_validate(plan.status.dump())) != self.status:
            self.status = status
            yield
        for action in plan.actions:
            self._perform(action)
            yield

    def _write_children(self, plan):
        world, entries = plan.world, history.updated(plan.world, self.stored)
        for key, old in list(self.stored.items()):
            if key not in entries or entries[key].revision != old.revision:
                del self.stored[key]
                yield
        for key, entry in entries.items():
            if entry != self.stored.get(key):
                self.stored[key] = replace(entry, revision=_revision(json.dumps(entry.revision.dump())))
                yield
        self._wishes[world.wanted] = self.wish
        if plan.config_map != self.config_map:
            self.config_map = dict(plan.config_map)
            self.blessed = world.good and (self._wishes[world.good.id], world.good)
            yield
        if plan.deployment:
            spec = objects.deployment(world.resource, plan.deployment, None)["spec"]
            if spec != self.deployment.applied:
                self.deployment.apply(spec, plan.deployment.template, self.now)
                self.allowance = self.spec.replicas, self.spec.rollout.max_unavailable
                self._sync_deployment()
                yield

    def _perform(self, action):
        pod = next((pod for pod in self.pods if pod.name == action.pod.name), None)
        match action if pod else None:
            case Assign():
                pod.annotate(action.assignment)
            case Load():
                self._links[pod].start("loading", self._links[pod].load(action, self.spec))
            case Check():
                self._links[pod].start("checking", self._links[pod].check(action))
            case Replace():
                promises.check_replacement(self, pod)
                pod.leaving_since = self.now

    def promote(self):
        self.request(names.PROMOTE)

    def retry(self):
        self.request(names.RETRY)

    def wish_of(self, revision):
        return self._wishes[revision]

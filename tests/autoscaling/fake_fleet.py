"""Fake pods under seeded random arrivals, with the real policy deciding once a second. Hours take a moment."""

import random
from collections import deque
from dataclasses import replace

from triton_operator.api.autoscaling import Autoscaling, ScalingState
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.autoscaling.scene import Member, Scene
from triton_operator.protocol.server_state import Usage

SERVICE = 0.1
POD_START = 40
POLICY = {"targetQueueTime": "50ms", "maxInstances": {"m": 4}, "maxReplicas": 6}


class FakePod:
    def __init__(self, name, ready_at):
        self.name, self.ready_at, self.boot = name, ready_at, "first"
        self.free, self.queue, self.usage = [0.0], deque(), Usage()
        self.device, self.refusal = 0.0, ""
        self.stuck = self.silent = False

    def work(self, until, one_device):
        waits, busy = [], 0
        while self.queue and not self.stuck and (start := max(min(self.free), self.queue[0])) < until:
            self.device = end = max(start, self.device if one_device else 0) + SERVICE
            self.free[self.free.index(min(self.free))] = end
            waits.append(start - self.queue.popleft())
            busy += end - start
        rise = Usage(len(waits), sum(waits), busy, len(waits), busy)
        self.usage = replace(Usage.total([self.usage, rise]), instances=len(self.free))
        return waits

    def member(self, now):
        answers = now >= self.ready_at and not self.silent
        readings = {"m": Reading(len(self.free), self.usage, len(self.queue))} if answers else {}
        refusals = {"m": self.refusal} if self.refusal else {}
        return Member(self.name, self.boot, readings, starting=now < self.ready_at, refusals=refusals)


class FakeFleet:
    def __init__(self, seed=0, *, one_device=False, room=99, **settings):
        self.policy, self.state, self.meter = Autoscaling.model_validate(POLICY | settings), ScalingState(), Meter()
        self.now, self.pods, self.rollout = 0, [FakePod("pod-0", 0)], ""
        self.said, self.waits = [], []
        self._chance, self._one_device, self._room = random.Random(seed), one_device, room

    @property
    def size(self):
        return len(self.pods), max(len(pod.free) for pod in self.pods)

    def steps(self, since=0):
        return [reason for at, reason in self.said if at >= since and reason != "ScalingLimited"]

    def mean_wait(self, seconds):
        waits = [wait for second in self.waits[-seconds:] for wait in second]
        return sum(waits) / len(waits)

    def run(self, seconds, rate):
        for _ in range(seconds):
            ready, arrival = [pod for pod in self.pods if pod.ready_at <= self.now], self.now
            self.now += 1
            while rate and (arrival := arrival + self._chance.expovariate(rate)) < self.now:
                self._chance.choice(ready).queue.append(arrival)
            self.waits.append([wait for pod in ready for wait in pod.work(self.now, self._one_device)])
            self._follow(self._decide())

    def _decide(self):
        members = [pod.member(self.now) for pod in self.pods]
        scene = policy.decide(
            Scene(self.now, self.policy, self.state, self.meter, 1, "r", {"m": 1}, members, self.rollout)
        )
        self.state, self.meter = ScalingState.model_validate(scene.state.dump()), scene.meter
        self.said += [(self.now, reason) for reason, _ in scene.said]
        assert 1 <= scene.pods <= (self.policy.max_replicas or 1)
        return scene.pods

    def _follow(self, pods):
        self.pods = self.pods[:pods]
        self.pods += [FakePod(f"pod-{n}", self.now + POD_START) for n in range(len(self.pods), pods)]
        for pod in self.pods:
            count = self.state.counts(pod.name).get("m", 1)
            pod.refusal = "no memory." if count > self._room else ""
            if pod.ready_at < self.now and not (pod.refusal or pod.silent):
                pod.free = [*pod.free, *[self.now] * count][:count]

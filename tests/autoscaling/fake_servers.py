"""Fake pods under seeded random arrivals, with the real policy deciding once a second. Hours take a moment."""

import random
from collections import deque
from dataclasses import replace

from triton_operator.api.autoscaling import Autoscaling, ScalingState
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.decision import PodReadings, ScalingInput
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.protocol.server_state import Usage

SERVICE = 0.1
POD_START = 40
POLICY = {"targetQueueTime": "50ms", "maxInstances": {"m": 4}, "maxReplicas": 6}


class FakeServer:
    def __init__(self, name, ready_at):
        self.name, self.ready_at, self.boot = name, ready_at, "first"
        self.free, self.queue, self.usage = [0.0], deque(), Usage()
        self.device, self.failure = 0.0, ""
        self.stuck = self.silent = False

    def work(self, until, one_device):
        waits, busy = [], 0
        while self.queue and not self.stuck and (start := max(min(self.free), self.queue[0])) < until:
            self.device = end = max(start, self.device if one_device else 0) + SERVICE
            self.free[self.free.index(min(self.free))] = end
            waits.append(start - self.queue.popleft())
            busy += end - start
        delta = Usage(len(waits), sum(waits), busy, len(waits), busy)
        self.usage = replace(Usage.total([self.usage, delta]), instances=len(self.free))
        return waits

    def readings(self, now):
        answers = now >= self.ready_at and not self.silent
        readings = {"m": Reading(len(self.free), self.usage, len(self.queue))} if answers else {}
        failures = {"m": self.failure} if self.failure else {}
        return PodReadings(self.name, self.boot, readings, starting=now < self.ready_at, failures=failures)


class FakeServers:
    """Simulated pods that the real policy scales."""

    def __init__(self, seed=0, *, one_device=False, max_loadable=99, **settings):
        self.policy, self.state, self.meter = Autoscaling.model_validate(POLICY | settings), ScalingState(), Meter()
        self.now, self.pods, self.rollout = 0, [FakeServer("pod-0", 0)], ""
        self.events, self.waits = [], []
        self._random, self._one_device, self._max_loadable = random.Random(seed), one_device, max_loadable

    @property
    def size(self):
        return len(self.pods), max(len(pod.free) for pod in self.pods)

    def steps(self, since=0):
        return [reason for at, reason in self.events if at >= since and reason != "ScalingLimited"]

    def mean_wait(self, seconds):
        waits = [wait for second in self.waits[-seconds:] for wait in second]
        return sum(waits) / len(waits)

    def run(self, seconds, rate):
        for _ in range(seconds):
            ready, arrival = [pod for pod in self.pods if pod.ready_at <= self.now], self.now
            self.now += 1
            while rate and (arrival := arrival + self._random.expovariate(rate)) < self.now:
                self._random.choice(ready).queue.append(arrival)
            self.waits.append([wait for pod in ready for wait in pod.work(self.now, self._one_device)])
            self._follow(self._decide())

    def _decide(self):
        pods = [pod.readings(self.now) for pod in self.pods]
        decision = policy.decide(
            ScalingInput(self.now, self.policy, 1, "r", {"m": 1}, pods, self.rollout), self.state, self.meter
        )
        self.state, self.meter = ScalingState.model_validate(decision.state.dump()), decision.meter
        self.events += [(self.now, reason) for reason, _ in decision.events]
        assert 1 <= decision.replicas <= (self.policy.max_replicas or 1)
        return decision.replicas

    def _follow(self, pods):
        self.pods = self.pods[:pods]
        self.pods += [FakeServer(f"pod-{n}", self.now + POD_START) for n in range(len(self.pods), pods)]
        for pod in self.pods:
            count = self.state.counts(pod.name).get("m", 1)
            pod.failure = "no memory." if count > self._max_loadable else ""
            if pod.ready_at < self.now and not (pod.failure or pod.silent):
                pod.free = [*pod.free, *[self.now] * count][:count]

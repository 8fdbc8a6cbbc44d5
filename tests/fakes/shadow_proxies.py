"""A fake Job controller, whose pods run the shadow proxy's real state, queue and judge, with no sockets or worker."""

import asyncio
import math
from collections import defaultdict
from itertools import count
from urllib.parse import parse_qs, urlsplit

from tests.fakes.clock import VirtualTimeLoop
from tests.fakes.specs import behavior_of, callee_of
from triton_operator.api import names
from triton_operator.api.base import true_conditions
from triton_operator.kube.kinds import JOB, POD
from triton_operator.protocol.shadow import ProxyOrder, digest_of
from triton_operator.shadow.backends import Backends, Reach
from triton_operator.shadow.copier import Copier
from triton_operator.shadow.copies import Copy, Exchange
from triton_operator.shadow.judging import Criteria, Result, judge
from triton_operator.shadow.proxy import ShadowProxy
from triton_operator.triton.client import UnreachableError
from triton_operator.triton.tensors import Tensor, raw

START_DELAY = 1
INTERVAL = 0.5
COPY_TIME = 0.01


class FakeShadowProxy:
    """One pod. While it is ready, it gets one pod's share of the resource's `traffic`."""

    def __init__(self, env, job, address):
        self._env, self._job, self.address = env, job, address
        metadata, self._flags = job["metadata"], _flags(job)
        self.resource = next((r for r in env.resources if r.uid == metadata["ownerReferences"][0]["uid"]), None)
        self.name, self._namespace, self._requests = f"{metadata['name']}-{address}", metadata["namespace"], count(1)
        self.loop, self.reaches_pods, self.has_stream = VirtualTimeLoop(env.clock), True, False
        linger = float(self._flags["--linger"])
        self._proxy = ShadowProxy(Backends(self._probe), Copier(self._try_copy), linger, lambda: env.clock.now)
        owners = [{"kind": "Job", "name": metadata["name"], "uid": metadata["uid"]}]
        template, status = job["spec"]["template"], {"phase": "Running", "podIP": address}
        own = {"name": self.name, "namespace": self._namespace, "ownerReferences": owners}
        env.api.create(POD, template | {"metadata": template["metadata"] | own, "status": status})
        self._task = self.loop.create_task(self._run())

    @property
    def is_ready(self):
        return self._proxy.is_ready

    @property
    def has_ended(self):
        return self._task.done() and (self._task.result() or True)

    @property
    def job_uid(self):
        return self._job["metadata"]["uid"]

    def order(self, url, body):
        self._check_token(url)
        self.loop.call_soon(self._proxy.follow, ProxyOrder.model_validate_json(body))

    def report(self, url):
        self._check_token(url)
        return self._proxy.report().model_dump_json(by_alias=True).encode()

    def kill(self, phase="Failed"):
        self._env.shadow_proxies.running.remove(self)
        self.loop.kill()
        if pod := self._env.api.get(POD, self.name, self._namespace):
            self._env.api.update(POD, pod | {"status": {"phase": phase}})
        self._env.shadow_proxies.note_end(self._job, phase)

    def _check_token(self, url):
        if digest_of(parse_qs(urlsplit(url).query)["token"][0]) != self._flags["--token-digest"]:
            raise UnreachableError("status 401")

    async def _run(self):
        while self.has_stream or not self._proxy.may_end(has_connections=False):
            await self._proxy.check()
            if self.is_ready and self.resource and self._env.shadow_proxies.gets_connections:
                self._take_requests()
            self._report_readiness()
            await asyncio.sleep(INTERVAL)

    def _report_readiness(self):
        conditions = [{"type": "Ready", "status": str(self.is_ready)}]
        if self._env.api.get(POD, self.name, self._namespace):
            self._env.api.patch(POD, self.name, {"status": {"conditions": conditions}}, self._namespace)

    def _take_requests(self):
        copier, pods = self._proxy.copier, sum(pod.ready for pod in self.resource.pods)
        for model in self._env.shadow_proxies.asked_for or copier.trial.models:
            for _ in range(math.ceil(self.resource.traffic * INTERVAL / (pods + 1))):
                if copier.note(model) and (recording := copier.record(Copy("grpc", model, "", (), [Exchange()]))):
                    recording.submit()

    def _triton(self, address):
        pod = self._env.find_pod(address)
        return pod.triton if pod and self.reaches_pods and pod.triton and not pod.triton.is_silent else None

    async def _probe(self, address):
        return Reach.LIVE if self._triton(address) else Reach.GONE

    async def _try_copy(self, copy, trial):
        await asyncio.sleep(COPY_TIME)
        if (triton := self._triton(trial.address)) is None:
            return [Result(skipped="lost")]
        model, number = trial.models[copy.model], next(self._requests)
        old, new = (self._call(triton, name) for name in (copy.model, model.loaded_as))
        if new == "resets":
            return [Result(skipped="lost")]
        self._env.shadow_proxies.answers[trial.id].append((old, new))
        if new == "stuck":
            triton.hang_in_a_request(model.loaded_as, has_queue=False)
            await asyncio.sleep(trial.answer_within)
            return [Result(differences=[("timeout", "")])]
        return [judge(_outputs(old, number), _outputs(new, number), (0.001, 0.002), Criteria(compare=model.compare))]

    def _call(self, triton, name, version=-1):
        """How a request fares, which Triton counts for each model on its way."""
        if not (versions := triton.ready_models().get(name)):
            return "raises"
        loaded = versions[max(versions) if version < 0 else version]
        loaded.statistics.successes += loaded.hidden
        if steps := loaded.config.ensemble_scheduling.step:
            return self._call(triton, steps[0].model_name, steps[0].model_version)
        callee, own = callee_of(loaded.code), behavior_of(loaded.code)
        if callee is None or not self._env.shadow_proxies.makes_bls_calls or name.endswith(callee):
            return own
        is_redirected = loaded.config.default_model_filename == names.REDIRECT_SCRIPT
        of_callee = self._call(triton, f"{name.rpartition('-')[0]}-{callee}" if is_redirected else callee)
        return own if of_callee in ("works", "slow") else of_callee


def _outputs(behavior, number):
    value = {"wrong": -1, "nans": 1 if number % 10 else math.nan}.get(behavior, 1)
    return None if behavior in ("errs", "raises") else {"OUT": Tensor("OUT", "FP32", [1, 1], raw("FP32", [value]))}


def _flags(job):
    return dict(each.partition("=")[::2] for each in job["spec"]["template"]["spec"]["containers"][0]["args"])


class FakeShadowProxies:
    """Runs a pod for each Job of a shadow proxy, and another when one fails."""

    def __init__(self, env):
        self._env, self._numbers, self._failures = env, count(1), defaultdict(int)
        self.running = []
        self.answers = defaultdict(list)  # by trial: the behaviors of the two revisions, for each copy
        self.can_start = self.gets_connections = self.makes_bls_calls = True
        self.asked_for = []  # the models that the clients ask for; by default, all
        env.api.watchers.append(self._on_change)

    @property
    def next_wakeup(self):
        return min((each.loop.next_wakeup for each in self.running), default=math.inf)

    def run_until_idle(self):
        for each in list(self.running):
            each.loop.run_until_idle()
            if each.has_ended:
                self._env.clock.call_later(0, lambda each=each: each in self.running and each.kill("Succeeded"))

    def at(self, address):
        return next((each for each in self.running if each.address == address), None)

    def close(self):
        self.can_start = False
        for each in list(self.running):
            each.kill()

    def note_end(self, job, phase):
        self._failures[job["metadata"]["uid"]] += phase == "Failed"
        if phase == "Failed" and self._failures[job["metadata"]["uid"]] <= job["spec"]["backoffLimit"]:
            self._env.clock.call_later(START_DELAY, lambda: self._start(job))
        elif live := self._live(job):
            ended = {"type": "Complete" if phase == "Succeeded" else "Failed", "status": "True"}
            self._env.api.update(JOB, live | {"status": {"conditions": [ended]}})

    def _live(self, job):
        live = self._env.api.get(JOB, job["metadata"]["name"], job["metadata"]["namespace"])
        return live if live and live["metadata"]["uid"] == job["metadata"]["uid"] else None

    def _start(self, job):
        if self.can_start and (live := self._live(job)) and not true_conditions(live):
            self.running.append(FakeShadowProxy(self._env, job, f"10.2.0.{next(self._numbers)}"))

    def _on_change(self, kind, old, new):
        if kind is not JOB or names.ATTEMPT not in (new or old)["metadata"].get("annotations", {}):
            return
        if old is None:
            self._env.clock.call_later(START_DELAY, lambda: self._start(new))
        for each in self.running if new is None else ():
            if each.job_uid == old["metadata"]["uid"]:
                self._env.clock.call_later(0, lambda each=each: each in self.running and each.kill())

"""One seeded run of random changes, faults and restarts, while the fake cluster checks the six promises.

`python -m tests.controller.random_run FIRST LAST [STEPS]` tries a range of seeds. With one seed, it prints each step.
"""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from tests.fakes.cluster import FakeCluster
from tests.fakes.pod import OLDER_AGENT
from tests.fakes.specs import (
    ARCHIVE_URI,
    BAD_IMAGES,
    BUCKET_URI,
    CALLEE,
    IMAGES,
    MODEL,
    UNLOADABLE,
    Model,
    behavior_of,
    callee_of,
)
from triton_operator.api import names

STEPS_PER_RUN = 2
LONGEST_WAIT = 10
WAY_BACK = 400  # seconds in which going back to a good spec must end in Ready, if every pause is promoted at once

BEHAVIORS = ["works"] * 7 + ["wrong"] * 3 + ["slow", "raises", "errs", "errs", "resets", *UNLOADABLE]
ENSEMBLES = [None, None, "pinned", "floating"]
STEPS = [
    [],
    [],
    [{"pods": 1, "hold": "3s"}],
    [{"pods": 1, "pause": True}],
    [{"pods": 1, "hold": "2s"}, {"pods": "50%", "pause": True}, {"pods": "100%"}],
]
PACES = [{"maxSurge": surge, "maxUnavailable": missing} for surge, missing in [(1, 0), (2, 0), (1, 1), (0, 1), (1, 4)]]
DOWNTIMES = [0, 0, 3, 60]
SHADOW = {"requests": 10, "timeout": "6s"}  # for two seeds in five
REMOTE_SOURCES = {1: BUCKET_URI, 6: ARCHIVE_URI}  # by seed, modulo 8. Their pods get files from each other.

# After each step, the cluster runs for some seconds, or up to a delicate moment at which the next step then happens.
MOMENTS = {
    "loading": lambda web: web.is_loading,
    "assigned": lambda web: any(pod.agent and pod.agent.serial != pod.assignment.serial for pod in web.pods),
    "holding": lambda web: web.attempt and web.attempt.holding_since,
    "half replaced": lambda web: len({pod.template_id for pod in web.pods if pod.ready}) > 1,
    "rolling back": lambda web: web.attempt and web.attempt.failure,
    "idle": lambda web: web.is_observed and ("Reconciling" not in web.conditions or "Paused" in web.conditions),
}
WAITS = [*MOMENTS, "loading", "idle", "idle", "idle", 0, 0.1, 0.5, 2]

# Nothing in this cluster is stuck without a cause, or unreachable for long.
FALSE_ALARMS = {"SourceNotFound", "ReconcileFailed", "Mended"}
FALSE_WITHOUT_HANGS = {"ProgressDeadlineExceeded", "Unreachable"}

CHANGES, FAULTS = [], []


class Theme(NamedTuple):
    """A run is short, so most favour the few traits and actions that one kind of fault needs together."""

    traits: Mapping = {}
    policy: Mapping = {}
    behaviors: Sequence = BEHAVIORS
    actions: Sequence = ()


INLINE = {"inline": "works 0", "latest": False}
IN_PLACE = {"strategy": "Auto"}
THEMES = [
    Theme(),
    Theme(),
    Theme(INLINE | {"calls": True}, IN_PLACE, ["works", "wrong"], ["edit_callee", "remove_model", "kill_triton"]),
    Theme(
        INLINE,
        IN_PLACE | {"steps": [{"pods": 1, "hold": "2s"}], "analysis": {"minRequests": 10}},
        ["errs"],
        ["release_and_wait"],
    ),
    Theme({"latest": True}, IN_PLACE | {"steps": []}, actions=["upload_and_change_instances", "revert", "lose_status"]),
    Theme({"latest": True}, {"refreshInterval": "50s"}, actions=["upload_and_refresh", "revert", "lose_status"]),
    Theme(INLINE, IN_PLACE | {"loadTimeout": "10m"}, ["hangs", "exits"], ["release_next_version"]),
    Theme(INLINE, IN_PLACE, ["works"], ["hang_in_a_request", "freeze_triton", "hang_in_start", "release_next_version"]),
    Theme({"decoupled": True}, IN_PLACE, actions=["change_config", "revert"]),
]


def change(method):
    CHANGES.append(method)
    return method


def fault(method):
    FAULTS.append(method)
    return method


class RandomRun:
    """One InferenceModel, and the things that can happen to it."""

    def __init__(self, env, seed, log):
        self.env, self.choose, self.log = env, Random(seed).choice, log
        self.edits, self.has_hung = 0, False
        self.has_hung_in_a_request, self.shadow = False, {"shadow": SHADOW} if seed % 5 in (2, 4) else {}
        choose, self.theme = self.choose, self.choose(THEMES)
        self.has_retried = "refreshInterval" in self.theme.policy  # or has otherwise had its sources listed again
        env.deployments.set_gpus(choose([9, 4, 3]))
        if seed % 4 == 3:  # The pods get an older agent, until the operator's next start upgrades it.
            newer, env.operator.agent_image = env.operator.agent_image, OLDER_AGENT
            env.operator.restart()
            env.run(0)
            env.operator.agent_image = newer
        traits = {
            trait: choose([False, False, True]) for trait in ("checked", "warmed", "decoupled", "latest", "calls")
        }
        traits |= {"inline": choose(["works 0", "works 0", None]), "instances": choose([1, 2]), **self.theme.traits}
        if uri := REMOTE_SOURCES.get(seed % 8):
            traits |= {"uri": uri, "inline": None, **self.theme.traits}
            env.store.download_time = choose([0, 3])
        models = {MODEL: Model(**traits)} | ({CALLEE: Model()} if traits["calls"] else {})
        self.web = env.create(
            models=models, replicas=choose([1, 1, 1, 2, 2, 3]), ensemble=choose(ENSEMBLES), rollout=self.policy()
        )
        self.web.traffic, self.specs = choose([20, 20, 0]), [self.web.spec]
        log(self.web.spec)
        until = choose(["idle"] * 10 + ["loading", 0])
        env.clock.varies = until != "idle"  # A first rollout that nothing disturbs is only the setup.
        self.wait(until)
        env.clock.varies = True

    def step(self):
        favoured = [getattr(RandomRun, name) for name in self.theme.actions]
        (chosen := self.choose(self.choose([CHANGES, CHANGES, FAULTS, *[favoured] * 7 * bool(favoured)])))(self)
        if CALLEE not in self.web.spec.models and not self.may_lack_callee:
            self.web.update_model(calls=False)
        changes = {name: value for name, value in vars(self.web.spec).items() if value != getattr(self.specs[-1], name)}
        self.log(f"{self.env.now:.2f}: {chosen.__name__} {changes or ''}")
        self.specs += [self.web.spec] * bool(changes)
        self.wait(self.choose(WAITS))

    def wait(self, until):
        if until in MOMENTS:
            self.env.run_until(lambda: MOMENTS[until](self.web) or self.is_at_rest(), LONGEST_WAIT, must=False)
        else:
            self.env.run(until)

    @property
    def may_lack_callee(self):
        """Only a last good revision with the callee shows that its name is a model's, so that a call is refused."""
        specs = [*self.specs, self.web.spec]
        return self.web.invariants.good and all(CALLEE in s.models or callee_of(s.models[MODEL].code) for s in specs)

    def is_at_rest(self):
        return self.web.is_observed and not self.web.is_progressing

    def policy(self):
        return {
            "strategy": self.choose(["Auto", "Auto", "Auto", "InPlace", "RollingUpdate"]),
            "steps": self.choose(STEPS),
            "analysis": self.choose([None, {"minRequests": 10}]),
            "keepOldVersion": self.choose(["0s", "0s", "15s"]),
            "rollbackWindow": self.choose([0, 0, 2]),
            "loadTimeout": self.choose(["8s", "8s", "10m"]),
            "progressDeadline": "25s",
            **self.choose(PACES[:1] * 3 + PACES),
            **self.theme.policy,
            **self.shadow,
        }

    def new_code(self):
        self.edits += 1
        behavior = self.choose(self.theme.behaviors)
        self.has_hung |= behavior == "resets"
        return f"{behavior} {self.edits}"

    def update_model(self, **options):
        """Takes a list of values to choose from for each field."""
        name = self.choose([MODEL, MODEL, CALLEE])
        self.web.update_model(name, **{field: self.choose(each) for field, each in options.items()})

    def any_pod(self, do):
        if self.web.pods:
            do(self.choose(self.web.pods))

    @change
    def release_any_version(self):
        self.update_model(version=[1, 2, 3], inline=[self.new_code()], checked=[False, True], latest=[False])

    @change
    def release_next_version(self):
        self.web.release(self.new_code(), latest=False)

    @change
    def release_and_wait(self):
        self.release_next_version()
        self.env.run_until(lambda: MOMENTS["idle"](self.web), 30, must=False)

    @change
    def edit_inline_code(self):
        self.update_model(inline=[self.new_code()], latest=[False])

    @change
    def edit_callee(self):
        self.web.update_model(CALLEE, inline=self.new_code())

    @change
    def release_from_pvc(self):
        self.update_model(version=[1, 2, 2, 3, 4, 5], inline=[None], latest=[False])

    @change
    def change_config(self):
        self.update_model(instances=[1, 2, 3], warmed=[False, True])

    @change
    def upload_and_change_instances(self):
        self.env.store.upload(max(self.env.store.uploads) + 1)
        self.web.update_model(instances=self.web.spec.models[MODEL].instances % 3 + 1)

    @change
    def upload_and_refresh(self):
        self.has_retried = True
        self.env.store.upload(max(self.env.store.uploads) + 1)
        self.web.refresh()

    @change
    def toggle_check(self):
        self.web.update_model(checked=not self.web.spec.models[MODEL].checked)

    @change
    def remove_model(self):
        self.web.update(models={MODEL: self.web.spec.models[MODEL]})

    @change
    def change_ensemble(self):
        self.web.update(ensemble=self.choose(ENSEMBLES), ensemble_checked=self.choose([False, True]))

    @change
    def change_pods(self):
        self.web.update(**self.choose([{"gated": True}] * 3 + [{"image": image} for image in IMAGES * 2 + BAD_IMAGES]))

    @change
    def change_policy(self):
        self.web.update(rollout=self.policy())

    @change
    def revert(self):
        self.web.update(self.specs[-self.choose([2, 3, 4]) :][0])

    @change
    def scale(self):
        self.web.update(replicas=self.choose(range(5)))

    @change
    def promote_and_retry(self):
        self.has_retried |= bool(self.web.attempt)
        self.web.promote(full=self.choose([False, True]))
        self.web.retry()

    @fault
    def interrupt(self):
        spec = self.web.spec
        self.web.update(**self.choose([{"suspend": True}, {"replicas": 0}]))
        self.wait(self.choose([2, 2, 30]))
        self.web.update(spec)

    @fault
    def delete_pod(self):
        self.any_pod(lambda pod: pod.delete())

    @fault
    def kill_triton(self):
        if self.web.proxy and self.choose([False, True]):
            self.web.proxy.kill()
            return
        self.any_pod(lambda pod: pod.kill_triton())

    @fault
    def freeze_triton(self):
        self.has_hung = True
        self.any_pod(lambda pod: pod.freeze_triton())

    @fault
    def hang_in_start(self):
        self.has_hung = True
        self.any_pod(lambda pod: pod.hang_in_start())

    @fault
    def hang_in_a_request(self):
        self.has_hung = self.has_hung_in_a_request = True
        self.any_pod(lambda pod: pod.hang_in_a_request(self.choose(list(self.web.spec.models))))

    @fault
    def lose_status(self):
        self.web.lose_status()

    @fault
    def silence_pods(self):
        duration = self.choose([3, 6])
        for pod in self.web.pods:
            pod.silence(duration)

    @fault
    def kill_operator_soon(self):
        self.env.operator.kill_after(self.choose(range(1, 13)), self.choose(DOWNTIMES))

    @fault
    def restart_operator(self):
        self.env.operator.restart(self.choose(DOWNTIMES))

    @fault
    def freeze_operator(self):
        self.env.operator.freeze(self.choose([3, 6]))

    @fault
    def let_time_pass(self):
        self.web.traffic = self.choose([20, 0])
        self.wait(self.choose([5, 10, 30]))

    def go_back(self):
        """Whatever is going on, one of the last two good specs is served again, with the code that it had."""
        web, env = self.web, self.env
        spec, codes = self.choose(web.invariants.good[-2:] or [(self.sound_spec(), None)])
        policy = web.spec.rollout | {"loadTimeout": "8s", "refreshInterval": "0s"}
        spec = replace(spec, replicas=web.spec.replicas or 1, rollout=policy)
        self.log(f"{env.now:.2f}: going back to {spec}")
        env.deployments.set_gpus(99)
        may_have_failed = web.spec.to_json()["models"] == spec.to_json()["models"] and web.spec.image == spec.image
        may_have_failed |= codes is None or env.now < max(env.operator.active_since, env.operator.waiting_until) + 10
        web.update(spec)
        # A change of instances waits for a running request, which may be only long, until the load times out.
        deadline = env.now + WAY_BACK + 600 * (self.has_hung_in_a_request and self.may_wait_long())
        while True:
            env.run_until(lambda: MOMENTS["idle"](web) and not self.has_request(), deadline - env.now)
            if "Paused" in web.conditions:
                web.promote()
            elif "Stalled" in web.conditions and may_have_failed:  # A fault may have hit an earlier try at this spec.
                may_have_failed, self.has_retried = False, True
                web.retry()
            else:
                break
        assert web.settle() == "Serving", web.message
        assert not any(pod.triton.unloading for pod in web.pods if not self.has_streamed()), "a process has leaked"
        for name, code in codes.items() if codes and not self.has_retried else ():
            assert web.pods_serving(code, name), f"{name} did not go back to {code}"

    def may_wait_long(self):
        """Whether something may rightly be waiting for a load timeout of 10 minutes."""
        codes = {behavior_of(model.code) for spec in self.specs for model in spec.models.values()}
        return (self.has_hung or "hangs" in codes) and any(spec.rollout["loadTimeout"] != "8s" for spec in self.specs)

    def has_streamed(self):
        return any(model.decoupled for spec in self.specs for model in spec.models.values())

    def has_request(self):
        """Whether the operator has yet to act on a promotion, a retry or a refresh."""
        state, annotations = self.web.status.rollout, self.web.body["metadata"].get("annotations", {})
        if "Paused" not in self.web.conditions and annotations.get(names.REFRESH) != state.refreshed:
            return True
        if "Paused" in self.web.conditions:
            request, handled = annotations.get(names.PROMOTE, ""), state.promoted
        else:
            request, handled = annotations.get(names.RETRY, ""), state.retried
        return state.attempt and request != handled and names.names_revision(request, state.attempt.revision)

    def sound_spec(self):
        spec = self.web.spec
        models = {
            name: replace(model, calls=False, inline=model.inline if behavior_of(model.code) == "works" else "works 0")
            for name, model in spec.models.items()
        }
        return replace(spec, models=models, image=IMAGES[0], gated=False)


def run(seed, steps=STEPS_PER_RUN, log=print):
    with FakeCluster(seed=seed) as env:
        this = RandomRun(env, seed, log)
        for _ in range(steps):
            this.step()
        if this.choose([False, True]) and not this.may_wait_long():  # Left alone, every wait ends.
            env.run_until(this.is_at_rest)
        this.go_back()
    alarms = FALSE_ALARMS if this.has_hung else FALSE_ALARMS | FALSE_WITHOUT_HANGS
    assert not alarms.intersection(this.web.event_reasons), alarms.intersection(this.web.event_reasons)


def fails(seed):
    try:
        run(seed, log=lambda _: None)
    except AssertionError:
        return True
    return False


def run_seeds(run_seed, first, last):
    """Returns whether any failed. A single seed also prints its steps and the operator's log."""
    logging.basicConfig(
        level=logging.INFO if first == last else logging.ERROR, stream=sys.stdout, format="    %(message)s"
    )
    failed = 0
    for seed in range(first, last + 1):
        try:
            run_seed(seed, log=print if first == last else lambda _: None)
        except AssertionError as error:
            failed += 1
            print(f"seed {seed}: {error!s:.400}", flush=True)
    print(f"{failed} of {last - first + 1} runs failed")
    return bool(failed)


def main(first, last, steps=STEPS_PER_RUN):
    return run_seeds(lambda seed, log: run(seed, steps, log), first, last)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

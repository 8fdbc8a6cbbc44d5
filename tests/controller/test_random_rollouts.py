"""Random changes, faults and restarts, while the fake cluster checks its invariants.

Each seed is one run. ROLLOUT_SEEDS=500 tries more of them, and a failure prints the steps that led to it.
"""

import os
from dataclasses import replace
from random import Random

import pytest

from tests.fakes.cluster import FakeCluster
from tests.fakes.specs import BAD_IMAGES, IMAGES, MODEL, UNLOADABLE, Model, behavior_of

SEEDS = int(os.environ.get("ROLLOUT_SEEDS", "8"))
STEPS_PER_RUN = 15
LONGEST_WAIT = 10

MODELS = [MODEL, MODEL, "b"]
BEHAVIORS = ["works"] * 6 + ["wrong"] * 3 + ["slow", "raises", *UNLOADABLE]
ENSEMBLES = [None, "pinned", "floating"]
STEPS = [
    [],
    [{"pods": 1, "hold": "5s"}],
    [{"pods": 1, "pause": True}],
    [{"pods": 1, "hold": "3s"}, {"pods": "50%", "pause": True}, {"pods": "100%"}],
]
PACES = [{"maxSurge": surge, "maxUnavailable": missing} for surge, missing in [(1, 0), (2, 0), (1, 1), (0, 1)]]
DOWNTIMES = [0, 0, 3, 60]

# After each step, the cluster runs for some seconds, or up to a delicate moment at which the next step then happens.
MOMENTS = {
    "loading": lambda web: web.is_loading,
    "assigned": lambda web: any(pod.agent and pod.agent.serial != pod.assignment.serial for pod in web.pods),
    "holding": lambda web: web.attempt and web.attempt.holding_since,
    "half replaced": lambda web: len({pod.template_id for pod in web.pods if pod.ready}) > 1,
    "rolling back": lambda web: web.attempt and web.attempt.failure,
    "idle": lambda web: web.is_observed and "Reconciling" not in web.conditions,
}
WAITS = [*MOMENTS, "loading", "idle", 0, 0.1, 0.5, 2, 6]

# Nothing in this cluster is stuck without a cause, or unreachable for long.
FALSE_ALARMS = {"ProgressDeadlineExceeded", "Unreachable", "SourceNotFound", "ReconcileFailed", "Mended"}

ACTIONS = []


def action(method):
    ACTIONS.append(method)
    return method


class RandomRun:
    """One InferenceModel, and the things that can happen to it."""

    def __init__(self, env, seed):
        self.env, self.choose, self.edits = env, Random(seed).choice, 0
        choose = self.choose
        env.deployments.set_gpus(choose([9, 4, 3]))
        model = Model(inline=choose(["works 0", None]), checked=choose([False, True]))
        self.web = env.create(model, replicas=choose([1, 2, 3]), ensemble=choose(ENSEMBLES), rollout=self.policy())
        self.web.traffic, self.specs = choose([20, 0]), [self.web.spec]
        print(self.web.spec)
        self.wait(choose(["idle", "idle", "idle", "loading", 0]))

    def step(self):
        (chosen := self.choose(ACTIONS))(self)
        changes = {name: value for name, value in vars(self.web.spec).items() if value != getattr(self.specs[-1], name)}
        print(f"{self.env.now:.2f}: {chosen.__name__} {changes or ''}")
        self.specs += [self.web.spec] * bool(changes)
        self.wait(self.choose(WAITS))

    def wait(self, until):
        if until in MOMENTS:
            self.env.run_until(lambda: MOMENTS[until](self.web), LONGEST_WAIT, must=False)
        else:
            self.env.run(until)

    def policy(self):
        return {
            "strategy": self.choose(["Auto", "Auto", "InPlace", "RollingUpdate"]),
            "steps": self.choose(STEPS),
            "analysis": self.choose([None, {"minRequests": 20}]),
            "keepOldVersion": self.choose(["0s", "15s"]),
            "loadTimeout": "8s",
        }

    def new_code(self):
        self.edits += 1
        return f"{self.choose(BEHAVIORS)} {self.edits}"

    def update_model(self, **options):
        """Takes a list of values to choose from for each field."""
        self.web.update_model(self.choose(MODELS), **{field: self.choose(each) for field, each in options.items()})

    @action
    def release_any_version(self):
        self.update_model(version=[1, 2, 3], inline=[self.new_code()], checked=[False, True])

    @action
    def release_next_version(self):
        self.web.release(self.new_code())

    @action
    def edit_inline_code(self):
        self.update_model(inline=[self.new_code()])

    @action
    def release_from_pvc(self):
        self.update_model(version=[1, 2, 2, 3, 4, 5], inline=[None])

    @action
    def change_config(self):
        self.update_model(instances=[1, 2, 3], warmed=[False, True])

    @action
    def toggle_check(self):
        self.web.update_model(checked=not self.web.spec.models[MODEL].checked)

    @action
    def remove_model(self):
        self.web.update(models={MODEL: self.web.spec.models[MODEL]})

    @action
    def change_ensemble(self):
        self.web.update(ensemble=self.choose(ENSEMBLES), ensemble_checked=self.choose([False, True]))

    @action
    def change_image(self):
        self.web.update(image=self.choose(IMAGES * 2 + BAD_IMAGES))

    @action
    def change_policy(self):
        self.web.update(rollout=self.policy() | self.choose(PACES))

    @action
    def revert(self):
        self.web.update(self.specs[-self.choose([2, 3, 4]) :][0])

    @action
    def scale(self):
        self.web.update(replicas=self.choose(range(5)))

    @action
    def interrupt(self):
        spec = self.web.spec
        self.web.update(**self.choose([{"suspend": True}, {"replicas": 0}]))
        self.wait(self.choose([2, 50]))
        self.web.update(spec)

    @action
    def promote_and_retry(self):
        self.web.promote()
        self.web.retry()

    @action
    def delete_pod(self):
        if self.web.pods:
            self.choose(self.web.pods).delete()

    @action
    def kill_triton(self):
        if self.web.pods:
            self.choose(self.web.pods).kill_triton()

    @action
    def silence_pods(self):
        duration = self.choose([3, 6])
        for pod in self.web.pods:
            pod.silence(duration)

    @action
    def kill_operator_soon(self):
        self.env.operator.kill_after(self.choose(range(1, 13)), self.choose(DOWNTIMES))

    @action
    def restart_operator(self):
        self.env.operator.restart(self.choose(DOWNTIMES))

    @action
    def freeze_operator(self):
        self.env.operator.freeze(self.choose([3, 6]))

    @action
    def let_time_pass(self):
        self.web.traffic = self.choose([20, 0])
        self.wait(self.choose([10, 25, 60]))

    def finish(self):
        """Left alone, it becomes idle. And whatever came before, a sound spec can still be rolled out."""
        web, spec = self.web, self.web.spec
        web.traffic = 0
        web.settle()

        sound = {
            name: model if behavior_of(model.code) == "works" else replace(model, inline="works 0")
            for name, model in spec.models.items()
        }
        self.env.deployments.set_gpus(99)
        web.update(models=sound, image=spec.image if spec.image in IMAGES else IMAGES[0], replicas=spec.replicas or 1)
        web.retry()
        for _ in range(len(STEPS[-1]) + 1):
            web.settle()
            if "Paused" not in web.conditions:
                break
            web.promote()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_invariants_hold_and_a_sound_spec_is_served_in_the_end(seed):
    with FakeCluster(seed=seed) as env:
        run = RandomRun(env, seed)
        for _ in range(STEPS_PER_RUN):
            run.step()
        run.finish()
    assert run.web.reason == "Serving", run.web.message
    assert not FALSE_ALARMS.intersection(run.web.event_reasons)

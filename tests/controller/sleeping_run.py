"""Seeded runs of a resource with scaleToZero. `python -m tests.controller.sleeping_run FIRST LAST` tries a range.

An even seed does only what may cost no request, and sends requests at random moments. An odd seed takes every change
and fault of `random_run`, which then checks the promises and the way back.
"""

import sys
from dataclasses import replace

from tests.controller.random_run import FALSE_ALARMS, RandomRun, run_seeds
from tests.fakes.cluster import FakeCluster
from tests.fakes.specs import IMAGES

POLICY = {"scaleToZero": {"idleAfter": "5s", "wakeTimeout": "10m"}}
STEPS = 8
PHASES = ("Awake", "FallingAsleep", "FallingAsleep", "Asleep", "Asleep", "Waking")
DELAYS = (0, 0, 0.001, 0.01, 0.05, 0.2, 0.5, 1, 2, 2.05, 2.2, 3)


def _harmless_steps(env, web, choose):
    def release(behavior):
        return lambda: web.release(f"{behavior} {web.generation}", checked=True)

    return {
        "nothing": lambda: None,
        "good version": release("works"),
        "version that fails": release("fails"),
        "wrong version": release("wrong"),
        "other image": lambda: web.update(image=choose(IMAGES)),
        "other replicas": lambda: web.update(replicas=choose([1, 2, 3])),
        "policy on or off": lambda: web.update(autoscaling=choose([POLICY, POLICY, None])),
        "suspend or resume": lambda: web.update(suspend=not web.spec.suspend and choose([False, True])),
        "operator restarted": lambda: env.operator.restart(choose([0, 3, 20])),
        "operator killed soon": lambda: env.operator.kill_after(choose(range(1, 8)), choose([0, 3])),
        "operator frozen": lambda: env.operator.freeze(3),
        "status lost": web.lose_status,
        "activators upgraded": lambda: env.operator.will_be_killed or _upgrade(env),
    }


def _upgrade(env):
    """An activator that stops must be taken out of the Services, so the operator has to run meanwhile."""
    env.run(max(env.operator.active_since - env.now, 0))
    env.activators.upgrade()
    env.run(17)


def run_harmless(env, log):
    web = env.serve(replicas=env.clock.choose([1, 1, 2]))
    web.update(autoscaling=POLICY)
    choose, requests = env.clock.choose, []
    steps = _harmless_steps(env, web, choose)
    env.run(1)
    for _ in range(STEPS):
        phase, step = choose(PHASES), choose(list(steps))
        env.run_until(lambda phase=phase: web.sleep_phase == phase, 20, must=False)
        env.run(choose(DELAYS))
        log(f"{env.now:.3f}: {step}, while {web.sleep_phase}")
        steps[step]()
        for _ in range(choose([0, 1, 1, 3])):
            env.run(choose(DELAYS))
            requests.append(web.infer())
    env.run_until(lambda: all(request.has_ended for request in requests))
    failed = [request for request in requests if not request.code.startswith("works")]
    assert not failed, failed
    web.update(suspend=False, autoscaling=POLICY)
    env.run_until(lambda: web.is_observed and web.sleep_phase == "Asleep" and not web.all_pods)
    assert not FALSE_ALARMS.intersection(web.event_reasons), web.event_reasons


def run_with_faults(env, seed, log):
    this = RandomRun(env, seed * 4, log)  # Another remainder would give it an agent that is too old to sleep.
    web, choose = this.web, this.choose
    web.traffic = 0
    web.update(autoscaling=POLICY)
    for _ in range(3):
        env.run_until(lambda: web.sleep_phase == "Asleep", choose([0, 6, 20, 20]), must=False)
        if choose([False, False, True]):
            web.infer()
        this.step()
    web.update(autoscaling=None)
    web.invariants.good = [(replace(spec, autoscaling=None), codes) for spec, codes in web.invariants.good]
    this.go_back()


def run(seed, log=print):
    with FakeCluster(seed=seed, has_activator=True) as env:
        if seed % 2:
            run_with_faults(env, seed, log)
        else:
            run_harmless(env, log)


if __name__ == "__main__":
    sys.exit(run_seeds(run, *map(int, sys.argv[1:])))

"""The promises hold in random runs, and the runs notice when the code that keeps a promise is taken out."""

from dataclasses import replace

import pytest

from tests.controller import random_run, sleeping_run
from triton_operator.controller.loader import ModelLoader
from triton_operator.controller.pod_client import PodClient
from triton_operator.protocol.agent_status import ServerHealth
from triton_operator.revisions import method
from triton_operator.rollout import actions, config_map, decide, phases, replacement, resolving, shadow_evidence, steps
from triton_operator.rollout.state import Rollout

RUNS = 200
RUNS_PER_TEST = 4
MAX_RUNS_TO_NOTICE = 3000

REAL_AGENT_STATUS, REAL_START_LOAD = PodClient.agent_status, ModelLoader.start_load


def analyse_every_model(rollout):
    return list(rollout.spec.models) if rollout.spec.rollout.analysis and rollout.in_place else []


async def agent_status_without_health(client):
    status = await REAL_AGENT_STATUS(client)
    return status and status.replace(health=ServerHealth())


def start_load_as_progress(loader, *args):
    REAL_START_LOAD(loader, *args)
    loader.state = replace(loader.state, progressed_at=loader.state.load_began)


# For each rule: what to replace so that the operator no longer has it, and the first seed that notices that.
MUTANTS = {
    "ordered start": (config_map, "loaded_in_order", lambda _: [], 20),
    "ready pods": (
        phases,
        "_takes_traffic",
        lambda d: d.rollout.in_place or len(d.new_pods) == len(d.observed.pods),
        0,
    ),
    "caller's trial": (method, "_requires_trial_on_new_pod", lambda *_: (), 20),
    "removed callee": (resolving, "_removes_a_callee", lambda *_: None, 294),
    "no analysis of a return": (steps, "analysed_models", analyse_every_model, 343),
    "pinned files": (Rollout, "to_restore", None, 45),
    "recovered status": (decide, "recover", lambda rollout: rollout, 60),
    "exit on import": (PodClient, "agent_status", agent_status_without_health, 44),
    "abandoned load": (replacement, "has_abandoned_load", lambda *_: False, 25),
    "silent pod": (replacement, "_is_silent", lambda *_: None, 45),
    "endless unload": (replacement, "_never_unloads", lambda *_: None, 286),
    "no progress in a retry": (ModelLoader, "start_load", start_load_as_progress, 173),
    "shadow trial": (shadow_evidence.Evidence, "failures", [], 39),
    "kept streams": (actions, "with_streams_kept", lambda layout, *_: layout, 94),
}


@pytest.mark.parametrize("first", range(0, RUNS, RUNS_PER_TEST))
def test_the_promises_hold_and_the_way_back_is_open(first):
    for seed in range(first, first + RUNS_PER_TEST):
        print(f"Seed {seed}")
        random_run.run(seed)


@pytest.mark.parametrize("seed", range(40))
def test_the_same_holds_with_scale_to_zero_and_no_request_fails(seed):
    sleeping_run.run(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(RUNS, RUNS + 40))
def test_the_same_holds_in_long_runs(seed):
    random_run.run(seed, steps=15)


@pytest.mark.slow
@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=MUTANTS)
def test_the_runs_notice_a_missing_rule(mutant, monkeypatch):
    """The search begins at the listed seed to save time. It goes on from there when the runs have changed."""
    *patch, first = mutant
    with monkeypatch.context() as mutated:
        mutated.setattr(*patch)
        seed = next(filter(random_run.fails, range(first, first + MAX_RUNS_TO_NOTICE)), None)
    print(f"Seed {seed} notices it.")
    assert seed is not None
    assert not random_run.fails(seed)

"""Loads, warm-ups and checks on a pod, and what the status says when they fail."""

import pytest

from tests.fakes.specs import Model
from triton_operator.controller.loader import cause_of

FAILURES = {
    "load": ("fails 1", {}, "LoadFailed", "ImportError: fails 1"),
    "cause only in the log": ("misconfigured 1", {}, "LoadFailed", "misconfigured 1"),
    "hidden load": ("fails 1", {"checked": True}, "LoadFailed", "ImportError: fails 1"),
    "warm-up": ("chokes 1", {}, "WarmupFailed", "ZeroDivisionError"),
    "check": ("wrong 1", {"checked": True}, "CheckFailed", '"OUT"'),
    "crash": ("crashes 1", {}, "Crashed", "kubectl logs"),
}


def model_calls(env):
    """The loads and unloads so far, without the revision in the names of hidden models."""
    calls = [(write.verb, write.body) for write in env.writes if write.kind == "Triton"]
    return [f"{verb} {'hidden ' * model.startswith('trial-')}{model.rpartition('-')[2]}" for verb, model in calls]


@pytest.mark.parametrize(("code", "changes", "reason", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_failure_names_the_pod_and_the_cause(env, code, changes, reason, cause):
    web = env.serve(replicas=1)
    (pod,) = web.pods
    web.release(code, **changes)
    assert web.settle() == reason
    assert pod.name in web.message
    assert cause in web.message
    assert "trial-" not in web.message
    assert web.pods_serving("works 0") == [pod]


def test_a_check_that_gets_no_answer_costs_the_pod(env):
    web = env.serve(replicas=1)
    (pod,) = web.pods
    web.release("stuck 1", checked=True)
    assert web.settle() == "CheckFailed"
    assert pod not in web.pods


def test_a_candidate_is_tried_under_a_hidden_name_that_is_unloaded_before_the_real_load(env):
    web = env.serve(replicas=1)
    env.writes.clear()
    web.release("works 1", warmed=True)
    assert web.settle() == "Serving"
    assert model_calls(env) == ["load hidden a", "unload hidden a", "load a"]


def test_only_changed_models_are_loaded_and_removed_ones_are_unloaded(env):
    web = env.serve(models={"a": Model(), "b": Model()}, replicas=1)
    env.writes.clear()
    web.update(models={"a": Model(), "c": Model()})
    assert web.settle() == "Serving"
    assert model_calls(env) == ["load c", "unload b"]


def test_a_pinned_ensemble_serves_throughout_a_change_of_its_member(env):
    web = env.serve(ensemble="pinned", replicas=1)
    triton = web.pods[0].triton
    web.release("works 1")
    env.run_until(lambda: "chain" not in triton.ready_models() or (web.is_observed and web.reason == "Serving"))
    assert (triton.code_of("chain"), list(triton.ready_models()["a"])) == ("works 1", [2])


LOG = """\
E1225 07:00:00.000001 1 manager.cc:1415] "Poll failed for model directory 'other': no"
E1225 07:00:00.000002 1 manager.cc:1415] "Poll failed for model directory 'm1': \\"x\\" is bad"
I1225 07:00:00.000003 1 server.cc:1] "m1 is mentioned"
"""


@pytest.mark.parametrize(
    ("error", "log", "cause"),
    [
        ("load failed for model 'm1': E: x\n\nAt:\n  <frozen importlib._b>(2): _call\n;\n", "", "E: x At:."),
        ("failed to load 'm1', failed to poll", LOG, "Poll failed for model directory 'm1': \"x\" is bad."),
        ("failed to load 'm1', failed to poll", "", "failed to poll."),
        pytest.param(f"first {'x' * 20_000} last", "", f"first {'x' * 589} ... {'x' * 195} last.", id="long"),
    ],
)
def test_tritons_error_is_cut_down_to_its_cause(error, log, cause):
    assert cause_of("m1", error, log) == cause

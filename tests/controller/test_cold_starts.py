"""A revision is good only if its pods become ready and it can start. The fake Triton loads callers first."""

from dataclasses import replace

import pytest

from tests.fakes.specs import CALLEE, Model
from triton_operator.workloads import template

BLS = {"a": Model(calls=True, warmed=True), CALLEE: Model()}
ALL_AT_ONCE = {"maxUnavailable": 2}


def test_a_bls_model_with_a_warmup_restarts_without_the_operator(env):
    web = env.serve(models=BLS, ensemble="floating")
    env.operator.stop()
    web.pods[0].kill_triton()
    web.pods[1].delete()
    env.run(20)
    assert [pod.ready for pod in web.pods] == [True, True]


def test_under_an_agent_that_cannot_order_a_start_the_warmup_follows_it(env, monkeypatch):
    build = template.build
    monkeypatch.setattr(template, "build", lambda *args: build(*args).replace(has_watchdog=None))
    web = env.serve(models=BLS, replicas=1)
    (pod,) = web.pods
    pod.agent.orders_the_start = False
    env.operator.stop()
    pod.kill_triton()
    env.run(20)
    assert (pod.ready, len(pod.triton.ready_models()["a"][1].config.model_warmup)) == (True, 0)
    env.operator.start()
    assert web.settle() == "Serving"
    assert len(pod.triton.ready_models()["a"][1].config.model_warmup) == 1


@pytest.mark.parametrize("pace", [{}, ALL_AT_ONCE, {"maxUnavailable": "100%", "maxSurge": 0}])
def test_a_revision_whose_pods_never_become_ready_is_rolled_back(env, pace):
    web = env.serve(rollout=pace)
    good = web.status.current_revision
    web.update(gated=True)
    assert web.settle() == "PodsNotReady"
    assert "example.com/registered" in web.message
    assert (web.status.current_revision, web.status.ready_replicas, "Stalled" in web.conditions) == (good, 2, True)


def test_a_first_revision_resumes_when_its_pods_become_ready(env):
    web = env.create(gated=True)
    assert (web.settle(), web.status.current_revision) == ("PodsNotReady", "")
    for pod in web.pods:
        pod.open_readiness_gates()
    web.spec = replace(web.spec, gated=False, patch=web.spec.to_json())  # The spec is the same, and no longer bad.
    assert web.settle() == "Serving"


@pytest.mark.parametrize("strategy", ["Auto", "InPlace"])
@pytest.mark.parametrize("checked", ["caller", "ensemble"])
def test_a_callers_checks_run_before_clients_reach_a_changed_callee(env, strategy, checked):
    models = {"a": Model(calls=True, checked=checked == "caller"), CALLEE: Model()}
    web = env.serve(
        models=models, ensemble="floating", ensemble_checked=checked == "ensemble", rollout={"strategy": strategy}
    )
    pods = web.pods
    web.update_model(CALLEE, inline="wrong 1")
    assert (web.settle(), web.pods) == ("CheckFailed", pods)  # The invariants see any wrong answer.


@pytest.mark.parametrize(
    ("caller", "reason"), [({}, "InvalidSpec"), ({"checked": True}, "CheckFailed"), ({"warmed": True}, "WarmupFailed")]
)
def test_a_callee_that_is_still_called_cannot_be_removed(env, caller, reason):
    model = Model(calls=True, **caller)
    web = env.serve(models={"a": model, CALLEE: Model()})
    web.update(models={"a": model})
    assert web.settle() == reason
    assert len(web.pods_serving("works 0", CALLEE)) == 2
    web.update(models={"a": replace(model, calls=False)})
    assert web.settle() == "Serving"

"""The shadow trial, on the fake cluster with the proxy's real logic."""

import pytest

from tests.fakes.cluster import FakeCluster
from tests.fakes.pod import OLDER_AGENT
from tests.fakes.specs import CALLEE, ENSEMBLE, IMAGES, MODEL, PAUSE, Model
from triton_operator.api import names
from triton_operator.kube.kinds import DISRUPTION_BUDGET, JOB, SERVICE

SEQUENCES = {"sequence_batching": {"max_sequence_idle_microseconds": 1000}}
WIDER = [{"name": "IN", "data_type": "TYPE_FP32", "dims": [2]}]


def policy(**more):
    return {"shadow": {"requests": 40, "timeout": "20s"} | more}


def serve(env, model=None, shadow=None, traffic=20, **fields):
    web = env.serve(model, **{"rollout": policy(**shadow or {}) | fields.pop("rollout", {})} | fields)
    web.traffic = traffic
    return web


def until_compared(env, web, count=5):
    env.run_until(lambda: web.shadow and any(each.compared >= count for each in web.shadow.models.values()))


def message_of(web, reason):
    return next(event["message"] for event in reversed(web.events) if event["reason"] == reason)


def loads_of(env, name):
    return [write for write in env.writes if write.verb == "load" and write.body == name]


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_good_change_passes_and_leaves_nothing_behind(env, replicas):
    web = serve(env, Model(checked=True), replicas=replicas)
    pods = web.pods
    web.release("works 1")
    assert (web.settle(), web.pods_serving("works 1"), web.shadow.outcome) == ("Serving", pods, "Passed")
    assert message_of(web, "ShadowPassed").endswith(
        "a: 40 requests were compared, and 0 differed. "
        "The candidate took 2 ms on average, and the serving revision 1 ms."
    )
    assert (web.proxy, web.owned(JOB)) == (None, [])
    calls = [(write.verb, write.body) for write in env.writes if write.kind == "Triton"][-replicas - 2 :]
    hidden = f"trial-{web.status.current_revision}-a"
    assert calls == [("load", hidden), ("unload", hidden), *[("load", MODEL)] * replicas]


@pytest.mark.parametrize(
    ("code", "shadow", "evidence"),
    [
        ("errs 1", {}, "a: 40 of 40 answers were errors; the serving revision had none."),
        ("nans 1", {}, "a: 4 of 40 answers had NaN in OUT; the serving revision had none."),
        ("stuck 1", {}, "a: 1 of 1 answers did not come in time"),
        ("wrong 1", {"compare": {MODEL: {}}}, "a: 40 of 40 answers had values in OUT that were over 1e-05 off"),
    ],
)
def test_a_bad_version_reaches_no_client(env, code, shadow, evidence):
    web = serve(env, shadow=shadow)
    before = len(loads_of(env, MODEL))
    web.release(code)
    env.run_until(lambda: "Stalled" in web.conditions)
    assert (web.reason, web.shadow.outcome, len(loads_of(env, MODEL))) == ("ShadowFailed", "Failed", before)
    assert all(evidence in text for text in (web.message, web.shadow.message, message_of(web, "ShadowFailed")))
    assert names.LOGS not in web.revisions[-1]["metadata"]["annotations"]
    assert (web.settle(), len(web.pods_serving("works 0")), web.proxy) == ("ShadowFailed", 2, None)


@pytest.mark.parametrize("config", [{"max_batch_size": 16}, {"instance_group": [{"kind": "KIND_MODEL", "count": 1}]}])
def test_another_batch_size_or_device_is_a_change(env, config):
    web = serve(env)
    web.update_model(config=config)
    assert (web.settle(), web.shadow.outcome) == ("Serving", "Passed")


def test_other_values_pass_unless_they_are_compared(env):
    web = serve(env)
    web.release("wrong 1")
    assert (web.settle(), web.shadow.outcome) == ("Serving", "Passed")


def test_a_fix_for_a_version_that_fails_every_request_passes(env):
    web = serve(env, Model(inline="errs 0"))
    web.release("errs 1")
    assert (web.settle(), "both revisions refused them" in web.message) == ("TooFewRequests", True)
    web.release("works 2")
    assert (web.settle(), "The serving revision refused 40 of them." in web.shadow.message) == ("Serving", True)


@pytest.mark.parametrize(
    ("traffic", "fault", "cause"),
    [
        (0, None, "The servers have had no request for it either"),
        (20, "gets_connections", "on connections that do not lead through the proxy"),
        (20, "can_start", "The proxy has no pod. If this lasts, run `kubectl describe job web-shadow`"),
    ],
)
def test_too_few_requests_pause_it_with_the_cause_until_it_is_promoted(env, traffic, fault, cause):
    web = serve(env, traffic=traffic)
    vars(env.shadow_proxies).update({fault: False} if fault else {})
    web.release("works 1")
    assert web.settle() == "TooFewRequests"
    assert "a has had 0 of the 40 requests that the shadow trial needs, and the proxy has seen 0" in web.message
    assert cause in web.message
    writes = len(env.writes)
    env.run(100)
    assert (web.reason, env.writes[writes:], web.pods_serving("works 1")) == ("TooFewRequests", [], [])
    web.promote()
    assert (web.settle(), web.shadow.outcome) == ("Serving", "Promoted")
    assert "promoted without a full comparison" in message_of(web, "ShadowSkipped")


def test_a_pause_ends_when_requests_come(env):
    web = serve(env, traffic=0)
    web.release("works 1")
    assert web.settle() == "TooFewRequests"
    web.traffic = 20
    env.run_until(lambda: web.reason == "Serving")
    assert web.shadow.outcome == "Passed"


def test_a_proxy_that_cannot_reach_the_pods_stays_out_of_the_service(env):
    web = serve(env)
    web.release("works 1")
    env.run_until(lambda: web.proxy)
    web.proxy.reaches_pods = False
    assert (web.settle(), web.proxy.is_ready, "NetworkPolicy" in web.message) == ("TooFewRequests", False, True)


@pytest.mark.parametrize(("full", "reason"), [(False, "AwaitingPromotion"), (True, "Serving")])
def test_one_promotion_skips_only_the_shadow_trial(env, full, reason):
    web = serve(env, traffic=0, rollout=PAUSE)
    web.release("works 1")
    web.settle()
    web.promote(full=full)
    env.run(20)
    assert web.reason == reason


@pytest.mark.parametrize("full", [False, True])
def test_a_promotion_does_not_pass_a_candidate_that_has_differed(env, full):
    web = serve(env, shadow={"requests": 1000})
    web.release("errs 1")
    until_compared(env, web)
    web.promote(full=full)
    assert web.settle() == "ShadowFailed"


def test_a_return_is_not_held_up(env):
    web = serve(env, models={MODEL: Model(), CALLEE: Model()})
    first = web.spec
    web.release("works 1")
    web.settle()
    web.update_model(CALLEE, inline="works 2")
    web.settle()
    web.traffic = 0
    web.update(web.spec.with_model(MODEL, version=1, inline="works 0"))  # one commit of two is reverted
    assert (web.settle(), web.shadow.outcome) == ("Serving", "Skipped")
    web.release("works 3")
    assert web.settle() == "TooFewRequests"
    web.update(first)
    assert (web.settle(), web.proxy) == ("Serving", None)
    assert "it is a return to a good revision" in web.shadow.message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {MODEL: Model(instances=2)}}, "no serving model gets new files or a new config."),
        ({"models": {MODEL: Model(config={"instance_group": [{"count": 1}]})}}, "new files or a new config."),
        ({"models": {MODEL: Model(), CALLEE: Model()}}, "no serving model gets new files or a new config."),
        ({"image": IMAGES[1]}, "and new pods cannot be compared."),
        (
            {"models": {MODEL: Model(inline="works 1")}, "rollout": policy(exclude=[MODEL])},
            "rollout.shadow.exclude keeps copies from a.",
        ),
    ],
)
def test_a_change_with_nothing_to_compare_says_so_and_goes_on(env, change, message):
    web = serve(env, traffic=0)
    web.update(**change)
    assert (web.settle(), web.shadow.outcome) == ("Serving", "Skipped")
    assert message_of(web, "ShadowSkipped").endswith(message)
    assert "Job" not in {write.kind for write in env.writes}


@pytest.mark.parametrize(
    ("before", "change", "fields", "cause"),
    [
        (Model(), {"config": {"input": WIDER}}, {}, "its inputs have changed"),
        (Model(), {"config": {"max_batch_size": 0}}, {}, "its inputs have changed"),
        (Model(decoupled=True), {}, {}, "it is decoupled"),
        (Model(), {}, {"rollout": {"strategy": "RollingUpdate"}}, "the change needs new pods, since the strategy"),
        (Model(config=SEQUENCES), {}, {"rollout": {"strategy": "InPlace"}}, "the proxy would move clients between"),
        (
            Model(),
            {},
            {"shadow": {"compare": {MODEL: {"outputs": ["X"]}}}},
            "rollout.shadow.compare names the output X",
        ),
    ],
)
def test_what_cannot_be_shadowed_waits_for_a_promotion(env, before, change, fields, cause):
    web = serve(env, before, **fields)
    pods = web.all_pods
    web.release("works 1", **change)
    assert (web.settle(), web.all_pods, web.pods_serving("works 1"), web.proxy) == ("CannotShadow", pods, [], None)
    assert f"a cannot be shadowed, because {cause}" in web.message
    env.operator.restart()
    env.run(100)
    assert (web.reason, web.all_pods) == ("CannotShadow", pods)
    for pod in pods:
        pod.delete()
    assert (web.settle(), web.pods_serving("works 1")) == ("CannotShadow", [])
    web.promote()
    assert (web.settle(), len(web.pods_serving("works 1")), web.shadow.outcome) == ("Serving", 2, "Promoted")


def test_the_models_that_can_be_shadowed_are_before_it_pauses_for_another(env):
    web = serve(env, models={MODEL: Model(), CALLEE: Model(decoupled=True)})
    web.update(web.spec.with_model(MODEL, inline="works 1").with_model(CALLEE, inline="works 2"))
    assert (web.settle(), web.shadow.models[MODEL].compared) == ("CannotShadow", 40)
    env.run(30)
    assert web.proxy is None


def test_a_fix_for_pods_that_cannot_start_is_not_held_up(env):
    web = serve(env, replicas=1)
    env.deployments.set_pod_quota(0)
    web.pods[0].delete()
    env.run(30)
    web.update(web.spec.with_model(MODEL, inline="works 1"), image=IMAGES[1])
    env.run(1)
    env.deployments.set_pod_quota(None)
    assert (web.settle(), "no pod is serving" in web.shadow.message) == ("Serving", True)


@pytest.mark.parametrize(("code", "reason"), [("works 1", "Serving"), ("nans 1", "ShadowFailed")])
@pytest.mark.parametrize(
    ("fields", "caller", "callee"),
    [
        ({"ensemble": "floating"}, ENSEMBLE, MODEL),
        ({"models": {MODEL: Model(calls=True), CALLEE: Model()}}, MODEL, CALLEE),
    ],
)
def test_a_member_is_compared_through_its_callers(env, fields, caller, callee, code, reason):
    web, env.shadow_proxies.asked_for = serve(env, **fields), [caller]
    web.update_model(callee, inline=code)
    assert (web.settle(), web.shadow.models[caller].compared, web.shadow.models[callee].compared) == (reason, 40, 0)


def test_requests_that_never_call_the_changed_model_do_not_count_for_it(env):
    web = serve(env, models={MODEL: Model(calls=True), CALLEE: Model()})
    env.shadow_proxies.asked_for, env.shadow_proxies.makes_bls_calls = [MODEL], False
    web.update_model(CALLEE, inline="errs 1")
    env.run_until(lambda: web.reason == "TooFewRequests")
    assert "b has had 0 of the 40 requests" in web.message
    assert "Not all of those requests call a changed version of it" in web.message


def test_an_ensemble_that_pins_an_unchanged_version_does_not_count_for_a_new_one(env):
    step = {"model_name": MODEL, "model_version": 1, "input_map": {"IN": "IN"}, "output_map": {"OUT": "OUT"}}
    pinned = {"models": {ENSEMBLE: {"config": {"ensemble_scheduling": {"step": [step]}}}}}
    web = serve(env, Model(latest=True, config={"version_policy": {"all": {}}}), ensemble="floating", patch=pinned)
    env.shadow_proxies.asked_for = [ENSEMBLE]
    env.store.upload(2, "nans 1")
    web.refresh()
    env.run_until(lambda: web.reason == "TooFewRequests")
    assert (web.shadow.models[ENSEMBLE].compared >= 40, "a has had 0 of" in web.message) == (True, True)


def test_a_model_that_only_names_another_keeps_its_backend(env):
    onnx = {"backend": None, "platform": "onnxruntime_onnx"}
    files = {"models": {MODEL: {"files": {"1/model.onnx": {"inline": "works 0"}}}}}
    web = serve(env, traffic=0, models={MODEL: Model(calls=True, config=onnx), CALLEE: Model()}, patch=files)
    web.update_model(CALLEE, inline="works 1")
    assert web.settle() == "TooFewRequests"
    hidden = web.selected_pods[0].triton.ready_models()[f"trial-{web.attempt.revision}-a"][1].config
    assert (hidden.backend, hidden.default_model_filename) == ("", "")


def test_the_autoscaler_adds_pods_while_a_change_on_new_pods_is_paused(env):
    fields = {"replicas": 1, "autoscaling": {"maxReplicas": 2}, "rollout": {"strategy": "RollingUpdate"}}
    web = serve(env, Model(inline="heavy 0"), traffic=0, **fields)
    web.release("heavy 1")
    assert web.settle() == "CannotShadow"
    web.traffic = 15
    env.run_until(lambda: len(web.pods_serving("heavy 0")) == 2)


def test_an_older_agent_cannot_redirect_a_callers_requests(env):
    env.operator.agent_image = OLDER_AGENT
    env.operator.restart()
    web = serve(env, models={MODEL: Model(calls=True), CALLEE: Model()})
    for revision in web.revisions:
        del revision["data"]["template"]["redirectsCalls"]
    env.operator.restart()
    web.update_model(CALLEE, inline="works 1")
    assert (web.settle(), list(web.shadow.models)) == ("Serving", [CALLEE])
    assert "The requests for a are not copied, because the pods' agents are too old" in web.shadow.message


def test_the_callers_of_an_excluded_model_get_no_copies(env):
    web = serve(env, shadow={"exclude": [CALLEE]}, models={MODEL: Model(calls=True), CALLEE: Model()})
    web.update_model(inline="works 1")
    assert (web.settle(), env.shadow_proxies.answers) == ("Serving", {})


@pytest.mark.parametrize("downtime", [0, 10, 100])
def test_the_next_leader_goes_on_with_the_counts(env, downtime):
    web = serve(env, shadow={"requests": 100, "timeout": "10m"})
    web.release("works 1")
    until_compared(env, web, 20)
    trial = web.shadow.id
    env.operator.restart(downtime)
    env.run(max(downtime - 1, 0))
    assert web.proxy.is_ready == (downtime < 100)
    assert (web.settle(), web.shadow.id, web.shadow.models[MODEL].compared) == ("Serving", trial, 100)


def test_a_proxy_that_dies_is_replaced_but_not_without_end(env):
    web = serve(env, shadow={"requests": 200, "timeout": "10m"})
    web.release("works 1")
    for count in (10, 20, 30):
        until_compared(env, web, count)
        env.run_until(lambda: web.proxy)
        web.proxy.kill()
    assert (web.settle(), "the proxy has died too often" in web.message) == ("CannotShadow", True)
    env.api.delete(JOB, "web-shadow")
    env.run_until(lambda: web.reason == "Serving")
    assert web.shadow.models[MODEL].compared == 200


def test_the_trial_starts_over_on_another_pod(env):
    web = serve(env, shadow={"requests": 100, "timeout": "10m"})
    web.release("works 1")
    until_compared(env, web)
    trial = web.shadow.id
    web.selected_pods[0].delete()
    assert (web.settle(), web.shadow.outcome, web.shadow.id != trial) == ("Serving", "Passed", True)


def test_a_difference_is_not_forgotten_with_its_pod(env):
    web = serve(env, shadow={"requests": 1000})
    web.release("nans 1")
    until_compared(env, web, 10)
    trial = web.shadow.id
    web.selected_pods[0].delete()
    assert (web.settle(), web.shadow.id) == ("ShadowFailed", trial)


def test_no_copy_reaches_a_serving_member_or_waits_for_its_resources(env):
    limited = {"instance_group": [{"count": 1, "rate_limiter": {"resources": [{"name": "R", "count": 1}]}}]}
    web = serve(env, traffic=0, models={MODEL: Model(calls=True), CALLEE: Model(config=limited)})
    web.update_model(inline="works 1")
    web.settle()
    callee = web.selected_pods[0].triton.ready_models()[f"trial-{web.attempt.revision}-b"][1]
    assert not callee.config.instance_group[0].HasField("rate_limiter")


def test_a_promotion_for_a_shadow_trial_that_is_skipped_does_not_skip_a_step(env):
    web = serve(env, Model(checked=True), shadow={"exclude": [MODEL]}, rollout=PAUSE)
    web.release("works 1")
    env.run_until(lambda: web.reason == "Trying")
    web.promote()
    assert web.settle() == "AwaitingPromotion"


def test_a_crash_in_the_trial_fails_it_without_quoting_the_log(env):
    web = serve(env, shadow={"requests": 1000})
    web.release("works 1")
    until_compared(env, web)
    web.selected_pods[0].kill_triton()
    assert (web.settle(), web.shadow.outcome, "in the shadow trial. See" in web.message) == ("Crashed", "Failed", True)


def test_too_little_memory_names_the_second_copy(env):
    web = serve(env)
    web.release("hogs 1")
    assert (web.settle(), "The shadow trial loads a second copy of a" in web.message) == ("OutOfMemory", True)


@pytest.mark.parametrize("rollout", [{}, policy(exclude=[MODEL]), policy(requests=1)])
def test_a_change_of_the_policy_applies_to_a_running_trial(env, rollout):
    web = serve(env, shadow={"requests": 10000})
    web.release("works 1")
    until_compared(env, web)
    web.update(rollout=rollout)
    assert (web.settle(), web.proxy) == ("Serving", None)


def test_the_proxy_is_out_of_the_service_while_the_resource_is_suspended(env):
    web = serve(env, shadow={"requests": 400, "timeout": "10m"})
    web.release("works 1")
    until_compared(env, web)
    web.update(suspend=True)
    env.run(30)
    assert not web.proxy.is_ready
    web.update(suspend=False)
    assert (web.settle(), web.shadow.outcome) == ("Serving", "Passed")


def test_a_proxy_with_an_open_stream_stays_out_of_the_service_and_takes_the_next_trial(env):
    web = serve(env)
    web.release("works 1")
    until_compared(env, web)
    proxy, web.proxy.has_stream = web.proxy, True
    assert (web.settle(), web.proxy, proxy.is_ready) == ("Serving", proxy, False)
    web.release("errs 2")
    assert (web.settle(), web.proxy) == ("ShadowFailed", proxy)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"ports": [{"port": 9000}]}, "CannotShadow"),
        ({"ports": [{"port": 8000}], "publishNotReadyAddresses": True}, "CannotShadow"),
        ({"ports": [{"port": 80, "targetPort": 8001}, {"port": 9000, "targetPort": "sidecar"}]}, "Serving"),
        ({"ports": [{"port": 9000}], "selector": {"app": "other"}}, "Serving"),
    ],
)
def test_the_proxy_joins_no_service_in_which_it_would_fail_requests(env, spec, reason):
    web = serve(env)
    env.api.create(SERVICE, {"metadata": {"name": "mine"}, "spec": {"selector": {names.NAME: "web"}} | spec})
    web.release("works 1")
    assert (web.settle(), bool(env.shadow_proxies.answers)) == (reason, reason == "Serving")


def test_a_refused_job_pauses_the_rollout_until_it_is_accepted(env):
    web, fault = serve(env), env.api.fail(JOB, status=403, message="exceeded quota")
    web.release("works 1")
    env.run(20)
    assert (web.reason, "exceeded quota" in web.message) == ("CannotShadow", True)
    env.run(100)
    assert web.event_reasons.count("Paused") == 1
    fault.remove()
    env.run_until(lambda: web.reason == "Serving")


def test_a_sleeping_resource_keeps_one_pod_until_its_change_is_promoted():
    with FakeCluster(has_activator=True) as env:
        web = serve(env, traffic=0, autoscaling={"scaleToZero": {"idleAfter": "10s"}})
        env.run_until(lambda: web.reason == "Asleep")
        web.release("works 1")
        assert (web.settle(), len(web.pods_serving("works 0"))) == ("TooFewRequests", 1)
        web.promote()
        env.run_until(lambda: web.reason == "Asleep" and not web.owned(JOB))
        request = web.infer()
        env.run_until(lambda: request.has_ended)
        assert request.code == "works 1"


def test_the_budget_and_an_autoscaler_do_not_count_the_proxy(env):
    web = serve(env)
    (budget,) = web.owned(DISRUPTION_BUDGET)
    assert budget["spec"]["selector"]["matchExpressions"] == [{"key": names.SHADOW, "operator": "DoesNotExist"}]
    assert web.status.selector == f"{names.NAME}=web,!{names.SHADOW}"

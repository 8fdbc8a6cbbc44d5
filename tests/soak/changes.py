"""The spec changes that the soak makes. A bad one returns the reason that it must stall with."""

from tests.cluster.harness import eventually, is_true
from tests.cluster.models import IMAGE, NEXT_IMAGE, check, code, instances, manifest, model
from tests.cluster.shadowing import proxy_pods, shadow_of
from tests.cluster.sleeping import Client, sleep_of


def _set_version(state, version, *, checked):
    state.web.patch(models={"m": {"version": version, "checks": [check(version)] if checked else None}})


def nothing(_):
    pass


def new_version(state):
    state.version = state.publish()
    state.good.append(state.version)
    _set_version(state, state.version, checked=state.random.random() < 0.5)


def new_version_in_mid_trial(state):
    new_version(state)
    _await_shadow_trial(state)


def version_with_nan_in_mid_trial(state):
    _set_version(state, state.publish(factor="np.nan"), checked=False)
    _await_shadow_trial(state)
    return "ShadowFailed"


def _await_shadow_trial(state):
    """So that the fault comes while the proxy is in the Service."""
    state.web.wait_until(lambda each: shadow_of(each).get("outcome") == "Running", "a shadow trial")
    eventually(lambda: any(is_true(pod, "Ready") for pod in proxy_pods(state.web)), "the proxy")


def old_version(state):
    state.version = state.random.choice(state.good)
    _set_version(state, state.version, checked=False)


def change_instances(state):
    state.instances = 3 - state.instances
    state.web.patch(models={"m": {"config": instances(state.instances)}})


def change_streaming_instances(state):
    state.streaming_instances = 3 - state.streaming_instances
    state.web.patch(models={"streams": {"config": instances(state.streaming_instances)}})


def version_that_exits(state):
    _set_version(state, state.publish(on_load="os._exit(3)"), checked=False)
    return "LoadFailed"


def version_that_fails_to_load(state):
    _set_version(state, state.publish(on_load="raise ValueError('broken')"), checked=False)
    return "LoadFailed"


def version_that_answers_wrongly(state):
    _set_version(state, state.publish(factor=-1), checked=True)
    return "CheckFailed"


def create_and_delete_another(state):
    ns = state.web.ns
    ns.serve(manifest({"m": model(2)}, name="neighbour", rollout={"drain": "0s"}))
    ns.kubectl("delete", "im/neighbour")
    eventually(lambda: "neighbour" not in ns.kubectl("get", "pods,secrets"), "what it owned to go")


def sleep_and_wake_another(state):
    """The resource under test always has traffic, so another one sleeps. It stays, and so meets every later fault."""
    if state.sleeper is None:
        policy = {"scaleToZero": {"idleAfter": "2s"}}
        state.sleeper = state.web.ns.serve(manifest({"m": model(2)}, name="sleeper", autoscaling=policy))
    asleep = state.sleeper.from_now_on().wait_until(lambda each: sleep_of(each).get("freedAt"), "sleep")
    with Client(state.sleeper) as client:
        assert [client(protocol) for protocol in state.random.sample(["http", "grpc"], 2)] == [2, 2]
    state.sleeper.wait_until(lambda each: sleep_of(each)["wakes"] > sleep_of(asleep)["wakes"], "its wake")


def change_replicas(state):
    state.replicas = 5 - state.replicas
    state.web.patch(replicas=state.replicas)


def change_image(state):
    image = state.web.pods()[0]["spec"]["containers"][0]["image"]
    state.web.patch(server={"image": NEXT_IMAGE if image == IMAGE else IMAGE})


def change_callee(state):
    state.callee_factor += 1
    state.web.patch(models={"callee": slow_callee(state.callee_factor)})


def slow_callee(factor):
    return model(code(factor, on_load="time.sleep(3)"))


def fix_spec(state):
    _set_version(state, state.version, checked=False)


IN_MID_TRIAL = (new_version_in_mid_trial, version_with_nan_in_mid_trial)
IN_PLACE = (
    *(nothing, new_version, old_version, change_instances, change_streaming_instances),
    *(version_that_fails_to_load, version_that_answers_wrongly, create_and_delete_another, sleep_and_wake_another),
    *IN_MID_TRIAL * 2,
)
REPLACE_ANY_POD = (version_that_exits, change_callee, change_image)
WITH_NEW_PODS = (change_replicas, *REPLACE_ANY_POD)

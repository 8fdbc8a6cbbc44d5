"""`server.logging` and `server.tracing`, which are changed in the running servers."""

SETTINGS = {
    "server": {"logging": {"log_verbose_level": 2}, "tracing": {"trace_level": ["TIMESTAMPS"], "trace_rate": 5}}
}
CHANGED = (2, ["TIMESTAMPS"], ["5"])
DEFAULTS = (0, ["OFF"], ["1000"])


def settings_of(pod):
    return pod.triton.logging["log_verbose_level"], pod.triton.tracing["trace_level"], pod.triton.tracing["trace_rate"]


def test_settings_change_and_change_back_without_a_rollout(env):
    web = env.serve()
    env.writes.clear()
    for patch, expected in [(SETTINGS, CHANGED), ({}, DEFAULTS)]:
        web.update(patch=patch)
        assert web.settle() == "Serving"
        assert [settings_of(pod) for pod in web.pods] == [expected] * 2
    assert {write.kind for write in env.writes} == {"InferenceModel"}


def test_a_restarted_triton_gets_the_settings_again(env):
    web = env.serve(replicas=1, patch=SETTINGS)
    web.pods[0].kill_triton()
    assert web.settle() == "Serving"
    assert settings_of(web.pods[0]) == CHANGED


def test_refused_settings_are_reported_once_and_stop_nothing(env):
    web = env.serve(replicas=1)
    (pod,) = web.pods
    pod.triton.settings_error = "no trace file is set"
    web.update(patch=SETTINGS)
    assert web.settle() == "Serving"
    (event,) = [each for each in web.events if each["reason"] == "SettingsRefused"]
    assert pod.name in event["message"]
    assert "no trace file is set" in event["message"]


def test_a_suspended_resource_keeps_its_settings(env):
    web = env.serve(replicas=1)
    web.update(suspend=True, patch=SETTINGS)
    web.settle()
    assert settings_of(web.pods[0]) == DEFAULTS

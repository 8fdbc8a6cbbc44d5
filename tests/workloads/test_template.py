import pytest

from tests.cluster.models import config, model
from tests.revisions.building import AGENT, resource, revision
from triton_operator.revisions import llms
from triton_operator.workloads import flags, gpus, template
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.merge import merge


def pod(**settings):
    return revision({"m": model(2)}, **settings).template.body["spec"]


@pytest.mark.parametrize(
    ("base", "patch", "merged"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"tolerations": [{"key": "a"}]}, {"tolerations": [{"key": "b"}]}, {"tolerations": [{"key": "b"}]}),
        (
            {"env": [{"name": "A", "value": "1"}, {"name": "B"}]},
            {"env": [{"name": "C"}, {"name": "A", "value": "2"}]},
            {"env": [{"name": "A", "value": "2"}, {"name": "B"}, {"name": "C"}]},
        ),
    ],
)
def test_pod_template_merge(base, patch, merged):
    assert merge(base, patch) == merged


def test_a_pod_template_adds_to_the_operators():
    mount = {"name": "extra", "mountPath": "/extra"}
    patch = {"spec": {"serviceAccountName": "x", "containers": [{"name": "triton", "volumeMounts": [mount]}]}}
    plain, patched = pod(), pod(server={"podTemplate": patch})
    assert patched["serviceAccountName"] == "x"
    assert patched["containers"][0]["volumeMounts"] == [*plain["containers"][0]["volumeMounts"], mount]


def test_the_grace_period_and_connection_age_follow_the_drain():
    spec = pod(rollout={"drain": "16s"}, server={"args": ["--exit-timeout-secs", "100"]})
    (triton,) = spec["containers"]
    assert triton["lifecycle"] == {"preStop": {"sleep": {"seconds": 16}}}
    assert flags.value_of("grpc-max-connection-age", triton["args"]) == "6000"
    assert flags.ALLOW_PINGS in triton["args"]
    assert spec["terminationGracePeriodSeconds"] == 121


@pytest.mark.parametrize(("ephemeral", "limit"), [("1k", 900), ("1Gi", 2000), ("1e9", 2000)])
def test_the_agent_keeps_within_the_pods_storage(ephemeral, limit):
    spec = pod(server={"storageSize": "2k", "resources": {"limits": {"ephemeral-storage": ephemeral}}})
    assert f"--storage-bytes={limit}" in spec["initContainers"][0]["command"]


def test_a_flag_that_the_user_gives_is_not_given_again():
    cached = {"m": model(2, config={"response_cache": {"enable": True}})}
    assert len(revision(cached).template.flags) == 2
    assert (
        revision(cached, server={"args": ["--cache-config", "redis,host=x", "--rate-limit=off"]}).template.flags == []
    )


def env_of(spec):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in spec["containers"][0]["env"]}


def on_triton(**fields):
    return {"podTemplate": {"spec": {"containers": [{"name": "triton", **fields}]}}}


@pytest.mark.parametrize(
    ("server", "visible", "has_gpu"),
    [
        ({}, "void", False),
        ({"resources": {"limits": {"cpu": 1, "rdma/hca": 1, "nvidia.com/gpu": 0}}}, "void", False),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, None, True),
        ({"resources": {"limits": {"nvidia.com/mig-1g.5gb": "1"}}}, None, True),
        ({"resources": {"limits": {"aliyun.com/gpu-mem": 4}}}, None, False),
        ({"resources": {"claims": [{"name": "device"}]}}, None, True),
        (on_triton(resources={"limits": {"nvidia.com/gpu": 1}}), None, True),
        ({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}, "all", True),
        (on_triton(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}]), "none", False),
        (on_triton(envFrom=[{"configMapRef": {"name": "env"}}]), None, False),
        ({"podTemplate": {"spec": {"runtimeClassName": "nvidia"}}}, None, True),
        ({"podTemplate": {"spec": {"runtimeClassName": "gvisor"}}}, None, False),
        ({"podTemplate": {"metadata": {"annotations": {"gpu-fraction": "0.5"}}}}, None, False),
    ],
)
def test_only_a_pod_that_asks_for_no_gpu_in_any_way_has_them_hidden(server, visible, has_gpu):
    body = revision({"m": model(2)}, server=server).template.body
    assert (env_of(body["spec"]).get("NVIDIA_VISIBLE_DEVICES"), gpus.has_gpu(body)) == (visible, has_gpu)


def test_a_users_variable_replaces_the_default_whole():
    assert env_of(pod())["MALLOC_MMAP_THRESHOLD_"] == "131072"
    variables = [{"name": name, "valueFrom": {"secretKeyRef": {}}} for name in ("HOME", "MALLOC_MMAP_THRESHOLD_")]
    env = pod(server={"env": variables})["containers"][0]["env"]
    assert [each for each in env if each["name"] in ("HOME", "MALLOC_MMAP_THRESHOLD_")] == variables


def test_on_openshift_no_id_is_fixed():
    text = str(pod(agent=PodDefaults("agent", openshift=True)))
    assert [field for field in ("runAsUser", "runAsGroup", "fsGroup") if field in text] == []
    assert pod()["securityContext"]["runAsUser"] == 1000


def test_the_operators_local_volumes_are_safe_to_evict_and_a_users_only_if_they_say_so():
    theirs = {"volumes": [{"name": name, "emptyDir": {}} for name in ("scratch", "precious")]}
    patch = {"metadata": {"annotations": {template.SAFE_TO_EVICT: "scratch"}}, "spec": theirs}
    body = revision({"m": model(2)}, server={"podTemplate": patch, "writablePaths": ["/cache"]}).template.body
    local = {volume["name"] for volume in body["spec"]["volumes"] if "emptyDir" in volume}
    assert local - set(body["metadata"]["annotations"][template.SAFE_TO_EVICT].split(",")) == {"precious"}


def test_only_the_agent_mounts_the_cache():
    plain, cached = pod(), pod(server={"cacheClaim": "cache", "cacheSize": "2k"})
    (volume,) = (each for each in cached["volumes"] if each not in plain["volumes"])
    (agent,) = cached["initContainers"]
    assert volume["persistentVolumeClaim"] == {"claimName": "cache", "readOnly": False}
    assert agent["volumeMounts"][-1] == {"name": volume["name"], "mountPath": "/cache-claim"}
    assert agent["command"][-2:] == ["--cache", "--cache-bytes=2000"]
    assert cached["containers"] == plain["containers"]


def test_a_cache_gets_a_group_unless_openshift_or_the_pod_template_decides():
    def group(server=None, **more):
        return pod(server={"cacheClaim": "cache"} | (server or {}), **more)["securityContext"].get("fsGroup")

    without = {"podTemplate": {"spec": {"securityContext": {"fsGroup": None}}}}
    assert (group(), group(without), group(agent=PodDefaults("agent", openshift=True))) == (1000, None, None)
    assert "fsGroup" not in str(pod())


def test_a_cache_that_is_also_a_source_is_one_volume_that_triton_cannot_write():
    spec = resource({"m": {"source": {"uri": "pvc://both/m"}}}, server={"cacheClaim": "both"}).spec
    built = template.build("web", spec, AGENT, [], "").body["spec"]
    (volume,) = (each for each in built["volumes"] if "persistentVolumeClaim" in each)
    mounts = [
        {
            each["mountPath"]: each.get("readOnly")
            for each in container["volumeMounts"]
            if each["name"] == volume["name"]
        }
        for container in (*built["initContainers"], *built["containers"])
    ]
    assert not volume["persistentVolumeClaim"]["readOnly"]
    assert mounts == [{"/claims/both": True, "/cache-claim": None}, {"/claims/both": True}]


def test_a_writable_path_is_mounted_once():
    mounts = pod(server={"writablePaths": ["/cache", "/tmp", "/cache"]})["containers"][0]["volumeMounts"]
    assert [each["mountPath"] for each in mounts if each not in pod()["containers"][0]["volumeMounts"]] == ["/cache"]


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        ({"backend": "vllm"}, "true"),
        ({"backend": "vllm", "parameters": {"ENABLE_VLLM_HEALTH_CHECK": {"string_value": "false"}}}, "false"),
        ({"backend": "tensorrtllm"}, ""),
        ({}, ""),
    ],
)
def test_vllm_gets_its_health_check_unless_the_config_decides(fields, value):
    (resolved,) = revision({"m": model(2, config=config(**fields))}).models
    assert resolved.parsed.parameters["ENABLE_VLLM_HEALTH_CHECK"].string_value == value


def test_a_vllm_model_that_serves_without_its_health_check_is_not_reloaded_to_get_it(monkeypatch):
    models = {"m": model(2, config=config(backend="vllm"))}
    with monkeypatch.context() as first_release:
        first_release.setattr(llms, "with_health_check", lambda config: config)
        old = revision(models)
    new = revision(models | {"b": model(2)}, old)
    assert (new.model("m").config, new.template) == (old.model("m").config, old.template)


def test_a_gpu_that_a_limit_range_supplies_is_not_hidden():
    limit_range = {"spec": {"limits": [{"type": "Container", "default": {"nvidia.com/gpu": "1"}}]}}
    assert "NVIDIA_VISIBLE_DEVICES" not in env_of(pod(agent=PodDefaults("agent", limit_ranges=[limit_range])))


def test_a_null_removes_one_of_the_agents_defaults():
    agent = {"name": "agent", "env": None, "resources": {"limits": {"cpu": None}}}
    built = pod(server={"podTemplate": {"spec": {"initContainers": [agent]}}})["initContainers"][0]
    assert (built["resources"]["limits"], "env" in built) == ({"memory": "512Mi"}, False)

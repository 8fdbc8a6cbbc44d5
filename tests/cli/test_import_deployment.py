"""`tritonctl import --from-deployment`: the file, the pod, its Service and how it is replaced."""

import copy
import json
from random import Random

import pytest
import yaml

from tests.cli.commands import tritonctl
from tests.cli.deployments import (
    CHARTS,
    IMAGE,
    LABELS,
    ON_PVC,
    PVC,
    deployment,
    from_secret,
    imported,
    named,
    service,
)

OURS = {"matchLabels": {"triton-operator.dev/name": "triton-models"}}
CHART = "example-triton-inference-server"


def refused(*arguments, stdin=None, exit_code=1):
    result = tritonctl("import", "--from-deployment", *arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    return result.stderr


def test_a_plain_deployment_becomes_a_plain_manifest():
    resources = {"limits": {"nvidia.com/gpu": 1, "memory": "8Gi"}, "requests": {"cpu": 2}}
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)2"}, from_secret("TOKEN", "hub")]
    result = imported(deployment(resources=resources, env=env, spec={"replicas": 3}))
    assert result.documents == [
        {
            "apiVersion": "triton-operator.dev/v1alpha1",
            "kind": "InferenceModel",
            "metadata": {"name": "triton-models"},
            "spec": {
                "replicas": 3,
                "server": {"image": IMAGE, "resources": resources, "env": env},
                "models": {"m": {"source": {"uri": "pvc://models/m"}}},
            },
        }
    ]
    assert result.says("warning", "run as user 1000")
    assert result.says("warning", "read-only", "writablePaths")


@pytest.mark.parametrize(
    ("chart", "uri", "secret", "refresh"),
    [
        ("aws", "s3://bucket/model_repository", "aws-credentials", "5s"),
        ("gcp", "gs://bucket/model_repository", None, None),
        ("oci", "s3://bucket", None, "5s"),
        ("fleetcommand", "s3://bucket/model_repository", "aws-credentials", None),
        ("k8s-onprem", f"pvc://{CHART}-models-models", None, None),
        ("gke-marketplace-app", "gs://bucket/25.02", None, None),
    ],
)
def test_the_shapes_of_nvidias_charts(chart, uri, secret, refresh):
    result = imported(CHARTS[chart], "--model=m", "--adopt")
    assert result.documents[-1]["metadata"] == {"name": f"{CHART}-models", "namespace": "default"}
    assert result.sources == {"m": {"uri": f"{uri}/m"} | ({"secretRef": {"name": secret}} if secret else {})}
    assert result.spec.get("rollout", {}).get("refreshInterval") == refresh
    assert result.spec["service"] == {"name": CHART, "adopt": True}
    assert result.server["resources"] == {"limits": {"nvidia.com/gpu": 1}}
    assert result.pod["securityContext"]["runAsUser"] == 1000
    assert result.says("warning", f"Service {CHART}-metrics also selects")
    assert result.says("warning", "livenessProbe")
    assert result.says("warning", f"Helm manages the Service {CHART},")
    assert "aHVudGVyMg==" not in result.stdout + result.stderr


def test_a_chart_names_no_model_so_the_user_must():
    result = imported(CHARTS["aws"], exit_code=1)
    assert list(result.sources) == ["REPLACE_ME"]
    assert result.says("error", "name each model with --model")


def test_the_flags_take_precedence():
    flags = ("--name=vision", "-n", "ml", "--image=newer", "--gpus=2", "--uri=s3://other/", "--secret=keys")
    result = imported(CHARTS["k8s-onprem"], *flags, "--model=a")
    assert [each["metadata"] for each in result.documents] == [{"name": "vision", "namespace": "ml"}]
    assert (result.server["image"], result.server["resources"]) == ("newer", {"limits": {"nvidia.com/gpu": 2}})
    assert result.sources == {"a": {"uri": "s3://other/a", "secretRef": {"name": "keys"}}}
    assert imported(CHARTS["gcp"], "--gpus=0", "--model=a").server["resources"] == {"limits": {}}


def test_an_image_that_is_too_old_is_an_error():
    assert imported(deployment(image=IMAGE.replace("25.02", "24.07")), exit_code=1).says("error", "24.08", "--image")
    imported(deployment(image=IMAGE.replace("25.02", "24.08")))


@pytest.mark.parametrize(
    ("name", "others", "wanted"),
    [
        ("3d.vision", [], "triton-3d-vision-models"),
        ("x" * 100, [], "x" * 56 + "-models"),
        ("triton", [service("triton-models")], "triton-models-2"),
    ],
)
def test_the_default_name_is_valid_and_free(name, others, wanted):
    assert imported([deployment(name=name), *others]).documents[0]["metadata"]["name"] == wanted


@pytest.mark.parametrize(("name", "clash"), [("triton", "Deployment triton"), ("front", "Service front")])
def test_a_name_that_is_taken_is_refused(name, clash):
    text = yaml.safe_dump_all([deployment(), service("front")])
    assert clash in refused("-", "--name", name, stdin=text, exit_code=2)


def test_nothing_is_adopted_unless_asked_for():
    result = imported([deployment(), service("front", type="LoadBalancer"), service("other", selector={"app": "x"})])
    assert "service" not in result.spec
    assert result.says("warning", "Service front stays with the old pods", "--adopt", "{name: front, adopt: true}")
    assert "Service other" not in result.stderr


def test_the_service_that_serves_inference_is_adopted():
    services = [service("triton", {"metrics": 8002}), service("dns", clusterIP="None")]
    result = imported([deployment(), *services, service("front", sessionAffinity="ClientIP")], "--adopt")
    assert result.spec["service"] == {"name": "front", "adopt": True, "sessionAffinity": "ClientIP"}
    assert all(result.says("warning", f"Service {name} also selects") for name in ("triton", "dns"))


def test_adopt_says_beforehand_what_cannot_be_adopted():
    assert imported(deployment(), "--adopt", exit_code=1).says("error", "no Service was found")
    odd = service(ports={"http": 80, "admin": 9999})
    assert imported([deployment(), odd], "--adopt", exit_code=1).says("error", "cannot be adopted", "port 9999")


def test_no_label_by_which_the_old_pods_are_selected_is_carried_over():
    labels = LABELS | {"tier": "front", "budget": "a", "team": "ml", "net": "closed"}
    expression = {"key": "budget", "operator": "In", "values": ["a", "b"]}
    others = [
        service(selector={"tier": "front"}),
        named("PodDisruptionBudget", "keep", spec={"selector": {"matchExpressions": [expression]}}),
        named("NetworkPolicy", "by-app", spec={"podSelector": {"matchLabels": {"app": "triton"}}}),
        named("NetworkPolicy", "by-net", spec={"podSelector": {"matchLabels": {"net": "closed"}}}),
    ]
    result = imported([deployment(labels=labels), *others])
    assert result.server["podTemplate"]["metadata"] == {"labels": {"team": "ml", "net": "closed"}}
    assert result.says("warning", "do not get app, budget, release, tier")
    assert result.says("warning", "PodDisruptionBudget keep")
    assert (result.says("warning", "NetworkPolicy by-app"), "by-net" in result.stderr) == (True, False)


def test_scheduling_is_kept_and_terms_about_the_old_pods_are_about_the_new():
    def scheduling(own):
        def term(selector):
            return {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}

        return {
            "nodeSelector": {"pool": "gpu"},
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
            "priorityClassName": "high",
            "runtimeClassName": "nvidia",
            "imagePullSecrets": [{"name": "ngc"}],
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term(own)]},
                "podAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": [term({"matchLabels": {"app": "db"}})]
                },
            },
            "topologySpreadConstraints": [term(own) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        }

    old = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["triton"]}]}
    assert imported(deployment(pod=scheduling(old))).pod == scheduling(OURS)


def test_fields_that_are_not_known_are_carried_over_or_listed():
    result = imported(deployment(pod={"laterPodField": 1}, laterField=2, spec={"laterSpecField": 3}))
    assert result.pod == {"laterPodField": 1, "containers": [{"name": "triton", "laterField": 2}]}
    assert result.says("warning", "spec.laterSpecField: it is left out")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"pod": {"hostNetwork": True}}, "hostNetwork: it is left out"),
        ({"pod": {"readinessGates": [{"conditionType": "x"}]}}, "readinessGates: it is left out"),
        ({"pod": {"terminationGracePeriodSeconds": 10}}, "terminationGracePeriodSeconds: it is left out"),
        ({"pod": {"volumes": [{"name": "spare", "emptyDir": {}}]}}, "spare is left out"),
        ({"spec": {"minReadySeconds": 30}}, "minReadySeconds: it is left out"),
        ({"spec": {"paused": True}}, "set suspend"),
        ({"spec": {"template": {"metadata": {"finalizers": ["x"]}}}}, "finalizers: it is left out"),
        ({"ports": [{"containerPort": 8000, "hostPort": 80}]}, "hostPort is left out"),
        ({"ports": [{"containerPort": 8010}]}, "has a port of that name or number"),
        ({"lifecycle": {"preStop": {"exec": {"command": ["deregister"]}}}}, "preStop: it is left out"),
        ({"startupProbe": {"tcpSocket": {"port": 8000}}}, "no probe is carried over"),
    ],
)
def test_what_is_left_out_is_listed(changes, words):
    result = imported(deployment(**changes))
    assert result.stdout == imported(deployment()).stdout
    assert result.says("warning", words)


def test_a_finding_points_to_its_line(tmp_path):
    text = yaml.safe_dump_all([service(), deployment(pod={"hostNetwork": True})])
    (file := tmp_path / "triton.yaml").write_text(text)
    line = text.splitlines().index("      hostNetwork: true") + 1
    assert f"{file}:{line}: warning: hostNetwork" in tritonctl("import", "--from-deployment", file).stderr


@pytest.mark.parametrize(
    ("changes", "rollout"),
    [
        ({"spec": {"strategy": {"type": "Recreate"}}}, {"maxSurge": 0, "maxUnavailable": "100%"}),
        ({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}, {"maxSurge": 0, "maxUnavailable": "25%"}),
        ({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": "25%"}}}}, {"maxSurge": 2}),
        ({"spec": {"progressDeadlineSeconds": 1800}}, {"progressDeadline": "1800s"}),
        ({"lifecycle": {"preStop": {"sleep": {"seconds": 20}}}}, {"drain": "20s"}),
        ({"lifecycle": {"preStop": {"exec": {"command": ["/bin/sh", "-c", "sleep 15"]}}}}, {"drain": "15s"}),
        ({"lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}}, None),
    ],
)
def test_how_pods_are_replaced(changes, rollout):
    assert imported(deployment(**changes)).spec.get("rollout") == rollout


def test_a_long_grace_period_is_kept():
    result = imported(deployment(pod={"terminationGracePeriodSeconds": 300}))
    assert result.pod == {"terminationGracePeriodSeconds": 300}
    assert result.says("warning", "--exit-timeout-secs")


def test_under_an_autoscaler_the_new_pods_start_with_the_same_capacity():
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "triton"}, "minReplicas": 2}
    scaler = named("HorizontalPodAutoscaler", "scaler", spec=spec)
    assert imported([deployment(spec={"replicas": 5}), scaler]).spec["replicas"] == 5
    result = imported([deployment(), scaler])
    assert result.spec["replicas"] == 2
    assert result.says("warning", "HorizontalPodAutoscaler scaler", "kind: InferenceModel, name: triton-models")


def test_a_service_account_is_kept_and_its_token_only_if_asked_for():
    result = imported(deployment(pod={"serviceAccount": "reader"}))
    assert (result.pod, result.says("warning", "token is not mounted")) == ({"serviceAccountName": "reader"}, True)
    asked = {"serviceAccountName": "reader", "automountServiceAccountToken": True}
    assert imported(deployment(pod=asked)).pod == asked


def test_a_security_context_is_kept_in_a_form_that_can_start():
    sidecar = {"name": "logs", "image": "logs"}
    pod = {"securityContext": {"runAsUser": 2000, "fsGroup": 5}, "containers": [sidecar]}
    result = imported(deployment(pod=pod, securityContext={"runAsUser": 0, "privileged": True}))
    assert result.pod["securityContext"] == {"runAsUser": 0, "runAsNonRoot": False, "fsGroup": 5}
    assert result.container("triton")["securityContext"] == {"privileged": True, "allowPrivilegeEscalation": True}
    assert result.container("logs")["securityContext"] == {"runAsUser": 2000}
    assert result.says("warning", "still run as root")


def test_other_containers_are_kept_under_free_names():
    limit = {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"containerName": "server", "resource": "limits.cpu"}}}
    proxy = {"name": "agent", "image": "proxy", "env": [limit], "ports": [{"name": "proxy", "containerPort": 8080}]}
    wait = {"name": "wait", "image": "busybox", "volumeMounts": [ON_PVC | {"readOnly": True}]}
    triton = deployment(pod={"initContainers": [wait]})
    triton["spec"]["template"]["spec"]["containers"].insert(0, proxy)
    result = imported([triton, service(ports={"proxy": 443})], "--adopt")
    assert result.container("agent-sidecar")["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] == "triton"
    rendered = yaml.safe_load_all(tritonctl("render", "-", stdin=result.stdout).stdout)
    pod = next(each for each in rendered if each["kind"] == "Deployment")["spec"]["template"]["spec"]
    assert [each["name"] for each in pod["initContainers"] + pod["containers"]] == [
        "agent",
        "wait",
        "triton",
        "agent-sidecar",
    ]
    (claim,) = [each for each in pod["volumes"] if "persistentVolumeClaim" in each]
    assert pod["initContainers"][1]["volumeMounts"][0]["name"] == claim["name"]


def test_a_sidecar_on_one_of_tritons_ports_is_an_error():
    proxy = {"name": "proxy", "image": "proxy", "ports": [{"containerPort": 8000}]}
    assert imported(deployment(pod={"containers": [proxy]}), exit_code=1).says("error", "proxy listens on port 8000")


@pytest.mark.parametrize(
    ("volume", "memory", "size"),
    [
        ({"emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}, "8Gi", "2Gi"),
        ({"emptyDir": {"medium": "Memory", "sizeLimit": "1e9"}}, "8Gi", "954Mi"),
        ({"emptyDir": {"medium": "Memory"}}, "8Gi", "8Gi"),
        ({"emptyDir": {"medium": "Memory"}}, None, None),
        ({"hostPath": {"path": "/dev/shm"}}, "8Gi", None),
    ],
)
def test_shared_memory(volume, memory, size):
    mounts = [ON_PVC, {"name": "dshm", "mountPath": "/dev/shm/"}]
    pod = {"volumes": [{"name": "dshm", **volume}]}
    result = imported(deployment(pod=pod, volumeMounts=mounts, resources={"limits": {"memory": memory}}))
    assert (result.server.get("shmSize"), result.pod) == (size, {})
    assert result.says("warning", "Raise server.shmSize") == (size is None)


def test_other_volumes_are_kept_under_free_names():
    cache, scratch = {"name": "home", "persistentVolumeClaim": {"claimName": "cache"}}, {"name": "t", "emptyDir": {}}
    mounts = [ON_PVC, {"name": "home", "mountPath": "/cache"}, {"name": "t", "mountPath": "/tmp"}]
    result = imported(deployment(pod={"volumes": [PVC, cache, scratch]}, volumeMounts=mounts))
    assert result.pod == {
        "containers": [{"name": "triton", "volumeMounts": [{"name": "home-imported", "mountPath": "/cache"}]}],
        "volumes": [cache | {"name": "home-imported"}],
    }


def test_lists_json_and_files_are_read(tmp_path):
    objects = [service(), deployment()]
    (file := tmp_path / "all.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    result = tritonctl("import", "--from-deployment", file, "--adopt")
    assert result.stdout == imported([None, "text", *objects], "--adopt").stdout


def test_one_of_several_deployments_is_chosen_by_name():
    text = yaml.safe_dump_all([deployment(name="a"), deployment(name="b")])
    assert "FILE#NAME, with one of: a, b" in refused("-", stdin=text)
    assert "name: b-models" in tritonctl("import", "--from-deployment", "-#b", stdin=text).stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "there is no Deployment in it"),
        (yaml.safe_dump(deployment() | {"kind": "StatefulSet"}), "there is no Deployment in it"),
        ("kind: Deployment\nmetadata:\n  name: {{ .Release.Name }}", "render it first"),
        (yaml.safe_dump(deployment(env=[{"name": "A", "value": 1}])), "env[0].value of this Deployment must be text"),
        (yaml.safe_dump(deployment(image=None)), "containers[0].image of this Deployment is missing"),
    ],
)
def test_a_file_that_cannot_be_used_is_explained(text, words):
    assert words in refused("-", stdin=text)


def test_a_missing_file_is_not_looked_for_in_the_cluster():
    assert "triton.yaml: error: it cannot be read" in refused("triton.yaml")


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("seed", range(6))
def test_no_damage_to_a_file_gives_a_traceback_or_a_bad_manifest_without_an_error(seed):
    random = Random(seed)
    for _ in range(40):
        objects = copy.deepcopy(random.choice(list(CHARTS.values())))
        for parent, key in random.sample(list(places(objects)), 2):
            parent[key] = random.choice([None, 0, -1, True, "", "$(X)", "/", "a b\n", [], ["x"], {}, {"x": []}])
        flags = ("--from-deployment=-", "--model=m", "--adopt")
        result = tritonctl("import", *flags, stdin=yaml.safe_dump_all(objects))
        assert result.exit_code == (": error: " in result.stderr)
        assert result.exit_code or tritonctl("lint", "-", stdin=result.stdout).exit_code == 0

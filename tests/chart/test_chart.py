"""The chart, as the real Helm renders it."""

import json
import subprocess
import tomllib
from pathlib import Path
from typing import Any

import pytest
import yaml

import triton_sandbox
from triton_operator.__main__ import _parser
from triton_operator.workloads.template import SAFE_TO_EVICT

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/triton-operator"

pytestmark = pytest.mark.download  # Helm

Manifest = dict[str, Any]


def helm(*args: str, **values: object) -> subprocess.CompletedProcess[str]:
    try:
        program = triton_sandbox.clients() / "helm"
    except triton_sandbox.PrerequisiteError as error:
        pytest.skip(str(error))
    command = [str(program), *args, str(CHART), "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(release: str = "triton-operator", namespace: str = "ops", **values: object) -> list[Manifest]:
    done = helm("template", release, f"--namespace={namespace}", **values)
    assert done.returncode == 0, done.stderr
    return [manifest for manifest in yaml.safe_load_all(done.stdout) if manifest]


def of_kind(manifests: list[Manifest], kind: str) -> list[Manifest]:
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def of_app(manifests: list[Manifest], app: str = "triton-operator") -> list[Manifest]:
    return [each for each in manifests if each["metadata"].get("labels", {}).get("app.kubernetes.io/name") == app]


def pod_of(manifests: list[Manifest], app: str = "triton-operator") -> Manifest:
    (deployment,) = of_kind(of_app(manifests, app), "Deployment")
    return deployment["spec"]["template"]


def grants(manifests: list[Manifest]) -> dict[str | None, dict[str, set[str]]]:
    """The verbs that the operator's account is bound to, by namespace (None for all) and resource."""
    account = {"kind": "ServiceAccount", "name": pod_of(manifests)["spec"]["serviceAccountName"]}
    granted: dict[str | None, dict[str, set[str]]] = {}
    for binding in of_kind(manifests, "RoleBinding") + of_kind(manifests, "ClusterRoleBinding"):
        assert binding["subjects"] == [{**account, "namespace": "ops"}]
        namespace, reference = binding["metadata"].get("namespace"), binding["roleRef"]
        (role,) = (
            role
            for role in of_kind(manifests, reference["kind"])
            if (role["metadata"].get("namespace"), role["metadata"]["name"]) == (namespace, reference["name"])
        )
        for rule in role["rules"]:
            for resource in rule["resources"]:
                key = ":".join([resource, *rule.get("resourceNames", [])])
                granted.setdefault(namespace, {}).setdefault(key, set()).update(rule["verbs"])
    return granted


OWNED = {"get", "list", "watch", "create", "patch", "delete"}
CONTROLLER = {
    **dict.fromkeys(["inferencemodels", "inferenceprofiles"], frozenset({"get", "list", "watch"})),
    "inferencemodels/status": {"patch"},
    "inferenceprofiles/status": {"patch"},
    **dict.fromkeys(["deployments", "jobs", "poddisruptionbudgets"], OWNED),
    "secrets": {"create", "update"},
    "secrets:triton-operator-seed": {"get", "list", "watch"},
    **dict.fromkeys(["controllerrevisions", "services", "configmaps"], OWNED),
    "pods": {"list", "watch", "patch", "delete"},
    "pods/log": {"get"},
    "replicasets": {"get"},
    "limitranges": {"list", "watch"},
    "endpointslices": OWNED,
    "networkpolicies": {"list", "watch"},
    "events": {"create"},
}
IN_OWN_NAMESPACE = {
    "leases": {"create"},
    "leases:triton-operator": {"get", "update"},
    "deployments:triton-operator-activator": {"get", "patch"},
    "pods": {"list"},
    "secrets": {"create"},
    "secrets:triton-operator-activator": {"get"},
    "networkpolicies": {"list", "create", "patch", "delete"},
}
BOTH = {key: {*CONTROLLER.get(key, ()), *IN_OWN_NAMESPACE.get(key, ())} for key in CONTROLLER | IN_OWN_NAMESPACE}


def test_lint() -> None:
    done = helm("lint", "--strict")
    assert done.returncode == 0, done.stdout


def test_the_default_image_is_this_version() -> None:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert pod_of(render())["spec"]["containers"][0]["image"] == f"triton-operator:{version}"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 2}, "replicaCount"),
        ({"replicas": -1}, "/replicas"),
        ({"leaseSeconds": 1}, "/leaseSeconds"),
        ({"image": {"repository": ""}}, "/image/repository"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"image": {"pullPolicy": "Sometimes"}}, "/image/pullPolicy"),
        ({"imagePullSecrets": ["key"]}, "/imagePullSecrets/0"),
        ({"watchNamespaces": "a"}, "/watchNamespaces"),
        ({"watchNamespaces": ["a", "a"]}, "/watchNamespaces"),
        ({"watchNamespaces": [""]}, "/watchNamespaces/0"),
        ({"watchNamespaces": ["team-*"]}, "/watchNamespaces/0"),
        ({"crds": {"install": "no"}}, "/crds/install"),
        ({"resources": {"limit": {}}}, "limit"),
        ({"openshift": "yes"}, "/openshift"),
        ({"agent": {"resources": {"limit": {}}}}, "limit"),
        ({"networkPolicy": {"clients": [{}]}}, "/networkPolicy/clients/0"),
        ({"logLevel": "loud"}, "/logLevel"),
    ],
)
def test_the_schema_refuses_bad_values(values: dict[str, object], named: str) -> None:
    done = helm("template", **values)
    assert done.returncode == 1
    assert "schema" in done.stderr
    assert named in done.stderr


@pytest.mark.parametrize(
    ("watched", "expected"),
    [
        ([], {None: CONTROLLER, "ops": IN_OWN_NAMESPACE}),
        (["a", "123"], {"a": CONTROLLER, "123": CONTROLLER, "ops": IN_OWN_NAMESPACE}),
        (["ops"], {"ops": BOTH}),
    ],
)
def test_the_operator_has_exactly_these_permissions(watched: list[str], expected: object) -> None:
    assert grants(render(watchNamespaces=watched)) == expected


def test_users_may_edit_and_scale_but_not_write_status() -> None:
    writable = {
        (label.rpartition("-")[2], resource)
        for role in of_kind(render(), "ClusterRole")
        for label in role["metadata"]["labels"]
        if "aggregate-to" in label
        for rule in role["rules"]
        if set(rule["verbs"]) - {"get", "list", "watch"}
        for resource in rule["resources"]
    }
    assert writable == {("edit", each) for each in ("inferencemodels", "inferencemodels/scale", "inferenceprofiles")}


def test_a_namespaced_release_needs_nothing_cluster_wide() -> None:
    manifests = render(watchNamespaces=["ops"], crds={"install": False}, rbac={"aggregate": False})
    assert {manifest["metadata"].get("namespace") for manifest in manifests} == {"ops"}


def test_releases_of_one_name_in_two_namespaces_share_no_object() -> None:
    def identities(namespace: str) -> set[tuple[str, str | None, str]]:
        manifests = render(namespace=namespace, crds={"install": False})
        return {(m["kind"], m["metadata"].get("namespace"), m["metadata"]["name"]) for m in manifests}

    assert identities("a").isdisjoint(identities("b"))


def test_the_crds_are_the_generated_ones_and_are_kept() -> None:
    generated = [yaml.safe_load(path.read_text()) for path in sorted((ROOT / "crds").glob("*.yaml"))]
    rendered = of_kind(render(), "CustomResourceDefinition")
    assert [crd["spec"] for crd in rendered] == [crd["spec"] for crd in generated]
    assert {crd["metadata"]["annotations"]["helm.sh/resource-policy"] for crd in rendered} == {"keep"}


def test_the_operators_command_line() -> None:
    image = {"repository": "example.com/operator", "tag": "7", "pullPolicy": "Always"}
    pod = pod_of(render("ml", image=image, watchNamespaces=["a", "b"], logLevel="debug"))
    (container,) = pod["spec"]["containers"]
    assert container["command"] + container["args"] == [
        "triton-operator",
        "--agent-image=example.com/operator:7",
        "--agent-pull-policy=Always",
        "--lease-namespace=ops",
        "--lease-name=ml-triton-operator",
        "--lease-seconds=15",
        "--activator=ml-triton-operator-activator",
        "--activator-replicas=2",
        "--watch-namespace=a",
        "--watch-namespace=b",
        "--log-level=debug",
        "--log-format=json",
        "--port=8080",
    ]


@pytest.mark.parametrize("values", [{}, {"activator": None}], ids=["defaults", "reused values"])
def test_the_activator_has_no_credentials_and_leaves_its_replicas_to_the_operator(values: Manifest) -> None:
    (deployment,) = of_kind(of_app(render(**values), "triton-activator"), "Deployment")
    pod, defaults = deployment["spec"]["template"]["spec"], yaml.safe_load((CHART / "values.yaml").read_text())
    assert ("replicas" in deployment["spec"], pod["automountServiceAccountToken"]) == (False, False)
    assert pod["containers"][0]["resources"] == defaults["activator"]["resources"]
    options = _parser().parse_args(pod["containers"][0]["args"])
    assert (options.command, options.max_held_requests, options.max_held_size) == ("activator", 1000, "256Mi")


@pytest.mark.parametrize("app", ["triton-operator", "triton-activator"])
def test_the_pod_is_restricted_and_read_only(app: str) -> None:
    spec = pod_of(render(), app)["spec"]
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert spec["containers"][0]["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def test_the_probes_use_the_operators_health_endpoints() -> None:
    (container,) = pod_of(render())["spec"]["containers"]
    asked = {kind: container[f"{kind}Probe"]["httpGet"] for kind in ("liveness", "readiness")}
    assert asked == {"liveness": {"path": "/healthz", "port": "http"}, "readiness": {"path": "/readyz", "port": "http"}}
    assert f"--port={container['ports'][0]['containerPort']}" in container["args"]


def test_the_disruption_budget_allows_one_eviction_and_is_omitted_for_one_replica() -> None:
    manifests = of_app(render())
    (budget,), (deployment,) = of_kind(manifests, "PodDisruptionBudget"), of_kind(manifests, "Deployment")
    assert (budget["spec"]["maxUnavailable"], budget["spec"]["selector"]) == (1, deployment["spec"]["selector"])
    assert of_kind(of_app(render(replicas=1)), "PodDisruptionBudget") == []


def test_placement_reaches_the_pod() -> None:
    placement = {
        "imagePullSecrets": [{"name": "key"}],
        "priorityClassName": "high",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    }
    spec = pod_of(render("ml", "ops", **placement))["spec"]
    assert {key: spec[key] for key in placement} == placement


def test_pod_labels_cannot_break_the_selector() -> None:
    labels = pod_of(render(podLabels={"team": "ml", "app.kubernetes.io/name": "mine"}))["metadata"]["labels"]
    assert (labels["team"], labels["app.kubernetes.io/name"]) == ("ml", "triton-operator")


def test_settings_for_new_pods_reach_the_operator() -> None:
    agent = {"limits": {"cpu": 2, "memory": "1Gi"}}
    args = pod_of(render(agent={"resources": agent}, openshift=False))["spec"]["containers"][0]["args"]
    options = _parser().parse_args(args)
    assert (options.agent_resources, options.profiler_resources, options.openshift) == (agent, {}, "false")


@pytest.mark.parametrize(("request_", "limit"), [("50m", 2), ("2500m", "2500m"), (4, 4), ("1.5", 2)])
def test_the_operator_has_a_cpu_limit_that_is_never_below_its_request(request_: object, limit: object) -> None:
    (container,) = pod_of(render(resources={"requests": {"cpu": request_}}))["spec"]["containers"]
    assert container["resources"]["limits"] == {"cpu": limit, "memory": "512Mi"}


def test_the_operators_pods_do_not_keep_a_node_from_being_removed() -> None:
    pod = pod_of(render(podAnnotations={"a": "b"}))
    local = ",".join(volume["name"] for volume in pod["spec"]["volumes"] if "emptyDir" in volume)
    assert pod["metadata"]["annotations"] == {"a": "b", SAFE_TO_EVICT: local}


def test_network_policies_open_the_agents_port_to_the_operator_alone() -> None:
    assert of_kind(render(), "NetworkPolicy") == []
    clients, scrapers = [{"podSelector": {"matchLabels": {"client": "yes"}}}], [{"ipBlock": {"cidr": "10.0.0.0/8"}}]
    wanted = {"enabled": True, "clients": clients, "scrapers": scrapers}
    manifests = render(watchNamespaces=["a", "123"], networkPolicy=wanted)
    policies = {each["metadata"]["namespace"]: each["spec"] for each in of_kind(manifests, "NetworkPolicy")}
    selector = of_kind(of_app(manifests), "Deployment")[0]["spec"]["selector"]
    operator = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ops"}}, "podSelector": selector}
    activator = operator | {
        "podSelector": of_kind(of_app(manifests, "triton-activator"), "Deployment")[0]["spec"]["selector"]
    }

    def peers(namespace: str) -> dict[int, list[Manifest]]:
        allowed: dict[int, list[Manifest]] = {}
        for rule in policies[namespace]["ingress"]:
            for port in rule["ports"]:
                allowed.setdefault(port["port"], []).extend(rule["from"])
        return allowed

    assert (policies["ops"]["podSelector"], peers("ops")) == (selector, {8080: scrapers})
    shadow = {"podSelector": {"matchExpressions": [{"key": "triton-operator.dev/shadow", "operator": "Exists"}]}}
    to_servers = {
        8000: [*clients, activator, shadow],
        8001: [*clients, operator, activator, shadow],
        8002: [*scrapers, operator],
        8010: [operator],
    }
    assert peers("a") == peers("123") == to_servers

    manifests = render(watchNamespaces=["a"], networkPolicy=wanted | {"siblings": True})
    policies = {each["metadata"]["namespace"]: each["spec"] for each in of_kind(manifests, "NetworkPolicy")}
    assert peers("a") == to_servers | {8010: [operator, {"podSelector": policies["a"]["podSelector"]}]}

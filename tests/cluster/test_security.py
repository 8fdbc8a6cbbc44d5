"""Only the operator controls a server, it cannot read users' Secrets, and text in a spec is never executed."""

import base64
import json

import pytest

from tests.cluster.harness import eventually
from tests.cluster.models import CONTROL_CALLS, FIND_TRITON, config, manifest, model, tensor
from tests.cluster.operator import Operator


def key_in(ns, secret):
    return base64.b64decode(ns.get("secret", secret)["data"]["key"]).decode()


def test_only_its_own_key_controls_a_server(ns):
    web = ns.serve(manifest({"m": model(2)}))
    ns.serve(manifest({"m": model(2)}, replicas=0, name="other"))

    def refused_calls(*key):
        results = ns.python(CONTROL_CALLS, web.host, *key)
        assert len(results) == 12
        return sum("restricted" in answer for answer in results.values())

    assert [
        refused_calls(),
        refused_calls(key_in(ns, "other-control")),
        refused_calls(key_in(ns, "triton-operator-seed")),
    ] == [12] * 3
    assert web.answers() == [2]
    assert refused_calls(key_in(ns, "web-control")) == 0
    (pod,) = web.pods()
    assert web.shell(pod, "touch /models/m/1/x 2>&1 || true").count("Read-only") == 1
    assert web.shell(pod, "ls /var/run/secrets 2>/dev/null || true", container="agent") == ""


def test_the_operator_can_read_only_the_seed_and_never_overwrites_a_users_secret(ns, cluster):
    operator = Operator(cluster)
    ns.set_secret("web-control", {"password": "theirs"})
    before = ns.get("secret", "web-control")
    for verb in ("get", "list", "watch", "patch", "delete"):
        for what in ("secrets", "secrets/web-control"):
            assert not operator.can_i(verb, what, "-n", ns.name), (verb, what)
            assert not operator.can_i(verb, what, "-n", operator.namespace), (verb, what)
    assert not operator.can_i("create", "pods", "--subresource=exec", "-n", ns.name)
    assert operator.can_i("get", "secrets/triton-operator-seed", "-n", ns.name)

    web = ns.model(manifest({"m": model(2)}, replicas=0))
    stalled = web.wait_stalled()
    assert (stalled["reason"], "Secret web-control already exists" in stalled["message"]) == ("NameTaken", True)
    assert "theirs" not in stalled["message"]
    assert (ns.get("secret", "web-control"), ns.get("deployments,services")["items"]) == (before, [])
    ns.kubectl("delete", "secret", "web-control")
    web.wait_for_reason("ScaledToZero")


def test_secrets_that_are_deleted_or_edited_come_back_and_a_new_seed_changes_the_key(ns):
    web = ns.serve(manifest({"m": model(2)}, rollout={"drain": "1s"}))
    restarts, (pod,), secrets = web.restart_counts(), web.pods(), ("web-control", "triton-operator-seed")
    keys = [key_in(ns, each) for each in secrets]

    def are_restored():
        # Changing an annotation makes the kubelet refresh the volume, and the operator reconcile, at once.
        ns.kubectl("annotate", "pod", pod["metadata"]["name"], "--overwrite", f"look={len(polls)}")
        polls.append(found := ns.get("secrets")["items"])
        return len(found) == 2 and [key_in(ns, each) for each in secrets] == keys

    polls = []
    ns.kubectl("delete", "secrets", *secrets)
    eventually(are_restored, "both", every=1)
    ns.kubectl("patch", "secret", "web-control", "-p", json.dumps({"stringData": {"key": "edited"}}))
    eventually(are_restored, "the key", every=1)
    assert web.restart_counts() == restarts

    ns.kubectl("patch", "secret", "triton-operator-seed", "-p", json.dumps({"stringData": {"key": "another1"}}))
    eventually(lambda: (now := web.restart_counts()) and not now.keys() & restarts.keys(), "new pods")
    web.patch(models={"m": model(3)}).wait_ready()
    assert (web.answers(), key_in(ns, "web-control") == keys[0]) == ([3], False)


def test_arguments_and_file_names_are_never_shell_syntax(ns):
    text = "$(TRITON_OPERATOR_KEY) $$ $(touch /tmp/run) `touch /tmp/run`; touch /tmp/run \"' * #\n$HOME"
    name = "$(touch run) `touch run`; *"
    spec = model(2)
    spec["files"][name] = {"inline": "text"}
    server = {"args": [f"--id={text}"]}
    web = ns.serve(manifest({"m": spec}, server=server))
    (pod,) = web.pods()
    assert web.shell(pod, f"{FIND_TRITON}; cat /proc/$triton/cmdline").split("\0")[-2:] == [f"--id={text}", ""]
    assert web.shell(pod, "ls /models/m; ls /tmp/run 2>/dev/null; true").splitlines() == [name, "1", "config.pbtxt"]


@pytest.mark.parametrize(
    "models",
    [
        {"../m": model(2)},
        {"m; id": model(2)},
        {"--m": model(2)},
        {"m": {"files": {"../other/1/model.py": {"inline": ""}}}},
        {"m": {"files": {"/etc/passwd": {"inline": ""}}}},
        {"m": {"source": {"uri": "pvc://claim/../../secrets"}}},
        {"m": model(2, config=config(default_model_filename="../../../tmp/model.py"))},
        {"m": model(2, config=config(output=[tensor("OUT") | {"label_filename": "../../proc/1/cmdline"}]))},
    ],
    ids=["name", "semicolon", "dashes", "file", "absolute", "claim", "model file", "labels"],
)
def test_a_name_or_path_that_would_leave_the_repository_reaches_no_pod(ns, models):
    applied = ns.cluster.run("kubectl", "-n", ns.name, "apply", "-f=-", stdin=json.dumps(manifest(models)), check=False)
    if applied.returncode:
        assert "is invalid" in applied.stderr
    else:
        assert ns.model(manifest(models)).wait_stalled()["reason"] == "InvalidSpec"
    assert ns.get("deployments")["items"] == []


def test_the_namespaces_of_the_operator_and_the_servers_enforce_the_restricted_level(ns, cluster):
    for namespace in (ns.name, Operator(cluster).namespace):
        plain = cluster.run("kubectl", "-n", namespace, "run", "plain", "--image=any", "--dry-run=server", check=False)
        assert 'violates PodSecurity "restricted' in plain.stderr


def test_a_pod_with_a_servers_labels_is_not_sent_the_key(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}))
    (real,) = web.pods()
    labels = {key: value for key, value in real["metadata"]["labels"].items() if key != "pod-template-hash"}
    spec = real["spec"] | {"readinessGates": [{"conditionType": "example.com/never"}]}
    ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other", "labels": labels}, "spec": spec})
    ns.kubectl("wait", "pod/other", "--for=condition=ContainersReady", "--timeout=180s")

    status = web.patch(models={"m": {"version": 2}}).wait_ready()
    assert (status["replicas"], status["models"]["m"]["versions"], web.answers()) == (1, [2], [2, 3])
    reports = json.loads(ns.tritonctl("status", "web", "--output=json").stdout)["pods"]
    assert {pod["name"]: pod["sharedMemory"] for pod in reports} == {"other": None, real["metadata"]["name"]: []}

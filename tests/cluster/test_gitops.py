"""What Helm, kustomize and Argo CD's health script make of a real resource."""

import json
from itertools import groupby

import yaml

from tests.cluster.harness import ModelHandle
from tests.cluster.models import IMAGE
from tests.gitops.argocd import KEYS, ROOT, SCRIPT, health

CHART = str(ROOT / "examples/helm")


def test_helm_waits_and_argo_cd_agrees(ns):
    def helm(verb, *args):
        options = ["-n", ns.name, "--wait", "--timeout=180s", f"--set=image={IMAGE}"]
        return ns.cluster.run("helm", verb, "web", CHART, *options, *args, check=False)

    def assert_failed_on_the_check(done):
        assert done.returncode == 1
        assert "status: Failed" in done.stderr
        assert "doubles" in done.stderr
        assert "deadline exceeded" not in done.stderr

    assert_failed_on_the_check(helm("install", "--set=factor=3"))
    web = ModelHandle(ns, ns.get("im", "web"))

    done = helm("upgrade", "--set=factor=2")
    assert done.returncode == 0, done.stderr
    assert web.answers("doubler") == [2]

    assert_failed_on_the_check(helm("upgrade", "--set=factor=4"))
    assert web.answers("doubler") == [2]
    assert "Helm manages it" in ns.tritonctl("rollout", "undo", "web").stderr
    web.from_now_on().wait_ready()
    assert 'conflict with "kubectl-triton"' in helm("upgrade", "--set=factor=5").stderr
    assert helm("upgrade", "--set=factor=2", "--force-conflicts").returncode == 0

    more = {"doubler": {"config": {"instance_group": [{"kind": "KIND_CPU", "count": 2}]}}}
    web.patch(models=more, rollout={"steps": [{"pods": 1, "pause": True}]}).wait_paused()
    web.patch(suspend=True).wait_for_reason("Suspended")
    web.patch(suspend=False, rollout=None).wait_ready()

    verdicts = [health(state) for state in list(ns.history)]
    settled = ["Degraded", "Healthy", "Degraded", "Healthy", "Suspended", "Suspended", "Healthy"]
    assert [status for status, _ in groupby(each["status"] for each in verdicts)] == [
        status for end in settled for status in ("Progressing", end)
    ]
    assert all("doubles" in each["message"] for each in verdicts if each["status"] == "Degraded")


def test_helm_installs_a_good_model(ns):
    ns.cluster.run("helm", "install", "web", CHART, "-n", ns.name, "--wait", f"--set=image={IMAGE}")

    assert ModelHandle(ns, ns.get("im", "web")).answers("doubler") == [2]


def test_the_overlays_are_accepted_and_one_serves(ns):
    def build(folder):
        return ns.cluster.run("kustomize", "build", str(ROOT / "examples/kustomize" / folder)).stdout

    for folder in ("base", "overlays/production"):
        accepted = ns.kubectl("apply", "--dry-run=server", "-f", "-", "-o", "name", stdin=build(folder))
        assert "inferencemodel.triton-operator.dev/scaler" in accepted.split()

    settings, resource = yaml.safe_load_all(build("overlays/staging"))
    resource["spec"]["server"]["image"] = IMAGE
    ns.apply(settings)
    assert ns.serve(resource).answers("scaler") == [3]


def test_the_documented_patch_adds_the_health_script(ns):
    ns.kubectl("create", "configmap", "argocd-cm", "--from-literal=admin.enabled=false")

    patch = ns.kubectl(
        "create", "cm", "argocd-cm", *(f"--from-file={key}={SCRIPT}" for key in KEYS), "--dry-run=client", "-o=json"
    )
    patched = ns.kubectl("patch", "cm", "argocd-cm", "--patch-file=/dev/stdin", "-o=json", stdin=patch)

    assert json.loads(patched)["data"] == {"admin.enabled": "false"} | dict.fromkeys(KEYS, SCRIPT.read_text())

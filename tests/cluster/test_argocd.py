"""What docs/guides/gitops.md says of Argo CD, on a real one. `make argocd` runs these."""

import json
import os
import re
import secrets
import shutil
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby

import pytest
import yaml

import triton_sandbox
from tests.cluster import hand_written
from tests.cluster.argocd import Application, Watch, argo_cd, verdict
from tests.cluster.harness import EXAMPLES, ROOT, ModelHandle, eventually
from tests.cluster.models import CONFIG_PBTXT, check, code, manifest, model
from tests.cluster.operator import CHART
from triton_sandbox.traffic import Traffic

PAGE = (ROOT / "docs/guides/gitops.md").read_text()

pytestmark = pytest.mark.argocd


def block(containing):
    return next(each for each in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL) if containing in each)


@pytest.fixture(scope="module")
def argo_namespace(cluster, tmp_path_factory):
    if os.environ.get("TRITON_TEST_KUBECONFIG") or "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("one Argo CD runs on the sandbox's network, so run this with `make argocd`")
    name = f"test-argocd-{secrets.token_hex(3)}"
    with argo_cd(triton_sandbox.current(), cluster, name, tmp_path_factory.mktemp("argo"), block("gitops/argocd")):
        yield name


@pytest.fixture(params=[False, True], ids=["client-side", "server-side"])
def application(request, argo_namespace, ns, tmp_path):
    """Makes Applications, once for each way to apply."""
    with ExitStack() as stack:

        def make(name="models", **options):
            made = Application(ns, argo_namespace, tmp_path / name, server_side=request.param, **options)
            return stack.enter_context(closing(made))

        yield make


def kinds(status):
    return sorted(each["kind"] for each in status["resources"])


def message(status):
    return status["resources"][0]["health"]["message"]


def test_health_follows_commits_reverts_and_pauses(ns, application):
    def at(version, **rollout):
        resource = manifest({"m": model(2, "import nonesuch", 3, version=version)}, rollout={"drain": "1s", **rollout})
        del resource["spec"]["replicas"]  # The CRD has a default.
        return resource

    app = application(project=yaml.safe_load(block("orphanedResources"))["spec"])
    assert "1 of 1 pods serve" in message(app.commit(at(1)).wait_for("Healthy"))
    web = ModelHandle(ns, ns.get("im", "web"))
    owned = {each["metadata"]["uid"] for each in ns.get("deployments,services,secrets,configmaps,pdb,pods")["items"]}

    assert "No module named 'nonesuch'" in message(app.commit(at(2)).wait_for("Degraded"))
    ns.tritonctl("rollout", "retry", "web")
    web.wait_until(lambda state: state["status"].get("rollout", {}).get("retried"), "the retry")
    app.wait_for("Degraded")
    assert ("Synced", "Healthy") not in map(verdict, app.since_synced())
    assert web.answers() == [2]
    app.revert().wait_for("Healthy")

    canary = at(3, steps=[{"pods": 1, "pause": True}])
    assert "promote" in message(app.commit(canary).wait_for("Suspended"))
    app.revert().wait_for("Healthy")
    assert web.answers() == [2]
    app.commit(canary).wait_for("Suspended")
    ns.tritonctl("rollout", "promote", "web")
    status = app.wait_for("Healthy")
    assert web.answers() == [3]

    assert (app.drifts(), kinds(status), status.get("conditions")) == ([], ["InferenceModel"], None)
    assert owned <= {each["metadata"]["uid"] for each in ns.get("all,secrets,configmaps,pdb")["items"]}

    # A change of the spec is a drift, and is undone.
    ns.kubectl("patch", "im", "web", "--type=merge", "-p", json.dumps({"spec": {"models": {"m": {"version": 1}}}}))
    eventually(lambda: ns.get("im", "web")["spec"]["models"]["m"]["version"] == 3, "Argo CD to heal it")
    assert eventually(app.drifts, "the drift to show") == app.commits[-1:]

    app.commit({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}).wait_for("Healthy")
    eventually(lambda: not ns.get("im,deployments,services")["items"], "the resource to be pruned")
    assert [each["metadata"]["name"] for each in ns.get("secrets")["items"]] == ["triton-operator-seed"]


def test_refreshes_a_restart_and_autoscaling_are_no_drift(ns, pvc, application):
    slow = partial(code, on_request="time.sleep(0.2)")
    pvc.write({"m/config.pbtxt": CONFIG_PBTXT, "m/1/model.py": slow(2)})
    scaling = {"targetQueueTime": "120ms", "maxInstances": {"m": 2}, "maxReplicas": 2}
    rollout = {"drain": "1s", "refreshInterval": "10s"}
    resource = manifest({"m": {"source": {"uri": "pvc://models/m"}}}, autoscaling=scaling, rollout=rollout)
    app = application()
    app.commit(resource).wait_for("Healthy")
    web = ModelHandle(ns, ns.get("im", "web"))

    pvc.write({"m/2/model.py": slow(3)})
    web.wait_until(lambda state: state["status"]["models"]["m"]["versions"] == [2], "the new version")
    app.wait_for("Healthy")
    ns.tritonctl("rollout", "refresh", "web")
    ns.tritonctl("rollout", "restart", "web")
    web.from_now_on().wait_ready()
    app.wait_for("Healthy")
    with web.traffic(interval=0, extra_clients=4):
        eventually(lambda: "PodsAdded" in dict(web.events()), "the autoscaler to add a pod", every=1)
        web.from_now_on().wait_until(lambda state: state["status"]["readyReplicas"] == 2, "that pod")
    app.wait_for("Healthy")
    assert (app.drifts(), web.answers()) == ([], [3, 3])


def test_the_api_server_changes_no_manifest_into_a_drift(ns, application):
    """The resources are suspended, so they get no pods."""
    odd = manifest(
        {"m": model(2, checks=[check(2.0), check(1e-7, name="small")]), "empty": {"config": {}, "checks": []}},
        server={
            "args": [],
            "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}},
            "podTemplate": {"spec": {"securityContext": {"runAsUser": None}, "tolerations": []}},
        },
        service={},
        rollout={"maxSurge": "25%", "steps": [{"pods": 1}, {"pods": "50%"}], "analysis": {}},
    )
    written = [each for path in EXAMPLES.glob("*.yaml") for each in yaml.safe_load_all(path.read_text())]
    by_name = {each["metadata"]["name"]: each for each in (*written, odd) if each["kind"] == "InferenceModel"}
    app = application().commit(*(each | {"spec": each["spec"] | {"suspend": True}} for each in by_name.values()))

    assert kinds(app.wait_for("Suspended")) == ["InferenceModel"] * len(by_name)
    assert app.drifts() == []


def test_a_service_in_git_is_adopted_and_given_back(ns, pvc, application):
    pvc.write({"repository/m/config.pbtxt": CONFIG_PBTXT, "repository/m/1/model.py": code(2)})
    old = hand_written.triton("--http-port=9000", "--grpc-port=9001", ports={"rest": 9000, "rpc": 9001})
    service = hand_written.service({8000: "rest", 8001: 9001})
    new = manifest({"m": model(3)}, service={"name": "triton", "adopt": True})
    app = application()
    ignoring = yaml.safe_load(block("ignoreDifferences"))["spec"]
    app.spec["ignoreDifferences"] = ignoring["ignoreDifferences"]
    app.spec["syncPolicy"]["syncOptions"] += ignoring["syncPolicy"]["syncOptions"]
    app.commit(old, service).wait_for("Healthy")
    original = ns.get("service", "triton")

    def wait_for_http_answers(answer):
        eventually(lambda: {r.answer for r in traffic.next_replies(5) if r.protocol == "http"} == {answer}, answer)

    watch = Watch(ns.cluster, f"/api/v1/namespaces/{ns.name}/services", "triton")
    with closing(watch), Traffic(ns.client, f"triton.{ns.name}.svc", "m") as traffic:
        app.commit(old, service, new).wait_for("Healthy")
        wait_for_http_answers(3)

        service["metadata"]["labels"] = {"team": "vision"}  # Argo CD applies it again while it is adopted.
        app.commit(old, service, new).wait_for("Healthy")
        assert ns.get("service", "triton")["metadata"]["labels"]["team"] == "vision"

        app.commit(old, service).wait_for("Healthy")
        wait_for_http_answers(2)

        del app.spec["ignoreDifferences"], service["metadata"]["labels"]
        app.commit(old, service).wait_for("Healthy")
    assert (traffic.failures, app.drifts()) == ([], [])
    specs = [spec for spec, _ in groupby(each["spec"] for each in watch.states)]
    theirs, ours = hand_written.LABELS, {"triton-operator.dev/name": "web"}
    assert [spec["selector"] for spec in specs] == [theirs, ours, theirs]
    assert (specs[-1], watch.states[-1]["metadata"]["uid"]) == (original["spec"], original["metadata"]["uid"])


def test_the_operators_chart_and_crds_stay_in_sync(ns, operator, application):
    """This is a second operator, for a namespace without resources, and a copy of the CRDs in another group."""
    chart, crds = application("chart"), application("crds")
    shutil.copytree(CHART, chart.folder, dirs_exist_ok=True)
    values = {"image": operator.values()["image"], "watchNamespaces": [ns.name], "crds": {"install": False}}
    chart.spec["source"]["helm"] = {"valuesObject": values}
    for path in (ROOT / "crds").glob("*.yaml"):
        (crds.folder / path.name).write_text(path.read_text().replace("triton-operator.dev", "zz-copy.example.com"))
    try:
        # Argo CD's cache can miss that a new CRD is established, so only its sync status counts.
        assert kinds(eventually(crds.commit().since_synced, "the CRDs")[0]) == ["CustomResourceDefinition"] * 2
        assert "Deployment" in kinds(chart.commit().wait_for("Healthy"))
        assert (verdict(crds.refresh())[0], crds.drifts(), chart.drifts()) == ("Synced", [], [])
    finally:
        for app in (chart, crds):
            app.close()
            for each in app.history[-1].get("resources", []) if app.history else []:
                if "namespace" not in each:
                    ns.kubectl("delete", each["kind"], each["name"], "--ignore-not-found")

"""tritonctl diff against the real API server's rules for applying, and against what the real operator then does."""

import json

import pytest

from tests.cluster.harness import TRITONCTL
from tests.cluster.models import CONFIG_PBTXT, check, code, config, instances, manifest, model
from tests.cluster.users import viewer
from triton_operator.api.resource import Spec
from triton_operator.cli.diff.applying import applied_spec


def diff(ns, body, *options, exit_code=1):
    command = [TRITONCTL, "diff", "-f", "-", "-n", ns.name, "-o", "json", *options]
    done = ns.cluster.run(*command, stdin=json.dumps(body), check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (exit_code, False), done
    return json.loads(done.stdout)["items"][0] if done.stdout else done.stderr


def test_the_operator_does_what_the_diff_said(ns, pvc, tmp_path):
    pvc.write({"m/config.pbtxt": CONFIG_PBTXT, "m/1/model.py": code(2), "m/2/model.py": code(3)})
    as_viewer = ["--kubeconfig", viewer(ns, tmp_path)]

    def wanted(server=None, **fields):
        return manifest({"m": {"source": {"uri": "pvc://models/m"}, **fields}}, server=server, rollout={"drain": "0s"})

    def roll_out(body):
        plan = diff(ns, body, *as_viewer)["rollout"]
        web = ns.serve(body)
        status, events = web.status(), web.events()
        started = max(number for number, (reason, _) in enumerate(events) if reason == "RolloutStarted")
        reasons = [reason for reason, _ in events[started:]]
        how = "in place" if plan["method"] == "InPlace" else f"on new pods, since {plan['why']}"
        assert (status["currentRevision"], how in events[started][1]) == (plan["revision"], True)
        assert ("TrialPassed" in reasons, reasons.count("StepPassed")) == ("trial" in plan, len(plan["steps"]))
        assert all(status["models"][each["name"]]["versions"] == each["newVersions"] for each in plan["models"])
        return plan

    assert roll_out(wanted(version=1))["why"] == "there is no earlier revision"
    assert diff(ns, wanted(version=1), *as_viewer, exit_code=0)["action"] == "none"
    (tuned,) = roll_out(wanted(version=1, config={"max_batch_size": 16}, checks=[check(2)]))["models"]
    assert (tuned["config"], tuned["files"]) == ([{"field": "max_batch_size", "old": 8, "new": 16}], [])
    dropped = diff(ns, wanted(version=2))
    assert "max_batch_size now comes from the config.pbtxt at pvc://models/m" in dropped["assumptions"][-1]
    assert roll_out(wanted(version=1))["returnsBy"] == 1
    replaced = roll_out(wanted({"shmSize": "2Gi"}, version=2))
    assert replaced["why"] == "the pod template changed (server.shmSize)"


@pytest.mark.parametrize("how", [[], ["--server-side", "--force-conflicts", "--field-manager=kustomize-controller"]])
def test_the_spec_after_an_apply_is_foreseen(ns, how):
    def spec(models, **more):
        body = manifest(models, suspend=True, **more)
        return (
            body if "replicas" in more else body | {"spec": {k: v for k, v in body["spec"].items() if k != "replicas"}}
        )

    def apply(body):
        live = ns.get("im", "web", "--show-managed-fields")
        foreseen = applied_spec(live, body["spec"])
        assert Spec.model_validate(foreseen) == Spec.model_validate(ns.cluster.apply(body, "-n", ns.name, *how)["spec"])

    def patch(**fields):
        ns.kubectl("patch", "im", "web", "--type=merge", "-p", json.dumps({"spec": fields}))

    tuned = model(2, config=config(dynamic_batching={"max_queue_delay_microseconds": 5}, **instances(2)))
    ns.cluster.apply(spec({"a": tuned, "b": model(1)}, replicas=2, service={"headless": True}), "-n", ns.name, *how)
    ns.kubectl("scale", "im", "web", "--replicas=5")
    patch(models={"a": {"version": 1}, "b": {"version": 1}}, service={"sessionAffinity": "ClientIP"})
    apply(spec({"a": model(2)}))  # Only a client-side apply resets the replicas here.
    ns.kubectl("scale", "im", "web", "--replicas=4")
    item = diff(ns, spec({"a": model(2)}), exit_code=0)
    assert all(field in item["notes"][-1] for field in ("replicas", "models.a.version"))
    patch(server={"shmSize": "3Gi"}, models={"c": model(1)})
    apply(spec({"a": model(3)}, server={"shmSize": "2Gi", "podTemplate": {"spec": {"affinity": None, "a": 1}}}))
    apply(spec({"a": model(3, 4)}, replicas=3))


def test_services_and_names_that_are_taken(ns):
    ns.kubectl("create", "service", "clusterip", "triton", "--tcp=8000")
    web = {"m": model(2)}
    assert diff(ns, manifest(web, service={"name": "triton"}), exit_code=2)["refusal"]["reason"] == "NameTaken"
    adopting = manifest(web, service={"name": "triton", "adopt": True})
    assert diff(ns, adopting)["notes"][0].startswith("Service triton is taken over")
    ns.serve(adopting)
    assert diff(ns, adopting, exit_code=0)["notes"] == []
    assert "Service triton is given back" in diff(ns, manifest(web))["notes"][1]

    ns.kubectl("create", "deployment", "mine", "--image=none", "--replicas=0")
    assert "Deployment mine exists" in diff(ns, manifest(web, name="mine"), exit_code=2)["refusal"]["message"]
    ns.kubectl("create", "service", "clusterip", "other", "--tcp=9999")
    other = manifest(web, service={"name": "other", "adopt": True})
    assert diff(ns, other, exit_code=2)["refusal"]["reason"] == "CannotAdopt"

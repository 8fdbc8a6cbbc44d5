"""InferenceProfile, and `tritonctl profile --in-cluster`."""

import csv
import json

import yaml

from tests.cli import corpus
from tests.cluster.harness import condition, eventually, is_true
from tests.cluster.models import check, code, manifest, model
from tests.gitops.argocd import health
from tests.profiler.sleeping_models import Curve, config
from tests.profiler.test_local import MANUAL, MANUAL_HEADER

QUICK_FLAGS = {"measurement-request-count": 5, "measurement-interval": 50, "max-trials": 3}


def profile(name, job, of="web", **spec):
    spec = {"modelRef": {"name": of}, "analyzerConfig": yaml.safe_dump(job), **spec}
    return {
        "apiVersion": "triton-operator.dev/v1alpha1",
        "kind": "InferenceProfile",
        "metadata": {"name": name},
        "spec": spec,
    }


def wait_for_profile(ns, name, test):
    def probe():
        found = ns.get("inferenceprofile", name)
        return found if test(found) else None

    return eventually(probe, f"profile {name}", every=0.5)


def wait_until_finished(ns, name):
    return wait_for_profile(ns, name, lambda found: is_true(found, "Ready") or is_true(found, "Stalled"))


def requests_served(web, name):
    script = "import json, sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
    (stats,) = web.ns.python(script, f"http://{web.host}:8000/v2/models/{name}/stats")["model_stats"]
    return stats["inference_count"]


def test_profiling_nvidias_manual_example_leaves_the_serving_pods_alone(ns, tmp_path):
    job = corpus.folder("analyzer") / MANUAL
    web = ns.serve(manifest({"hifigan": {"config": config(), "files": {"1/model.py": {"inline": Curve(2, 0).code()}}}}))
    before = web.restart_counts(), web.status()

    ns.tritonctl("profile", "-f", job, "--cpu", "--in-cluster", "web", "-e", tmp_path)

    lines = (tmp_path / "results/metrics-model-inference.csv").read_text().splitlines()
    assert lines[0] == MANUAL_HEADER
    assert sorted((row["Model Config Path"], row["Concurrency"]) for row in csv.DictReader(lines)) == [
        (f"hifigan_config_{name}", load) for name in ("0", "1", "default") for load in ("1", "16")
    ]
    (done,) = ns.get("inferenceprofiles")["items"]
    overlay = done["status"]["models"]["hifigan"]["config"]
    assert list(overlay) == ["instance_group"]
    assert ((web.restart_counts(), web.status()), requests_served(web, "hifigan")) == (before, 0)
    web.patch(models={"hifigan": {"config": overlay}}).wait_ready()
    assert web.restart_counts() == before[0]


def test_a_profile_waits_survives_a_crash_and_its_result_applies_in_place(ns, tmp_path):
    deadly = "'deadly' in str(self.config) and os.kill(os.getppid(), 9); time.sleep(0.1)"
    resource = manifest({"m": model(code(2, on_request=f"assert (x == 1).all(); {deadly}"), checks=[check(2)])})
    modes = {"mode": {"string_value": ["deadly", "fine"]}}
    sweep = {"instance_group": [{"kind": "KIND_GPU", "count": 2}], "parameters": modes}
    job = {
        "profile_models": {"m": {"model_config_parameters": sweep}},
        "concurrency": 4,
        "perf_analyzer_flags": QUICK_FLAGS,
    }
    ns.apply(profile("tune", job))
    waiting = wait_for_profile(ns, "tune", lambda found: condition(found, "Ready").get("reason") == "WaitingForModel")
    assert health(waiting)["status"] == "Progressing"

    web = ns.serve(resource)
    restarts = web.restart_counts()
    done = wait_until_finished(ns, "tune")

    assert health(done)["status"] == "Healthy", done["status"]
    assert done["status"]["revision"] == web.status()["currentRevision"]
    assert done["status"]["models"]["m"]["config"] == {
        "instance_group": [{"kind": "KIND_CPU", "count": 2}],
        "parameters": {"mode": {"string_value": "fine"}},
    }
    assert len(ns.get("endpointslices")["items"][0]["endpoints"]) == 1

    file = tmp_path / "web.json"
    file.write_text(json.dumps(resource))
    ns.kubectl("delete", "job", "tune-profile")  # the results outlive it
    result = ns.tritonctl("profile", "--from", "tune", "-e", tmp_path, "--write", file)
    assert "the server died" in result.stderr
    web.apply(json.loads(file.read_text())).wait_ready()
    assert (len(web.processes()), web.restart_counts()) == (2, restarts)

    ns.kubectl("delete", "inferenceprofile", "tune")
    eventually(lambda: "tune-profile" not in ns.kubectl("get", "configmaps,jobs,pods"), "what it owned to go")


def test_a_profile_that_cannot_succeed_says_why(ns):
    ns.serve(manifest({"m": model(2)}))
    once = {"run_config_search_disable": True, "perf_analyzer_flags": QUICK_FLAGS}
    cases = {
        "typo": (profile("typo", {"concurency": 1}), "InvalidConfig", "Did you mean concurrency?"),
        "other": (profile("other", {"profile_models": "n"}), "InvalidConfig", "which web does not serve. Use: m."),
        "late": (profile("late", {}, timeout="1s"), "DeadlineExceeded", "Raise spec.timeout"),
        "greedy": (profile("greedy", once | {"min_throughput": 10**6}), "ConstraintsNotMet", "The nearest is"),
    }
    for body, _, _ in cases.values():
        ns.apply(body)

    for name, (_, reason, words) in cases.items():
        found = wait_until_finished(ns, name)
        assert (condition(found, "Stalled").get("reason"), health(found)["status"]) == (reason, "Degraded"), found
        assert words in condition(found, "Stalled")["message"]
        assert not found["status"].get("models")
    edit = ["kubectl", "-n", ns.name, "patch", "inferenceprofile", "typo", "--type=merge", '-p={"spec": {"cpu": true}}']
    assert "a profile runs once" in ns.cluster.run(*edit, check=False).stderr

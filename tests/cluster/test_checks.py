"""Checks that read files and compare by a metric, from `tritonctl infer --save-check` to a rollout and a profile."""

import base64
import json

import numpy as np
import pytest
import yaml

from tests.cluster.harness import is_true
from tests.cluster.models import check, code, config, ensemble, manifest, model, tensor
from tests.cluster.test_profiles import QUICK_FLAGS, profile, wait_until_finished
from tests.cluster.test_schema import dry_run
from tests.triton.features import FEATURES

SIZE = 30_000
UPLOAD = """
import base64, pathlib
(file := pathlib.Path({!r})).parent.mkdir(exist_ok=True)
file.write_bytes(base64.b64decode(input()))
"""
UNSIGNED = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], 8010)
connection.request("GET", "/v1/files?model=m&path=1%2Fmodel.py")
print(connection.getresponse().status)
"""


def test_a_saved_check_with_files_guards_the_rollouts_of_a_model_and_its_ensemble(ns, pvc, tmp_path):
    only_the_sample = f"assert x.shape[1] == {SIZE} and x[0, 2] == 2"
    factors = {1: 2, 2: 3, 3: "x"}  # The second only scales the answer, and the third changes its direction.
    pvc.write({f"m/{n}/model.py": code(factor, on_request=only_the_sample) for n, factor in factors.items()})
    wide = {"input": [tensor("IN", dims=[-1])], "output": [tensor("OUT", dims=[-1])]}
    chain, steps = ensemble("m"), FEATURES["iterative"]
    chain["config"] |= wide
    models = {
        "m": {"source": {"uri": "pvc://models/m"}, "version": 1, "config": config(input=wide["input"])},
        "chain": chain,
        "steps": {"config": steps.config, "files": {"1/model.py": {"inline": steps.code}}},
    }
    models["m"]["config"]["output"][0]["dims"] = [-1]
    resource = manifest(models, rollout={"steps": [{"pods": 1, "hold": "3s"}]})
    web = ns.serve(resource)
    (file := tmp_path / "web.yaml").write_text(f"# Ours\n{yaml.safe_dump(resource)}")
    np.save(tmp_path / "ramp.npy", np.arange(SIZE, dtype=np.float32))
    given = {"name": "IN", "datatype": "FP32", "shape": [1, SIZE], "file": "ramp.npy"}
    (request := tmp_path / "ramp.json").write_text(json.dumps({"inputs": [given]}))

    for name in ("m", "chain"):
        flags = "--metric=cosine", "--compare=OUT", "--write", file, "--model-folder", tmp_path
        ns.tritonctl("infer", "web", name, "-f", request, "--save-check", *flags)
    ns.tritonctl("infer", "web", "steps", "--save-check", "--write", file)
    resource = yaml.safe_load(file.read_text())
    models = resource["spec"]["models"]
    assert (file.read_text()[:7], models["steps"]["checks"][0]["outputs"][0]["data"]) == ("# Ours\n", [3, 2, 1])

    models["m"]["version"] = 2
    assert "which is not among the model's served files" in web.apply(resource).wait_stalled()["message"]
    for path in (tmp_path / "checks").iterdir():
        pvc.python(UPLOAD.format(f"/claim/m/checks/{path.name}"), base64.b64encode(path.read_bytes()).decode())
    models["chain"]["files"] = {"checks": {"uri": "pvc://models/m/checks"}}
    web.apply(resource).wait_ready()
    assert ns.python(UNSIGNED, web.pods()[0]["status"]["podIP"]) == 403

    once = {"run_config_search_disable": True, "concurrency": 1, "perf_analyzer_flags": QUICK_FLAGS}
    ns.apply(profile("tune", once | {"profile_models": "m"}))
    models["m"]["version"] = 3
    stalled = web.apply(resource).wait_stalled()
    assert (stalled["reason"], "a cosine similarity of 0.968" in stalled["message"]) == ("CheckFailed", True)
    assert is_true(done := wait_until_finished(ns, "tune"), "Ready"), done["status"]


FROM_A_FILE = {"name": "IN", "datatype": "FP32", "shape": [1, 4], "file": "checks/.in.npy"}


@pytest.mark.parametrize(
    ("given", "expected", "words"),
    [
        ({}, {"metric": "topK", "k": 1, "threshold": 1, "data": ["-inf", 1]}, ""),
        ({}, {"metric": "cosine", "file": "out.npy"}, ""),
        ({"data": [1]}, {}, "one and only one"),
        ({"file": None}, {}, "one and only one"),
        ({"file": "a/../../b"}, {}, "should match"),
        ({}, {"data": [1], "file": "out.npy"}, "must not validate"),
        ({}, {"metric": "cosine"}, "must not validate"),
        ({}, {"metric": "topK", "data": [1, 2]}, "k goes with metric topK"),
        ({}, {"k": 1, "data": [1, 2]}, "k goes with metric topK"),
        ({}, {"threshold": 0.5, "data": [1, 2]}, "threshold needs a metric"),
        ({}, {"metric": "cosine", "threshold": 0, "data": [1, 2]}, "greater than 0"),
    ],
)
def test_the_api_server_refuses_a_check_that_makes_no_sense(cluster, given, expected, words):
    asked = check(2) | {"inputs": [FROM_A_FILE | given], "outputs": [{"name": "OUT", **expected}]}
    stored, errors = dry_run(cluster, json.dumps(manifest({"m": model(2, checks=[asked])})))
    assert (words in errors, len(stored)) == (True, not words), errors

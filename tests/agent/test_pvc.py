import shutil

import pytest

from tests.cluster.models import check, config, model
from tests.revisions.building import resource, revision
from tests.stores.packing import sha256
from triton_operator.agent import store
from triton_operator.revisions.layouts import layout_of
from triton_operator.revisions.review import review
from triton_operator.revisions.trial import on_serving_pod

URI = "pvc://models/m"
FROM_PVC = {"m": {"source": {"uri": URI}, "config": config()}}


def test_files_override_the_source(pod):
    pod.write({"m/1/model.py": "old", "m/1/env/stale": "", "m/1/__pycache__/x": "", "m/7/x": "", "env/new": "n"})
    (pod.pvc / "m/1/linked").symlink_to("../../env/new")
    files = {"1/model.py": {"inline": "new"}, "1/env": {"uri": "pvc://models/env"}}
    pod.serve({"m": FROM_PVC["m"] | {"version": 1, "files": files}})
    assert pod.files() == {"1/model.py": b"new", "1/env/new": b"n", "1/linked": b"n"}
    assert pod.agent.status.drifted == []


def test_weights_are_linked_and_need_no_disk_space(new_pod):
    pod = new_pod(storage_bytes=2**20)
    pod.write({"m/1/model.py": "code", "m/1/weights": "0" * 5 * 2**20, "m/labels.txt": "a"})
    pod.serve(FROM_PVC)
    links = {path: (pod.models / "m" / path).is_symlink() for path in pod.files()}
    assert links == {"1/model.py": False, "1/weights": True, "labels.txt": False}
    assert (pod.models / "m/1/weights").samefile(pod.pvc / "m/1/weights")


def test_weights_that_change_under_a_running_server_are_reported(new_pod, monkeypatch):
    monkeypatch.setattr(store, "MIN_SCAN_INTERVAL", 0)
    pod = new_pod()
    pod.write({"m/1/model.py": "code", "m/1/weights": "pinned"})
    good = pod.serve(FROM_PVC)
    pod.write({"m/1/weights": "overwritten"})
    assert pod.until(lambda status: status.drifted) == [good.models[0].artifacts["1"]]


def test_a_python_model_whose_source_imports_vllm_is_known_as_one(pod):
    pod.write({"m/1/model.py": "import os\nfrom vllm import LLM\n"})
    (resolved,) = revision(FROM_PVC, sources=pod.list_sources(FROM_PVC).listings).models
    assert (resolved.engine, "ENABLE_VLLM_HEALTH_CHECK" in resolved.config) == ("vllm", True)


def test_a_listing_finds_the_config_and_bls_callees(pod):
    pod.write({"m/config.pbtxt": "x", "m/1/model.py": "call('b')  # not c; auto_complete_config"})
    listing = pod.list_sources(FROM_PVC | {"b": model(1), "c": model(1)}).listings[URI]
    assert (listing.config, listing.mentions, listing.hooks) == ("eA==", ["b"], ["auto_complete_config"])


@pytest.mark.parametrize(
    ("target", "reason"), [("nowhere", "SourceNotFound"), ("../../..", "SourceUnreadable"), ("..", "SourceUnreadable")]
)
def test_links_must_lead_to_files_on_the_pvc(pod, target, reason):
    pod.write({"m/1/model.py": ""})
    (pod.pvc / "m/1/link").symlink_to(target)
    failure = pod.list_sources(FROM_PVC).failure
    assert (failure.reason, URI in failure.message) == (reason, True)


def test_a_checksum_is_verified_on_the_pvc(new_pod):
    def models(checksum):
        weights = {"1/weights": {"uri": "pvc://models/weights", "sha256": checksum}}
        return {"m": model(2, files=model(2)["files"] | weights)}

    right, wrong = new_pod(), new_pod()
    for pod in (right, wrong):
        pod.write({"weights": "these"})
    right.serve(models(sha256(b"these")))
    assert right.files()["1/weights"] == b"these"
    assert wrong.first_failure(models(sha256(b"those"))).reason == "WrongChecksum"


def test_a_source_that_changed_is_served_and_reported(pod):
    pod.write({"m/1/model.py": "pinned"})
    good = pod.resolve(FROM_PVC)
    pod.write({"m/1/model.py": "overwritten"})
    pod.publish(good)
    assert pod.start_triton() == ["m"]
    assert pod.agent.status.drifted == [good.models[0].artifacts["1"]]


def test_triton_waits_for_a_version_that_is_gone(pod):
    pod.write({"m/1/model.py": ""})
    good = pod.resolve(FROM_PVC)
    shutil.rmtree(pod.pvc / "m/1")
    pod.publish(good)
    answer = pod.request_start()
    (failure,) = pod.until(lambda status: status.failures).values()
    assert ("version 1 of m is gone" in failure.message, answer.exists()) == (True, False)


def test_a_bad_file_in_another_version_does_not_keep_a_pod_from_starting(pod):
    pod.write({"m/1/model.py": "", "m/2/model.py": ""})
    good = pod.resolve({"m": FROM_PVC["m"] | {"version": 1}})
    (pod.pvc / "m/2/link").symlink_to("nowhere")
    assert f"{URI}/2/link" in pod.list_sources(FROM_PVC).failure.message
    pod.publish(good)
    assert pod.start_triton() == ["m"]


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


def findings(pod, models):
    reviewed = review(resource(models).spec, pod.list_sources(models).listings)
    return [(f"{finding.severity} {finding.rule}", finding.message) for finding in reviewed.findings]


def test_callees_are_found_in_the_settings_of_a_model_that_makes_calls(pod):
    models = FROM_PVC | {name: model(1) for name in "abc"}
    pod.write({"m/1/model.py": "pass", "m/1/steps.yaml": "first: b  # not a", "m/vocab.txt": "a", "m/old.json": '"c"'})
    assert pod.resolve(models).model("m").calls == []
    pod.write({"m/1/lib/ask.py": "pb.InferenceRequest(model_name=name)"})
    assert [each.name for each in pod.resolve(models).models] == ["a", "b", "c", "m"]
    assert pod.resolve(models).model("m").calls == ["b", "c"]


def test_only_the_code_that_is_served_is_reported(pod):
    unloads = "import triton_python_backend_utils as pb\npb.unload_model('gone')"
    pod.write({"m/1/model.py": unloads, "m/2/model.py": "pass"})
    assert findings(pod, FROM_PVC) == []
    pod.write({"m/helper.py": unloads})
    assert [rule for rule, _ in findings(pod, FROM_PVC)] == ["warning model-control", "warning bls-callee"]


@pytest.mark.parametrize(
    ("path", "wanted"),
    [
        ("2/model.onnx", ["error pointer"]),
        ("config.pbtxt", ["error pointer"]),
        ("2/vocab.bin", ["warning pointer"]),
        ("1/model.onnx", []),
    ],
)
def test_a_listing_finds_pointers(pod, path, wanted):
    pod.write({"m/2/model.onnx": "weights", "m/config.pbtxt": "instance_group { kind: KIND_CPU }"})
    pod.write({f"m/{path}": LFS_POINTER})
    found = findings(pod, {"m": {"source": {"uri": URI}}})
    assert [rule for rule, message in found if path in message and "git lfs pull" in message] == wanted
    assert len(found) == len(wanted)


def test_a_broken_link_is_named_unless_it_is_an_editors_lock(pod):
    pod.write({"m/1/model.py": "code"})
    (pod.pvc / "m/1/.#model.py").symlink_to("user@host.123")
    assert pod.list_sources(FROM_PVC).failure is None
    (pod.pvc / "m/1/weights").symlink_to("../../.git/annex/objects/x")
    message = pod.list_sources(FROM_PVC).failure.message
    assert "1/weights is a link to '../../.git/annex/objects/x', which does not exist. Run `git annex get`" in message


def test_code_on_trial_finds_the_models_other_files_from_its_real_path(pod):
    models = {"m": FROM_PVC["m"] | {"checks": [check(1)]}}
    pod.write({"m/1/model.py": "old", "m/table.txt": "shared"})
    good = pod.serve(models)
    pod.write({"m/2/model.py": "new"})
    candidate = pod.resolve(models, good)
    trial = on_serving_pod(resource(models).spec, candidate, good, layout_of(good))
    pod.publish(good, candidate, layouts=[trial.rendered])
    pod.lay_out(trial.rendered.layout)
    code = pod.models / trial.targets[0].loaded_as / "2/model.py"
    assert (code.resolve().parents[1] / "table.txt").read_text() == "shared"

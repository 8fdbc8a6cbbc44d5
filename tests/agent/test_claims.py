import shutil

import pytest

from tests.cluster.models import config, model
from tests.stores.packing import sha256

URI = "pvc://claim/m"
FROM_CLAIM = {"m": {"source": {"uri": URI}, "config": config()}}


def test_files_are_laid_over_a_source(pod):
    pod.write({"m/1/model.py": "old", "m/1/env/stale": "", "m/1/__pycache__/x": "", "m/7/x": "", "env/new": "n"})
    (pod.claim / "m/1/linked").symlink_to("../../env/new")
    files = {"1/model.py": {"inline": "new"}, "1/env": {"uri": "pvc://claim/env"}}
    pod.serve({"m": FROM_CLAIM["m"] | {"version": 1, "files": files}})
    assert pod.files() == {"1/model.py": b"new", "1/env/new": b"n", "1/linked": b"n"}
    assert pod.agent.page.drifted == []


def test_weights_are_used_where_they_lie_and_need_no_room(new_pod):
    pod = new_pod(storage_bytes=2**20)
    pod.write({"m/1/model.py": "code", "m/1/weights": "0" * 5 * 2**20, "m/labels.txt": "a"})
    pod.serve(FROM_CLAIM)
    links = {path: (pod.models / "m" / path).is_symlink() for path in pod.files()}
    assert links == {"1/model.py": False, "1/weights": True, "labels.txt": False}
    assert (pod.models / "m/1/weights").samefile(pod.claim / "m/1/weights")


def test_weights_that_change_under_a_running_server_are_reported(pod):
    pod.write({"m/1/model.py": "code", "m/1/weights": "pinned"})
    good = pod.serve(FROM_CLAIM)
    pod.write({"m/1/weights": "overwritten"})
    assert pod.until(lambda page: page.drifted) == [good.models[0].artifacts["1"]]


def test_a_survey_finds_the_config_and_bls_callees(pod):
    pod.write({"m/config.pbtxt": "x", "m/1/model.py": "call('b')  # not c; auto_complete_config"})
    listing = pod.listing_request(FROM_CLAIM | {"b": model(1), "c": model(1)}).listings[URI]
    assert (listing.config, listing.mentions, listing.hooks) == ("eA==", ["b"], ["auto_complete_config"])


@pytest.mark.parametrize(
    ("target", "reason"), [("nowhere", "SourceNotFound"), ("../../..", "SourceUnreadable"), ("..", "SourceUnreadable")]
)
def test_links_must_lead_to_files_in_the_claim(pod, target, reason):
    pod.write({"m/1/model.py": ""})
    (pod.claim / "m/1/link").symlink_to(target)
    failure = pod.listing_request(FROM_CLAIM).failure
    assert (failure.reason, URI in failure.message) == (reason, True)


def test_a_checksum_is_verified_on_the_claim(new_pod):
    def models(checksum):
        weights = {"1/weights": {"uri": "pvc://claim/weights", "sha256": checksum}}
        return {"m": model(2, files=model(2)["files"] | weights)}

    right, wrong = new_pod(), new_pod()
    for pod in (right, wrong):
        pod.write({"weights": "these"})
    right.serve(models(sha256(b"these")))
    assert right.files()["1/weights"] == b"these"
    assert wrong.problem_with(models(sha256(b"those"))).reason == "WrongChecksum"


def test_a_source_that_changed_is_served_and_reported(pod):
    pod.write({"m/1/model.py": "pinned"})
    good = pod.resolve(FROM_CLAIM)
    pod.write({"m/1/model.py": "overwritten"})
    pod.publish(good)
    assert pod.start_triton() == ["m"]
    assert pod.agent.page.drifted == [good.models[0].artifacts["1"]]


def test_triton_waits_for_a_version_that_is_gone(pod):
    pod.write({"m/1/model.py": ""})
    good = pod.resolve(FROM_CLAIM)
    shutil.rmtree(pod.claim / "m/1")
    pod.publish(good)
    answer = pod.ask_to_start()
    (failure,) = pod.until(lambda page: page.failures).values()
    assert ("version 1 of m is gone" in failure.message, answer.exists()) == (True, False)


def test_another_versions_junk_keeps_no_pod_from_starting(pod):
    pod.write({"m/1/model.py": "", "m/2/model.py": ""})
    good = pod.resolve({"m": FROM_CLAIM["m"] | {"version": 1}})
    (pod.claim / "m/2/link").symlink_to("nowhere")
    assert f"{URI}/2/link" in pod.listing_request(FROM_CLAIM).failure.message
    pod.publish(good)
    assert pod.start_triton() == ["m"]

"""What a release stored must open whole in every later one.

Each folder was taken from a real cluster (a paused rollout, a scaling, a sleep and a profile), and is never edited.
Only `shadow.json` was written by the real code in the fake cluster. A new format gets a new folder.
"""

import json
from pathlib import Path

import pytest

from tests.agent.pod import AgentPod, swap_in
from triton_operator.activator.answers import unpack
from triton_operator.agent import cache_listings
from triton_operator.agent.cache_writer import listing_name
from triton_operator.agent.config import ConfigReader
from triton_operator.agent.repository import AgentState
from triton_operator.agent.store import ArtifactIndex
from triton_operator.api import names
from triton_operator.api.autoscaling import ScalingState
from triton_operator.api.base import digest
from triton_operator.api.profile import InferenceProfile
from triton_operator.api.resource import InferenceModel
from triton_operator.api.shadow import ShadowState
from triton_operator.api.sleep import SleepState
from triton_operator.controller.owned import covers
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.results import Results
from triton_operator.profiler.status import finished
from triton_operator.protocol.activator import Report, Update
from triton_operator.protocol.agent_status import AgentStatus, SharingStatus
from triton_operator.protocol.connections import close_url
from triton_operator.protocol.contents import SourceFile, artifact_id
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.orders import Order, OrderHead, number_of
from triton_operator.protocol.shadow import ProxyOrder, ProxyReport
from triton_operator.protocol.siblings import ChecksumList, Siblings, list_digest
from triton_operator.protocol.transfers import Authorization
from triton_operator.proxy import grpc
from triton_operator.proxy.router import Call
from triton_operator.revisions.revision import Revision, StoredRevision, checks_id, intent, revision_id
from triton_operator.rollout.decide import decide
from triton_operator.rollout.observed import ObservedState
from triton_operator.workloads.activation import answers_in
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.template import shape_of


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def stored(request):
    return {path.stem: json.loads(path.read_text()) for path in request.param.glob("*.json")}


def test_nothing_is_lost_in_reading(stored):
    resource = InferenceModel.model_validate(stored["inferencemodel"])
    assert covers(resource.status.dump(), stored["inferencemodel"]["status"])
    records = [(AgentStatus, stored["page"]), (AgentState, stored["state"])]
    records += [(Revision, each) for each in stored["revisions"]]
    records += [(ScalingState, each) for each in stored["autoscaling"]]
    records += [(SleepState, each) for each in stored["sleep"]["states"]]
    records += [(Update, stored["sleep"]["update"]), (Report, stored["sleep"]["report"])]
    shadow = {"state": ShadowState, "order": ProxyOrder, "report": ProxyReport}
    records += [(kind, stored["shadow"][key]) for key, kind in shadow.items()]
    records += [(ArtifactIndex, each) for each in stored["ledgers"].values()]
    for kind, body in records:
        assert covers(kind.model_validate(body).dump(), body), kind


def test_a_resource_that_sleeps_through_an_upgrade_keeps_its_answers(stored):
    answers = unpack(answers_in({"data": stored["sleep"]["answers"]}).packed)
    assert json.loads(answers[Call("http", "/config", "m")].body)["max_batch_size"] == 8
    assert grpc.is_ready(answers[Call("grpc", grpc.MODEL_READY, "m", "1")])


def test_the_request_to_close_connections_is_signed_as_an_older_agent_expects():
    assert close_url("key", "boot") == "/v1/close-idle/138ba457e66b501138b64e8f5f40d119a1d962690f5cb4ddc02450b1e8ba8af3"


def test_a_profiles_results_and_checkpoint_open_whole(stored, tmp_path):
    profile = InferenceProfile.model_validate(stored["inferenceprofile"])
    assert covers(profile.status.dump(), stored["inferenceprofile"]["status"])
    assert finished(profile, Results.unpacked(stored["results"]["results"]), 0).models == profile.status.models

    (tmp_path / "checkpoint").write_text("\n".join(map(json.dumps, stored["checkpoint"])))
    checkpoint = Checkpoint(tmp_path / "checkpoint")
    for line in stored["checkpoint"]:
        assert covers(checkpoint.get(line["key"]).dump(), line)


def test_an_upgrade_changes_no_digest_and_so_starts_no_rollout(stored):
    resource = InferenceModel.model_validate(stored["inferencemodel"])
    spec, attempt = resource.spec, resource.status.rollout.attempt
    assert (revision_id(spec), checks_id(spec), intent(spec)) == (attempt.revision, attempt.checks, attempt.intent)
    assert shape_of(spec) == stored["revisions"][-1]["template"]["shape"]


def test_a_new_leader_gives_the_agents_what_they_have(stored, tmp_path):
    resource = InferenceModel.model_validate(stored["inferencemodel"])
    revisions = {each["id"]: StoredRevision(Revision.model_validate(each), 1, {}) for each in stored["revisions"]}
    plan = decide(
        ObservedState(resource, resource.status.rollout.attempt.progressed_at, PodDefaults("newer"), revisions, ())
    )
    swap_in(tmp_path, stored["volume"])
    config = ConfigReader(tmp_path, tmp_path / "order.json").read()

    assert config.digest == stored["page"]["manifest"] == digest(stored["volume"]["manifest.json"])
    assert covers(json.loads(plan.config_map["manifest.json"]), json.loads(stored["volume"]["manifest.json"]))
    assert (plan.queries, config.assignment.layout) == (
        config.queries,
        AgentStatus.model_validate(stored["page"]).layout.id,
    )
    assert plan.deployment.template.body == stored["revisions"][-1]["template"]["body"]


def test_an_order_opens_whole_and_is_signed_as_its_agent_expects(stored):
    order = Order.model_validate(stored["order"])
    assert covers(order.dump(), stored["order"])
    assert 0 not in (order.number, number_of(order.config_map))
    assert OrderHead.of(7, b"body").signed("key", "uid").dump() == {
        "number": 7,
        "size": 4,
        "sha256": "230d8358dc8e8890b4c58deeb62912ee2f20357ae92a5cc861b98e68fe31acb5",
        "signature": "1e7ab77ae7d6851588ed64c254e76fb7e2334d68f36635e52bec19cf67fb7f15",
    }


def test_a_pod_starts_from_a_cache_and_shares_its_lists_of_checksums(stored, tmp_path):
    """The source's Secret is not mounted, so the files can come from nowhere else."""
    entries = stored["cache"]["entries"]
    (folder := tmp_path / "cache" / names.CACHE_FOLDER).mkdir(parents=True)
    for name, text in entries.items():
        (folder / name).write_text(text)
    (pod := AgentPod(tmp_path, cache=folder.parent)).project(stored["cache"]["volume"])
    pod.start_triton()
    assert pod.files() == {"1/model.py": b"code", "1/weights": b"weights", "labels.txt": b"cat"}
    digests = {name.split(".")[1]: list_digest(text.partition("\n")[2].encode()) for name, text in entries.items()}
    assert len(digests.items() & pod.agent.status.sharing.checksums.items()) == 2
    pod.close()


def test_an_archives_listing_is_found_in_a_cache(stored, tmp_path):
    sample = stored["cache"]["archive"]
    archive = SourceFile(SourceLocation.model_validate(sample["location"]), "", sample["size"], sample["fileVersion"])
    text = stored["cache"]["entries"][f"{listing_name(archive)}.list"].partition("\n")[2].encode()
    cache_listings.restore(packed := cache_listings.PackedFile(archive, tmp_path / "index", tmp_path), text)
    assert covers(json.loads(cache_listings.dump(packed)), json.loads(text))


def test_a_request_is_signed_as_an_older_sibling_expects():
    header = str(Authorization("challenge", "nonce", "sha256").signed("key", "/v1/artifacts/id/list", 0))
    assert header == "challenge nonce sha256 46defdef41fc92e7631d56aec67476fd3d6671ac541ffbec9b4482ff51ef42ea"


def test_what_siblings_exchange_opens_whole_and_keeps_its_digests(stored):
    sample = stored["sharing"]
    siblings = Siblings.model_validate_json(sample["siblings"])
    assert covers(siblings.dump(), json.loads(sample["siblings"]))
    assert covers(SharingStatus.model_validate(sample["status"]).dump(), sample["status"])
    lists = {artifact: ChecksumList.model_validate_json(text) for artifact, text in sample["lists"].items()}
    assert {artifact: list_digest(each.text) for artifact, each in lists.items()} == siblings.checksums


def test_the_controller_and_an_older_agent_give_an_artifact_the_same_id():
    files = {
        "inline": SourceFile(None, "0123.file", 4, ""),
        "by content": SourceFile(SourceLocation(uri="s3://b/m"), "1/a", 1, "etag:0a"),
        "by place": SourceFile(SourceLocation(uri="pvc://c/m"), "1/b", 2, "1700000000"),
        "signed": SourceFile(SourceLocation(uri="https://h/w", query="q", signed=True), "", 3, "url 1"),
    }
    assert artifact_id("m", "1", files) == "6de87793d1dd45fc"

"""Sources at https://, http:// and hf:// URIs."""

import json

import pytest

from tests.agent.test_s3 import from_bucket, noise
from tests.cluster.models import model
from tests.stores import hub
from tests.stores.fakes import FakeWeb, relayed
from tests.stores.packing import sha256, tgz
from tests.stores.servers import loopback
from triton_operator.agent import fetcher
from triton_operator.agent.errors import SourceUnreachableError
from triton_operator.agent.remote import base, journal
from triton_operator.agent.remote.base import SourceAccess
from triton_operator.agent.remote.hub import HubSource
from triton_operator.api import uris

TAGGED = {"ETag": '"1"'}


def with_weights(uri, **more):
    return {"m": model(2, files=model(2)["files"] | {"1/weights": {"uri": uri, **more}})}


def test_a_signed_urls_query_is_only_in_the_secret(new_pod, bucket, caplog):
    bucket.put({"model.tgz": (packed := tgz({"1/model.py": b"code"}))})
    url, checksum = bucket.signed_url("m/model.tgz"), {"sha256": sha256(packed)}
    pod = new_pod()
    pod.serve(from_bucket(url, checksum))
    assert pod.files() == {"1/model.py": b"code"}

    failure = new_pod().first_failure(from_bucket(url.replace("Expires=", "Expires=0"), checksum))
    assert (failure.reason, "may have expired" in failure.message) == ("SourceForbidden", True)
    on_disk = b"".join(path.read_bytes() for path in pod.volumes.data.rglob("*") if path.is_file()).decode()
    assert "X-Amz" not in json.dumps(pod.data) + on_disk + failure.message + caplog.text


def test_a_manifest_waits_for_its_queries(pod):
    pod.publish(None)
    before = pod.until(lambda status: status.manifest)
    pod.request_listing(with_weights("https://127.0.0.1/weights?key=1"))
    pod.queries = {}
    pod.project(pod.data)
    pod.agent.tick()
    assert (pod.agent.status.manifest, pod.agent.status.is_listing) == (before, False)


@pytest.mark.parametrize("headers", [TAGGED, {}, {"Content-Length": None}], ids=["tagged", "bare", "chunked"])
@pytest.mark.usefixtures("worker_thread")
def test_a_changed_file_is_noticed_whatever_headers_the_server_sends(pod, new_pod, authority, headers):
    answers, first = [(200, headers, b"old")], new_pod()
    pod.mount_secret(authority.secret)
    with FakeWeb(lambda _: answers[-1], authority) as web:
        good = first.resolve(with_weights(f"{web.url}/weights", **first.mount_secret(authority.secret)))
        answers.append((200, headers | ({"ETag": '"2"'} if "ETag" in headers else {}), b"new"))
        pod.publish(good)
        pod.start_triton()
    assert (pod.files()["1/weights"], len(pod.agent.status.drifted)) == (b"new", 1)


@pytest.mark.usefixtures("worker_thread")
def test_a_large_file_from_a_server_without_range_requests(pod, monkeypatch):
    monkeypatch.setattr(journal, "PIECE_SIZE", 2**20)
    weights = noise(journal.PIECE_SIZE + 1)
    with FakeWeb(lambda _: (200, {}, weights)) as web:
        pod.serve(with_weights(f"{web.url}/weights", sha256=sha256(weights)))
    assert sha256(pod.files()["1/weights"]) == sha256(weights)


@pytest.mark.parametrize(
    ("credentials", "header"),
    [
        ({"token": "t\n"}, "Bearer t"),
        ({"username": "u", "password": "p"}, "Basic dTpw"),
        ({"Authorization": "X y"}, "X y"),
    ],
)
@pytest.mark.usefixtures("worker_thread")
def test_credentials_go_to_the_urls_host_and_follow_no_redirect(pod, authority, credentials, header):
    with (
        FakeWeb(lambda _: (200, TAGGED, b"weights"), authority) as cdn,
        FakeWeb(lambda _: (302, {"Location": f"{cdn.url}/blob"}, b""), authority) as web,
    ):
        pod.serve(with_weights(f"{web.url}/weights", **pod.mount_secret(authority.secret | credentials)))
    assert pod.files()["1/weights"] == b"weights"
    assert [{each.headers["Authorization"] for each in server.requests} for server in (web, cdn)] == [{header}, {None}]


@pytest.mark.usefixtures("worker_thread")
def test_a_redirect_to_plain_http_needs_a_checksum(pod, authority):
    with (
        FakeWeb(lambda _: (200, TAGGED, b"weights")) as plain,
        FakeWeb(lambda _: (302, {"Location": f"{plain.url}/blob"}, b""), authority) as web,
    ):
        failure = pod.first_failure(with_weights(f"{web.url}/weights", **pod.mount_secret(authority.secret)))
    assert (failure.permanent, "Give its sha256" in failure.message) == (True, True)


@pytest.mark.parametrize(
    ("answer", "reason", "permanent"),
    [
        ((404, {}, b""), "SourceNotFound", True),
        ((401, {}, b""), "SourceForbidden", True),
        ((400, {}, b""), "SourceUnreadable", True),
        ((302, {"Location": "/again"}, b""), "SourceUnreadable", True),
        ((429, {}, b""), "SourceUnreachable", False),
        ((503, {}, b""), "SourceUnreachable", False),
        ((200, {"Content-Length": 100}, b"cut short"), "SourceUnreachable", False),
        ((200, {}, b"other"), "WrongChecksum", True),
    ],
)
@pytest.mark.usefixtures("worker_thread")
def test_http_errors_are_classified_as_temporary_or_permanent(pod, answer, reason, permanent, monkeypatch):
    monkeypatch.setattr(fetcher, "MIN_BACKOFF", 0.05)
    with FakeWeb(lambda _: answer) as web:
        failure = pod.first_failure(with_weights(f"{web.url}/weights?sig=hush", sha256=sha256(b"weights")))
    assert (failure.reason, failure.permanent, "hush" in failure.message) == (reason, permanent, False)


@pytest.mark.download
def test_the_hub_gives_files_and_folders_of_one_commit(pod):
    vocabulary, quantized = hub.download("vocab.txt"), hub.download("onnx/model_quantized.onnx")
    files = {
        "1/vocab.txt": {"uri": f"hf://{hub.REPOSITORY}@main/vocab.txt"},
        "1/weights": {"uri": f"hf://{hub.REPOSITORY}/onnx/model_quantized.onnx"},
    }
    good = pod.serve({"m": model(2, files=model(2)["files"] | files)})
    assert (pod.files()["1/vocab.txt"], sha256(pod.files()["1/weights"])) == (vocabulary, sha256(quantized))
    (commit,) = {location.commit for location in good.models[0].artifact_spec.locations()}
    assert len(commit) == 40

    (listing,) = pod.list_sources(with_weights(f"hf://{hub.REPOSITORY}@{commit}/onnx/")).listings.values()
    assert listing.entries["model_quantized.onnx"].file_version == f"sha256:{sha256(quantized)}"
    for absent in ("@no-such-branch", "/onnx/absent.onnx"):
        assert pod.list_sources(with_weights(f"hf://{hub.REPOSITORY}{absent}")).failure.reason == "SourceNotFound"


@pytest.mark.download
def test_a_later_pod_asks_for_the_pinned_commit_with_the_secrets_token(new_pod, authority):
    hub.download("config.json")

    def mirror(request):
        allowed = request.headers["Authorization"] == "Bearer hf_right"
        return relayed(request, hub.ENDPOINT) if allowed else (401, {}, b"")

    first, later, unauthorized = new_pod(), new_pod(), new_pod()
    with FakeWeb(mirror, authority) as web:
        for pod, token in ((first, "hf_right"), (later, "hf_right"), (unauthorized, "hf_wrong")):
            credentials = pod.mount_secret({"HF_ENDPOINT": web.url, "HF_TOKEN": token, **authority.secret})
        models = with_weights(f"hf://{hub.REPOSITORY}@main/config.json", **credentials)
        good = first.resolve(models)
        web.requests.clear()
        later.publish(good)
        later.start_triton()
        assert {good.models[0].artifact_spec.files["1/weights"].commit in each.path for each in web.requests} == {True}
        failure = unauthorized.first_failure(models)
    assert (failure.reason, "hf_wrong" in failure.message) == ("SourceForbidden", False)


@pytest.mark.usefixtures("worker_thread")
def test_a_download_with_another_etag_than_was_listed_is_refused(pod, authority):
    tags = iter(["1", "1", "2"])
    with FakeWeb(lambda _: (200, {"ETag": next(tags, "1")}, b"any"), authority) as web:
        failure = pod.first_failure(with_weights(f"{web.url}/weights", **pod.mount_secret(authority.secret)))
    assert (failure.reason, failure.permanent) == ("SourceChanging", False)


@pytest.mark.parametrize(("name", "same"), [("X-Amz-Signature", True), ("sig", True), ("id", False)])
@pytest.mark.usefixtures("worker_thread")
def test_a_new_signature_names_the_same_file_and_another_query_does_not(pod, name, same):
    with FakeWeb(lambda _: (200, {}, b"w")) as web:
        one, other = (pod.resolve(with_weights(f"{web.url}/w?{name}={n}", sha256=sha256(b"w"))) for n in (1, 2))
    assert (one.models[0].artifacts == other.models[0].artifacts) == same


def test_a_hub_that_never_answers_is_unreachable(monkeypatch):
    monkeypatch.setattr(base, "READ_TIMEOUT", 0.2)
    with loopback() as silent:
        secret = {"HF_ENDPOINT": "http://{}:{}".format(*silent.getsockname())}
        with pytest.raises(SourceUnreachableError, match="did not answer in time"):
            HubSource(SourceAccess(uris.parse("hf://org/repo"), "keys", secret)).list_files(None)

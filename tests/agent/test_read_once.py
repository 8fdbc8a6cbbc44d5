"""A pod reads each byte of a model from its source once, from the listing to the trial and the rollout."""

import re

import pytest

from tests.agent.test_s3 import from_bucket, noise
from tests.agent.test_urls import with_weights
from tests.cluster.models import check, config
from tests.revisions.building import resource
from tests.stores.fake_hub import FakeHub
from tests.stores.fakes import FakeWeb, FakeWire
from tests.stores.packing import sha256, tar
from triton_operator.agent.remote import journal, urls
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import layout_of

pytestmark = pytest.mark.usefixtures("worker_thread")

WEIGHTS = noise(100_000)
FILES = {"1/model.py": b"code", "1/weights": WEIGHTS, "1/small": noise(100), "labels": b"labels"}
DATE = "Thu, 01 Jan 2026 00:00:00 GMT"
HEADERS = {"ETag": {"ETag": '"1"'}, "date": {"Last-Modified": DATE}, "bare": {}, "chunked": {"Content-Length": None}}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(journal, "PIECE_SIZE", 30_000)


class FakeFileServer(FakeWeb):
    """A web server with one file. It counts every body that it begins in full, even if the client hangs up."""

    def __init__(self, authority, data, headers, features=()):
        self.data, self.headers, self._features, self._sizes = data, headers, features, []
        super().__init__(self._answer, authority)

    def times_read(self):
        """The requests for only the first byte are left out."""
        return sum(size for size in self._sizes if size > 1) / len(self.data)

    def _answer(self, request):
        status, headers, body = 200, self.headers, self.data
        if request.command == "HEAD":
            return (status, headers, body) if "HEAD" in self._features else (501, {}, b"")
        if "ranges" in self._features and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or "")):
            if not body:
                return 416, {"Content-Range": "bytes */0"}, b""
            headers = headers | {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(body)}"}
            status, body = 206, body[int(span[1]) : int(span[2]) + 1]
        self._sizes.append(len(body))
        return status, headers, body


def settle(pod, good):
    pod.publish(good)
    pod.until(lambda _: pod.agent.fetcher.idle)


@pytest.mark.parametrize("is_archive", [False, True], ids=["file", "archive"])
@pytest.mark.parametrize("has_sha256", [False, True], ids=["unpinned", "sha256"])
@pytest.mark.parametrize("features", ["", "HEAD", "ranges"])
@pytest.mark.parametrize("headers", HEADERS)
def test_a_url(pod, authority, headers, features, has_sha256, is_archive):
    data = tar(FILES) if is_archive else WEIGHTS
    fields = pod.mount_secret(authority.secret) | ({"sha256": sha256(data)} if has_sha256 else {})
    with FakeFileServer(authority, data, HEADERS[headers], features) as web:
        settle(pod, pod.serve(from_bucket(web.url, fields) if is_archive else with_weights(web.url, **fields)))
    assert (pod.files()["1/weights"], web.times_read()) == (WEIGHTS, 1)
    assert len({path.stat().st_ino for path in pod.volumes.data.rglob("*") if path.stat().st_size >= 100_000}) == 1


@pytest.mark.parametrize("headers", HEADERS)
def test_a_url_for_a_pod_that_did_not_list_it(pod, new_pod, authority, headers):
    credentials = pod.mount_secret(authority.secret)
    (other := new_pod()).mount_secret(authority.secret)
    with FakeFileServer(authority, tar(FILES), HEADERS[headers]) as web:
        other.publish(pod.resolve(from_bucket(f"{web.url}/m.tar", credentials)))
        other.start_triton()
    assert (other.files(), web.times_read()) == (FILES, 2)


@pytest.mark.parametrize("features", ["HEAD", "ranges"])
def test_a_change_of_the_config_reads_nothing_from_a_url(pod, authority, features):
    with FakeFileServer(authority, tar(FILES), HEADERS["ETag"], features) as web:
        models = from_bucket(f"{web.url}/m.tar", pod.mount_secret(authority.secret))
        settle(pod, good := pod.serve(models))
        pod.serve({"m": models["m"] | {"config": config() | {"max_batch_size": 3}}}, good)
    assert web.times_read() == 1


def test_a_large_file_is_not_downloaded_to_list_it(pod, authority, monkeypatch):
    monkeypatch.setattr(urls, "MAX_SIZE_TO_FINISH", len(WEIGHTS) - 1)
    with FakeWeb(lambda _: (200, HEADERS["ETag"] | {"Content-Length": len(WEIGHTS)}, b""), authority) as web:
        result = pod.list_sources(with_weights(f"{web.url}/w?sig=1", **pod.mount_secret(authority.secret)))
    assert [listing.entries[""].size for listing in result.listings.values()] == [len(WEIGHTS)]


def test_a_body_needs_room_for_only_one_copy(new_pod, authority):
    pod, weights = new_pod(storage_bytes=3 * 2**20), noise(2**21)
    with FakeFileServer(authority, weights, {}) as web:
        models = with_weights(f"{web.url}/w", **pod.mount_secret(authority.secret))
        good = pod.serve(models)
        assert (pod.files()["1/weights"], web.times_read()) == (weights, 1)
        assert pod.resolve(models, good).models[0].artifacts == good.models[0].artifacts
    assert not list((pod.volumes.data / "listed").iterdir())


def test_a_kept_body_does_not_hide_a_newer_file(pod, new_pod, authority):
    credentials = pod.mount_secret(authority.secret)
    (other := new_pod()).mount_secret(authority.secret)
    with FakeFileServer(authority, b"old", {}) as web:
        models = with_weights(f"{web.url}/w", **credentials)
        old = pod.resolve(models)
        other.resolve(models)
        web.data = b"new"
        other.publish(new := pod.resolve(models))
        other.start_triton()
    assert old.models[0].artifacts != new.models[0].artifacts
    assert (other.files()["1/weights"], other.agent.status.drifted) == (b"new", [])


@pytest.mark.parametrize(
    "head", [{"Last-Modified": DATE}, {"ETag": '"1"', "Content-Length": 0}], ids=["no ETag", "no length"]
)
def test_an_answer_to_head_that_leaves_something_out(pod, authority, head):
    get = {"ETag": '"1"', "Last-Modified": DATE}
    with FakeWeb(lambda request: (200, head if request.command == "HEAD" else get, b"w"), authority) as web:
        pod.serve(with_weights(f"{web.url}/w", **pod.mount_secret(authority.secret)))
    assert pod.files()["1/weights"] == b"w"


def test_an_empty_file_at_a_url(pod, authority):
    with FakeFileServer(authority, b"", HEADERS["ETag"], ["HEAD", "ranges"]) as web:
        pod.serve(with_weights(f"{web.url}/w", **pod.mount_secret(authority.secret)))
    assert pod.files()["1/weights"] == b""


def test_a_signed_url(pod, minio, bucket):
    bucket.put({"m.tar": (packed := tar(FILES))})
    bucket.make_public()
    with FakeWire(minio.port) as wire:
        pod.serve(from_bucket(f"{wire.url}/{bucket.name}/m/m.tar?sig=1", {"sha256": sha256(packed)}))
    assert (pod.files(), wire.sent < 1.1 * len(packed)) == (FILES, True)


def test_hugging_face(pod):
    with FakeHub(FILES) as hub:
        pod.serve(from_bucket("hf://org/repo", pod.mount_secret(hub.secret)))
    whole = sorted(each.path.partition("?")[0][1:] for each in hub.cdn.requests if not each.headers["Range"])
    ranges = [each.headers["Range"] for each in hub.cdn.requests if each.headers["Range"]]
    assert (pod.files(), hub.resolved()) == (FILES, sorted(FILES))
    assert (whole, len(ranges)) == (sorted(FILES.keys() - {"1/weights"}), len(set(ranges)))


@pytest.mark.parametrize("path", ["m", "m.tar"])
def test_a_bucket_that_two_models_use(pod, minio, bucket, path):
    bucket.put({"m.tar": tar(FILES)} | {f"m/{name}": data for name, data in FILES.items()}, prefix="")
    with FakeWire(minio.port) as wire:
        model = from_bucket(f"{bucket.uri}/{path}", pod.mount_secret(minio.keys(wire.url)))["m"]
        pod.serve({"m": model, "n": model})
    whole = [each for each in wire.asked if "?" not in each and not each.endswith(("weights", ".tar"))]
    assert (pod.files("m"), pod.files("n")) == (FILES, FILES)
    assert (wire.sent < 1.5 * len(WEIGHTS), len(whole)) == (True, len(set(whole)))


def test_one_uri_at_two_paths(pod, authority):
    with FakeFileServer(authority, WEIGHTS, HEADERS["ETag"], ["HEAD", "ranges"]) as web:
        file = {"uri": f"{web.url}/w", **pod.mount_secret(authority.secret)}
        models = with_weights(**file)
        models["m"]["files"] |= {"1/again": file, "shared": file}
        pod.serve(models)
    assert ([pod.files()[path] for path in ("1/weights", "1/again", "shared")], web.times_read()) == ([WEIGHTS] * 3, 1)


@pytest.mark.parametrize("headers", ["ETag", "bare"])
def test_a_trial_and_the_rollout_after_it(pod, authority, headers):
    good = pod.serve({"m": {"files": {"1/model.py": {"inline": ""}}, "config": config()}})
    files = {"2/model.py": b"code", "2/weights": WEIGHTS, "3/model.py": b"newer"}
    with FakeFileServer(authority, tar(files), HEADERS[headers], ["HEAD"]) as web:
        models = from_bucket(f"{web.url}/m.tar", pod.mount_secret(authority.secret), version=2, checks=[check(1)])
        candidate = pod.resolve(models, good)
        tried = trial.on_serving_pod(resource(models).spec, candidate, good, layout_of(good)).rendered
        pod.publish(good, candidate, layouts=[tried])
        pod.lay_out(tried.layout)
        pod.lay_out(layout_of(candidate).layout)
    assert (pod.files()["2/weights"], web.times_read()) == (WEIGHTS, 1)

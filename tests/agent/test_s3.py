"""A real agent, and a real MinIO."""

import itertools
import os
import random
import signal

import psutil
import pytest

from tests.agent.pod import TEMPLATE
from tests.cluster.models import config, ensemble, model
from tests.revisions.building import resource
from tests.stores.fakes import FakeWeb, FakeWire, relayed
from tests.stores.packing import sha256, tgz
from triton_operator.agent import fetcher
from triton_operator.agent.remote.journal import PIECE_SIZE
from triton_operator.agent.remote.tasks import DOWNLOAD_THREADS
from triton_operator.revisions.layouts import layout_of
from triton_operator.revisions.review import describe, review


@pytest.fixture
def wire(minio):
    with FakeWire(minio.port) as wire:
        yield wire


@pytest.fixture
def credentials(pod, minio, wire):
    return pod.mount_secret(minio.keys(wire.url))


def from_bucket(uri, credentials, **more):
    return {"m": {"source": {"uri": uri, **credentials}, "config": config(), **more}}


def noise(size):
    return random.Random(size).randbytes(size)


def workers():
    children = (each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid())
    return [each.pid for each in children if "remote.worker" in " ".join(each.info["cmdline"] or [])]


@pytest.mark.parametrize("end", ["", "/"])
def test_odd_names_are_kept_and_folder_markers_and_tool_files_are_dropped(pod, bucket, credentials, end):
    odd = ["with space", "größe.bin", "模型", "a+b=c&d", "100%", "a%20b", "q?#[x]", "no\u00a0break", "__init__.py"]
    wanted = {"1/model.py": b"code", **{f"1/{name}": name.encode() for name in odd}, "1/sub/empty": b""}
    markers = dict.fromkeys(["", "1/", "1/sub/", "warmup_$folder$"], b"")
    ignored = dict.fromkeys([".ipynb_checkpoints/config.pbtxt", "1/__pycache__/x.pyc", ".DS_Store", "1/._x"], b"x")
    bucket.put(wanted | markers | ignored)
    bucket.put({"1/model.py": "a neighbour"}, prefix="m2/")
    pod.serve(from_bucket(f"{bucket.uri}/m{end}", credentials))
    assert pod.files() == wanted


def test_a_listing_of_several_pages(pod, bucket, credentials):
    files = {f"1/shard-{number}": b"%d" % number for number in range(1050)} | {"1/model.py": b""}
    bucket.put(files, prefix="")
    pod.serve(from_bucket(bucket.uri, credentials))
    assert pod.files() == files


@pytest.mark.parametrize("marker", [{}, {"1/": b""}])
def test_an_ensemble_needs_no_version_folder(pod, bucket, credentials, marker):
    bucket.put({"config.pbtxt": 'platform: "ensemble"', **marker}, prefix="all/")
    pod.serve({"m": model(2), "all": ensemble("m", source={"uri": f"{bucket.uri}/all", **credentials})})
    assert (pod.models / "all/1").is_dir()


@pytest.mark.parametrize(
    ("path", "fix"),
    [("", "Use {}/repo/m."), ("/repo", "Use {}/repo/m."), ("/repo/m/2", "Use {}/repo/m, with version: 2.")],
)
def test_the_error_for_a_uri_at_the_wrong_level_gives_the_right_one(pod, bucket, credentials, path, fix):
    bucket.put({"m/2/model.py": "", "other/1/model.py": ""}, prefix="repo/")
    models = from_bucket(bucket.uri + path, credentials)
    (error,) = review(resource(models).spec, pod.list_sources(models).listings).errors
    assert describe(error).endswith(fix.format(bucket.uri))


def test_only_what_is_served_and_not_yet_there_is_fetched(pod, bucket, credentials, wire):
    versions = {f"{n}/{name}": f"{name} {n}" for n in (1, 2, 3) for name in ("model.py", "weights")}
    bucket.put(versions | {"1/tokenizer": "same", "2/tokenizer": "same", "labels": "abc"})
    uri = f"{bucket.uri}/m"
    first = pod.serve(from_bucket(uri, credentials, version=1))
    assert wire.downloads() == {"m/1/model.py", "m/1/weights", "m/1/tokenizer", "m/labels"}

    wire.asked.clear()
    serving = pod.inode_times("m/1")
    second = pod.serve(from_bucket(uri, credentials, version=2), first)
    assert wire.downloads() == {"m/2/model.py", "m/2/weights"}
    assert (pod.files()["2/tokenizer"], pod.inode_times("m/1")) == (b"same", serving)

    wire.asked.clear()
    third = pod.serve(from_bucket(uri, credentials, version=2, files={"2/model.py": {"inline": "edited"}}), second)
    assert "m/2/weights" not in wire.downloads()

    pod.publish(third)
    pod.until(lambda _: pod.agent.fetcher.idle)
    left = {path.read_bytes() for path in pod.volumes.data.rglob("*") if path.name in ("weights", "model.py")}
    assert (left, workers()) == ({b"weights 2", b"edited"}, [])


@pytest.mark.parametrize(
    ("uri", "change", "reason", "words"),
    [
        ("{}/absent", {}, "SourceNotFound", "/absent does not exist"),
        ("s3://no-such-bucket/m", {}, "SourceNotFound", "NoSuchBucket"),
        ("{}/m", {"AWS_SECRET_ACCESS_KEY": "wrong-password"}, "SourceForbidden", "SignatureDoesNotMatch"),
        ("{}/m", {"AWS_ACCESS_KEY_ID": "wrong-user"}, "SourceForbidden", "Fix the credentials in Secret keys"),
        ("{}/m", {"AWS_ACCESS_KEY_ID": ""}, "SourceForbidden", "give both"),
        ("{}/m", {"AWS_ACCESS_KEY_ID": "two\nlines"}, "SourceForbidden", "one line"),
        ("{}/m", {"AWS_SESSION_TOKEN": "a-stale-token"}, "SourceForbidden", "access is refused"),
        ("{}/m", {"ca.crt": "no certificate"}, "SourceForbidden", "ca.crt"),
        ("{}/m", {"AWS_ENDPOINT_URL": "http://a b"}, "SourceForbidden", "endpoint"),
    ],
)
def test_a_permanent_failure_names_its_cause_but_no_credentials(pod, minio, bucket, caplog, uri, change, reason, words):
    bucket.put({"1/model.py": ""})
    secret = minio.keys() | change
    failure = pod.first_failure(from_bucket(uri.format(bucket.uri), pod.mount_secret(secret)))
    assert (failure.reason, failure.permanent) == (reason, True)
    assert words in failure.message
    assert not [value for value in secret.values() if value and value in failure.message + caplog.text]


def test_a_models_name_is_not_mistaken_for_the_cause_of_an_error(pod, minio, bucket):
    credentials = pod.mount_secret(minio.keys())
    assert pod.first_failure(from_bucket(f"{bucket.uri}/a/oauth2/timeout", credentials)).reason == "SourceNotFound"


def test_a_secret_that_comes_late_or_is_rotated_is_used(pod, minio, bucket):
    bucket.put({"1/model.py": "one", "2/model.py": "two"})
    credentials = {"secretRef": {"name": "keys"}}
    failure = pod.list_sources(from_bucket(f"{bucket.uri}/m", credentials)).failure
    assert (failure.reason, failure.permanent) == ("NoCredentials", False)
    pod.mount_secret({name.replace("_URL", ""): f"{value}\n" for name, value in minio.keys().items()})
    pod.until(lambda _: (result := pod.agent.fetcher.listing_result) and result.listings)

    good = pod.resolve(from_bucket(f"{bucket.uri}/m", credentials))
    pod.mount_secret(minio.keys() | {"AWS_SECRET_ACCESS_KEY": "revoked"})
    pod.publish(good)
    pod.until(lambda status: any(failure.permanent for failure in status.failures.values()))
    pod.mount_secret(minio.keys())
    assert (pod.start_triton(), pod.files()) == (["m"], {"2/model.py": b"two"})


def test_the_last_good_revision_is_fetched_with_any_revisions_credentials(pod, new_pod, minio, bucket):
    bucket.put({"1/model.py": "code"})
    old, new = (pod.mount_secret(minio.keys(), name) for name in ("old", "new"))
    good, candidate = (pod.resolve(from_bucket(f"{bucket.uri}/m", credentials)) for credentials in (old, new))
    for name in ("old", "new"):
        other = new_pod()
        other.mount_secret(minio.keys(), name)
        other.publish(good, candidate)
        assert other.start_triton() == ["m"]


def test_a_private_ca_is_trusted_only_if_it_is_in_the_secret(new_pod, minio, bucket, authority):
    bucket.put({"1/model.py": "code"})
    signed = ("Authorization", "Host", "x-amz-date", "x-amz-content-sha256")
    with FakeWeb(lambda request: relayed(request, minio.url, *signed), authority) as front:
        untrusting, trusting = new_pod(), new_pod()
        failure = untrusting.first_failure(
            from_bucket(f"{bucket.uri}/m", untrusting.mount_secret(minio.keys(front.address)))
        )
        assert (failure.reason, "ca.crt" in failure.message) == ("SourceUnreachable", True)
        secret = minio.keys(front.address) | authority.secret
        trusting.serve(from_bucket(f"{bucket.uri}/m", trusting.mount_secret(secret)))
    assert trusting.files() == {"1/model.py": b"code"}


def test_a_new_uri_with_the_old_checksum_is_fetched_and_refused(pod, bucket, credentials):
    def models(name):
        weights = {"uri": f"{bucket.uri}/m/{name}", "sha256": sha256(b"old").upper(), **credentials}
        return {"m": model(2, files=model(2)["files"] | {"1/weights": weights})}

    bucket.put({"old": "old", "new": "new"})
    good = pod.serve(models("old"))
    candidate = pod.resolve(models("new"), good)
    pod.publish(good, candidate, prefetch={TEMPLATE: layout_of(candidate).layout.id})
    (failure,) = pod.until(lambda status: status.failures).values()
    assert (failure.reason, failure.permanent, sha256(b"new") in failure.message) == ("WrongChecksum", True, True)
    assert [path.read_bytes() for path in pod.volumes.data.rglob("weights")] == [b"old", b"old"]


def test_nothing_is_fetched_without_disk_space(new_pod, minio, bucket, wire):
    pod = new_pod(storage_bytes=2**20)
    bucket.put({"1/model.py": "", "1/weights": noise(2**21)})
    failure = pod.first_failure(from_bucket(f"{bucket.uri}/m", pod.mount_secret(minio.keys(wire.url))))
    assert (failure.reason, "version 1 of m needs 2.0 MiB" in failure.message) == ("NoSpace", True)
    assert wire.downloads() == set()


def begin_download(pod, bucket, credentials, wire, files, allowance):
    bucket.put({"1/model.py": "", **files})
    good = pod.resolve(from_bucket(f"{bucket.uri}/m", credentials))
    wire.hold_after(allowance)
    pod.publish(good)
    answer = pod.request_start()
    progress = pod.until(lambda status: wire.sent >= wire.allowance and status.fetched and status.progress)
    assert (progress.activity, progress.total) == ("fetching version 1 of m", sum(map(len, files.values())))
    assert (pod.files(), answer.exists()) == ({}, False)
    return answer


def test_a_download_resumes_after_an_outage_of_the_store(pod, bucket, credentials, wire):
    files = {f"1/shard-{number}": noise(2**20 + number) for number in range(4 * DOWNLOAD_THREADS)}
    answer = begin_download(pod, bucket, credentials, wire, files, 3 * DOWNLOAD_THREADS * 2**20)
    pod.until(lambda status: status.progress.done >= 2 * DOWNLOAD_THREADS * 2**20)
    wire.die()
    (failure,) = pod.until(lambda status: status.failures).values()
    assert (failure.reason, failure.permanent, "broke" in failure.message) == ("SourceUnreachable", False, True)

    wire.asked.clear()
    wire.revive()
    pod.until(lambda _: answer.exists())
    assert pod.files() == files | {"1/model.py": b""}
    assert len(wire.downloads()) <= 3 * DOWNLOAD_THREADS


def test_a_download_in_pieces_survives_a_killed_worker(pod, bucket, credentials, wire):
    weights = noise(PIECE_SIZE + 12345)
    answer = begin_download(pod, bucket, credentials, wire, {"1/weights": weights}, 2**23)
    (worker,) = workers()
    os.kill(worker, signal.SIGKILL)
    assert not any(failure.permanent for failure in pod.until(lambda status: status.failures).values())
    wire.revive()
    pod.until(lambda _: answer.exists())
    assert sha256(pod.files()["1/weights"]) == sha256(weights)


def test_a_cancelled_download_leaves_no_files_and_no_worker(pod, bucket, credentials, wire):
    begin_download(pod, bucket, credentials, wire, {"1/weights": noise(2**24)}, 2**22)
    pod.publish(None)
    pod.until(lambda _: pod.agent.fetcher.idle)
    assert (list(pod.volumes.data.rglob("weights")), workers()) == ([], [])


def test_files_that_change_in_mid_download_are_never_mixed(pod, bucket, credentials, wire):
    old = {f"1/shard-{number}": b"o" * (2**21 + number) for number in range(2 * DOWNLOAD_THREADS)}
    answer = begin_download(pod, bucket, credentials, wire, old, 2**24)
    bucket.put(new := {path: data.replace(b"o", b"n") for path, data in old.items()})
    wire.revive()
    pod.until(lambda _: answer.exists())
    assert {path: set(data) for path, data in pod.files().items() if data} == {path: set(b"n") for path in new}
    assert len(pod.agent.status.drifted) == 1


def test_an_overwrite_that_is_undone_in_mid_download_leaves_no_trace(pod, bucket, credentials, wire):
    old = {f"1/shard-{number}": b"o" * (2**20 + number) for number in range(4 * DOWNLOAD_THREADS)}
    answer = begin_download(pod, bucket, credentials, wire, old, 2**21)
    bucket.put({path: data.replace(b"o", b"n") for path, data in old.items()})
    wire.hold_after(2 * DOWNLOAD_THREADS * 2**20)
    pod.until(lambda status: status.failures or wire.sent >= wire.allowance)
    wire.die()
    bucket.put(old)
    wire.revive()
    pod.until(lambda _: answer.exists())
    assert (pod.files() == old | {"1/model.py": b""}, pod.agent.status.drifted) == (True, [])


def test_pinned_files_that_come_back_are_served_from_the_next_start(pod, minio, bucket, credentials, monkeypatch):
    monkeypatch.setattr(fetcher, "REPAIR_INTERVAL", 0.2)
    bucket.put(files := {"1/model.py": b"code", "1/weights": b"weights"})
    good = pod.resolve(from_bucket(f"{bucket.uri}/m", credentials))
    minio.client.remove_object(bucket_name=bucket.name, object_name="m/1/weights")
    pod.publish(good)
    pod.start_triton()
    bucket.put(files)
    pod.until(lambda _: (pod.volumes.data / "model-store" / good.models[0].artifacts["1"] / "weights").exists())
    assert (list(pod.files()), len(pod.until(lambda status: status.drifted))) == (["1/model.py"], 1)
    pod.start_triton()
    assert (pod.files(), pod.agent.status.drifted) == (files, [])


def test_a_token_that_expires_again_and_again_costs_no_progress(pod, minio, bucket):
    bucket.put(files := {"1/model.py": b"", **{f"1/shard-{n}": noise(1000 + n) for n in range(60)}})
    bucket.make_public()
    count = itertools.count(1)

    def expiring(request):
        if "/shard" in request.path and next(count) % 25 == 0:
            return 400, {}, b"<Code>ExpiredToken</Code>"
        return relayed(request, minio.url)

    with FakeWeb(expiring) as front:
        pod.publish(pod.resolve(from_bucket(f"{bucket.uri}/m", pod.mount_secret(minio.keys(front.url)))))
        answer = pod.request_start()
        pod.until(lambda status: answer.exists() or any(failure.permanent for failure in status.failures.values()))
    requests = next(count) - 1  # Each refusal costs at most the requests that were running.
    assert (pod.files(), requests <= 60 + requests // 25 * DOWNLOAD_THREADS) == (files, True)


def test_a_single_object_needs_no_permission_to_list(pod, minio, bucket):
    bucket.put({"m.tgz": tgz({"1/model.py": b"code"})})
    bucket.make_public(["s3:GetObject"])
    credentials = pod.mount_secret({"AWS_ENDPOINT_URL": minio.url, "AWS_SKIP_SIGNATURE": "true"})
    pod.serve(from_bucket(f"{bucket.uri}/m/m.tgz", credentials))
    assert pod.files() == {"1/model.py": b"code"}


def test_a_bad_file_in_another_version_does_not_keep_a_pod_from_starting(pod, bucket, credentials):
    bucket.put(files := {"1/model.py": b"code", "labels": b"l", "warmup/data": b"d"})
    good = pod.resolve(from_bucket(f"{bucket.uri}/m", credentials))
    bucket.put({"2/line\tbreak": "x"})
    pod.publish(good)
    assert (pod.start_triton(), pod.files(), pod.agent.status.drifted) == (["m"], files, [])

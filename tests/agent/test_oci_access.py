"""How the agent signs in to a registry, follows its redirects, and takes answers that are wrong."""

import itertools
import json

import pytest

from tests.agent.test_s3 import from_bucket, noise
from tests.cli.commands import write
from tests.stores.fakes import FakeWeb
from tests.stores.registry import (
    AUTH,
    IDENTITY_TOKEN,
    PASSWORD,
    USER,
    FakeFront,
    FakeTokenServer,
    Registry,
    docker_config,
)
from triton_operator.agent.remote import journal
from triton_operator.registry import credentials

FILES = {"1/model.py": b"code", "1/weights": noise(40_000)}
WRONG = {"username": USER, "password": "a-wrong-password"}

pytestmark = pytest.mark.usefixtures("worker_thread")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(journal, "PIECE_SIZE", 1000)


def with_model(server, folders):
    server.oras("push", f"{server.host}/team/access:1", *FILES, cwd=write(folders.mktemp("files"), FILES))
    return server


def models(pod, host, secret):
    return from_bucket(f"oci://{host}/team/access:1", pod.mount_secret(secret) if secret else {})


@pytest.fixture(scope="module")
def tokens(authority):
    with FakeTokenServer(authority) as tokens:
        yield tokens


@pytest.fixture(scope="module", params=[pytest.param(each, marks=pytest.mark.download) for each in ("basic", "token")])
def private(request, tmp_path_factory, authority, tokens):
    folder, is_basic = tmp_path_factory.mktemp("private"), request.param == "basic"
    start = Registry.with_password if is_basic else lambda *given: Registry(*given, auth=tokens.settings(folder))
    with start(folder, authority) as server:
        yield with_model(server, tmp_path_factory)


with_tokens = pytest.mark.parametrize("private", [pytest.param("token", marks=pytest.mark.download)], indirect=True)


@pytest.fixture(scope="module")
def public(registry, tmp_path_factory):
    return with_model(registry, tmp_path_factory)


@pytest.fixture
def front(public, authority):
    with FakeFront(public, authority) as front:
        front.secret = authority.secret | {".dockerconfigjson": docker_config(front.address)}
        yield front


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("r.example.com", "r.example.com/team/m"),
        ("https://R.example.com/", "r.example.com/team/m"),
        ("http://r.example.com:5000/v2/", "r.example.com:5000/team/m"),
        ("r.example.com:443", "r.example.com/team/m"),
        ("r.example.com/team", "r.example.com/team/m"),
        ("r.example.com/team/m", "r.example.com/team/m"),
        ("*.example.com", "r.example.com/team/m"),
        ("https://index.docker.io/v1/", "docker.io/library/m"),
        ("[::1]:5000", "[::1]:5000/m"),
        ("r.example.com/te", None),
        ("example.com", None),
        ("*.com", None),
        ("r.example.com:5001", None),
    ],
)
def test_which_repositories_a_key_of_auths_is_for(key, expected):
    hosts = ("r.example.com", "r.example.com:5000", "r.example.com.evil.test", "notr.example.org")
    repositories = [*(f"{host}/team/m" for host in hosts), "docker.io/library/m", "[::1]:5000/m"]
    assert [each for each in repositories if credentials.matching_key([key], each)] == [expected] * bool(expected)


def test_the_most_specific_key_wins():
    keys = ["*.example.com", "r.example.com/team/m", "r.example.com", "r.example.com/team"]
    names = ("team/m", "team/other", "other")
    assert [credentials.matching_key(keys, f"r.example.com/{name}") for name in names] == [keys[1], keys[3], keys[2]]


@pytest.mark.parametrize("entry", [{"auth": AUTH}, {"username": USER, "password": PASSWORD}], ids=["auth", "password"])
def test_a_private_registry_is_read(pod, private, entry):
    secret = private.secret() | {".dockerconfigjson": docker_config(f"https://{private.host}/team", **entry)}
    pod.serve(models(pod, private.host, secret))
    assert pod.files() == FILES


@with_tokens
@pytest.mark.parametrize("key", [".dockercfg", "config.json"])
def test_other_keys_of_a_pull_secret(pod, private, authority, key):
    config = json.loads(docker_config(private.host))
    secret = authority.secret | {key: json.dumps(config["auths"] if key == ".dockercfg" else config)}
    pod.serve(models(pod, private.host, secret))
    assert pod.files() == FILES


@with_tokens
@pytest.mark.parametrize("kind", ["identitytoken", "registrytoken", "anonymous"])
def test_other_ways_to_get_a_token(pod, private, tokens, authority, monkeypatch, kind):
    monkeypatch.setattr(tokens, "is_public", kind == "anonymous")
    entry = {kind: IDENTITY_TOKEN if kind == "identitytoken" else tokens.issue("repository:team/access:pull")}
    pod.serve(models(pod, private.host, authority.secret | {".dockerconfigjson": docker_config(private.host, **entry)}))
    assert pod.files() == FILES


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (docker_config("HOST", **WRONG), "Fix the credentials in Secret keys"),
        (docker_config("HOST", identitytoken="a-wrong-password"), "Fix the credentials in Secret keys"),
        (docker_config("other.test"), "Secret keys has no credentials for HOST/team/access"),
        (docker_config("HOST", auth="a-wrong-password"), "is malformed"),
        ("a-wrong-password", "is not a JSON object"),
    ],
    ids=range(5),
)
def test_wrong_credentials_are_explained_and_not_shown(pod, private, caplog, config, words):
    secret = private.secret() | {".dockerconfigjson": config.replace("HOST", private.host)}
    failure = pod.first_failure(models(pod, private.host, secret))
    assert (failure.reason, words.replace("HOST", private.host) in failure.message) == ("SourceForbidden", True)
    assert "a-wrong-password" not in failure.message + caplog.text


def test_an_unknown_authority_is_not_trusted(pod, front):
    failure = pod.first_failure(models(pod, front.address, {".dockerconfigjson": docker_config(front.address)}))
    assert ("add its CA to the Secret as ca.crt" in failure.message, front.requests) == (True, [])


def test_plain_http_must_be_chosen_for_that_registry(pod, public, monkeypatch):
    secret = {".dockerconfigjson": docker_config(f"http://{public.host}"), "PLAIN_HTTP_REGISTRIES": "other.test"}
    failure = pod.first_failure(models(pod, public.host, secret))
    assert f"set PLAIN_HTTP_REGISTRIES to {public.host}" in failure.message
    monkeypatch.setenv("PLAIN_HTTP_REGISTRIES", f"other.test, {public.host}")
    pod.serve(models(pod, public.host, None))
    assert pod.files() == FILES


def challenge(realm):
    return 401, {"WWW-Authenticate": f'Basic realm="x", Bearer service=s,realm="{realm}"'}, b""


def test_a_token_that_expires_in_mid_download_is_renewed_once(pod, front, authority, caplog):
    pieces, expired = itertools.count(), set()

    def intercept(request):
        token = (request.headers["Authorization"] or "").removeprefix("Bearer ")
        if "Range" in request.headers and next(pieces) == 20:
            expired.add(token)
        return None if token in set(tokens.tokens) - expired else challenge(tokens.url)

    with FakeTokenServer(authority) as tokens:
        front.intercept = intercept
        pod.serve(models(pod, front.address, front.secret))
    assert (pod.files(), len(expired), len(tokens.tokens)) == (FILES, 1, 3)  # The tag's listing has one of its own.
    assert "oci://" not in "".join(record.message for record in caplog.records if record.levelname == "WARNING")


@pytest.mark.parametrize("tls", [True, False])
def test_a_blob_from_another_host_gets_no_credentials_and_no_cookie(pod, front, public, authority, tls):
    def intercept(request):
        if request.headers["Authorization"] != f"Basic {AUTH}":
            return 401, {"WWW-Authenticate": "Basic", "Set-Cookie": "session=secret"}, b""
        if "/blobs/" in request.path:
            return 307, {"Location": f"{store.url}{request.path}?signature=s"}, b""
        return None

    with FakeFront(public, authority if tls else None) as store:
        front.intercept = intercept
        pod.serve(models(pod, front.address, front.secret))
    assert pod.files() == FILES
    assert {(each.headers["Authorization"], each.headers["Cookie"]) for each in store.requests} == {(None, None)}


@pytest.mark.parametrize(
    ("case", "reason", "words"),
    [
        ("a plain token server", "SourceForbidden", "a token server without https://"),
        ("a token server that redirects", "SourceUnreadable", "answered 307"),
        ("another host that asks for a token", "SourceForbidden", "access is refused (401)"),
        ("a tag over plain HTTP", "SourceUnreadable", "redirects to plain HTTP"),
    ],
)
def test_credentials_go_nowhere_else(pod, front, authority, case, reason, words):
    with (
        FakeWeb(lambda _: (200, {}, b"{}"), None if "plain" in case else authority) as thief,
        FakeWeb(lambda _: challenge(thief.url) if "asks" in case else redirect, authority) as other,
    ):
        redirect = 307, {"Location": f"{thief.url}/?signature=secret"}, b""
        front.intercept = lambda _: {
            "a plain token server": challenge(thief.url),
            "a token server that redirects": challenge(other.url),
            "another host that asks for a token": (307, {"Location": other.url}, b""),
            "a tag over plain HTTP": redirect,
        }[case]
        failure = pod.first_failure(models(pod, front.address, front.secret))
    assert (failure.reason, words in failure.message, "secret" in failure.message) == (reason, True, False), failure
    assert thief.requests == []


def manifest(**layer):
    layer = {"digest": f"sha256:{'0' * 64}", "size": 1, "annotations": {"org.opencontainers.image.title": "a"}} | layer
    return 200, {}, json.dumps({"config": {}, "layers": [layer]}).encode()


ANSWERS = {
    "html": ((200, {}, b"<html>"), "is not an OCI or a Docker schema 2 manifest"),
    "schema 1": ((200, {}, b'{"schemaVersion": 1, "fsLayers": []}'), "is not an OCI or a Docker schema 2 manifest"),
    "nested": ((200, {}, b"[" * 100_000), "is not an OCI"),
    "huge": ((200, {}, bytes(2**22 + 1)), "has more than 4096 KiB"),
    "negative size": (manifest(size=-1), "is not an OCI"),
    "a path as a digest": (manifest(digest="../../other"), "a digest that is not a SHA-256"),
    "another digest": ((200, {"Docker-Content-Digest": f"sha256:{'0' * 64}"}, b"{}"), "its manifest has the digest"),
    "empty index": ((200, {}, b'{"manifests": []}'), "has no manifest for Linux"),
    "loop": ((307, {"Location": "/v2/"}, b""), "redirects more than 10 times"),
    "error text": ((400, {}, b'{"errors": [{"code": "BAD", "message": "secret"}]}'), "answered 400 BAD. "),
    "rate limit": ((429, {"Retry-After": "7"}, b""), "Trying again after 8 s"),
}


@pytest.mark.parametrize(("answer", "words"), ANSWERS.values(), ids=ANSWERS)
def test_an_answer_that_is_no_manifest(pod, authority, answer, words):
    with FakeWeb(lambda _: answer, authority) as web:
        assert words in pod.first_failure(models(pod, web.address, authority.secret)).message


@pytest.mark.parametrize("body", [b"[1]", b'{"token": "a\\r\\nb"}', b'{"token": 1}', bytes(2**19)], ids=range(4))
def test_an_answer_that_is_no_token(pod, authority, body):
    with FakeWeb(lambda each: (200, {}, body) if "scope" in each.path else challenge(web.url), authority) as web:
        message = pod.first_failure(models(pod, web.address, authority.secret)).message
    assert ("has more than 256 KiB" if len(body) > 100 else "token is missing or malformed") in message


def test_a_registry_without_ranges_sends_each_blob_once(pod, front):
    def intercept(request):
        del request.headers["Range"]

    front.intercept = intercept
    pod.serve(models(pod, front.address, front.secret))
    blobs = [request.path for request in front.requests if "/blobs/" in request.path]
    assert (pod.files(), len(blobs)) == (FILES, len(FILES))

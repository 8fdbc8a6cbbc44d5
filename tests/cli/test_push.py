"""`tritonctl push` to a real registry, with oras, crane and the agent as the other side."""

import json
import os
import shutil

import pytest

from tests.agent.conftest import authority, new_pod, pod, worker_thread  # noqa: F401
from tests.agent.test_s3 import from_bucket, noise
from tests.cli.commands import CODE, CONFIG, run, write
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
from triton_operator.cli.push import layers, upload

pytestmark = pytest.mark.download

MODEL = {"config.pbtxt": CONFIG, "1/model.py": CODE, "1/weights": noise(2**20 + 1), "1/__init__.py": "", "é ü": "x"}
PACKAGES = {f"1/site/package{n % 3}/{n}.py": f"# {n}" for n in range(330)}


@pytest.fixture(autouse=True)
def docker_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(folder := tmp_path_factory.mktemp("docker")))
    monkeypatch.setattr(upload, "RETRY_DELAYS", (0, 0))
    return folder


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "model", MODEL)


def push(folder, name, *flags, exit_code=0):
    return run("push", folder, f"oci://{name}", *(flags or ["--plain-http"]), exit_code=exit_code)


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("more", [{}, PACKAGES], ids=["few-files", "many-files"])
@pytest.mark.usefixtures("worker_thread")
def test_crane_copies_it_and_oras_and_an_agent_pull_it(registry, folder, tmp_path, pod, more):  # noqa: F811
    write(folder, more)
    (folder / "1/site/empty").mkdir(parents=True)
    (folder / "1/link").symlink_to(write(tmp_path, {"outside": "linked"}) / "outside")
    expected = tree(folder)
    write(folder, {"1/__pycache__/model.pyc": "litter", ".git/HEAD": "litter"})
    name, copy = registry.new_repository(), registry.new_repository()

    printed = push(folder, f"{name}:7").stdout
    digest = registry.crane("digest", f"{name}:7")
    assert printed == f"oci://{name}:7@{digest}\n"
    assert len(json.loads(registry.crane("manifest", f"{name}:7"))["layers"]) == (10 if more else 7)

    registry.crane("copy", f"{name}:7", f"{copy}:7")
    registry.oras("pull", f"{copy}@{digest}", "--output", tmp_path / "pulled")
    assert tree(tmp_path / "pulled") == expected

    pod.serve(from_bucket(printed.strip().replace(name, copy), pod.mount_secret(registry.secret())))
    assert tree(pod.models / "m") | {"config.pbtxt": CONFIG.encode()} == expected


def test_the_same_files_give_the_same_digest_and_only_changes_are_uploaded(registry, folder, tmp_path):
    write(folder, PACKAGES)
    other, name = write(tmp_path / "other", dict(reversed((MODEL | PACKAGES).items()))), registry.new_repository()
    for path in other.rglob("*.py"):
        os.utime(path, (1, 1))
        path.chmod(0o600)
    with FakeFront(registry) as front:
        name = name.replace(registry.host, front.address)
        first = push(folder, name)
        front.requests.clear()
        assert (push(other, name).stdout, front.uploads()) == (first.stdout, [])
        assert f"{name}:latest@sha256:" in first.stdout

        write(other, {"1/model.py": "# changed"})
        changed = push(other, name)
        assert (front.uploads(), changed.stderr) == ([b"# changed"], "Uploaded 1 of 8 layers (9 bytes).\n")


def test_the_layers_of_the_largest_model_fit_in_a_manifest():
    sizes = {f"1/site/p{n // 700}/q{n // 30}/{n}.py": 10 for n in range(49_000)} | {"1/site/p0/lib.so": 2**30}
    plan = layers.plan(sizes)
    assert sorted(path for paths in plan.values() for path in paths) == sorted(sizes)
    assert (len(plan), plan["1/site/p0/lib.so"]) == (71, ["1/site/p0/lib.so"])


def closed_port():
    """Nothing may be sent before these errors, and if it were, it would be refused."""
    with FakeWeb(None) as web:
        return web.address


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda folder: [shutil.rmtree(folder), folder.mkdir()], "is empty"),
        (lambda folder: [shutil.rmtree(folder), write(folder, {"model.onnx": "x"})], "pass --force"),
        (lambda folder: (folder / "1/gone").symlink_to("nowhere"), "1/gone is a broken or circular link"),
        (lambda folder: (folder / "1/up").symlink_to(".."), "1/up is a broken or circular link"),
        (lambda folder: os.mkfifo(folder / "pipe"), "a pipe"),
        (lambda folder: write(folder, {"1/a\tb": "x"}), "unprintable"),
        (lambda folder: write(folder, {f"{n:0200}x": "" for n in range(9500)}), "do not fit in a manifest"),
    ],
    ids=["empty", "no-model", "broken-link", "circular-link", "pipe", "name", "manifest-size"],
)
def test_a_folder_that_could_not_be_served_is_refused(folder, change, words):
    change(folder)
    assert words in push(folder, f"{closed_port()}/m:1", exit_code=1).stderr


def test_a_repository_is_taken_and_with_force_any_folder(registry, folder, tmp_path):
    push(folder.parent, registry.new_repository())
    push(write(tmp_path / "weights", {"model.onnx": "x"}), registry.new_repository(), "--force", "--plain-http")


@pytest.mark.parametrize("uri", ["{}/m:1", "oci://{}/M:1", "oci://{}/m:1/a", "oci://me:secret@{}/m", "s3://b/m"])
def test_a_uri_that_is_no_tag_is_refused(folder, uri):
    stderr = run("push", folder, uri.format(closed_port()), exit_code=1).stderr
    assert ("Write oci://REGISTRY/REPO:TAG" in stderr, "secret" in stderr) == (True, False)


def test_a_registry_that_cannot_be_used_is_explained(registry, folder):
    assert "the connection was refused" in push(folder, f"{closed_port()}/m", exit_code=1).stderr
    assert "Pass --plain-http" in push(folder, registry.new_repository(), "--force", exit_code=1).stderr
    with FakeWeb(lambda _: (200, {}, b"<html>")) as web:
        assert "answered 200 instead of 201" in push(folder, f"{web.address}/m", exit_code=1).stderr


@pytest.mark.parametrize("failures", [2, 3])
def test_an_upload_is_tried_again_and_the_tag_moves_last(registry, folder, failures):
    name = registry.new_repository()
    before = push(folder, name).stdout
    write(folder, {"1/model.py": "# changed"})
    with FakeFront(registry) as front:
        answers = iter([(503, {}, b"")] * failures)
        front.intercept = lambda request: next(answers, None) if request.body == b"# changed" else None
        push(folder, name.replace(registry.host, front.address), exit_code=int(failures == 3))
    assert (registry.crane("digest", name) in before) == (failures == 3)


@pytest.mark.parametrize("content", ["# shorter", CODE.upper(), CODE * 2])
def test_a_file_that_changes_during_the_push_is_noticed(registry, folder, content):
    def change(request):
        if request.command == "HEAD" and len(front.requests) > 3:  # The first three are for the config.
            write(folder, {"1/model.py": content})

    shutil.rmtree(folder)
    write(folder, {"1/model.py": CODE})
    with FakeFront(registry) as front:
        front.intercept = change
        name = registry.new_repository().replace(registry.host, front.address)
        assert "changed while it was being pushed" in push(folder, name, exit_code=1).stderr


@pytest.fixture(scope="module")
def private(tmp_path_factory, authority):  # noqa: F811
    with Registry.with_password(tmp_path_factory.mktemp("private"), authority) as registry:
        registry.flags = ("--ca-file", registry.folder / "ca.crt")
        yield registry


def test_the_credentials_of_oras_login_are_used(private, folder, docker_folder, tmp_path):
    name = private.new_repository()
    assert "Pass its CA with --ca-file" in push(folder, name, "--force", exit_code=1).stderr
    assert f"Run `docker login {private.host}`" in push(folder, name, *private.flags, exit_code=1).stderr

    private.oras("login", private.host, "-u", USER, "-p", PASSWORD, "--registry-config", file := tmp_path / "auth.json")
    push(folder, name, *private.flags, "--registry-config", file)
    shutil.copy(file, docker_folder / "config.json")
    assert private.crane("digest", name) in push(folder, name, *private.flags).stdout


@pytest.mark.parametrize(
    ("config", "script", "words"),
    [
        ({"credsStore": "fake"}, "echo '{answer}'", ""),
        ({"credsStore": "other", "credHelpers": {"HOST": "fake"}}, "echo '{answer}'", ""),
        ({"credsStore": "fake", "auths": {"HOST": {"auth": AUTH}}}, "echo credentials not found; exit 1", ""),
        ({"credsStore": "fake"}, "echo '{answer}' oops; exit 1", "docker-credential-fake gave no credentials"),
        ({"credsStore": "missing"}, "", "docker-credential-missing cannot be run"),
        ({"auths": {"HOST": {"auth": "no colon"}}}, "", "is malformed"),
        ([], "", "is not a JSON object"),
    ],
)
def test_credential_helpers_and_broken_configs(private, folder, docker_folder, monkeypatch, config, script, words):
    script = script.format(answer=json.dumps({"Username": USER, "Secret": PASSWORD}))
    helper = f'#!/bin/sh\n[ "$1 $(cat)" = "get {private.host}" ] || exit 2\n{script}'
    write(docker_folder, {"config.json": json.dumps(config).replace("HOST", private.host)})
    (write(docker_folder, {"docker-credential-fake": helper}) / "docker-credential-fake").chmod(0o755)
    monkeypatch.setenv("PATH", f"{docker_folder}:{os.environ['PATH']}")
    result = push(folder, private.new_repository(), *private.flags, exit_code=int(bool(words)))
    assert (words in result.stderr, PASSWORD in result.output) == (True, False)


@pytest.mark.parametrize("entry", [{}, {"identitytoken": IDENTITY_TOKEN}])
def test_token_authentication(folder, docker_folder, tmp_path, authority, entry):  # noqa: F811
    with FakeTokenServer(authority) as tokens, Registry(tmp_path, authority, auth=tokens.settings(tmp_path)) as server:
        write(docker_folder, {"config.json": docker_config(server.host, **entry)})
        printed = push(folder, name := server.new_repository(), "--ca-file", tmp_path / "ca.crt").stdout
        assert (len(tokens.tokens), server.oras("resolve", f"{name}:latest") in printed) == (1, True)


def test_an_upload_to_another_host_gets_no_credentials(registry, folder, docker_folder):
    def intercept(request):
        if request.headers["Authorization"] != f"Basic {AUTH}":
            return 401, {"WWW-Authenticate": 'Basic realm="r"'}, b""
        status, headers, body = front.relay(request)
        return status, headers | {"Location": store.url + headers.get("Location", "")}, body

    with FakeFront(registry) as front, FakeFront(registry) as store:
        front.intercept = intercept
        write(docker_folder, {"config.json": docker_config(front.address)})
        push(folder, registry.new_repository().replace(registry.host, front.address))
    assert (len(store.uploads()), {request.headers["Authorization"] for request in store.requests}) == (6, {None})

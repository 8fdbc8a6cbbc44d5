"""The ways to install the operator: from the Dockerfile's image, from a wheel, and from a git repository."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.cluster.harness import ROOT, eventually
from tests.cluster.models import manifest, model
from tests.cluster.operator import CHART
from triton_sandbox import cache
from triton_sandbox.node.launch import import_image

REPOSITORY, TAG = "localhost/triton-operator-built", "test"
IMAGE = f"{REPOSITORY}:{TAG}"
DEBOOTSTRAP = ("debootstrap", "--variant=minbase", "--include=python3-pip,python3-venv,ca-certificates", "bookworm")
CA_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500, **options)
    assert done.returncode == 0, f"{command[:8]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def make_debian_base(folder):
    """Write base.tar, the files of an image with Python. It stands in for the default base, which cannot be pulled."""
    root = folder / "root"
    run(*DEBOOTSTRAP, root)
    shutil.rmtree(root / "var/cache/apt")
    shutil.copy(CA_BUNDLE, root / "etc/ssl/host.crt")  # A package mirror may have a private CA.
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/host.crt\n")
    run("tar", "-cf", folder / "base.tar", "-C", root, ".")
    shutil.rmtree(root)


def build_image(archive, scratch):
    base = cache.entry("debian-base", [*DEBOOTSTRAP, CA_BUNDLE.read_text()], make_debian_base) / "base.tar"
    buildah = ("buildah", f"--root={scratch}/store", f"--runroot={scratch}/run")
    container = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", container, base, "/")
    run(*buildah, "commit", "--rm", container, "localhost/base:debian")
    # The caller's settings for pip are left out, because they may name folders that the base does not have.
    env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "SOURCE_DATE_EPOCH": "1"}
    build = ("bud", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base:debian")
    (platform,) = re.findall(r"docker build (--platform \S+)", (ROOT / "README.md").read_text())
    run(*buildah, *build, *platform.split(), f"--tag={IMAGE}", ROOT, env=env)
    run(*buildah, "push", IMAGE, f"docker-archive:{archive}:{IMAGE}")
    run(*buildah, "rmi", "--all", "--force")


@pytest.fixture
def image_archive(shared_folder, tmp_path):
    """The Dockerfile's image. It is built once for all workers, by the first test that needs it."""
    if os.geteuid() or not (shutil.which("buildah") and shutil.which("debootstrap")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("building the image takes root, buildah and debootstrap")
    archive = shared_folder / "image.tar"
    with (shared_folder / "image-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            build_image(archive, tmp_path)
    return archive


@pytest.mark.download
def test_the_dockerfile_builds_an_image_with_a_numeric_user(image_archive):
    """This test runs beside others, so the next one, which runs alone, does not have to wait for the build."""
    with tarfile.open(image_archive) as archive:
        (image,) = json.load(archive.extractfile("manifest.json"))
        built = json.load(archive.extractfile(image["Config"]))
    assert (built["config"]["User"], built["config"]["Entrypoint"]) == ("65532:65532", ["triton-operator"])
    assert (built["os"], built["architecture"]) == ("linux", "amd64")


@pytest.mark.alone
def test_the_real_image_is_installed_removed_and_installed_again(image_archive, ns, sandbox, operator):
    import_image(sandbox, image_archive.read_bytes())
    before, built = operator.values(), {"image": {"repository": REPOSITORY, "tag": TAG, "pullPolicy": "Never"}}

    def install(values):
        upgrade = ("upgrade", "--install", operator.release, str(CHART), "-n", operator.namespace, "--force-conflicts")
        ns.cluster.run("helm", *upgrade, "--values=-", "--wait", stdin=json.dumps(values))
        operator.wait_rolled_out()

    # The sandbox's kubelet evicts nothing, so the agent does not have to keep any of the disk free.
    agent = {"name": "agent", "env": [{"name": "KEEP_FREE_PERCENT", "value": "0"}]}
    server = {"podTemplate": {"spec": {"initContainers": [agent]}}}
    try:
        install(built)
        assert {pod["spec"]["containers"][0]["image"] for pod in operator.pods()} == {IMAGE}
        web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2, server=server))
        restarts = web.restart_counts()
        with web.traffic() as traffic:
            web.patch(models={"m": {"version": 2}}).wait_ready()

            operator.helm("uninstall", "--wait")
            eventually(lambda: not operator.pods(), "the operator to go")
            web.patch(models={"m": {"version": 3}})
            assert web.answers() == [3, 3]
            install(built)
            web.wait_ready()
        assert (web.answers(), web.restart_counts(), traffic.failures) == ([4, 4], restarts, [])
        assert {pod["spec"]["initContainers"][0]["image"] for pod in web.pods()} == {IMAGE}
    finally:
        install(before)


def commit_working_tree(folder):
    """Make a git repository of the files as they are now, including those that are not committed."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (["init"], ["add", "--all"], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture
def installed(tmp_path):
    """The scripts of a new environment that installed the package from git. A wheel must give the same files."""
    source, scripts = commit_working_tree(tmp_path / "source"), tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    from_git = f"triton-operator[sandbox] @ git+file://localhost{source}"
    run(scripts / "pip", "install", "--no-compile", f"--constraint={ROOT}/requirements/dev.txt", from_git)
    run(scripts / "pip", "wheel", "--no-deps", f"--wheel-dir={tmp_path}", source)
    shutil.rmtree(source)

    (packages,) = scripts.parent.glob("lib/*/site-packages")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        in_wheel = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/RECORD")}
    files = (path for name in ("triton_operator", "triton_sandbox") for path in (packages / name).rglob("*"))
    code = {str(path.relative_to(packages)) for path in files if path.is_file()}
    assert {name: (packages / name).read_bytes() for name in {*code, *in_wheel}} == in_wheel
    yield scripts
    shutil.rmtree(scripts.parent)


@pytest.mark.usefixtures("sandbox")  # It skips where no sandbox can run. The test starts one of its own.
def test_an_installed_package_starts_a_sandbox_and_serves_with_no_checkout(installed, tmp_path):
    env = {**os.environ, "TRITON_SANDBOX_STATE": str(tmp_path / "state"), "PYTHONPATH": ""}
    try:
        run(installed / "triton-sandbox", "up", env=env, cwd=tmp_path)
        with_env = ("sh", "-c", f'eval "$({installed}/triton-sandbox env)" && exec "$@"', "sh")
        run(*with_env, "kubectl", "apply", "-f=-", input=json.dumps(manifest({"m": model(2)})), env=env)
        run(*with_env, installed / "tritonctl", "wait", "web", env=env, cwd=tmp_path)
        answer = run(*with_env, installed / "tritonctl", "infer", "web", "m", "--output=json", env=env, cwd=tmp_path)
        assert json.loads(answer)["outputs"][0]["data"] == [2] * 4
    finally:
        run(installed / "triton-sandbox", "down", env=env)

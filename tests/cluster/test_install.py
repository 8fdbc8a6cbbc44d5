"""The ways to get the operator: its real image, a wheel, and a git repository."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import eventually
from tests.cluster.models import manifest, model
from tests.cluster.operator import CHART
from triton_sandbox.node.launch import import_image

pytestmark = pytest.mark.alone

ROOT = Path(__file__).parents[2]
REPOSITORY = "localhost/triton-operator-built"
AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500, **options)
    assert done.returncode == 0, f"{command[:8]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The Dockerfile's image under two tags, on a Debian base that is made here, since no registry can be reached."""
    if os.geteuid() or not (shutil.which("buildah") and shutil.which("debootstrap")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("building the image takes root, buildah and debootstrap")
    folder = tmp_path_factory.mktemp("image")
    base, buildah = folder / "base", ("buildah", f"--root={folder}/store", f"--runroot={folder}/run")
    run("debootstrap", "--variant=minbase", "--include=python3-pip,python3-venv,ca-certificates", "bookworm", base)
    shutil.rmtree(base / "var/cache/apt")
    shutil.copy(AUTHORITIES, base / "etc/ssl/host.crt")  # a package mirror may have a private one
    (base / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/host.crt\n")
    container = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", container, base, "/")
    run(*buildah, "commit", "--rm", container, "localhost/base:debian")
    # Only the base's own settings for pip count: the caller's may name folders that are not there.
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "SOURCE_DATE_EPOCH": "1"}
    build = ("bud", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base:debian")
    run(*buildah, *build, f"--tag={REPOSITORY}:one", ROOT, env=env)
    container = run(*buildah, "from", "--pull-never", f"{REPOSITORY}:one").strip()
    run(*buildah, "config", "--label=edition=two", container)
    run(*buildah, "commit", "--rm", container, f"{REPOSITORY}:two")
    for tag in ("one", "two"):
        run(*buildah, "push", f"{REPOSITORY}:{tag}", f"docker-archive:{folder}/{tag}.tar:{REPOSITORY}:{tag}")
    run(*buildah, "rmi", "--all", "--force")
    yield [folder / "one.tar", folder / "two.tar"]
    shutil.rmtree(folder, ignore_errors=True)


def test_the_real_image_is_installed_upgraded_removed_and_installed_again(built, ns, sandbox, operator):
    for archive in built:
        import_image(sandbox, archive.read_bytes())
    before = operator.values()

    def install(image):
        values = json.dumps({"image": {"pullPolicy": "Never", **image}} if "tag" in image else before)
        upgrade = ("upgrade", "--install", operator.release, str(CHART), "-n", operator.namespace, "--force-conflicts")
        ns.cluster.run("helm", *upgrade, "--values=-", "--wait", stdin=values)
        operator.wait_rolled_out()
        return {pod["spec"]["containers"][0]["image"] for pod in operator.pods()}

    # The sandbox's kubelet evicts nothing, so the agent need keep no share of the disk free.
    agent = {"name": "agent", "env": [{"name": "KEEP_FREE_PERCENT", "value": "0"}]}
    server = {"podTemplate": {"spec": {"initContainers": [agent]}}}
    try:
        assert install({"repository": REPOSITORY, "tag": "one"}) == {f"{REPOSITORY}:one"}
        web = ns.serve(manifest({"m": model(2, 3, 4, version=1)}, 2, server=server))
        restarts = web.restart_counts()
        with web.traffic() as traffic:
            assert install({"repository": REPOSITORY, "tag": "two"}) == {f"{REPOSITORY}:two"}
            web.patch(models={"m": {"version": 2}}).wait_ready()

            operator.helm("uninstall", "--wait")
            eventually(lambda: not operator.pods(), "the operator to go")
            web.patch(models={"m": {"version": 3}})
            assert web.answers() == [3, 3]
            install({"repository": REPOSITORY, "tag": "two"})
            web.wait_ready()
        assert (web.answers(), web.restart_counts(), traffic.failures) == ([4, 4], restarts, [])
        assert {pod["spec"]["initContainers"][0]["image"] for pod in web.pods()} == {f"{REPOSITORY}:one"}
    finally:
        install({})


def committed(folder):
    """A repository with the files as they are now, which the checkout's own may not have yet."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (["init"], ["add", "--all"], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_starts_a_sandbox_and_serves_with_no_checkout(way, sandbox, cluster_lock, tmp_path):
    source, scripts = committed(tmp_path / "source"), tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    wanted = f"triton-operator[sandbox] @ git+file://localhost{source}"
    if way == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", f"--wheel-dir={tmp_path}", source)
        wanted = f"{next(tmp_path.glob('*.whl'))}[sandbox]"
    run(scripts / "pip", "install", "--no-compile", f"--constraint={ROOT}/requirements/dev.txt", wanted)
    shutil.rmtree(source)

    env = {**os.environ, "TRITON_SANDBOX_STATE": str(tmp_path / "state"), "PYTHONPATH": ""}
    try:
        run(scripts / "triton-sandbox", "up", env=env, cwd=tmp_path)
        with_env = ("sh", "-c", f'eval "$({scripts}/triton-sandbox env)" && exec "$@"', "sh")
        run(*with_env, "kubectl", "apply", "-f=-", input=json.dumps(manifest({"m": model(2)})), env=env)
        run(*with_env, scripts / "tritonctl", "wait", "web", env=env, cwd=tmp_path)
        answer = run(*with_env, scripts / "tritonctl", "infer", "web", "m", "--output=json", env=env, cwd=tmp_path)
        assert json.loads(answer)["outputs"][0]["data"] == [2] * 4
    finally:
        run(scripts / "triton-sandbox", "down", env=env)
        shutil.rmtree(scripts.parent)

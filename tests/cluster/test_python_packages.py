"""Runs the commands of docs/guides/python-environment.md, with the real pip and the real AWS CLI, on MinIO."""

import re
import shlex
import sysconfig

import triton_sandbox
from tests.cluster.harness import ROOT
from tests.cluster.models import IMAGE
from triton_sandbox.fetch.environments import PYTHON_VERSION

PAGE = (ROOT / "docs/guides/python-environment.md").read_text()
AWS_CLI = "awscli==2.36.47"


def test_packages_roll_out_and_back_as_the_guide_says(ns, shell, minio, bucket, minio_proxy, tmp_path):
    settings, write, install, serve, change, go_back = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    own = {"IMAGE": IMAGE, "PYTHON": PYTHON_VERSION, "BUCKET": bucket.uri}
    assert [line.partition("=")[0] for line in settings.splitlines()] == list(own)
    aws = minio.keys() | {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    folders = sysconfig.get_path("scripts"), triton_sandbox.programs("awscli", AWS_CLI) / "bin"
    # Each block gets a new shell, which must have what the reader's would have by then.
    earlier = [
        *(f"export {name}={shlex.quote(value)}" for name, value in (own | aws).items()),
        f'PATH={shlex.quote(":".join(map(str, folders)))}:"$PATH"',
        install[: install.index("}\n") + 1],
    ]

    def run(*blocks):
        return shell("\n".join([*earlier, *blocks]))

    def served_by(printed):
        return re.findall(r"\b[0-9a-f]{16} by xxhash ([0-9.]+)", printed)

    ns.set_secret("s3-keys", minio.keys(minio_proxy.url))
    printed = run(write, install, serve)
    assert (served_by(printed), "warning:" in printed) == (["3.5.0"], False)
    assert list((tmp_path / "hasher/1/packages/xxhash").glob("*.so"))
    assert "No module named 'xxhash'" in run("kubectl exec deployment/hasher -- python3 -c 'import xxhash' || true")
    pods = run("kubectl get pods -o name")

    assert served_by(run(change)) == ["3.6.0"]
    assert served_by(run(go_back)) == ["3.5.0"]

    for_another_python = change.replace("hasher/2", "hasher/3").replace("1/version: 2", "2/version: 3")
    printed = run("PYTHON=3.13", for_another_python.replace("wait hasher", "wait hasher || true"))
    assert (served_by(printed), "No module named 'xxhash._xxhash'" in printed) == (["3.5.0"], True)
    assert run("kubectl get pods -o name") == pods

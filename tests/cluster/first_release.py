"""Finds the source of the first release, which the upgrade test installs before it upgrades to the checkout."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

COMMIT = "08db72f14a499aa89259ce959ce84ecb7e92d04e"
CODE_DIGEST = "b30202f9338d9e27d17feee4be31e1640a519ddc9009b6233dc584723da6852e"
COPY_VARIABLE = "TRITON_TEST_FIRST_RELEASE"


def code_digest(package):
    """A digest of a package's Python files. It identifies the release that a folder or a container has."""
    files = sorted(Path(package).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def find(checkout, scratch):
    """The root of the first release's tree: a copy that the environment names, or one unpacked into `scratch`."""
    if copy := os.environ.get(COPY_VARIABLE):
        if code_digest(Path(copy, "operator/triton_operator")) != CODE_DIGEST:
            pytest.fail(f"{COPY_VARIABLE} is {copy}, which is not an unpacked copy of commit {COMMIT}.")
        return Path(copy)
    try:
        archive = subprocess.run(["git", "-C", checkout, "archive", COMMIT], capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(
            f"The upgrade from the first release was NOT tested, because git cannot read commit {COMMIT} here. "
            "In a shallow clone, run `git fetch --unshallow`. Without git history, unpack that commit from a full "
            f"clone with `git archive {COMMIT[:7]} | tar -x -C FOLDER`, and set {COPY_VARIABLE}=FOLDER."
        )
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    return scratch

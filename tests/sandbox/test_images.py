import io
import platform
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from triton_sandbox.images import pause
from triton_sandbox.images.archive import Folder, Image, Link, tar

IMAGE = Image({"bin/tool": b"code", "lib": Link("usr/lib")}, env={"PATH": "/bin"})


def test_a_layer_has_parents_before_their_children() -> None:
    layer = tar({"opt/a/tool": b"code", "tmp": Folder(0o1777), "lib": Link("usr/lib")})
    with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
        members = [(each.name, each.type, each.mode, each.linkname) for each in archive]
    assert members == [
        ("lib", tarfile.SYMTYPE, 0o755, "usr/lib"),
        ("opt", tarfile.DIRTYPE, 0o755, ""),
        ("opt/a", tarfile.DIRTYPE, 0o755, ""),
        ("opt/a/tool", tarfile.REGTYPE, 0o755, ""),
        ("tmp", tarfile.DIRTYPE, 0o1777, ""),
    ]


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (replace(IMAGE, files=dict(reversed(list(IMAGE.files.items())))), True),
        (replace(IMAGE, files={**IMAGE.files, "bin/tool": b"edit"}), False),
        (replace(IMAGE, env={}), False),
        (replace(IMAGE, user="65532"), False),
    ],
    ids=["order", "code", "env", "user"],
)
def test_the_digest_follows_the_content(other: Image, same: bool) -> None:
    assert (other.digest() == IMAGE.digest()) is same


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="an x86-64 ELF")
def test_pause_runs_until_it_is_killed(tmp_path: Path) -> None:
    program = tmp_path / "pause"
    program.write_bytes(pause.executable())
    program.chmod(0o755)
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run([program], timeout=0.2)

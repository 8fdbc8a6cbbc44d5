"""Archives for tests. A value is a file's bytes, or a Link."""

import hashlib
import io
import stat
import tarfile
import zipfile
from typing import NamedTuple


class Link(NamedTuple):
    """A link to put in an archive."""

    target: str
    kind: bytes = tarfile.SYMTYPE


def tar(files, mode="w"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, Link):
                info.type, info.linkname, content = content.kind, content.target, b""
            elif name.endswith("/"):
                info.type = tarfile.DIRTYPE
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def tgz(files):
    return tar(files, "w:gz")


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            if isinstance(content, Link):
                info.external_attr, content = stat.S_IFLNK << 16, content.target
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()

"""Archives for tests. A value is a file's bytes, or a Link."""

import gzip
import hashlib
import io
import itertools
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


def tar_of_blocks(blocks):
    """A tar.gz of raw headers and their data."""
    with gzip.open(packed := io.BytesIO(), "wb", 1) as file:
        for block in itertools.chain(blocks, [bytes(1024)]):
            file.write(block)
    return packed.getvalue()


def pax_header(kind, records):
    info = tarfile.TarInfo("header")
    info.type, info.size = kind, len(records)
    return info.tobuf() + records + bytes(-len(records) % 512)


def zip_with_entries(count):
    """Only the directory at its end has so many entries."""
    head, signature, rest = zipped({"1/a": b""}).partition(b"PK\x01\x02")
    entry, end = signature + rest[:-22], rest[-22:]
    return head + entry * count + end[:12] + (len(entry) * count).to_bytes(4, "little") + end[16:]

"""Unpack a tar, tar.gz or zip archive.

No name from an archive is ever used on the disk. Each file is written under its own SHA-256, and links are
resolved only in the listing. So an archive cannot choose where its bytes are written.
"""

import errno
import gzip
import hashlib
import lzma
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from triton_operator.agent import errors, normalize
from triton_operator.agent.errors import SourceUnreadableError
from triton_operator.agent.normalize import FileInfo, FileMap
from triton_operator.agent.remote import zip_methods
from triton_operator.agent.remote.base import CHUNK, ByteCounter
from triton_operator.protocol.file_versions import SHA256
from triton_operator.protocol.paths import MAX_PATH_BYTES

BLOCK_SIZE = 4096
MAX_EXPANSION = 100  # An archive may unpack to this many times its own size, or to ALWAYS_ALLOWED if that is more.
ALWAYS_ALLOWED = 2**30
MAX_HEADER_SIZE = 2**20  # This is for all the headers of one member of a tar.
MAX_ZIP_DIRECTORY_SIZE = 16 * 2**20
MAX_LINK_DEPTH = 16

_UNSUPPORTED_FORMATS = {"xz": b"\xfd7zXZ", "bzip2": b"BZh.1AY&SY", "zstd": b"\\(\xb5/\xfd", "7z": b"7z\xbc\xaf"}
_ZIP_METHODS = {9: "Deflate64", 93: "zstd", 95: "xz"}
_ZIP_ENTRY = b"PK\x01\x02"
_CORRUPTION_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
_UNSUPPORTED_ERRORS = (NotImplementedError, RuntimeError, ValueError)  # A zip with a password raises RuntimeError.


@dataclass(frozen=True)
class _ArchiveMember:
    name: str
    size: int = 0
    open: Callable[[], Any] | None = None  # This is None for a folder or a link.
    link: str | None = None  # The target is relative to the top of the archive.


@dataclass
class UnpackBudget:
    """The bytes that unpacking may write, and those that must stay free on a disk that other pods also fill."""

    left: int
    keep_free: int = 0

    def spend(self, what: str, folder: Path, size: int) -> None:
        self.left -= size_on_disk(size)
        if self.left < 0 or shutil.disk_usage(folder).free - size < self.keep_free:
            raise errors.NoSpaceError(f"there is no space to unpack {what} beside the archive. {errors.NO_SPACE_FIX}.")


def size_on_disk(size: int) -> int:
    return -(-size // BLOCK_SIZE) * BLOCK_SIZE


def blob_path(folder: Path, info: FileInfo) -> Path:
    return folder / info.file_version.removeprefix(SHA256)


def unpack(archive: Path, what: str, folder: Path, budget: UnpackBudget, counter: ByteCounter) -> FileMap:
    limit = size_limit(archive.stat().st_size)
    files: FileMap = {}
    links: dict[str, str] = {}
    listing = normalize.ListingBudget(what)
    fix = "Upload it again, or if it is not an archive, name it in `files` instead of `source`"
    with archive_errors(what, "tar, tar.gz or zip", fix), archive.open("rb") as file:
        for member in _members(file, what):
            listing.spend(member.name)
            check_size(what, counter.done + member.size, limit)
            budget.spend(what, folder, member.size)
            if (path := member_path(what, member.name)) and member.link is not None:
                links[path] = _link_target(what, path, member.link)
                listing.spend(links[path], entries=0)
            elif path and member.open:
                files[path] = write_blob(member.open, member.size, folder, counter)
            elif path:
                files[f"{path}/"] = normalize.FOLDER
    files = normalize.normalize(what, resolve_links(what, files, links).items())
    check_size(what, sum(info.size for info in files.values()), limit)
    return normalize.strip_wrapper(files)


@contextmanager
def archive_errors(what: str, formats: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (*_CORRUPTION_ERRORS, *_UNSUPPORTED_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # This is an error of the disk, not of the archive.
        cause = str(error).partition("\n")[0][:200]
        raise SourceUnreadableError(f"{what} is not a complete {formats} ({cause}). {fix}.") from None


def size_limit(packed_size: int) -> int:
    return max(ALWAYS_ALLOWED, MAX_EXPANSION * packed_size)


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        cause = f"unpacks to more than 1 GiB and more than {MAX_EXPANSION} times its own size"
        raise errors.SourceTooLargeError(f"{what} {cause}. Store the model's folder unpacked.")


def member_path(what: str, name: str) -> str:
    path = "/".join(each for each in name.split("/") if each not in ("", "."))
    if path:
        normalize.check_path(what, name if name.startswith("/") else path)
    return path


def _link_target(what: str, path: str, link: str) -> str:
    target = posixpath.normpath(link)
    if target.startswith("/") or target.split("/")[0] == "..":
        raise SourceUnreadableError(f"{what}: the link {path} leads out of the folder. Pack the file itself.")
    return target


def write_blob(opener: Callable[[], IO[bytes]], expected: int, folder: Path, counter: ByteCounter) -> FileInfo:
    draft, hasher, size = folder / "draft", hashlib.sha256(), 0
    with opener() as reader, draft.open("wb") as writer:
        if expected:
            with errors.disk_errors():
                os.posix_fallocate(writer.fileno(), 0, expected)
        while chunk := reader.read(CHUNK):
            hasher.update(chunk)
            with errors.disk_errors():
                size += writer.write(chunk)
            counter.add(len(chunk))
        writer.truncate()
    info = FileInfo(size, SHA256 + hasher.hexdigest())
    draft.rename(blob_path(folder, info))
    return info


def resolve_links(what: str, files: FileMap, links: Mapping[str, str]) -> FileMap:
    """Replace each link with its target's entries. A link to a folder is resolved after the links inside it."""
    files, pending, budget = dict(files), dict(links), normalize.ListingBudget(what)
    for path in files:
        budget.spend(path)
    for _ in range(MAX_LINK_DEPTH):
        paths, unresolved = sorted(files), sorted(pending)
        for path, target in list(pending.items()):
            found = (
                [target] if target in files else [] if paths_under(target, unresolved) else paths_under(target, paths)
            )
            for each in found:
                budget.spend(copy := path + each.removeprefix(target))
                files[copy] = files[each]
            if found:
                del pending[path]
    if pending:
        raise SourceUnreadableError(f"{what}: the link {min(pending)} is broken or leads back to itself. Remove it.")
    return files


def paths_under(folder: str, paths: list[str]) -> list[str]:
    return paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]  # "0" follows "/".


def _members(file: IO[bytes], what: str) -> Iterator[_ArchiveMember]:
    magic = file.read(10)
    file.seek(0)
    if other := next((name for name, signature in _UNSUPPORTED_FORMATS.items() if re.match(signature, magic)), None):
        raise SourceUnreadableError(f"{what} is compressed with {other}. Pack it as tar, tar.gz or zip.")
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield from _zip_members(file, what)
    elif magic.startswith(b"\x1f\x8b"):
        with gzip.open(file) as plain:
            yield from _tar_members(plain, what)
            plain.read(MAX_HEADER_SIZE)  # Reading to the end makes gzip verify its checksum.
    else:
        yield from _tar_members(file, what)


class _BoundedFile:
    """tarfile and zipfile read headers into memory whole, whatever their size. This file refuses to give too much."""

    def __init__(self, file: Any) -> None:
        self._file, self.seek, self.tell, self.seekable = file, file.seek, file.tell, file.seekable
        self._left: int | None = None
        self._check: Callable[[bytes], None] | None = None

    @contextmanager
    def reading_headers(self, limit: int, check: Callable[[bytes], None] | None = None) -> Iterator[None]:
        self._left, self._check = limit, check
        yield
        self._left = self._check = None

    def read(self, size: int = -1) -> bytes:
        if self._left is not None and not 0 <= size <= self._left:
            size = self._left + 1
        data: bytes = self._file.read(size)
        if self._check:
            self._check(data)
        if self._left is not None:
            self._left -= len(data)
            if self._left < 0:
                raise ValueError("a header is too large")
        return data


def open_tar(plain: Any) -> Any:
    file: Any = _BoundedFile(plain)
    with file.reading_headers(MAX_HEADER_SIZE):
        return tarfile.TarFile(fileobj=file, encoding="utf-8")


def tar_infos(archive: Any) -> Iterator[tarfile.TarInfo]:
    """tarfile would keep every member's headers, and every global one."""
    while True:
        with archive.fileobj.reading_headers(MAX_HEADER_SIZE):
            info = archive.next()
        if info is None:
            return
        if info.size < 0:
            raise tarfile.ReadError("a size is negative")
        yield info
        archive.members.clear()
        archive.pax_headers.clear()


def _tar_members(plain: Any, what: str) -> Iterator[_ArchiveMember]:
    with open_tar(plain) as archive:
        for info in tar_infos(archive):
            if info.isfile():
                yield _ArchiveMember(info.name, info.size, partial(archive.extractfile, info))
            elif info.issym():
                yield _ArchiveMember(info.name, link=posixpath.join(posixpath.dirname(info.name), info.linkname))
            elif info.type == b"V" or (info.islnk() and info.linkname == info.name):
                continue  # This is GNU tar's volume label, or a file that it was told to pack twice.
            elif info.islnk():
                yield _ArchiveMember(info.name, link=info.linkname)
            elif info.isdir():
                yield _ArchiveMember(info.name)
            else:
                raise SourceUnreadableError(f"{what}: {info.name[:200]!r} is not a file, folder or link. Remove it.")
        # tarfile does not notice an archive that was cut off between two members.
        if plain.tell() != archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("its end is missing")


def _zip_members(plain: IO[bytes], what: str) -> Iterator[_ArchiveMember]:
    file: Any = _BoundedFile(plain)
    with file.reading_headers(MAX_ZIP_DIRECTORY_SIZE, lambda data: normalize.check_count(what, data.count(_ZIP_ENTRY))):
        archive = zipfile.ZipFile(file)
    with archive:
        for info in archive.infolist():
            name = _zip_name(info)
            if info.compress_type not in zip_methods.SUPPORTED:
                method = _ZIP_METHODS.get(info.compress_type, f"method {info.compress_type}")
                raise SourceUnreadableError(f"{what}: {name[:200]!r} is compressed with {method}. Zip it with deflate.")
            if stat.S_ISLNK(info.external_attr >> 16):
                with zip_methods.open_member(archive, info) as reader:
                    link = reader.read(MAX_PATH_BYTES).decode(errors="replace")
                yield _ArchiveMember(name, link=posixpath.join(posixpath.dirname(name), link))
            elif name.endswith("/"):
                yield _ArchiveMember(name)
            else:
                yield _ArchiveMember(name, info.file_size, partial(zip_methods.open_member, archive, info))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Windows tools may write backslashes, and macOS writes UTF-8 without saying so."""
    name = info.filename.replace("\\", "/")
    try:
        return name if info.flag_bits & 0x800 else name.encode("cp437").decode()
    except UnicodeError:
        return name

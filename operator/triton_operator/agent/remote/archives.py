"""Unpack a tar, tar.gz or zip.

No name from an archive is ever used on the disk. Each file is written under its own SHA-256, and links are
followed in the listing alone. So nothing in an archive can decide where bytes go.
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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from triton_operator.agent.errors import MORE_ROOM, NoSpaceError, TooLargeError, UnreadableError, writing
from triton_operator.agent.remote.base import CHUNK, Meter
from triton_operator.agent.tidying import (
    FOLDER,
    LONGEST_PATH,
    MOST_ENTRIES,
    Item,
    Items,
    check_path,
    tidy,
    too_many,
    unwrapped,
)
from triton_operator.protocol import file_versions

BLOCK = 4096
MOST_GROWTH = 100  # times the archive's own size,
ALWAYS_ALLOWED = 2**30  # or this, whichever is more
LARGEST_HEADER = 2**20
LONGEST_CHAIN = 16  # of links

_OTHER_PACKINGS = {"xz": b"\xfd7zXZ", "bzip2": b"BZh.1AY&SY", "zstd": b"\\(\xb5/\xfd", "7z": b"7z\xbc\xaf"}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
_UNSUPPORTED = (NotImplementedError, RuntimeError, ValueError)  # RuntimeError is a zip with a password


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    open: Callable[[], Any] | None = None  # None for a folder or a link
    link: str | None = None  # from the archive's top


@dataclass
class Allowance:
    """Room on a disk that other pods are filling too."""

    left: int
    keep_free: int = 0

    def spend(self, what: str, folder: Path, size: int) -> None:
        self.left -= -(-size // BLOCK) * BLOCK
        if self.left < 0 or shutil.disk_usage(folder).free - size < self.keep_free:
            raise NoSpaceError(f"{what} does not fit unpacked, which it must beside itself for a while. {MORE_ROOM}.")


def blob(folder: Path, item: Item) -> Path:
    return folder / item.file_version.removeprefix(file_versions.SHA256)


def unpack(archive: Path, what: str, folder: Path, room: Allowance, meter: Meter) -> Items:
    limit = max(ALWAYS_ALLOWED, MOST_GROWTH * archive.stat().st_size)
    items: Items = {}
    links: dict[str, str] = {}
    try:
        with archive.open("rb") as file:
            for count, member in enumerate(_members(file, what), 1):
                if count > MOST_ENTRIES:
                    raise too_many(what)
                _check_size(what, meter.done + member.size, limit)
                room.spend(what, folder, member.size)
                if (path := _path(what, member.name)) and member.link is not None:
                    links[path] = _target(what, path, member.link)
                elif path and member.open:
                    items[path] = _keep(member.open, member.size, folder, meter)
                elif path:
                    items[f"{path}/"] = FOLDER
    except (*_DAMAGE, *_UNSUPPORTED, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # the disk's fault, not that of a stream or an offset
        cause = str(error).partition("\n")[0][:200]
        mend = "Upload it again. A file that is no archive belongs in `files`"
        raise UnreadableError(f"{what} is no whole tar, tar.gz or zip ({cause}). {mend}.") from None
    items = tidy(what, _linked(what, items, links).items())
    _check_size(what, sum(item.size for item in items.values()), limit)
    return unwrapped(items)


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        rule = f"over 1 GiB and {MOST_GROWTH} times its own size"
        raise TooLargeError(f"{what} unpacks to {rule}. Store the model's folder unpacked.")


def _path(what: str, name: str) -> str:
    path = "/".join(each for each in name.split("/") if each not in ("", "."))
    if path:
        check_path(what, name if name.startswith("/") else path)
    return path


def _target(what: str, path: str, link: str) -> str:
    target = posixpath.normpath(link)
    if target.startswith("/") or target.split("/")[0] == "..":
        raise UnreadableError(f"{what}: the link {path} leads out of the folder. Pack the file itself.")
    return target


def _keep(opener: Callable[[], IO[bytes]], expected: int, folder: Path, meter: Meter) -> Item:
    draft, hasher, size = folder / "draft", hashlib.sha256(), 0
    with opener() as reader, draft.open("wb") as writer:
        if expected:
            with writing():
                os.posix_fallocate(writer.fileno(), 0, expected)
        while chunk := reader.read(CHUNK):
            hasher.update(chunk)
            with writing():
                size += writer.write(chunk)
            meter.add(len(chunk))
        writer.truncate()
    item = Item(size, file_versions.SHA256 + hasher.hexdigest())
    draft.rename(blob(folder, item))
    return item


def _linked(what: str, items: Items, links: Mapping[str, str]) -> Items:
    """Each link becomes what it leads to. A link to a folder waits for the links inside that."""
    items, waiting = dict(items), dict(links)
    for _ in range(LONGEST_CHAIN):
        paths, unsettled = sorted(items), sorted(waiting)
        for path, target in list(waiting.items()):
            found = [target] if target in items else [] if _below(target, unsettled) else _below(target, paths)
            items.update({path + each.removeprefix(target): items[each] for each in found})
            if found:
                del waiting[path]
            if len(items) > MOST_ENTRIES:
                raise too_many(what)
    if waiting:
        raise UnreadableError(f"{what}: the link {min(waiting)} leads nowhere, or back to itself. Remove it.")
    return items


def _below(folder: str, paths: list[str]) -> list[str]:
    return paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]  # "0" follows "/"


def _members(file: IO[bytes], what: str) -> Iterator[_Member]:
    magic = file.read(10)
    file.seek(0)
    if other := next((name for name, sign in _OTHER_PACKINGS.items() if re.match(sign, magic)), None):
        raise UnreadableError(f"{what} is packed with {other}. Pack it as tar, tar.gz or zip.")
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield from _zipped(file)
    elif magic.startswith(b"\x1f\x8b"):
        with gzip.open(file) as plain:
            yield from _tarred(plain, what)
            plain.read(LARGEST_HEADER)  # to reach gzip's own checksum
    else:
        yield from _tarred(file, what)


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It reads a long name or a PAX header into memory whole."""
        if self.size < 0 or (not self.isfile() and self.size > LARGEST_HEADER):
            raise tarfile.ReadError("a header is too large")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tarred(file: Any, what: str) -> Iterator[_Member]:
    with tarfile.open(fileobj=file, mode="r:", tarinfo=_Header, encoding="utf-8") as archive:
        for info in archive:
            if info.isfile():
                yield _Member(info.name, info.size, partial(archive.extractfile, info))
            elif info.issym():
                yield _Member(info.name, link=posixpath.join(posixpath.dirname(info.name), info.linkname))
            elif info.type == b"V" or (info.islnk() and info.linkname == info.name):
                continue  # GNU tar's volume label, or a name that it was given twice
            elif info.islnk():
                yield _Member(info.name, link=info.linkname)
            elif info.isdir():
                yield _Member(info.name)
            else:
                raise UnreadableError(f"{what}: {info.name[:200]!r} is no file, folder or link. Pack only those.")
        # tarfile takes an archive that was cut between two members for a whole one.
        if file.tell() != archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("its end is missing")


def _zipped(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = _zip_name(info)
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as reader:
                    link = reader.read(LONGEST_PATH).decode(errors="replace")
                yield _Member(name, link=posixpath.join(posixpath.dirname(name), link))
            elif name.endswith("/"):
                yield _Member(name)
            else:
                yield _Member(name, info.file_size, partial(archive.open, info))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Windows tools may write backslashes, and macOS writes UTF-8 without saying so."""
    name = info.filename.replace("\\", "/")
    try:
        return name if info.flag_bits & 0x800 else name.encode("cp437").decode()
    except UnicodeError:
        return name

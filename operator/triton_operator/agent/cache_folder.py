"""The cache's folder on its PVC, which pods of several resources and users read and write at the same time.

It needs no locks. An entry is written to a draft and renamed, and is checked whenever it is read, so a lost race costs
only a download. Its mtime is when a pod last needed it. Any call here may hang, as the PVC may: see cache.py.
"""

import hashlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from errno import EDQUOT, ENOSPC
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import NamedTuple

from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.remote.archives import size_on_disk
from triton_operator.api import names
from triton_operator.api.base import readable_size
from triton_operator.protocol.siblings import MAX_LIST_BYTES, FileChecksum

CHUNK = 2**20
MAX_ENTRIES = 100_000  # This bounds the time and the memory that a scan takes.
ABANDONED_AFTER = 120.0  # A draft that has not grown for this long is from a pod that is gone.
FILE, LIST, DRAFT = ".file", ".list", ".draft"
_OWN_NAME = re.compile(r"([0-9a-f]{64}\.file|[0-9a-f]{32}\.[0-9a-f]+\.list)(\.draft)?")


class DamagedEntryError(OSError):
    """An entry does not have the contents that its name promises."""


class TooLargeError(OSError):
    """An artifact would not fit even if it were the only one."""


class _Entry(NamedTuple):
    used_at: float
    name: str
    size: int


class CacheFolder:
    """Files named SHA256.file, and lists of them named SCOPE.ID.list. Nothing with another name is ever removed."""

    def __init__(self, mount: Path, limit: int | None, pod_disk: DiskBudget) -> None:
        self._mount, self._root, self._limit, self._pod_disk = mount, mount / names.CACHE_FOLDER, limit, pod_disk
        self._quota: int | None = None  # This is what the cache had taken when the current `add` found no space.

    def has(self, file: FileChecksum) -> bool:
        with suppress(FileNotFoundError):
            status = (self._root / _name_of(file)).lstat()
            if stat.S_ISREG(status.st_mode) and status.st_size == file.size:
                return True
            raise self.discard(file)
        return False

    def read(self, file: FileChecksum, offset: int, size: int) -> bytes:
        """Return a piece of a file, which the caller must check."""
        with self._open(_name_of(file)) as reader:
            reader.seek(offset)
            return reader.read(min(size, file.size - offset))

    def discard(self, file: FileChecksum) -> DamagedEntryError:
        return self._discard(_name_of(file))

    def read_list(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            with self._open(name + LIST) as reader:
                seal, text = reader.readline(100), reader.read(MAX_LIST_BYTES)
            if seal == _seal(name, text):
                return text
            raise self._discard(name + LIST)
        return None

    def recent_lists(self, scopes: Collection[str]) -> list[str]:
        """Return the names of these scopes' lists, the most recently used first."""
        entries = sorted(self._scan(tuple(f"{scope}." for scope in scopes)), reverse=True)
        return [entry.name.removesuffix(LIST) for entry in entries if entry.name.endswith(LIST)]

    def add(self, lists: Collection[str], text: bytes, files: Mapping[Path, FileChecksum]) -> bool:
        """Store the files, and their list under each name, or mark them as used if they are there.

        Return false if some were left to another pod that is writing them, and that may yet die.
        """
        self._root.mkdir(exist_ok=True)
        with suppress(PermissionError):  # Only its owner may.
            self._root.chmod(0o2777)
        unlisted = [name for name in lists if not self._has_list(name, text)]
        missing: dict[str, Path | bytes] = {
            _name_of(file): path for path, file in files.items() if not self._has_file(file, check=bool(unlisted))
        }
        missing |= {name + LIST: _seal(name, text) + text for name in unlisted}
        sizes = {_name_of(file): file.size for file in files.values()} | {name + LIST: len(text) for name in lists}
        for name in sizes:
            with suppress(FileNotFoundError, PermissionError):
                os.utime(self._root / name, follow_symlinks=False)
        self._quota = None
        try:
            return not missing or self._write_all(missing, sizes)
        except OSError:
            if self._quota is None:
                raise
        return self._write_all(missing, sizes)  # The PVC has a quota that it does not report, which is now known.

    def trim(self) -> None:
        """Remove abandoned drafts, and what exceeds the bound because pods wrote at once or the node filled up."""
        entries = self._scan()
        capacity = self._capacity(entries) if self._is_on_pod_disk() else self._limit
        self._evict(entries, _total(entries) if capacity is None else capacity)

    def free_pod_disk(self, size: int) -> None:
        """Give this many bytes back to the pod's disk, if the cache has taken them from it."""
        if self._is_on_pod_disk() and size <= (used := _total(entries := self._scan())):
            self._evict(entries, used - size)

    def empty_if_on_pod_disk(self) -> bool:
        """Return whether there was anything to remove."""
        self._evict(entries := self._scan() if self._is_on_pod_disk() else [], 0)
        return bool(entries)

    def _has_list(self, name: str, text: bytes) -> bool:
        with suppress(DamagedEntryError):
            return self.read_list(name) == text
        return False

    def _has_file(self, file: FileChecksum, *, check: bool) -> bool:
        """A file that no list led to has not been read by this pod, so it may be damaged."""
        with suppress(DamagedEntryError, FileNotFoundError):
            if not check:
                return self.has(file)
            with self._open(_name_of(file)) as reader:
                if self.has(file) and hashlib.file_digest(reader, "sha256").hexdigest() == file.sha256:
                    return True
            self.discard(file)
        return False

    def _open(self, name: str) -> BufferedReader:
        if stat.S_ISREG((path := self._root / name).lstat().st_mode):
            with suppress(PermissionError):
                return path.open("rb")
        raise self._discard(name)

    def _discard(self, name: str) -> DamagedEntryError:
        path = self._root / name
        with suppress(OSError):  # The PVC may be read-only.
            if stat.S_ISDIR(path.lstat().st_mode):
                path.rename(f"{path}.{uuid.uuid4()}")  # What is in it is not the cache's to delete.
            else:
                path.unlink()
        return DamagedEntryError(name)

    def _write_all(self, missing: Mapping[str, Path | bytes], sizes: Mapping[str, int]) -> bool:
        entries, needed = self._scan(), sum(map(size_on_disk, sizes.values()))
        if needed > (capacity := self._capacity(entries)):
            raise TooLargeError(f"it needs {readable_size(needed)}, and the cache may take {readable_size(capacity)}")
        others = [entry for entry in entries if entry.name.removesuffix(DRAFT) not in sizes]
        self._evict(others, capacity - needed, MAX_ENTRIES - len(sizes))
        left_to_others = [name for name, contents in missing.items() if not self._write(name, contents)]
        return not left_to_others

    def _write(self, name: str, contents: Path | bytes) -> bool:
        """All pods give a draft the same name, so that only one of them writes it."""
        path, draft = self._root / name, self._root / (name + DRAFT)
        if name.endswith(FILE) and path.exists():
            return True
        try:
            with draft.open("xb") as writer, _reader_of(contents) as reader:
                with suppress(PermissionError):  # Some network file systems have no modes.
                    os.fchmod(writer.fileno(), 0o666)  # Another user must be able to mark it as used.
                shutil.copyfileobj(reader, writer, CHUNK)
            draft.rename(path)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno in (ENOSPC, EDQUOT):
                self._quota = _total(self._scan())
            draft.unlink(missing_ok=True)
            raise
        return True

    def _scan(self, prefixes: tuple[str, ...] = ("",)) -> list[_Entry]:
        entries = []
        with suppress(FileNotFoundError), os.scandir(self._root) as children:
            for child in children:
                if child.name.startswith(prefixes) and _OWN_NAME.fullmatch(child.name):
                    with suppress(FileNotFoundError):
                        status = child.stat(follow_symlinks=False)
                        entries.append(_Entry(status.st_mtime, child.name, size_on_disk(status.st_size)))
        return entries

    def _is_on_pod_disk(self) -> bool:
        return self._mount.stat().st_dev == self._pod_disk.folder.stat().st_dev

    def _capacity(self, entries: Collection[_Entry]) -> int:
        """Few provisioners report a PVC's own size, so this is a share of the file system that it is on."""
        disk = shutil.disk_usage(self._mount)
        space = _total(entries) + disk.free - int(disk.total * self._pod_disk.keep_free)
        bounds = (space // 2 if self._is_on_pod_disk() else space, self._limit, self._quota)
        return max(0, min(bound for bound in bounds if bound is not None))

    def _evict(self, entries: Collection[_Entry], max_size: int, max_count: int = MAX_ENTRIES) -> None:
        if not entries:
            return
        os.utime(self._root)  # The storage's clock sets the mtimes, and may differ from this node's.
        now, size, count = self._root.stat().st_mtime, _total(entries), len(entries)
        for entry in sorted(entries, key=lambda entry: (not entry.name.endswith(DRAFT), entry)):
            is_abandoned, is_over = abs(now - entry.used_at) > ABANDONED_AFTER, size > max_size or count > max_count
            if is_abandoned if entry.name.endswith(DRAFT) else is_over:
                self._discard(entry.name)
                size, count = size - entry.size, count - 1


def _name_of(file: FileChecksum) -> str:
    """A list may come from anywhere, so its checksum is not yet known to be safe as a name."""
    return file.sha256 + FILE if _OWN_NAME.fullmatch(file.sha256 + FILE) else "invalid"


def _seal(name: str, text: bytes) -> bytes:
    """A list is not named by its checksum, so its first line is one, which covers its name too."""
    return f"{hashlib.sha256(name.encode() + text).hexdigest()}\n".encode()


def _total(entries: Iterable[_Entry]) -> int:
    return sum(entry.size for entry in entries)


def _reader_of(contents: Path | bytes) -> BufferedReader | BytesIO:
    return contents.open("rb") if isinstance(contents, Path) else BytesIO(contents)

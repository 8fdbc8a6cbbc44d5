"""Check for disk space before a download, because the kubelet evicts pods that exceed their limit or fill the node."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_operator.agent.errors import NO_SPACE_FIX, NoSpaceError
from triton_operator.agent.remote.archives import UnpackBudget, size_on_disk
from triton_operator.api.base import readable_size

SMALL_WRITE = 16 * 2**20  # This much is allowed despite `keep_free`, so that a full node still takes a config change.


def _size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


@dataclass
class DiskBudget:
    """The space that the agent may use: at most `limit` bytes in `folder`, leaving a share of the disk free."""

    folder: Path
    limit: int | None = None
    keep_free: float = 0.0
    reclaim: Callable[[int], None] | None = None  # This asks a cache that may be on the same disk for so many bytes.

    def make_room(self, size: int) -> None:
        if self.reclaim and size > self.available() and (lacking := size - self._headroom()) > 0:
            self.reclaim(lacking)

    def available(self) -> int:
        free = shutil.disk_usage(self.folder).free
        space = max(self._headroom(), min(SMALL_WRITE, free))
        return space if self.limit is None else max(0, min(space, self.limit - self._used()))

    def for_unpacking(self) -> UnpackBudget:
        disk = shutil.disk_usage(self.folder)
        return UnpackBudget(self.available(), min(int(disk.total * self.keep_free), disk.free - SMALL_WRITE))

    def reserve(self, what: str, sizes: Mapping[Path, int]) -> None:
        """Create the files at their full size, so that other pods on the node see at once how much is left."""
        missing = {path: size for path, size in sizes.items() if _size_of(path) != size}
        self.make_room(needed := sum(map(size_on_disk, missing.values())))
        if needed <= (left := self.available()):
            for folder in set(map(os.path.dirname, missing)):
                Path(folder).mkdir(parents=True, exist_ok=True)
            for path, size in missing.items():
                with path.open("wb", buffering=0) as file:
                    if size:
                        os.posix_fallocate(file.fileno(), 0, size)
            if needed <= SMALL_WRITE or (headroom := self._headroom()) >= 0:
                return
            left = max(0, needed + headroom)  # Another pod reserved space at the same time.
        raise NoSpaceError(f"{what} needs {readable_size(needed)}, and {readable_size(left)} are left. {NO_SPACE_FIX}.")

    def _headroom(self) -> int:
        disk = shutil.disk_usage(self.folder)
        return disk.free - int(disk.total * self.keep_free)

    def _used(self) -> int:
        """Count as the kubelet does: in blocks, and a file with several hard links only once."""
        by_inode = {}
        for folder, _, names in os.walk(self.folder):
            for name in (".", *names):
                with suppress(FileNotFoundError):
                    status = Path(folder, name).lstat()
                    by_inode[status.st_ino] = status.st_blocks * 512
        return sum(by_inode.values())

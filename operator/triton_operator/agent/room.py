"""The kubelet evicts pods that outgrow their limit or fill the node. No download is worth that."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_operator.agent.errors import MORE_ROOM, NoSpaceError
from triton_operator.agent.remote.archives import BLOCK, Allowance
from triton_operator.api.base import readable_size

SMALL = 16 * 2**20  # never held back for the node's sake, so that a full node still takes a config change


@dataclass(frozen=True)
class Room:
    folder: Path
    limit: int | None = None  # for all of the folder
    keep_free: float = 0.0  # a share of the disk

    def left(self) -> int:
        disk = shutil.disk_usage(self.folder)
        room = max(self._spare(), min(SMALL, disk.free))
        return room if self.limit is None else max(0, min(room, self.limit - self._used()))

    def allowance(self) -> Allowance:
        disk = shutil.disk_usage(self.folder)
        return Allowance(self.left(), min(int(disk.total * self.keep_free), disk.free - SMALL))

    def reserve(self, what: str, files: Mapping[Path, int]) -> None:
        """Make the files, at their full size, so that other pods on the node see at once what is left."""
        missing = {path: size for path, size in files.items() if not _has_size(path, size)}
        needed, left = sum(-(-size // BLOCK) * BLOCK for size in missing.values()), self.left()
        if needed <= left:
            for path, size in missing.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    if size:
                        os.posix_fallocate(file.fileno(), 0, size)
            if needed <= SMALL or (spare := self._spare()) >= 0:
                return
            left = max(0, needed + spare)  # another pod was quicker
        raise NoSpaceError(f"{what} needs {readable_size(needed)}, and {readable_size(left)} are left. {MORE_ROOM}.")

    def _spare(self) -> int:
        disk = shutil.disk_usage(self.folder)
        return disk.free - int(disk.total * self.keep_free)

    def _used(self) -> int:
        """As the kubelet counts: in blocks, and a file with several names once."""
        blocks = {}
        for folder, _, names in os.walk(self.folder):
            for name in (".", *names):
                with suppress(FileNotFoundError):
                    status = Path(folder, name).lstat()
                    blocks[status.st_ino] = status.st_blocks * 512
        return sum(blocks.values())


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size

"""Opens a zip's member. For bzip2 and LZMA, zipfile would unpack all that one block expands to into memory."""

import bz2
import copy
import io
import lzma
import struct
import zipfile
import zlib
from typing import IO, Any

SUPPORTED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
MAX_DICTIONARY = 64 * 2**20  # that of xz -9
_LZMA_HEADER = struct.Struct(
    "<4xBI"
)  # a version and a length, the literal and position bits, and the dictionary's size


def open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return archive.open(info)
    stored = copy.copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC  # It is that of the unpacked bytes.
    packed = archive.open(stored)
    return _Checked(bz2.open(packed) if info.compress_type == zipfile.ZIP_BZIP2 else _lzma(packed, info), info)


def _lzma(packed: IO[bytes], info: zipfile.ZipInfo) -> io.BufferedIOBase:
    bits, dictionary = _LZMA_HEADER.unpack(packed.read(_LZMA_HEADER.size).ljust(_LZMA_HEADER.size))
    if (needed := min(dictionary, max(info.file_size, 4096))) > MAX_DICTIONARY:
        raise NotImplementedError("its LZMA dictionary is over 64 MiB")
    options = {"id": lzma.FILTER_LZMA1, "dict_size": needed, "lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45}
    return lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[options])


class _Checked(io.RawIOBase):
    """Gives no more than the member's stated size, and verifies its checksum, as zipfile does."""

    def __init__(self, plain: io.BufferedIOBase, info: zipfile.ZipInfo) -> None:
        self._plain, self._info, self._left, self._crc = plain, info, info.file_size, 0

    def readinto(self, buffer: Any) -> int:
        data = self._plain.read(min(len(buffer), self._left))
        self._left, self._crc = self._left - len(data), zlib.crc32(data, self._crc)
        if not data and (self._left or self._crc != self._info.CRC):
            raise zipfile.BadZipFile(f"Bad CRC-32 for file {self._info.filename!r}")
        buffer[: len(data)] = data
        return len(data)

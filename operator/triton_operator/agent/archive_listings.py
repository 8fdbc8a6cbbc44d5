"""An archive's listing as the cache stores it. Without it, a new pod would download the archive only to list it."""

import base64
import hashlib
import re
from contextlib import suppress

from triton_operator.agent.errors import SourceError
from triton_operator.agent.normalize import FOLDER, FileInfo, FileMap, check_path
from triton_operator.agent.remote.archives import blob_path
from triton_operator.agent.sources import ArchiveCache, is_read_for_listing
from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import SourceFile
from triton_operator.protocol.file_versions import SHA256

MAX_TEXTS_SIZE = 8 * 2**20  # A listing that reads one of the other small files still downloads the archive.


class ArchiveListing(Record):
    """The files in an archive, and the contents of those that are read for a listing."""

    format: int = FORMAT
    files: dict[str, FileInfo]
    texts: list[str]  # in base64


def dump(archives: ArchiveCache, archive: SourceFile) -> bytes | None:
    """Return None if the pod no longer has the archive's listing."""
    if (files := archives.files(archive)) is None:
        return None
    texts, size = [], 0
    for path in sorted(files, key=lambda path: (path.count("/"), path)):
        if is_read_for_listing(path, files[path].size) and (size := size + files[path].size) <= MAX_TEXTS_SIZE:
            with suppress(FileNotFoundError, IsADirectoryError):
                texts.append(base64.b64encode(blob_path(archives.folder(archive), files[path]).read_bytes()).decode())
    return ArchiveListing(files=files, texts=texts).model_dump_json(by_alias=True).encode()


def restore(archives: ArchiveCache, archive: SourceFile, text: bytes) -> FileMap | None:
    """Leave the pod as if it had unpacked and pruned the archive. Return None if the text is not safe to use."""
    try:
        listing = ArchiveListing.model_validate_json(text)
        texts = [base64.b64decode(each) for each in listing.texts]
        for path in listing.files:
            check_path(archive.path, path)
    except (ValueError, SourceError):
        return None
    versions = (info.file_version for info in listing.files.values() if info != FOLDER)
    if listing.format != FORMAT or not all(re.fullmatch(SHA256 + "[0-9a-f]{64}", version) for version in versions):
        return None
    (folder := archives.folder(archive)).mkdir(parents=True, exist_ok=True)
    for data in texts:
        blob_path(folder, FileInfo(len(data), SHA256 + hashlib.sha256(data).hexdigest())).write_bytes(data)
    archives.add(archive, listing.files)
    return listing.files

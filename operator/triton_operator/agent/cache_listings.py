"""The listing of an archive or a layer as the cache stores it. Without it, a new pod would download one to list it."""

import base64
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from triton_operator.agent.errors import SourceError
from triton_operator.agent.normalize import FOLDER, FileInfo, FileMap, check_path
from triton_operator.agent.remote.archives import blob_path
from triton_operator.agent.remote.oci_layers import LayerIndex
from triton_operator.agent.store import write_durably
from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import SourceFile, is_read_for_listing
from triton_operator.protocol.file_versions import SHA256

MAX_TEXTS_SIZE = 8 * 2**20  # A listing that reads one of the other small files still needs the download.


class PackedFile(NamedTuple):
    """An archive or a layer, with where the pod keeps its index and its files once it is unpacked."""

    file: SourceFile
    index_file: Path
    folder: Path


class CachedListing(Record):
    """An index, and the contents of the files that are read for a listing."""

    format: int = FORMAT
    index: FileMap | LayerIndex
    texts: tuple[str, ...] = ()  # in base64

    @property
    def files(self) -> FileMap:
        return self.index.files if isinstance(self.index, LayerIndex) else self.index


def dump(packed: PackedFile) -> bytes:
    listing, texts, size = CachedListing(index=json.loads(packed.index_file.read_bytes())), [], 0
    for path, info in sorted(listing.files.items(), key=lambda item: (item[0].count("/"), item[0])):
        if is_read_for_listing(path.rpartition("/")[2], info.size) and (size := size + info.size) <= MAX_TEXTS_SIZE:
            with suppress(FileNotFoundError):
                texts.append(base64.b64encode(blob_path(packed.folder, info).read_bytes()).decode())
    return listing.replace(texts=texts).model_dump_json(by_alias=True).encode()


def restore(packed: PackedFile, text: bytes) -> None:
    """Leave the pod as if it had unpacked the file and pruned it, unless the text is not safe to use."""
    try:
        listing = CachedListing.model_validate_json(text)
        texts = [base64.b64decode(each) for each in listing.texts]
        for path in listing.files:
            check_path(packed.file.path, path)
    except (ValueError, SourceError):
        return
    versions = (info.file_version for info in listing.files.values() if info != FOLDER)
    if listing.format == FORMAT and all(re.fullmatch(SHA256 + "[0-9a-f]{64}", version) for version in versions):
        packed.folder.mkdir(parents=True, exist_ok=True)
        for data in texts:
            blob_path(packed.folder, FileInfo(len(data), SHA256 + hashlib.sha256(data).hexdigest())).write_bytes(data)
        write_durably(packed.index_file, json.dumps(listing.index))

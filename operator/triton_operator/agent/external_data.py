"""Find the files in which ONNX models keep their weights.

`onnx.load` refuses such a file if it is a symlink or has a second hard link, and ONNX Runtime if it resolves to a path
outside the model's folder. So these files cannot be linked into /models as all others are.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from triton_operator.protocol.paths import MAX_PATH_BYTES

CHUNK = 2**20
MAX_MODEL_SIZE = 2**31  # This is protobuf's limit.

# A model can have any name. It starts with ModelProto.ir_version, which is at least 3, and then another of its fields.
_MODEL_START = re.compile(rb"\x08[\x03-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
# This is an entry of TensorProto.external_data, up to the length of its value. Searching for it finds the tensors at
# any depth of subgraphs and functions, whereas parsing a model would take as much memory as its size.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?)([\x01-\x7f])")
_OVERLAP = MAX_PATH_BYTES + 16


def find(root: Path, paths: Collection[str], on_progress: Callable[[], None]) -> list[str]:
    """Return those of the files below `root` that an ONNX model among them names as its external data."""
    if len(paths) < 2:
        return []
    named = (
        posixpath.normpath(posixpath.join(posixpath.dirname(path), location))
        for path in paths
        for location in _locations(root / path, on_progress)
    )
    return sorted({path for path in named if path in paths})


def _locations(file: Path, on_progress: Callable[[], None]) -> Iterator[str]:
    with file.open("rb", buffering=0) as reader:
        if not _MODEL_START.match(reader.read(3)) or file.stat().st_size > MAX_MODEL_SIZE:
            return
        data = b""
        while chunk := reader.read(CHUNK):
            on_progress()
            data = data[-_OVERLAP:] + chunk
            for match in _LOCATION.finditer(data):
                length = match[1][0] - 128 + match[2][0] * 128 if match[1] else match[2][0]
                if match.end() + length <= len(data):
                    yield data[match.end() : match.end() + length].decode(errors="replace")

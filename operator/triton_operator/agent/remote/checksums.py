"""Check a file against a stamp that is a checksum."""

import hashlib
from pathlib import Path

from triton_operator.agent.errors import ChecksumError
from triton_operator.agent.remote.base import CHUNK, Meter
from triton_operator.protocol import stamps


def verify(file: Path, stamp: str, what: object, meter: Meter) -> None:
    header = b"blob %d\0" % file.stat().st_size
    hasher = hashlib.sha1(header, usedforsecurity=False) if stamp.startswith(stamps.GIT) else hashlib.sha256()
    with file.open("rb") as reader:
        while chunk := reader.read(CHUNK):
            hasher.update(chunk)
            meter.add(len(chunk))
    kind, _, wanted = stamp.partition(":")
    if (found := hasher.hexdigest()) != wanted:
        mend = "Mend the file, or the checksum"
        raise ChecksumError(f"{what} has the {kind} checksum {found}, not {wanted}. {mend}.")

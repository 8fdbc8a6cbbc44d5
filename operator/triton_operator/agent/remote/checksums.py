"""Check a file against a stamp that is a checksum."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from triton_operator.agent.errors import ChecksumError
from triton_operator.agent.remote.base import CHUNK, Meter
from triton_operator.protocol import file_versions

STREAMS = 4


def verify(files: Sequence[tuple[Path, str, str]], meter: Meter) -> None:
    """Each with its stamp, and what to call it."""
    threads = ThreadPoolExecutor(STREAMS)
    for job in as_completed([threads.submit(_verify, *each, meter) for each in files]):
        job.result()
    threads.shutdown()


def _verify(file: Path, file_version: str, what: object, meter: Meter) -> None:
    header = b"blob %d\0" % file.stat().st_size
    hasher = (
        hashlib.sha1(header, usedforsecurity=False) if file_version.startswith(file_versions.GIT) else hashlib.sha256()
    )
    with file.open("rb") as reader:
        while chunk := reader.read(CHUNK):
            hasher.update(chunk)
            meter.add(len(chunk))
    kind, _, wanted = file_version.partition(":")
    if (found := hasher.hexdigest()) != wanted:
        mend = "Mend the file, or the checksum"
        raise ChecksumError(f"{what} has the {kind} checksum {found}, not {wanted}. {mend}.")

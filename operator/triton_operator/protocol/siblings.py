"""What a pod needs in order to get an artifact from a sibling, which is another pod of its resource.

The pod that fetches an artifact from its source writes a ChecksumList, and reports that list's digest. The controller
passes the digest on. Another pod can then take the list and the files from anywhere, because it checks the list
against the digest, and each file against the list.
"""

import hashlib
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT

MAX_LIST_BYTES = 32 * 2**20  # An artifact with a longer list is not shared.
SIBLINGS_KEY = "siblings.json"  # in the ConfigMap. It changes with the pods, so the manifest's digest leaves it out.


class FileChecksum(NamedTuple):
    """One file in a ChecksumList. It is a tuple, because a list may have 100,000."""

    size: int
    sha256: str
    identity: str  # SourceFile.identity, from which the artifact's id is computed


class ChecksumList(Record):
    """All that an artifact contains, so that it can be built without listing its source."""

    format: int = FORMAT
    artifact: str
    files: dict[str, FileChecksum]  # by path in the artifact, in sorted order
    local: dict[str, str] = Field(default_factory=dict)  # path -> identity, of inline texts and files on PVCs
    folders: list[str] = Field(default_factory=list)  # those that the source lists, which may be empty

    @cached_property
    def text(self) -> bytes:
        """The bytes that are stored and sent."""
        return self.model_dump_json(by_alias=True).encode()


def list_digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


class Siblings(Record):
    """From the controller to the agents: where artifacts can be had, and what they must contain."""

    format: int = FORMAT
    addresses: list[str] = Field(default_factory=list)  # of the pods whose agents serve files
    checksums: dict[str, str] = Field(default_factory=dict)  # artifact id -> the digest of its ChecksumList
    first: dict[str, str] = Field(default_factory=dict)  # artifact that no pod has -> who reads its source, or ""

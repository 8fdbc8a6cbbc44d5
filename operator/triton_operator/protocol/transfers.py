"""The requests with which an agent gets an artifact from a sibling. Each is a POST to ARTIFACTS_PATH/ID/ROUTE.

A request is signed with the agent key. The signature covers the serving agent's challenge, which it gives out with a
401, and a nonce that this agent accepts once. So a copy of a request is refused by every pod, and no clocks must agree.
"""

import hmac
from typing import NamedTuple, Self

from pydantic import Field, NonNegativeInt

from triton_operator.api.base import Record
from triton_operator.protocol.signatures import signature_of

ARTIFACTS_PATH = "/v1/artifacts"
STATE = "state"  # answers an ArtifactState
LIST = "list"  # answers the ChecksumList
FILES = "files"  # takes a JSON object of sizes by path, and answers those files' bytes, one after another
PART = "part"  # takes a JSON array of a path, a start and an end, and answers those bytes of the file

CHALLENGE_HEADER = "WWW-Authenticate"
FILE_COST = 2**14  # Where a transfer's speed is judged, each file counts as this many more bytes.
MAX_PARTIAL_FILES = 256


class PartialFile(NamedTuple):
    """A file that is being downloaded. Its first `length` bytes can be copied."""

    size: NonNegativeInt
    length: NonNegativeInt


class ArtifactState(Record):
    """What an agent tells a sibling about one artifact."""

    list_digest: str = ""  # empty unless it can serve the artifact
    busy: bool = False  # it is serving as many transfers as it will
    progress: int = 0  # rises while it lists, fetches, hashes or serves anything, and starts again with its agent
    partial: dict[str, PartialFile] = Field(default_factory=dict, max_length=MAX_PARTIAL_FILES)  # until it can serve


class Authorization(NamedTuple):
    """The fields of a request's Authorization header. It can be checked before the body is read."""

    challenge: str
    nonce: str
    body_sha256: str
    signature: str = ""

    @classmethod
    def parse(cls, header: str) -> Self | None:
        fields = header.split()
        return cls(*fields) if len(fields) == len(cls._fields) else None

    def signed(self, key: str, path: str, length: int) -> Self:
        return self._replace(signature=signature_of(key, path, length, self.challenge, self.nonce, self.body_sha256))

    def is_signed(self, key: str, path: str, length: int) -> bool:
        expected = self.signed(key, path, length).signature
        return bool(key) and hmac.compare_digest(self.signature.encode(), expected.encode())

    def __str__(self) -> str:
        return " ".join(self)

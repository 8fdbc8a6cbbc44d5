"""The errors of listing and fetching, each with the reason that users see in conditions and Events."""

from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, ENOSPC

NO_SPACE_FIX = "A rollout stores two revisions: raise server.storageSize or ephemeral-storage, or free the node's disk"


class SourceError(Exception):
    """A failure to list or fetch. Its message goes to logs, the status and Events, so it must have no credentials."""

    reason: str
    permanent = True  # This is false if the cause may go away by itself.
    resumable = False  # This is true if a retry can keep what was already downloaded.
    retry_after = 0.0  # This is the least number of seconds before a retry.


class SourceNotFoundError(SourceError):
    """Nothing exists at the URI."""

    reason = "SourceNotFound"


class SourceForbiddenError(SourceError):
    """The credentials are malformed or were refused, which can also happen when a token expires in mid-download."""

    reason, resumable = "SourceForbidden", True


class SourceUnreadableError(SourceError):
    """The URI or the files at it are invalid."""

    reason = "SourceUnreadable"


class SourceTooLargeError(SourceError):
    """The source exceeds a limit on its size or its number of files."""

    reason = "SourceTooLarge"


class WrongChecksumError(SourceError):
    """A file does not have the checksum that the spec or the store gives for it."""

    reason = "WrongChecksum"


class NoSpaceError(SourceError):
    """The files do not fit on the pod's disk."""

    reason = "NoSpace"


class SourceUnreachableError(SourceError):
    """The store cannot be reached, or it answered with a temporary error."""

    reason, permanent, resumable = "SourceUnreachable", False, True


class RateLimitedError(SourceUnreachableError):
    """The server answered 429 to a request for `uri`."""

    def __init__(self, message: str, retry_after: float = 0.0, uri: str = "") -> None:
        super().__init__(message)
        self.retry_after, self.uri = retry_after, uri


class NoCredentialsError(SourceError):
    """The Secret or the pod's cloud identity is not available."""

    reason, permanent, resumable = "NoCredentials", False, True


class SourceChangingError(SourceError):
    """The files changed while they were being fetched."""

    reason, permanent = "SourceChanging", False


class StoreUnwritableError(SourceError):
    """A write to the pod's disk failed."""

    reason, permanent = "StoreUnwritable", False


def source_changed(what: object) -> SourceChangingError:
    return SourceChangingError(f"{what} changed while it was being fetched. Trying again.")


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT):
            raise NoSpaceError(f"the disk is full. {NO_SPACE_FIX}.") from None
        raise StoreUnwritableError(f"cannot write to the pod's disk: {error}. Trying again.") from None

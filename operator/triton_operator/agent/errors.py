"""The errors of listing and fetching. A class's name without "Error" is the reason that users see, so it is stable."""

from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, ENOSPC

NO_SPACE_FIX = "A rollout stores two revisions: raise server.storageSize or ephemeral-storage, or free the node's disk"


class SourceError(Exception):
    """A failure to list or fetch. Its message goes to logs, the status and Events, so it must have no credentials."""

    permanent = True  # This is false if the cause may go away by itself.
    resumable = False  # This is true if a retry can keep what was already downloaded.

    @property
    def reason(self) -> str:
        return type(self).__name__.removesuffix("Error")


class SourceNotFoundError(SourceError):
    """Nothing exists at the URI."""


class SourceForbiddenError(SourceError):
    """The credentials are malformed or were refused, which can also happen when a token expires in mid-download."""

    resumable = True


class SourceUnreadableError(SourceError):
    """The URI or the files at it are invalid."""


class SourceTooLargeError(SourceError):
    """The source exceeds a limit on its size or its number of files."""


class WrongChecksumError(SourceError):
    """A file does not have the checksum that the spec or the store gives for it."""


class NoSpaceError(SourceError):
    """The files do not fit on the pod's disk."""


class SourceUnreachableError(SourceError):
    """The store cannot be reached, or it answered with a temporary error."""

    permanent, resumable = False, True


class NoCredentialsError(SourceError):
    """The Secret or the pod's cloud identity is not available."""

    permanent, resumable = False, True


class SourceChangingError(SourceError):
    """The files changed while they were being fetched."""

    permanent = False


class StoreUnwritableError(SourceError):
    """A write to the pod's disk failed."""

    permanent = False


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

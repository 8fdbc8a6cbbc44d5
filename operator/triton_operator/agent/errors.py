"""Why files cannot be had."""

from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, ENOSPC

MORE_ROOM = "A rollout holds two revisions: raise server.storageSize or ephemeral-storage, or free the node's disk"


class SourceError(Exception):
    """Its message reaches the log, the status and Events, and so must hold no credential."""

    reason: str
    permanent = True  # false for a fault of the environment, which may pass
    spoils = True  # false if the next try can go on from what has been fetched


class NotFoundError(SourceError):
    reason = "SourceNotFound"


class ForbiddenError(SourceError):
    reason, spoils = "SourceForbidden", False  # a token can expire in mid-download


class UnreadableError(SourceError):
    reason = "SourceUnreadable"


class TooLargeError(SourceError):
    reason = "SourceTooLarge"


class ChecksumError(SourceError):
    reason = "WrongChecksum"


class NoSpaceError(SourceError):
    reason = "NoSpace"


class UnreachableError(SourceError):
    reason, permanent, spoils = "SourceUnreachable", False, False


class NoCredentialsError(SourceError):
    reason, permanent, spoils = "NoCredentials", False, False


class ChangingError(SourceError):
    reason, permanent = "SourceChanging", False


class UnwritableError(SourceError):
    reason, permanent = "StoreUnwritable", False


def changing(what: object) -> ChangingError:
    return ChangingError(f"{what} changed while it was being fetched. Trying again.")


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT):
            raise NoSpaceError(f"the disk is full. {MORE_ROOM}.") from None
        raise UnwritableError(f"cannot store files: {error}. Trying again.") from None

"""What the agent asks of a store: a listing, or a download."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from triton_operator.agent.errors import ForbiddenError, changing, writing
from triton_operator.agent.remote.base import Access, Found, Meter, Remote, Span
from triton_operator.agent.remote.settings import SettingsError

STREAMS = 8
PIECE = 64 * 2**20

_opened: dict[tuple[object, ...], Remote] = {}


@dataclass(frozen=True)
class Transfer:
    access: Access
    path: str
    size: int
    file_version: str | None  # None if the bytes are checked afterwards
    target: Path  # it exists, with its full size


def _remote(access: Access) -> Remote:
    """Kept, with its connections and tokens, for as long as its Secret stays the same."""
    key = (access.uri, access.sha256, access.commit, *sorted(access.secret.items()))
    if key not in _opened:
        try:
            _opened[key] = _open(access)
        except SettingsError as error:
            where = f"in Secret {access.secret_name}" if access.secret_name else "with no secretRef"
            raise ForbiddenError(f"{access.uri}: {where}, {error}.") from None
    return _opened[key]


def _open(access: Access) -> Remote:
    """Each library is imported only by a pod that needs it."""
    if access.uri.is_url:
        from triton_operator.agent.remote.web import Url

        return Url(access)
    if access.uri.scheme == "hf":
        from triton_operator.agent.remote.hub import Hub

        return Hub(access)
    from triton_operator.agent.remote.buckets import Bucket

    return Bucket(access)


def look(access: Access, artifact: str | None, meter: Meter) -> Found:
    return _remote(access).look(artifact)


@dataclass(frozen=True)
class _Piece:
    transfer: Transfer
    remote: Remote
    span: Span

    @property
    def size(self) -> int:
        return self.span[1] - self.span[0]

    @property
    def line(self) -> str:
        return f"{self.span} {self.transfer.target!r}\n"


def download(transfers: Sequence[Transfer], journal: Path, meter: Meter) -> None:
    """The journal lists the pieces that are whole, so that the next try goes on from there.

    At the first failure this returns with threads still running: the agent then ends the process.
    """
    with writing(), journal.open("a+", buffering=1) as notes:
        notes.seek(0)
        done = set(notes)
        pieces = [piece for transfer in transfers for piece in _pieces(transfer)]
        meter.add(sum(piece.size for piece in pieces if piece.line in done))
        threads = ThreadPoolExecutor(STREAMS)
        jobs = {threads.submit(_fetch, piece, meter): piece for piece in pieces if piece.line not in done}
        for job in as_completed(jobs):
            job.result()
            notes.write(jobs[job].line)
        threads.shutdown()


def _pieces(transfer: Transfer) -> Iterator[_Piece]:
    remote, size = _remote(transfer.access), transfer.size
    step = PIECE if size <= PIECE or remote.takes_spans(transfer.path) else size
    for start in range(0, size, step):
        yield _Piece(transfer, remote, (start, min(start + step, size)))


def _fetch(piece: _Piece, meter: Meter) -> None:
    transfer, left = piece.transfer, piece.size
    span = piece.span if left < transfer.size else None
    with transfer.target.open("r+b") as file:
        file.seek(piece.span[0])
        for chunk in piece.remote.read(transfer.path, span, transfer.file_version):
            if (left := left - len(chunk)) < 0:
                break
            meter.add(file.write(chunk))
    if left:
        raise changing(transfer.access.uri.below(transfer.path))

"""How a file is split into pieces for its download, and the journal, which has a line for each finished piece."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from triton_operator.agent.remote.base import ByteRange

PIECE_SIZE = 64 * 2**20
MIN_PIECE_SIZE = 16 * 2**20
MIN_PIECES = 64  # The streams end their pieces together, so a file needs many if siblings are to copy it meanwhile.


def pieces_of(size: int) -> list[ByteRange]:
    step = min(PIECE_SIZE, max(size // MIN_PIECES, MIN_PIECE_SIZE)) if size > PIECE_SIZE else PIECE_SIZE
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def line_for(target: Path, piece: ByteRange) -> str:
    return f"{piece} {hashlib.sha256(bytes(target)).hexdigest()[:32]}\n"


def lines_in(journal: Path) -> set[str]:
    return set(journal.read_text().splitlines(keepends=True))


def finished_length(target: Path, size: int, lines: Collection[str]) -> int:
    """The number of bytes before the file's first unfinished piece."""
    return next((piece[0] for piece in pieces_of(size) if line_for(target, piece) not in lines), size)

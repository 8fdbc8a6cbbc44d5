"""Between the profiler and its workers: an order starts a load, and every other message asks for a window."""

import asyncio
import pickle
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


@dataclass(frozen=True)
class Order:
    address: str
    streams: list[list[bytes]]
    streaming: bool
    lanes: int  # requests in flight: always with no rate, and at most with one
    rate: float = 0
    poisson: bool = False
    phase: float = 0  # the share of an interval by which this worker follows the first
    sequence_ids: range | None = None
    sequence_length: int = 0  # 0 if each stream is a sequence
    named_sequences: bool = False


class Ask(Enum):
    CUT = auto()
    STOP = auto()  # answered when no request is left in the server


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(8) + data


async def receive(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))

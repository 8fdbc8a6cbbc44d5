"""Joins the lines of a log into entries, so that a table or a traceback is shown whole or not at all."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from triton_operator.api.base import epoch

MAX_LINES = 1000  # of one entry
MAX_GAP = 1.0  # seconds between two lines of one entry

_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ?")
_TRITON_HEADER = re.compile(r"(?:[IWEV]\d{4} [\d:.]+|\d{4}-\S+Z [IWEV]) +\d+ \S+\] ?")
_TRACEBACK = "Traceback (most recent call last):"
_CONTINUING = ("}", "]", "During handling of the above exception", "The above exception was the direct cause")


class Line(NamedTuple):
    """A line, with the time at which the container runtime read it."""

    nanoseconds: int
    text: str

    @property
    def time(self) -> float:
        return self.nanoseconds / 1e9

    @staticmethod
    def parse(stamped: str) -> "Line | None":
        """None for a line without a time, which is a message of the kubelet's own."""
        if (stamp := _STAMP.match(stamped)) is None:
            return None
        nanoseconds = int(epoch(stamp[1] + stamp[3])) * 10**9 + int((stamp[2] or "").ljust(9, "0"))
        return Line(nanoseconds, stamped[stamp.end() :].removesuffix("\r"))


class Origin(NamedTuple):
    """One run of a container."""

    pod: str
    container: str
    previous: bool = False
    kept: bool = False  # The lines come from the operator's copy.


@dataclass(frozen=True)
class Entry:
    """One message, which may have many lines."""

    origin: Origin
    time: float
    header: str  # the level, time and source that the logger put in front
    message: str


class EntryBuilder:
    """Takes the lines of one log in order, and returns each entry once it is complete."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._lines = origin, list[Line]()
        self._is_open = False  # Any line without a header continues it.
        self._is_closed = False  # None does.
        self._in_traceback = False

    def add(self, line: Line) -> Entry | None:
        complete = None if self._lines and self._continues(line) else self.flush()
        if not self._lines:
            header, decoded = _TRITON_HEADER.match(line.text), _decoded(line.text)
            self._is_closed = decoded is not None and not decoded[1].endswith(": ")  # A config follows such a heading.
            self._is_open = header is not None and not self._is_closed
        self._in_traceback = line.text.endswith(_TRACEBACK) or (self._in_traceback and line.text[:1].isspace())
        self._lines.append(line)
        return complete

    def _continues(self, line: Line) -> bool:
        if self._is_closed or len(self._lines) >= MAX_LINES or line.time > self._lines[-1].time + MAX_GAP:
            return False
        if _TRITON_HEADER.match(line.text):
            return False
        if line.text == _TRACEBACK:  # It belongs to the message before it, unless that is the end of another.
            return not self._lines[-1].text or all(each.text != _TRACEBACK for each in self._lines)
        return self._is_open or self._in_traceback or not line.text[:1].strip() or line.text.startswith(_CONTINUING)

    def flush(self) -> Entry | None:
        lines, self._lines, self._in_traceback = self._lines, [], False
        if not lines:
            return None
        first, *rest = (line.text for line in lines)
        end = found.end() if (found := _TRITON_HEADER.match(first)) else 0
        header, message = _decoded(first) or (first[:end], first[end:])
        return Entry(self._origin, lines[0].time, header, "\n".join([message, *rest]).rstrip("\n"))


def entries_of(origin: Origin, lines: Iterable[Line]) -> Iterator[Entry]:
    builder = EntryBuilder(origin)
    yield from filter(None, map(builder.add, lines))
    yield from filter(None, [builder.flush()])


def _decoded(text: str) -> tuple[str, str] | None:
    """Triton writes most messages as JSON strings, and the agent writes JSON objects."""
    header = _TRITON_HEADER.match(text)
    if not text.startswith('"' if header else "{", header.end() if header else 0):
        return None
    with suppress(ValueError, RecursionError):
        match header, json.loads(text[header.end() if header else 0 :], strict=False):
            case re.Match() as found, str(message):
                return found[0], message
            case None, {"time": str(time), "level": str(level), "logger": _, "message": str(message)} as fields:
                return f"{time} {level}: ", f"{message}\n{fields.get('exception', '')}"
    return None

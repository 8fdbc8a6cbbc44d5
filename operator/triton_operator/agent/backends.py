"""Notice a Python model's process that has died.

Triton goes on calling such a model ready, and fails each request to that instance. It does not collect the process
until the model is unloaded, so a zombie is the sign. The agent cannot see Triton's processes, and must not share
them, since models could then read its keys. So the start script writes them down every second.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from triton_operator.api import names

SIGHTINGS = 3  # a process that ends in good order is a zombie for a moment too
LONGEST_LIST = 2**20

_SECTION = re.compile(r"^==> /proc/(\d+)/(stat|cmdline) <==\n(.*)", re.MULTILINE)
_STAT = re.compile(r".*\) (\S)(?: \S+){18} (\d+)")
_STUB = re.compile(rf"[^\0]*triton_python_backend_stub\0/{names.MODELS}/([^/\0]+)/(\d{{1,18}})/[^\0]*\0([^\0]+)\0")


class Process(NamedTuple):
    birth: int
    pid: int


@dataclass
class Stub:
    model: str
    version: int
    region: str  # its shared memory, which no other instance has
    is_fork: bool  # a model's own child, which has the same command line, and may end when it likes
    seen_dead: int = 0


class Backends:
    def __init__(self, listing: Path) -> None:
        self._listing, self._read_at = listing, 0
        self._stubs: dict[Process, Stub] = {}

    @property
    def dead(self) -> dict[Process, Stub]:
        return {process: stub for process, stub in self._stubs.items() if stub.seen_dead >= SIGHTINGS}

    def poll(self, boot: str) -> None:
        """A whole listing ends with the name of the run of Triton that it is about."""
        try:
            if (written := self._listing.stat().st_mtime_ns) == self._read_at:
                return
            with self._listing.open(errors="replace") as file:
                text = file.read(LONGEST_LIST)
        except OSError:
            return
        if boot and text.endswith(f"{boot}\n"):
            self._read_at = written
            self.note(text)

    def note(self, listing: str) -> None:
        sections = {(int(pid), kind): text for pid, kind, text in _SECTION.findall(listing)}
        stats = ((pid, _STAT.match(text)) for (pid, kind), text in sections.items() if kind == "stat")
        states = {Process(int(stat[2]), pid): stat[1] for pid, stat in stats if stat}
        for process in sorted(states.keys() - self._stubs.keys()):
            if found := _STUB.match(sections.get((process.pid, "cmdline"), "")):
                is_fork = any(stub.region == found[3] for stub in self._stubs.values())
                self._stubs[process] = Stub(found[1], int(found[2]), found[3], is_fork)
        self._stubs = {process: stub for process, stub in self._stubs.items() if process in states}
        for process, stub in self._stubs.items():
            stub.seen_dead += states[process] == "Z" and not stub.is_fork

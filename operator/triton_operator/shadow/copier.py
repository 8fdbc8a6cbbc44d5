"""Decides which requests are copied, and sends them one at a time. What does not fit is dropped, and counted."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from triton_operator.api.shadow import ShadowCounts, SkipCause
from triton_operator.protocol.shadow import ShadowTrial
from triton_operator.shadow.copies import Copy
from triton_operator.shadow.judging import Result
from triton_operator.shadow.tally import Tally

MAX_COPIES = 16  # that are being recorded, or wait for the candidate
MAX_COPY_BYTES = 16 * 2**20  # of a request and its answer, or of a whole sequence
EXCHANGE_BYTES = 1024  # about what the objects around a request take
HEAD_START = 0.002  # for the client's answer, which would otherwise share the CPU with its copy
GIVE_WAY_AFTER = 300.0  # A request or sequence that has been open for so long gives its place to another.


class Recording:
    """A copy whose request or sequence has not ended."""

    def __init__(self, copier: "Copier", copy: Copy, began: float) -> None:
        self.copy, self.began, self._copier, self._size = copy, began, copier, 0

    @property
    def is_open(self) -> bool:
        return self in self._copier.recordings

    def has_room_for(self, data: bytes) -> bool:
        """If not, the recording ends."""
        self._size += len(data) + EXCHANGE_BYTES
        if self._size > MAX_COPY_BYTES:
            self.drop("size")
        return self.is_open

    def drop(self, cause: SkipCause | None = None) -> None:
        if self.is_open:
            self._copier.recordings.remove(self)
            if cause:
                self._copier.skip(self.copy.model, cause, max(len(self.copy.exchanges), 1))
            self.copy.exchanges.clear()

    def submit(self) -> None:
        if self.is_open:
            self._copier.recordings.remove(self)
            self._copier.enqueue(self.copy)


class Copier:
    """One copy at a time bounds what the candidate takes from the server, and never builds a queue in Triton."""

    def __init__(self, try_copy: Callable[[Copy, ShadowTrial], Awaitable[list[Result]]]) -> None:
        self._try_copy = try_copy
        self.trial: ShadowTrial | None = None
        self.trial_id = ""  # that the counts are for
        self.recordings: list[Recording] = []  # the oldest first
        self._tallies: dict[str, Tally] = {}
        self._queue: deque[Copy] = deque()  # with the one that is being sent
        self._sending: asyncio.Task[None] | None = None

    @property
    def pending(self) -> int:
        return len(self._queue)

    def counts(self) -> dict[str, ShadowCounts]:
        return {name: tally.counts() for name, tally in self._tallies.items()}

    def follow(self, trial: ShadowTrial | None) -> None:
        if trial is None or trial.id != self.trial_id:
            self._drop_all()
            if self._sending:
                self._sending.cancel()
        if trial and trial.id != self.trial_id:
            self.trial_id = trial.id
            self._tallies = {name: Tally(trial.earlier.get(name, ShadowCounts())) for name in trial.models}
        self.trial = trial

    def note(self, model: str) -> bool:
        """Counts a request that passes through, and returns whether a copy of it is wanted."""
        if not (self.trial and model in self.trial.models):
            return False
        self._tallies[model].seen += 1
        return self._wants(model)

    def skip(self, model: str, cause: SkipCause, count: int = 1) -> None:
        for _ in range(count):
            self._tallies[model].add(Result(skipped=cause))

    def record(self, copy: Copy) -> Recording | None:
        now = asyncio.get_running_loop().time()
        if self._is_full and self.recordings and now > self.recordings[0].began + GIVE_WAY_AFTER:
            self.recordings[0].drop("busy")
        if self._is_full:
            self.skip(copy.model, "busy")
            return None
        self.recordings.append(Recording(self, copy, now))
        return self.recordings[-1]

    def enqueue(self, copy: Copy) -> None:
        if self._wants(copy.model):
            self._queue.append(copy)
            if len(self._queue) == 1:
                self._sending = asyncio.create_task(self._send_all())

    @property
    def _is_full(self) -> bool:
        return len(self.recordings) + len(self._queue) >= MAX_COPIES

    def _wants(self, model: str) -> bool:
        """After a timeout the candidate may still be in that request, and more would queue behind it."""
        if self.trial is None or any(tally.has_timed_out for tally in self._tallies.values()):
            return False
        queued = sum(len(copy.exchanges) for copy in self._queue if copy.model == model)
        return self._tallies[model].compared + queued < self.trial.models[model].limit

    def _drop_all(self) -> None:
        self.recordings.clear()
        self._queue.clear()

    async def _send_all(self) -> None:
        await asyncio.sleep(HEAD_START)
        while self._queue and self.trial:
            tally = self._tallies[self._queue[0].model]
            for result in await self._try_copy(self._queue[0], self.trial):
                tally.add(result)
            self._queue.popleft()
            if tally.has_timed_out:
                self._drop_all()

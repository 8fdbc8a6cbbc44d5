"""Files on a claim are used where they lie, so they can change under a running server. Notice that."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from triton_operator.agent.store import Store

SHORTEST_PAUSE = 5.0
DUTY = 0.01  # of the time, on a claim with many files


class Lookout:
    """On a thread of its own, since a claim that hangs must hold up nothing else."""

    def __init__(self, store: Store) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1)
        self._looking: Future[list[str]] | None = None
        self._due = 0.0
        self.outdated: list[str] = []

    def poll(self) -> bool:
        """Whether `outdated` has changed."""
        before = self.outdated
        if self._looking and self._looking.done():
            self.outdated, self._looking = self._looking.result(), None
        if self._looking is None and time.monotonic() >= self._due:
            self._looking = self._thread.submit(self._look)
        return self.outdated != before

    def _look(self) -> list[str]:
        began = time.monotonic()
        outdated = self._store.outdated()
        self._due = began + max(SHORTEST_PAUSE, (time.monotonic() - began) / DUTY)
        return outdated

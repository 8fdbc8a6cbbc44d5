"""Fetching and listing happen beside the main loop, so that Triton's restart never waits for a download."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from triton_operator.agent.assembly import Assembler, Order
from triton_operator.agent.config import AgentConfig
from triton_operator.agent.errand import Errand, UnwantedError
from triton_operator.agent.errors import ForbiddenError, SourceError, writing
from triton_operator.agent.sources import Sources
from triton_operator.agent.store import Store
from triton_operator.agent.survey import Surveyor
from triton_operator.protocol.agent_status import FetchFailure, FetchProgress, ListingResult
from triton_operator.protocol.manifest import ListingRequest

log = logging.getLogger(__name__)

FIRST_REST = 1.0  # then twice as long each time
LONGEST_REST = 30.0
HEAL_AFTER = 30.0  # how often the source of a drifted part is asked whether the pinned files are back
WORTH_TELLING = 0.5  # a quicker job shows no progress, and so costs no write of the status


@dataclass(frozen=True)
class _Job:
    key: str  # a part's, or a survey's
    errand: Errand
    future: Future[Any]
    began: float


@dataclass(frozen=True)
class _Setback:
    failure: FetchFailure
    tries: int  # since the last progress
    due: float
    furthest: dict[str, int]


class Fetcher:
    """One job at a time, the most urgent first. A job that fails lets the others pass."""

    def __init__(
        self, store: Store, sources: Sources, assembler: Assembler, surveyor: Surveyor, wake: threading.Event
    ) -> None:
        self._store, self._sources, self._assembler, self._surveyor = store, sources, assembler, surveyor
        self._wake, self._thread = wake, ThreadPoolExecutor(1)
        self._job: _Job | None = None
        self._setbacks: dict[str, _Setback] = {}
        self._survey, self._found = "", ListingResult(id="")
        self._earlier_bytes = 0
        self._heal_at: dict[str, float] = {}

    @property
    def idle(self) -> bool:
        return not (self._job or self._setbacks)

    @property
    def wants_to_heal(self) -> bool:
        return any(time.monotonic() >= moment for moment in self._heal_at.values())

    @property
    def is_listing(self) -> bool:
        return self._job is not None and self._job.key == self._survey

    @property
    def failures(self) -> dict[str, FetchFailure]:
        return {key: failure for key, failure in self._standing().items() if key != self._survey}

    @property
    def findings(self) -> ListingResult | None:
        if failure := self._standing().get(listing_request := self._survey):
            return ListingResult(id=listing_request, failure=failure)
        return self._found if listing_request and self._found.id == listing_request else None

    @property
    def progress(self) -> FetchProgress | None:
        job = self._job
        return job.errand.progress if job and time.monotonic() > job.began + WORTH_TELLING else None

    @property
    def fetched(self) -> int:
        """Rises only while some job gets further than it has been."""
        jobs = {key: setback.furthest for key, setback in self._setbacks.items()}
        jobs |= {self._job.key: self._job.errand.furthest} if self._job else {}
        return self._earlier_bytes + sum(sum(steps.values()) for steps in jobs.values())

    def follow(
        self, orders: AgentConfig, needed: Sequence[str], listing_request: ListingRequest | None, ahead: Sequence[str]
    ) -> None:
        self._survey = listing_request.id if listing_request else ""
        if self._job and self._job.future.done():
            self._collect(self._job)
            self._job = None
        if self._found.id != self._survey:
            self._found = ListingResult(id="")
        surveys = [self._survey] if self._found.id != self._survey else []
        wanted = [key for key in (*needed, *surveys, *ahead) if key in surveys or not self._store.has(key)]
        self._setbacks = {key: setback for key, setback in self._setbacks.items() if key in wanted}

        drifted = set(self._store.drifted()).intersection(needed)
        self._heal_at = {key: self._heal_at.get(key, time.monotonic() + HEAL_AFTER) for key in drifted}

        if self._job:
            self._job.errand.cancelled |= self._job.key not in (wanted or drifted)
            return
        self._assembler.sweep(wanted)
        if key := next(filter(self._is_due, wanted), None):
            task = (
                partial(self._list, listing_request)
                if listing_request and key == listing_request.id
                else self._task(key, orders)
            )
            self._start(key, task, orders)
        elif not wanted and self.wants_to_heal:
            del self._heal_at[key := min(self._heal_at, key=self._heal_at.__getitem__)]
            self._start(key, self._task(key, orders), orders)
        else:
            self._sources.rest()
            if not (wanted or listing_request):
                self._sources.forget_all_but(orders.manifest.locations())

    def _standing(self) -> dict[str, FetchFailure]:
        """A problem is over once the next try has got further."""
        job = self._job
        return {
            key: setback.failure
            for key, setback in dict(self._setbacks).items()
            if not (job and job.key == key and job.errand.furthest != setback.furthest)
        }

    def _is_due(self, key: str) -> bool:
        setback = self._setbacks.get(key)
        if setback and key == self._survey and setback.failure.permanent:
            return False  # the controller fails the attempt for it
        return setback is None or time.monotonic() >= setback.due

    def _task(self, key: str, orders: AgentConfig) -> Callable[[Errand], None]:
        artifact = orders.manifest.artifacts[key]
        artifact_specs = [orders.manifest.artifact_specs[artifact_spec] for artifact_spec in artifact.artifact_specs]
        return partial(self._assembler.fetch, Order(key, artifact, artifact_specs, orders.texts))

    def _list(self, listing_request: ListingRequest, errand: Errand) -> ListingResult:
        return ListingResult(id=listing_request.id, listings=self._surveyor.listings(listing_request, errand))

    def _start(self, key: str, task: Callable[[Errand], ListingResult | None], orders: AgentConfig) -> None:
        setback = self._setbacks.get(key)
        errand = Errand(orders.queries, furthest=setback.furthest if setback else {})
        self._job = _Job(key, errand, self._thread.submit(task, errand), time.monotonic())
        self._job.future.add_done_callback(lambda _: self._wake.set())

    def _collect(self, job: _Job) -> None:
        try:
            with writing():
                self._found = job.future.result() or self._found
        except SourceError as error:
            self._setbacks[job.key] = _setback(job, error, self._setbacks.get(job.key))
        except UnwantedError:
            pass
        else:
            self._setbacks.pop(job.key, None)
            self._earlier_bytes += sum(job.errand.furthest.values())


def _setback(job: _Job, error: SourceError, last: _Setback | None) -> _Setback:
    now, furthest = time.monotonic(), job.errand.furthest
    tries = last.tries + 1 if last and last.furthest == furthest else 1
    # A rotated Secret may reach the pod a moment after the manifest does, or in the middle of a download.
    first_refusal = isinstance(error, ForbiddenError) and not (
        last and tries > 1 and last.failure.reason == error.reason
    )
    failure = FetchFailure(reason=error.reason, message=str(error), permanent=error.permanent and not first_refusal)
    rest = min(FIRST_REST * 2 ** min(tries - 1, 10), LONGEST_REST)
    if failure.permanent:
        rest = max(rest, 10 * (now - job.began))  # such as gigabytes that end in a wrong checksum
    if last is None or last.failure.message != failure.message:
        log.warning("%s", failure.message)
    return _Setback(failure, tries, now + rest, furthest)

"""Schedule fetches and listings on a background thread, so that a restart of Triton never waits for a download."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.builder import ArtifactBuilder
from triton_operator.agent.config import AgentConfig
from triton_operator.agent.early_copies import PartialDownload
from triton_operator.agent.errors import (
    NoSpaceError,
    SourceError,
    SourceForbiddenError,
    SourceNotFoundError,
    SourceUnreadableError,
    disk_errors,
)
from triton_operator.agent.lister import SourceLister
from triton_operator.agent.mirrors import NotYetError
from triton_operator.agent.remote.base import RawListing
from triton_operator.agent.sources import FetchCancelledError, FetchTask, SourceReader
from triton_operator.agent.store import TRIAL_COPY, ArtifactStore
from triton_operator.protocol.agent_status import FetchFailure, FetchProgress, ListingResult, SharingStatus

log = logging.getLogger(__name__)

MIN_BACKOFF = 1.0
MAX_BACKOFF = 30.0
REPAIR_INTERVAL = 30.0  # The source of a drifted artifact is checked this often for the pinned files.
POLL_INTERVAL = 0.02  # The time between tries is this, times the artifacts that wait, times the siblings.
MAX_POLL_INTERVAL = 2.0
REPORT_PROGRESS_AFTER = 0.5  # A quicker job reports no progress, which saves a write of the resource's status.


@dataclass(frozen=True)
class _FetchJob:
    key: str  # This is the id of an artifact or of a listing request.
    task: FetchTask
    future: Future[ListingResult | None]
    began: float
    secrets_may_be_old: bool


@dataclass(frozen=True)
class _Backoff:
    failure: FetchFailure
    tries_without_progress: int
    retry_at: float
    max_done: dict[str, int]
    hub_listings: dict[tuple[str, str], RawListing]
    secrets_may_be_old: bool


class Fetcher:
    """A scheduler that runs one job at a time, the most urgent first. A job that fails does not block the others."""

    def __init__(
        self,
        store: ArtifactStore,
        sources: SourceReader,
        builder: ArtifactBuilder,
        lister: SourceLister,
        wake: threading.Event,
    ) -> None:
        self._store, self._sources, self._builder, self._lister = store, sources, builder, lister
        self._wake, self._thread = wake, ThreadPoolExecutor(1)
        self._job: _FetchJob | None = None
        self._backoffs: dict[str, _Backoff] = {}
        self._request_id, self._result = "", ListingResult(id="")
        self._finished_bytes = self._finished_reports = 0
        self._repair_at: dict[str, float] = {}
        self._waiting: dict[str, float] = {}  # This has the time of the next try, by artifact.
        self._config, self._missing, self.checksummer = AgentConfig(), list[str](), builder.checksummer

    @property
    def idle(self) -> bool:
        return not (self._job or self._backoffs or self._waiting)

    @property
    def repair_is_due(self) -> bool:
        return any(time.monotonic() >= moment for moment in self._repair_at.values())

    @property
    def is_listing(self) -> bool:
        return self._job is not None and self._job.key == self._request_id

    @property
    def failures(self) -> dict[str, FetchFailure]:
        failures = self._current_failures().items()
        return {key.removesuffix(TRIAL_COPY): failure for key, failure in failures if key != self._request_id}

    @property
    def listing_result(self) -> ListingResult | None:
        if failure := self._current_failures().get(request_id := self._request_id):
            return ListingResult(id=request_id, failure=failure)
        return self._result if request_id and self._result.id == request_id else None

    @property
    def progress(self) -> FetchProgress | None:
        job = self._job
        return job.task.progress if job and time.monotonic() > job.began + REPORT_PROGRESS_AFTER else None

    @property
    def fetched_bytes(self) -> int:
        """A count that rises only while a job gets further than its earlier tries did."""
        jobs = {key: backoff.max_done for key, backoff in self._backoffs.items()}
        jobs |= {self._job.key: self._job.task.max_done} if self._job else {}
        return self._finished_bytes + sum(sum(max_done.values()) for max_done in jobs.values())

    @property
    def listing_reports(self) -> int:
        """A count that rises while a job lists a remote source, unless that job has failed before."""
        job = self._job
        is_first_try = job and job.key not in self._backoffs
        return self._finished_reports + (job.task.listing_reports if job and is_first_try else 0)

    @property
    def sharing(self) -> SharingStatus:
        """An artifact is missing until it has its checksums, so that no other pod is told to read its source."""
        missing, checksums = {*self._missing, *self.checksummer.hashing.copy()}, self.checksummer.digests
        siblings = self._config.siblings_digest
        return SharingStatus(siblings=siblings, checksums=checksums, missing=sorted(missing - checksums.keys()))

    def partial_download(self, artifact: str) -> PartialDownload | None:
        download = self._builder.download
        return download if download and download.artifact == artifact else None

    def sync(self, config: AgentConfig, needed: Sequence[str], prefetch: Sequence[str]) -> None:
        """Collect a finished job and start the next: a needed artifact, the listing, a prefetch, or else a repair."""
        for mirror in self._builder.mirrors:
            mirror.sync(config)
        request = config.manifest.listing_request
        self._request_id = request.id if request and request.id == config.assignment.listing_request else ""
        if self._job and self._job.future.done():
            self._collect(self._job)
            self._job = None
        if self._result.id != self._request_id:
            self._result = ListingResult(id="")
        listings = [self._request_id] if self._result.id != self._request_id else []
        wanted = [key for key in (*needed, *listings, *prefetch) if key in listings or not self._store.has(key)]
        self._backoffs = {key: backoff for key, backoff in self._backoffs.items() if key in wanted}
        self._update_sharing(config, wanted)

        drifted = set(self._store.drifted()).intersection(needed)
        self._repair_at = {key: self._repair_at.get(key, time.monotonic() + REPAIR_INTERVAL) for key in drifted}

        if self._job:
            self._job.task.cancelled |= self._job.key not in (wanted or drifted)
            return
        self._builder.prune(wanted)
        in_turn = sorted(wanted, key=lambda key: self._waiting.get(key, 0.0))
        if key := next(filter(self._is_due, in_turn), None):
            self._start(key, config)
        elif not wanted and self.repair_is_due:
            del self._repair_at[key := min(self._repair_at, key=self._repair_at.__getitem__)]
            self._start(key, config)
        elif wanted or not self._request_id:  # After a listing, the worker waits for the fetch that follows.
            self._sources.worker.stop()
            if not wanted:
                self._sources.prune(config.manifest.locations())

    def _update_sharing(self, config: AgentConfig, wanted: Sequence[str]) -> None:
        """News of the siblings ends each wait for them, and the backoff of each artifact that one of them has."""
        self._waiting = {key: moment for key, moment in self._waiting.items() if key in wanted}
        if (siblings := config.siblings) != self._config.siblings:
            self._waiting = dict.fromkeys(self._waiting, 0.0)
            for key in self._backoffs.keys() & siblings.checksums.keys() - siblings.first.keys():
                self._backoffs[key] = replace(self._backoffs[key], retry_at=0.0)
        keys = {*wanted, *([self._job.key] if self._job else [])} & config.manifest.artifacts.keys()
        self._config, self._missing = config, [key for key in keys if ArtifactRequest.of(config, key).is_shared]

    def _current_failures(self) -> dict[str, FetchFailure]:
        """Return each job's last failure, unless its retry has already got further."""
        job = self._job
        return {
            key: backoff.failure
            for key, backoff in dict(self._backoffs).items()
            if not (job and job.key == key and job.task.max_done != backoff.max_done)
        }

    def _is_due(self, key: str) -> bool:
        backoff = self._backoffs.get(key)
        if backoff and key == self._request_id and backoff.failure.permanent:
            return False  # The controller fails the attempt, so a retry is pointless.
        return time.monotonic() >= max(backoff.retry_at if backoff else 0.0, self._waiting.get(key, 0.0))

    def _start(self, key: str, config: AgentConfig) -> None:
        backoff = self._backoffs.get(key)
        task = FetchTask(config.queries, backoff.max_done if backoff else {}, backoff.hub_listings if backoff else {})
        future = self._thread.submit(self._run, key, config, task)
        self._job = _FetchJob(key, task, future, time.monotonic(), config.secrets_may_be_old)
        self._job.future.add_done_callback(lambda _: self._wake.set())

    def _run(self, key: str, config: AgentConfig, task: FetchTask) -> ListingResult | None:
        """Nobody knows the size of an archive's files in advance, so the cache may not have made enough room."""
        try:
            with disk_errors():
                return self._list_or_build(key, config, task)
        except NoSpaceError:
            if not (self._builder.cache and self._builder.cache.empty_if_on_pod_disk(task)):
                raise
        return self._list_or_build(key, config, task)

    def _list_or_build(self, key: str, config: AgentConfig, task: FetchTask) -> ListingResult | None:
        manifest = config.manifest
        if manifest.listing_request and manifest.listing_request.id == key:
            return self._lister.run(manifest.listing_request, task)
        request = ArtifactRequest.of(config, key.removesuffix(TRIAL_COPY))
        (self._builder.build if key == request.id else self._builder.copy_for_trial)(request, task)
        return None

    def _collect(self, job: _FetchJob) -> None:
        self._waiting.pop(job.key, None)
        self._finished_reports, job.task.listing_reports = self.listing_reports, 0
        try:
            with disk_errors():
                self._result = job.future.result() or self._result
        except SourceError as error:
            self._backoffs[job.key] = _next_backoff(job, error, self._backoffs.get(job.key))
        except NotYetError:
            counted = self._backoffs[job.key].max_done if job.key in self._backoffs else {}
            self._finished_bytes += sum(job.task.max_done.values()) - sum(counted.values())  # of early copies
            requests = (len(self._waiting) + 1) * max(len(self._config.siblings.addresses), 1)
            self._waiting[job.key] = time.monotonic() + min(POLL_INTERVAL * requests, MAX_POLL_INTERVAL)
        except FetchCancelledError:
            pass
        else:
            self._backoffs.pop(job.key, None)
            self._finished_bytes += sum(job.task.max_done.values())


def _next_backoff(job: _FetchJob, error: SourceError, last: _Backoff | None) -> _Backoff:
    now, max_done = time.monotonic(), job.task.max_done
    tries = last.tries_without_progress + 1 if last and last.max_done == max_done else 1
    permanent = _is_permanent(error, job, last if tries > 1 else None)
    failure = FetchFailure(reason=error.reason, message=str(error), permanent=permanent)
    delay = max(min(MIN_BACKOFF * 2 ** min(tries - 1, 10), MAX_BACKOFF), error.retry_after)
    if permanent:  # The job may have downloaded gigabytes only to find a wrong checksum.
        delay = max(delay, 10 * (now - job.began))
    if last is None or last.failure.message != failure.message:
        log.warning("%s", failure.message)
    hub_listings = job.task.hub_listings if error.retry_after else {}
    return _Backoff(failure, tries, now + delay, max_done, hub_listings, job.secrets_may_be_old)


def _is_permanent(error: SourceError, job: _FetchJob, last: _Backoff | None) -> bool:
    """A Secret that changed together with the spec can reach the pod later than the manifest, or in mid-download."""
    if isinstance(error, SourceForbiddenError):
        return last is not None and last.failure.reason == error.reason and not last.secrets_may_be_old
    if isinstance(error, SourceNotFoundError | SourceUnreadableError):  # The Secret has the endpoint and the region.
        return not job.secrets_may_be_old
    return error.permanent

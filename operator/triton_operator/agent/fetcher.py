"""Fetching and listing happen beside the main loop, so that Triton's restart never waits for a download."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from triton_operator.agent.inbox import Orders
from triton_operator.agent.sources import SourceError, Sources
from triton_operator.agent.store import Store, UnwantedError
from triton_operator.protocol.manifest import Survey
from triton_operator.protocol.page import Findings, Problem

log = logging.getLogger(__name__)

RETRY_AFTER = 5.0


class Fetcher:
    def __init__(self, store: Store, sources: Sources, wake: threading.Event) -> None:
        self._store, self._sources, self._wake = store, sources, wake
        self._threads = ThreadPoolExecutor(2)
        self._wanted: Sequence[str] = ()
        self._fetching: tuple[str, Future[None]] | None = None
        self._surveying: Future[Findings] | None = None
        self._failed_at: dict[str, float] = {}
        self.problems: dict[str, Problem] = {}
        self.findings: Findings | None = None

    @property
    def surveying(self) -> bool:
        return self._surveying is not None

    @property
    def idle(self) -> bool:
        unlucky = self.findings is not None and self.findings.problem is not None
        return not (self._fetching or self._surveying or self.problems or unlucky)

    def fetch(self, wanted: Sequence[str], orders: Orders, *, serving: bool) -> None:
        """Work towards having these parts, the first first."""
        self._wanted = wanted
        if self._fetching and self._fetching[1].done():
            self._collect(*self._fetching)
            self._fetching = None
        self.problems = {key: problem for key, problem in self.problems.items() if key in wanted}
        if self._fetching is None and (key := next(filter(self._is_due, wanted), None)):
            part = orders.manifest.parts[key]
            recipe = orders.manifest.recipes[part.recipe]
            job = self._threads.submit(
                self._store.fetch, key, part, recipe, orders.texts, lambda: key in self._wanted, serving
            )
            job.add_done_callback(lambda _: self._wake.set())
            self._fetching = key, job

    def survey(self, survey: Survey | None) -> None:
        if self._surveying and self._surveying.done():
            self.findings, self._surveying = self._surveying.result(), None
            self._failed_at[self.findings.id] = time.monotonic()
        if survey is None or (self.findings and self.findings.id != survey.id):
            self.findings = None
        if survey is None or self._surveying:
            return
        problem = self.findings.problem if self.findings else None
        if self.findings is None or (problem and not problem.lasting and self._has_rested(survey.id)):
            self._surveying = self._threads.submit(self._sources.survey, survey)
            self._surveying.add_done_callback(lambda _: self._wake.set())

    def _is_due(self, key: str) -> bool:
        return not self._store.has(key) and (key not in self.problems or self._has_rested(key))

    def _has_rested(self, key: str) -> bool:
        return time.monotonic() > self._failed_at[key] + RETRY_AFTER

    def _collect(self, key: str, job: Future[None]) -> None:
        problem = None
        try:
            job.result()
        except SourceError as error:
            problem = error.problem
        except OSError as error:
            problem = Problem(reason="StoreUnwritable", message=f"cannot store files: {error}", lasting=False)
        except UnwantedError:
            pass
        if problem and problem != self.problems.get(key):
            log.warning("%s", problem.message)
        self.problems.pop(key, None)
        if problem:
            self.problems[key], self._failed_at[key] = problem, time.monotonic()

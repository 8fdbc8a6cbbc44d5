"""The siblings as a mirror: choose the one to copy an artifact from, or wait for one, or leave it to the source."""

import logging
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.config import AgentConfig
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.early_copies import EarlyCopies
from triton_operator.agent.mirrors import NotYetError, StagedFiles, staging_folder
from triton_operator.agent.sibling_client import SiblingBusyError, SiblingClient, SiblingError, SiblingTimeoutError
from triton_operator.agent.sources import FetchTask
from triton_operator.api.base import readable_size
from triton_operator.protocol.siblings import list_digest
from triton_operator.protocol.transfers import ArtifactState

log = logging.getLogger(__name__)

STALL_TIMEOUT = 30.0  # for a sibling that reads the source, or is busy, to make progress
CONTROLLER_TIMEOUT = 10.0  # for the controller to name the pod that reads the source, or to pass on its checksums
SKIP_SILENT_FOR = 30.0  # So a NetworkPolicy that drops packets costs one timeout, and not one for each artifact.
MAX_PARALLEL_REQUESTS = 64


@dataclass
class _Search:
    """What is known about one artifact, from one try to the next."""

    early: EarlyCopies
    first: str | None = None
    progressed_at: float = field(default_factory=time.monotonic)
    progress: dict[str, int] = field(default_factory=dict)  # by the address of a sibling that has been waited for
    restarted: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def note_progress(self, address: str, progress: int) -> None:
        """A restarted agent counts from 0 again. That is accepted once, so that a wait for one that crashes ends."""
        if progress < self.progress.get(address, 0) and address not in self.restarted:
            self.restarted.add(address)
            del self.progress[address]
        if progress > self.progress.get(address, -1):
            self.progress[address], self.progressed_at = progress, time.monotonic()


class SiblingMirror:
    """The Mirror for the other pods of the resource. `address` is this pod's own."""

    def __init__(self, address: str, staging: Path, disk: DiskBudget) -> None:
        self.address, self._staging, self._disk, self._config = address, staging, disk, AgentConfig()
        self._clients: dict[str, SiblingClient] = {}
        self._searches: dict[str, _Search] = {}
        self._timed_out_at: dict[str, float] = {}

    def sync(self, config: AgentConfig) -> None:
        if config is self._config:
            return
        addresses = {*config.siblings.addresses, *config.siblings.first.values()} - {"", self.address}
        known = {address: client for address, client in self._clients.items() if client.key == config.agent_key}
        self._clients = {
            address: known.get(address) or SiblingClient(address, config.agent_key) for address in addresses
        }
        self._searches = {key: each for key, each in dict(self._searches).items() if key in config.manifest.artifacts}
        self._timed_out_at = {address: at for address, at in dict(self._timed_out_at).items() if address in addresses}
        self._config = config

    def lists(self, request: ArtifactRequest, task: FetchTask) -> Iterator[bytes]:
        while sibling := self._choose(request, request.list_digest, task):
            try:
                self._search(request).early.finish(sibling, task)
                yield sibling.checksum_list(request.id)
                raise SiblingError("its list of checksums is wrong")
            except SiblingBusyError:
                raise NotYetError from None
            except SiblingError as error:
                self._give_up_on(sibling, request, error)

    def fill(self, files: StagedFiles, task: FetchTask) -> None:
        request, digest = files.request, files.request.list_digest or list_digest(files.checksums.text)
        while files.missing and (sibling := self._choose(request, digest, task)):
            began, size = time.monotonic(), readable_size(sum(file.size for file in files.missing.values()))
            try:
                sibling.fill(files)
            except SiblingBusyError:
                raise NotYetError from None
            except SiblingError as error:
                self._give_up_on(sibling, request, error)
            else:
                log.info(
                    "Copied %s from %s: %s in %.1f s", request.name, sibling.address, size, time.monotonic() - began
                )
                self._searches.pop(request.id, None)

    def _search(self, request: ArtifactRequest) -> _Search:
        if (search := self._searches.get(request.id)) is None:
            staging = staging_folder(self._staging, request.id, request.id)
            search = self._searches[request.id] = _Search(EarlyCopies(request, staging, self._disk))
        return search

    def _give_up_on(self, sibling: SiblingClient, request: ArtifactRequest, error: SiblingError) -> None:
        log.warning("Cannot copy %s from %s: %s", request.name, sibling.address, error)
        self._search(request).failed.add(sibling.address)

    def _choose(self, request: ArtifactRequest, digest: str, task: FetchTask) -> SiblingClient | None:
        """Return a sibling that can serve the artifact now, or None for the source, or else raise NotYetError."""
        task.raise_if_cancelled()
        if not self._config.agent_key:
            return None
        first, search = request.first, self._search(request)
        if first != search.first:
            search.first, search.progressed_at = first, time.monotonic()
        siblings = [
            client
            for address, client in self._clients.items()
            if (digest or address == first) and address not in search.failed
            if address in search.progress or not self._is_silent(address)
        ]
        awaited = search.progress.keys() - search.failed  # One that has never answered may be behind a NetworkPolicy.
        timeout = CONTROLLER_TIMEOUT if first == "" else STALL_TIMEOUT if first in awaited else 0.0
        asked_at = time.monotonic()  # The time that an early copy takes is no stall.
        for sibling, state in self._states(siblings, request.id):
            has_it = digest and state.list_digest == digest
            if has_it and not state.busy:
                return sibling
            if has_it or sibling.address == first:
                timeout = STALL_TIMEOUT if has_it or not state.list_digest else CONTROLLER_TIMEOUT
                search.note_progress(sibling.address, state.progress)
            if sibling.address == first and state.partial and not state.busy:
                with suppress(SiblingBusyError):
                    search.early.follow(sibling, state.partial, task)
        if asked_at < search.progressed_at + timeout:
            raise NotYetError
        if siblings or first == "":
            log.info("No sibling can give %s, so it is fetched from its source", request.name)
        search.failed.clear()  # If the source fails too, they get another chance.
        return None

    def _is_silent(self, address: str) -> bool:
        return time.monotonic() < self._timed_out_at.get(address, -SKIP_SILENT_FOR) + SKIP_SILENT_FOR

    def _states(self, siblings: list[SiblingClient], artifact: str) -> Iterator[tuple[SiblingClient, ArtifactState]]:
        """Ask all at once, and yield the answers as they come, so that a pod that is gone delays nothing."""

        def ask(sibling: SiblingClient) -> tuple[SiblingClient, ArtifactState]:
            try:
                return sibling, sibling.state(artifact)
            except SiblingTimeoutError:
                self._timed_out_at[sibling.address] = time.monotonic()
                raise

        threads = ThreadPoolExecutor(MAX_PARALLEL_REQUESTS)
        try:
            answers = [threads.submit(ask, sibling) for sibling in random.sample(siblings, len(siblings))]
            for answer in as_completed(answers):
                with suppress(SiblingError):
                    yield answer.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

"""List and read any source location in the same way, whether it is on a PVC, in a remote store, or an archive."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from triton_operator.agent.cache_listings import PackedFile
from triton_operator.agent.config import read_credentials
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.errors import SourceError, SourceUnreadableError, source_changed
from triton_operator.agent.layer_cache import LayerCache
from triton_operator.agent.listed_files import ListedFiles
from triton_operator.agent.normalize import FileInfo, FileMap, ListingBudget
from triton_operator.agent.pvc import PvcSource, file_info, pvc_errors
from triton_operator.agent.rate_limits import RateLimits
from triton_operator.agent.remote import tasks
from triton_operator.agent.remote.archives import blob_path, unpack
from triton_operator.agent.remote.base import BodyFile, RawListing, SourceAccess
from triton_operator.agent.remote.worker import WorkerClient
from triton_operator.agent.store import write_durably
from triton_operator.api.base import readable_size
from triton_operator.protocol.agent_status import FetchProgress
from triton_operator.protocol.contents import ListedFile, Listing, SourceFile, is_read_for_listing
from triton_operator.protocol.locations import SourceLocation

log = logging.getLogger(__name__)

INDEX = "index.json"
MAX_KEPT_LISTING = 1000  # A larger one would cost memory, and a resource cannot have many.
BATCH_SIZE = 2000  # The worker gets this many files at a time, because each request is in memory several times.


class FetchCancelledError(Exception):
    """The config changed, and no longer needs what was being fetched."""


@dataclass
class FetchTask:
    """What a fetch or a listing shares with the main loop: its progress, and whether it was cancelled."""

    queries: Mapping[str, str] = field(repr=False)
    max_done: dict[str, int]  # This has the most bytes that each activity has reached in any try.
    # A retry after a rate limit gets these, or else more URIs than one window allows could never be listed.
    hub_listings: dict[tuple[str, str], RawListing] = field(default_factory=dict)
    cancelled: bool = False
    progress: FetchProgress | None = None
    listing_reports: int = 0

    def raise_if_cancelled(self, _done: int = 0) -> None:
        if self.cancelled:
            raise FetchCancelledError

    def report(self, activity: str, total: int, done: int) -> None:
        self.raise_if_cancelled()
        self.progress = FetchProgress(activity=activity, done=done, total=total)
        if done > self.max_done.get(activity, 0):
            self.max_done = self.max_done | {activity: done}

    def report_listing(self, _done: int) -> None:
        """A listing counts no bytes. It fails when its source is silent, so one that still runs is getting further."""
        self.raise_if_cancelled()
        self.listing_reports += 1

    def report_after(self, activity: str, total: int, earlier: int, done: int) -> None:
        self.report(activity, total, earlier + done)


def _batches(files: Mapping[Path, SourceFile]) -> Iterator[list[tuple[Path, SourceFile]]]:
    items = iter(files.items())
    while batch := list(islice(items, BATCH_SIZE)):
        yield batch


def _with_sha256(location: SourceLocation, found: RawListing) -> RawListing:
    if not location.sha256:
        return found
    if "" not in found.files:
        raise SourceUnreadableError(f"{location.uri} is a folder, but sha256 is for one file. Remove sha256.")
    # This file version does not identify the content on purpose. If somebody changes the URI and forgets the
    # checksum, the new file must be fetched and refused, not mistaken for the one that the pod already has.
    return RawListing({"": FileInfo(found.files[""].size, f"pinned to {location.sha256}")}, found.commit)


class ArchiveCache:
    """The unpacked archives. It keeps enough of each to list it for a later revision without downloading it again."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.by_location: dict[str, SourceFile] = {}  # This has the archive that each location's last listing found.

    def folder(self, archive: SourceFile) -> Path:
        return self._root / archive.identity

    def files(self, archive: SourceFile) -> FileMap | None:
        """Return None if the archive has to be unpacked, which also repairs a damaged index."""
        try:
            index = json.loads((self.folder(archive) / INDEX).read_text())
        except (FileNotFoundError, ValueError):
            return None
        return {path: FileInfo(*info) for path, info in index.items()}

    def add(self, archive: SourceFile, files: FileMap) -> None:
        folder = self.folder(archive)
        write_durably(folder / INDEX, json.dumps(files))
        for name in ("journal", "archive"):
            (folder / name).unlink(missing_ok=True)

    def prune(self, locations: Collection[str]) -> None:
        """Keep only what is needed to list these locations. Call this when nothing is left to fetch."""
        self.by_location = {key: archive for key, archive in self.by_location.items() if key in locations}
        in_use = {self.folder(archive): archive for archive in self.by_location.values()}
        for folder in self._root.glob("*"):
            if folder not in in_use or (files := self.files(in_use[folder])) is None:
                shutil.rmtree(folder)
                continue
            texts = (info for path, info in files.items() if is_read_for_listing(path, info.size))
            keep = {folder / INDEX, *(blob_path(folder, info) for info in texts)}
            for file in set(folder.iterdir()) - keep:
                file.unlink()


class SourceReader:
    """The agent's access to all sources. It reads PVCs itself, and hands all slow work to the worker process."""

    def __init__(
        self,
        pvcs: Path,
        secrets: Path,
        unpacked: Path,
        disk: DiskBudget,
        restore_listing: Callable[[PackedFile, FetchTask], None],
    ) -> None:
        self._pvcs, self._secrets, self._disk = PvcSource(pvcs), secrets, disk
        self.archives, self.worker = ArchiveCache(unpacked), WorkerClient()
        self.listed, self._rate_limits = ListedFiles(unpacked.with_name("listed")), RateLimits()
        self._restore_listing = restore_listing
        self._layers = LayerCache(unpacked.with_name("layers"), disk, self.worker, self.download, restore_listing)

    def prune(self, locations: Collection[SourceLocation]) -> None:
        self.listed.clear()
        self.archives.prune({location.key for location in locations})
        self._layers.prune(locations)

    def listing(
        self, location: SourceLocation, task: FetchTask, budget: ListingBudget, only: str | None = None
    ) -> Listing:
        """List a location. With `only` (a version or SHARED), other artifacts may be skipped, and so cannot fail it."""
        found = self._list_files(location, task, None if location.unpack or location.sha256 else only)
        files = self._layers.list_files(location, found, only, task) if location.parsed.is_oci else found.files
        commit = found.commit
        self.archives.by_location.pop(location.key, None)
        if location.unpack and "" in files:
            archive = SourceFile(location.replace(commit=commit), "", *files[""])
            if not (index := self.archives.folder(archive) / INDEX).exists():
                self._restore_listing(PackedFile(archive, index, index.parent), task)
            files = self.archives.files(archive) or self._unpack(archive, task)
            self.archives.by_location[location.key] = archive
        for path in files:
            budget.spend(path)
        entries = {path: ListedFile(size=info.size, file_version=info.file_version) for path, info in files.items()}
        return Listing(entries=entries, commit=commit)

    def local_path(self, file: SourceFile, task: FetchTask) -> Path | None:
        """Return where a listed file can be read, after unpacking its archive, or None if it must be downloaded."""
        assert file.location is not None
        if archive := self.archives.by_location.get(file.location.key):
            path = blob_path(self.archives.folder(archive), FileInfo(file.size, file.file_version))
            if not path.exists():
                self._unpack(archive, task)
            return path
        if file.location.pvc:
            return self._pvcs.path(file.location.parsed.below(file.path))
        return self._layers.local_path(file, task) or self.listed.path(file)

    def keep(self, file: SourceFile, verified: Path) -> Path:
        """Move a file that a listing has downloaded to where `local_path` finds it."""
        return (self._layers if file.location and file.location.parsed.is_oci else self.listed).add(file, verified)

    def is_on_pvc(self, file: SourceFile) -> bool:
        return bool(file.location and file.location.pvc and file.location.key not in self.archives.by_location)

    def verified_pvc_path(self, file: SourceFile, task: FetchTask) -> Path:
        """Return the path of a file on a PVC, after checking that it is readable and matches its checksum."""
        assert file.location is not None
        with pvc_errors(uri := file.location.parsed.below(file.path)):
            (path := self._pvcs.path(uri)).open("rb").close()
        self._verify(str(uri), {path: file}, task)
        return path

    def download(self, what: str, files: Mapping[Path, SourceFile], journal: Path, task: FetchTask) -> None:
        """Download and verify files. Each target must already exist, with its full size."""
        locations = {file.location.key: file.location for file in files.values() if file.location}
        access = {key: self._access(location, task) for key, location in locations.items()}
        if not files:
            return
        began, size, done = time.monotonic(), sum(file.size for file in files.values()), 0
        for batch in _batches(files):
            downloads = [
                tasks.FileDownload(
                    access[f.location.key], f.address, f.size, None if f.checksum else f.file_version, path
                )
                for path, f in batch
                if f.location
            ]
            with self._rate_limits.respected(locations.values()):
                self.worker.run(
                    partial(task.report_after, f"fetching {what}", size, done), tasks.download, downloads, journal
                )
            done += sum(file.size for _, file in batch)
        log.info("Downloaded %s: %s in %.2f s", what, readable_size(size), time.monotonic() - began)
        self._verify(what, files, task)

    def _verify(self, what: str, files: Mapping[Path, SourceFile], task: FetchTask) -> None:
        size, done = sum(file.size for file in files.values() if file.checksum), 0
        for batch in _batches(files):
            checks = [
                (p, f.checksum, str(f.location.parsed.below(f.path))) for p, f in batch if f.location and f.checksum
            ]
            if checks:
                self.worker.run(partial(task.report_after, f"checking {what}", size, done), tasks.verify, checks)
                done += sum(file.size for _, file in batch if file.checksum)

    def _access(self, location: SourceLocation, task: FetchTask) -> SourceAccess:
        secret = read_credentials(self._secrets, location.secret) if location.secret else {}
        uri = replace(location.parsed, query=task.queries.get(location.query, ""))
        return SourceAccess(uri, location.secret, secret, location.sha256, location.commit)

    def _list_files(self, location: SourceLocation, task: FetchTask, only: str | None) -> RawListing:
        if location.pvc:
            found = RawListing(self._pvcs.list_files(location.parsed, only))
        elif location.parsed.is_url:
            return self.listed.by_url.get(location.key) or self._list_url(location, task)
        elif (key := (location.key, location.commit)) in task.hub_listings:
            found = task.hub_listings[key]
        else:
            with self._rate_limits.respected([location]):
                found = self.worker.run(task.report_listing, tasks.list_files, self._access(location, task), only)
            if found.commit and len(found.files) <= MAX_KEPT_LISTING:
                task.hub_listings[key] = found
        return _with_sha256(location, found)

    def _list_url(self, location: SourceLocation, task: FetchTask) -> RawListing:
        body = BodyFile(self.listed.draft(), self._disk.available())
        access = replace(self._access(location, task), body_file=body)
        with self._rate_limits.respected([location]):
            found = _with_sha256(location, self.worker.run(task.report_listing, tasks.list_files, access, None))
        if body.path.exists():
            self.listed.add(SourceFile(location, "", *found.files[""]), body.path)
            self.listed.by_url[location.key] = found
        return found

    def _unpack(self, archive: SourceFile, task: FetchTask) -> FileMap:
        assert archive.location is not None
        location, folder = archive.location, self.archives.folder(archive)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if location.pvc:
                path = self.verified_pvc_path(archive, task)
            elif in_layer := self._layers.local_path(archive, task):
                path = in_layer
            elif not self.listed.take(archive, path := folder / "archive"):
                self._disk.reserve(location.uri, {path: archive.size})
                self.download(location.uri, {path: archive}, folder / "journal", task)
            self._disk.make_room(2 * archive.size)  # Weights hardly compress.
            report = partial(task.report, f"unpacking {location.uri}", 0)
            files = self.worker.run(report, unpack, path, location.uri, folder, self._disk.for_unpacking())
            if location.pvc and not archive.checksum and file_info(path) != (archive.size, archive.file_version):
                raise source_changed(location.uri)
        except SourceError as error:
            self.listed.by_url.pop(location.key, None)
            if not error.resumable:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        self.archives.add(archive, files)
        return files

"""Answer a listing request. The controller cannot read sources itself, so one agent lists them for it."""

import base64
import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.errors import SourceError, SourceTooLargeError
from triton_operator.agent.normalize import MEMORY_PER_SOURCE, ListingBudget
from triton_operator.agent.pvc import pvc_errors
from triton_operator.agent.sources import FetchTask, SourceReader
from triton_operator.api import names
from triton_operator.protocol import pointers
from triton_operator.protocol.agent_status import ListingResult
from triton_operator.protocol.code_scan import MAX_PYTHON_FILES, CodeScan, is_settings, mentioned, named_in_settings
from triton_operator.protocol.contents import (
    BATCHING_HOOK,
    CONFIG,
    HOOKS,
    LARGEST_TEXT,
    Listing,
    SourceFile,
    folder_of,
    version_of,
)
from triton_operator.protocol.engines import imported_by
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.manifest import ListingRequest

MAX_SMALL_FILES = 64  # of settings files, and of those that may be pointers


class SourceLister:
    """A lister that also reads each source's config, and searches its small files for calls and pointers."""

    def __init__(self, sources: SourceReader, scratch: Path, disk: DiskBudget) -> None:
        self._sources, self._scratch, self._disk = sources, scratch, disk

    def run(self, request: ListingRequest, task: FetchTask) -> ListingResult:
        self._sources.listed.clear()
        try:
            budget = _budget_of_all_sources()
            listings = {location.key: self._list(location, request, task, budget) for location in request.locations}
            return ListingResult(id=request.id, listings=listings)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _list(
        self, location: SourceLocation, request: ListingRequest, task: FetchTask, budget: ListingBudget
    ) -> Listing:
        listing = self._sources.listing(location, task, budget)
        config = CONFIG if CONFIG in listing.entries or not location.uri.endswith(".pbtxt") else ""
        if config in listing.entries and listing.entries[config].size > LARGEST_TEXT:
            raise SourceTooLargeError(f"{location.uri}: its config is over 1 MiB. Check that it is the right file.")
        versions, pinned = request.versions.get(location.key), location.replace(commit=listing.commit)

        def choose(test: Callable[[str, int], bool], limit: int) -> list[str]:
            return _choose_files(location, listing, versions, test)[:limit]

        code = choose(lambda name, size: name.endswith(".py") and size <= LARGEST_TEXT, MAX_PYTHON_FILES)
        local = self._fetch(pinned, listing, [path for path in (config, *code) if path in listing.entries], task)

        mentions: dict[str, set[str]] = defaultdict(set)
        scans: dict[str, CodeScan] = {}
        hooks, engines = set[str](), set[str]()
        with pvc_errors(location.parsed):
            for path in code:
                text, folder = local[path].read_text(errors="replace"), folder_of(path)
                mentions[folder].update(mentioned(text, request.models))
                if (scan := CodeScan.of(text)) != CodeScan():
                    scans[folder] = CodeScan.merged([scans.get(folder, scan), scan])
                hooks.update(hook for hook in (*HOOKS, BATCHING_HOOK) if hook in text)
                engines |= imported_by(text)
            if config in local:
                listing = listing.replace(config=base64.b64encode(local[config].read_bytes()).decode())
        budget.spend(listing.config or "", entries=0)
        budget.spend("".join(name for scan in scans.values() for name in scan.callees), entries=0)

        settings = choose(is_settings, MAX_SMALL_FILES) if any(scan.calls for scan in scans.values()) else []
        small = choose(lambda name, size: size in pointers.SIZES and not name.endswith(".py"), MAX_SMALL_FILES)
        data = self._read_if_possible(pinned, listing, sorted({*settings, *small} - {config}), task)
        for path in data.keys() & settings:
            scan = CodeScan(in_settings=tuple(named_in_settings(data[path].decode(errors="replace"), request.models)))
            scans[folder_of(path)] = CodeScan.merged([scans.get(folder_of(path), scan), scan])
        return listing.replace(
            mentions=sorted(set().union(*mentions.values())),
            mentions_by_folder={folder: sorted(models) for folder, models in mentions.items()},
            hooks=sorted(hooks),
            engines=sorted(engines) or None,
            scans=scans or None,
            pointers={path: tool for path in data if (tool := pointers.pointer_tool(data[path]))} or None,
        )

    def _read_if_possible(
        self, location: SourceLocation, listing: Listing, paths: list[str], task: FetchTask
    ) -> dict[str, bytes]:
        """These files may belong to a version that is never fetched, so a lasting error must not fail the listing."""
        try:
            local = self._fetch(location, listing, paths, task)
        except SourceError as error:
            if not error.permanent:
                raise
            return {}
        with pvc_errors(location.parsed):
            return {path: file.read_bytes() for path, file in local.items() if os.access(file, os.R_OK)}

    def _fetch(self, location: SourceLocation, listing: Listing, paths: list[str], task: FetchTask) -> dict[str, Path]:
        shutil.rmtree(self._scratch, ignore_errors=True)
        local, downloads = {}, {}
        for number, path in enumerate(paths):
            file = SourceFile(location, path, listing.entries[path].size, listing.entries[path].file_version)
            if target := self._sources.local_path(file, task):
                local[path] = target
            else:
                downloads[self._scratch / str(number)] = file
        if downloads:
            self._disk.reserve(location.uri, {target: file.size for target, file in downloads.items()})
            self._sources.download(f"the config of {location.uri}", downloads, self._scratch / "journal", task)
        return local | {file.path: self._sources.keep(file, target) for target, file in downloads.items()}


def _budget_of_all_sources() -> ListingBudget:
    memory = int(os.environ.get(names.MEMORY_LIMIT_VARIABLE, "0"))
    fix = "Pack a Python environment as one file, or raise the agent's memory limit in server.podTemplate"
    return ListingBudget("the resource, in all its sources together,", max(2, memory // MEMORY_PER_SOURCE), fix)


def _choose_files(
    location: SourceLocation, listing: Listing, versions: list[int] | None, test: Callable[[str, int], bool]
) -> list[str]:
    """The files whose name and size pass the test: the least nested first, and among those the newest version's."""
    paths = [
        path
        for path, entry in listing.entries.items()
        if test(path or location.uri, entry.size) and (versions is None or version_of(path) in (None, *versions))
    ]
    return sorted(paths, key=lambda path: (path.count("/"), -(version_of(path) or 0)))

"""List the places of a spec, and read what the controller needs to resolve it."""

import base64
import shutil
from pathlib import Path

from triton_operator.agent.claims import reading
from triton_operator.agent.errand import Errand
from triton_operator.agent.errors import TooLargeError
from triton_operator.agent.room import Room
from triton_operator.agent.sources import Sources
from triton_operator.protocol.contents import CONFIG, HOOKS, LARGEST_TEXT, Listing, SourceFile, mentioned, version_of
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.manifest import ListingRequest

MOST_CODE_FILES = 256  # a model may hold a whole environment


class Surveyor:
    def __init__(self, sources: Sources, scratch: Path, room: Room) -> None:
        self._sources, self._scratch, self._room = sources, scratch, room

    def listings(self, listing_request: ListingRequest, errand: Errand) -> dict[str, Listing]:
        try:
            return {
                location.key: self._surveyed(location, listing_request, errand)
                for location in listing_request.locations
            }
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _surveyed(self, location: SourceLocation, listing_request: ListingRequest, errand: Errand) -> Listing:
        listing = self._sources.listing(location, errand)
        config = CONFIG if CONFIG in listing.entries else "" if location.uri.endswith(".pbtxt") else None
        if config in listing.entries and listing.entries[config or ""].size > LARGEST_TEXT:
            raise TooLargeError(f"{location.uri}: its config is over 1 MiB. Is it the right file?")
        code = _code_files(location, listing, listing_request.versions.get(location.key))
        wanted = [path for path in (config, *code) if path is not None and path in listing.entries]
        files = self._brought(location.replace(commit=listing.commit), listing, wanted, errand)

        mentions: set[str] = set()
        hooks: set[str] = set()
        with reading(location.parsed):
            for text in (files[path].read_text(errors="replace") for path in code):
                mentions.update(mentioned(text, listing_request.models))
                hooks.update(hook for hook in HOOKS if hook in text)
            if config is not None and config in files:
                listing = listing.replace(config=base64.b64encode(files[config].read_bytes()).decode())
        return listing.replace(mentions=sorted(mentions), hooks=sorted(hooks))

    def _brought(self, location: SourceLocation, listing: Listing, paths: list[str], errand: Errand) -> dict[str, Path]:
        shutil.rmtree(self._scratch, ignore_errors=True)
        files, downloads = {}, {}
        for number, path in enumerate(paths):
            origin = SourceFile(location, path, listing.entries[path].size, listing.entries[path].file_version)
            if (file := self._sources.on_disk(origin, errand)) is None:
                downloads[file := self._scratch / str(number)] = origin
            files[path] = file
        if downloads:
            self._room.reserve(location.uri, {file: origin.size for file, origin in downloads.items()})
            self._sources.download(f"the config of {location.uri}", downloads, self._scratch / "journal", errand)
        return files


def _code_files(location: SourceLocation, listing: Listing, versions: list[int] | None) -> list[str]:
    """The topmost Python files, of the newest versions first."""
    paths = [
        path
        for path, entry in listing.entries.items()
        if (path or location.uri).endswith(".py")
        and entry.size <= LARGEST_TEXT
        and (versions is None or version_of(path) in (None, *versions))
    ]
    return sorted(paths, key=lambda path: (path.count("/"), -(version_of(path) or 0)))[:MOST_CODE_FILES]

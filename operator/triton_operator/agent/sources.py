"""List and read any place: a claim, a store, or an archive in either."""

import logging
import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from triton_operator.agent.claims import Claims, item_of, reading
from triton_operator.agent.courier import Courier
from triton_operator.agent.errand import Errand
from triton_operator.agent.errors import SourceError, UnreadableError, changing
from triton_operator.agent.keys import read_secret
from triton_operator.agent.remote import archives, checksums, tasks
from triton_operator.agent.remote.base import Access, Found
from triton_operator.agent.room import Room
from triton_operator.agent.tidying import Item, Items
from triton_operator.agent.unpacked import Unpacked
from triton_operator.api.base import readable_size
from triton_operator.protocol.contents import ListedFile, Listing, SourceFile
from triton_operator.protocol.locations import SourceLocation

log = logging.getLogger(__name__)


class Sources:
    def __init__(self, claims: Path, secrets: Path, unpacked: Path, room: Room) -> None:
        self._claims, self._secrets, self._unpacked, self._room = Claims(claims), secrets, Unpacked(unpacked), room
        self._courier = Courier()

    def rest(self) -> None:
        self._courier.dismiss()

    def forget_all_but(self, locations: Collection[SourceLocation]) -> None:
        """For when nothing is left to fetch."""
        self._unpacked.shrink({location.key for location in locations})

    def listing(self, location: SourceLocation, errand: Errand, artifact: str | None = None) -> Listing:
        """With `artifact`, the other parts of a model's folder may be left out, and so can be no obstacle."""
        found = self._look(location, errand, None if location.unpack or location.sha256 else artifact)
        items = found.items
        self._unpacked.by_place.pop(location.key, None)
        if location.unpack and "" in items:
            archive = SourceFile(location.replace(commit=found.commit), "", *items[""])
            items = self._unpacked.items(archive) or self._unpack(archive, errand)
            self._unpacked.by_place[location.key] = archive
        entries = {path: ListedFile(size=item.size, file_version=item.file_version) for path, item in items.items()}
        return Listing(entries=entries, commit=found.commit)

    def on_disk(self, origin: SourceFile, errand: Errand) -> Path | None:
        """Where a listed file can be read, unless it must be downloaded. Its archive is fetched if need be."""
        assert origin.location is not None
        if archive := self._unpacked.by_place.get(origin.location.key):
            file = archives.blob(self._unpacked.folder(archive), Item(origin.size, origin.file_version))
            if not file.exists():
                self._unpack(archive, errand)
            return file
        return self._claims.path(origin.location.parsed.below(origin.path)) if origin.location.pvc else None

    def is_on_claim(self, origin: SourceFile) -> bool:
        return bool(origin.location and origin.location.pvc and origin.location.key not in self._unpacked.by_place)

    def checked_on_claim(self, origin: SourceFile, errand: Errand) -> Path:
        """A file that is used where it lies, once it is known to be readable and to have its checksum."""
        assert origin.location is not None
        with reading(uri := origin.location.parsed.below(origin.path)):
            (file := self._claims.path(uri)).open("rb").close()
        self._verify(str(uri), {file: origin}, errand)
        return file

    def download(self, what: str, files: Mapping[Path, SourceFile], journal: Path, errand: Errand) -> None:
        """Into files that exist, with their full size."""
        locations = {origin.location.key: origin.location for origin in files.values() if origin.location}
        access = {key: self._access(location, errand) for key, location in locations.items()}
        transfers = [
            tasks.Transfer(access[o.location.key], o.path, o.size, None if o.checksum else o.file_version, target)
            for target, o in files.items()
            if o.location
        ]
        if transfers:
            began, size = time.monotonic(), sum(each.size for each in transfers)
            watch = partial(errand.advance, f"fetching {what}", size)
            self._courier.run(tasks.download, transfers, journal, watch=watch)
            log.info("Downloaded %s: %s in %.1f s", what, readable_size(size), time.monotonic() - began)
            self._verify(what, files, errand)

    def _verify(self, what: str, files: Mapping[Path, SourceFile], errand: Errand) -> None:
        checks = [
            (f, o.checksum, str(o.location.parsed.below(o.path))) for f, o in files.items() if o.location and o.checksum
        ]
        if checks:
            watch = partial(errand.advance, f"checking {what}", sum(files[file].size for file, _, _ in checks))
            self._courier.run(checksums.verify, checks, watch=watch)

    def _access(self, location: SourceLocation, errand: Errand) -> Access:
        secret = read_secret(self._secrets, location.secret) if location.secret else {}
        uri = replace(location.parsed, query=errand.queries.get(location.query, ""))
        return Access(uri, location.secret, secret, location.sha256, location.commit)

    def _look(self, location: SourceLocation, errand: Errand, artifact: str | None) -> Found:
        if location.pvc:
            found = Found(self._claims.items(location.parsed, artifact))
        else:
            found = self._courier.run(tasks.look, self._access(location, errand), artifact, watch=errand.check)
        if not location.sha256:
            return found
        if "" not in found.items:
            raise UnreadableError(f"{location.uri} is a folder, and sha256 is for one file. Take it out.")
        # Not a stamp that names the content: a new URI beside a checksum that somebody forgot to change
        # must be fetched and refused, and not be taken for the file that the pod already has.
        return replace(found, items={"": Item(found.items[""].size, f"pinned to {location.sha256}")})

    def _unpack(self, archive: SourceFile, errand: Errand) -> Items:
        assert archive.location is not None
        location, folder = archive.location, self._unpacked.folder(archive)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if location.pvc:
                file = self.checked_on_claim(archive, errand)
            else:
                self._room.reserve(location.uri, {(file := folder / "archive"): archive.size})
                self.download(location.uri, {file: archive}, folder / "journal", errand)
            watch = partial(errand.advance, f"unpacking {location.uri}", 0)
            items = self._courier.run(archives.unpack, file, location.uri, folder, self._room.allowance(), watch=watch)
            if location.pvc and not archive.checksum and item_of(file) != (archive.size, archive.file_version):
                raise changing(location.uri)
        except SourceError as error:
            if error.spoils:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        self._unpacked.record(archive, items)
        return items

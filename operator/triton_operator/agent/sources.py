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
from triton_operator.protocol.contents import Entry, Listing, Origin
from triton_operator.protocol.places import Place

log = logging.getLogger(__name__)


class Sources:
    def __init__(self, claims: Path, secrets: Path, unpacked: Path, room: Room) -> None:
        self._claims, self._secrets, self._unpacked, self._room = Claims(claims), secrets, Unpacked(unpacked), room
        self._courier = Courier()

    def rest(self) -> None:
        self._courier.dismiss()

    def forget_all_but(self, places: Collection[Place]) -> None:
        """For when nothing is left to fetch."""
        self._unpacked.shrink({place.key for place in places})

    def listing(self, place: Place, errand: Errand, part: str | None = None) -> Listing:
        """With `part`, the other parts of a model's folder may be left out, and so can be no obstacle."""
        found = self._look(place, errand, None if place.unpack or place.sha256 else part)
        items = found.items
        self._unpacked.by_place.pop(place.key, None)
        if place.unpack and "" in items:
            archive = Origin(place.but(commit=found.commit), "", *items[""])
            items = self._unpacked.items(archive) or self._unpack(archive, errand)
            self._unpacked.by_place[place.key] = archive
        entries = {path: Entry(size=item.size, stamp=item.stamp) for path, item in items.items()}
        return Listing(entries=entries, commit=found.commit)

    def on_disk(self, origin: Origin, errand: Errand) -> Path | None:
        """Where a listed file can be read, unless it must be downloaded. Its archive is fetched if need be."""
        assert origin.place is not None
        if archive := self._unpacked.by_place.get(origin.place.key):
            file = archives.blob(self._unpacked.folder(archive), Item(origin.size, origin.stamp))
            if not file.exists():
                self._unpack(archive, errand)
            return file
        return self._claims.path(origin.place.parsed.below(origin.path)) if origin.place.claim else None

    def is_on_claim(self, origin: Origin) -> bool:
        return bool(origin.place and origin.place.claim and origin.place.key not in self._unpacked.by_place)

    def checked_on_claim(self, origin: Origin, errand: Errand) -> Path:
        """A file that is used where it lies, once it is known to be readable and to have its checksum."""
        assert origin.place is not None
        with reading(uri := origin.place.parsed.below(origin.path)):
            (file := self._claims.path(uri)).open("rb").close()
        self._verify(str(uri), {file: origin}, errand)
        return file

    def download(self, what: str, files: Mapping[Path, Origin], journal: Path, errand: Errand) -> None:
        """Into files that exist, with their full size."""
        places = {origin.place.key: origin.place for origin in files.values() if origin.place}
        access = {key: self._access(place, errand) for key, place in places.items()}
        transfers = [
            tasks.Transfer(access[o.place.key], o.path, o.size, None if o.checksum else o.stamp, target)
            for target, o in files.items()
            if o.place
        ]
        if transfers:
            began, size = time.monotonic(), sum(each.size for each in transfers)
            watch = partial(errand.advance, f"fetching {what}", size)
            self._courier.run(tasks.download, transfers, journal, watch=watch)
            log.info("Downloaded %s: %s in %.1f s", what, readable_size(size), time.monotonic() - began)
            self._verify(what, files, errand)

    def _verify(self, what: str, files: Mapping[Path, Origin], errand: Errand) -> None:
        checks = [
            (f, o.checksum, str(o.place.parsed.below(o.path))) for f, o in files.items() if o.place and o.checksum
        ]
        if checks:
            watch = partial(errand.advance, f"checking {what}", sum(files[file].size for file, _, _ in checks))
            self._courier.run(checksums.verify, checks, watch=watch)

    def _access(self, place: Place, errand: Errand) -> Access:
        secret = read_secret(self._secrets, place.secret) if place.secret else {}
        uri = replace(place.parsed, query=errand.queries.get(place.query, ""))
        return Access(uri, place.secret, secret, place.sha256, place.commit)

    def _look(self, place: Place, errand: Errand, part: str | None) -> Found:
        if place.claim:
            found = Found(self._claims.items(place.parsed, part))
        else:
            found = self._courier.run(tasks.look, self._access(place, errand), part, watch=errand.check)
        if not place.sha256:
            return found
        if "" not in found.items:
            raise UnreadableError(f"{place.uri} is a folder, and sha256 is for one file. Take it out.")
        # Not a stamp that names the content: a new URI beside a checksum that somebody forgot to change
        # must be fetched and refused, and not be taken for the file that the pod already has.
        return replace(found, items={"": Item(found.items[""].size, f"pinned to {place.sha256}")})

    def _unpack(self, archive: Origin, errand: Errand) -> Items:
        assert archive.place is not None
        place, folder = archive.place, self._unpacked.folder(archive)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if place.claim:
                file = self.checked_on_claim(archive, errand)
            else:
                self._room.reserve(place.uri, {(file := folder / "archive"): archive.size})
                self.download(place.uri, {file: archive}, folder / "journal", errand)
            watch = partial(errand.advance, f"unpacking {place.uri}", 0)
            items = self._courier.run(archives.unpack, file, place.uri, folder, self._room.allowance(), watch=watch)
            if place.claim and not archive.checksum and item_of(file) != (archive.size, archive.stamp):
                raise changing(place.uri)
        except SourceError as error:
            if error.spoils:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        self._unpacked.record(archive, items)
        return items

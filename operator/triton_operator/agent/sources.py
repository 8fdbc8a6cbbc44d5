"""List and read any place: a claim, a store, or an archive in either."""

import json
import logging
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from triton_operator.agent.claims import Claims, reading
from triton_operator.agent.courier import Courier
from triton_operator.agent.errand import Errand
from triton_operator.agent.errors import ChangingError, SourceError, UnreadableError, changing
from triton_operator.agent.keys import read_secret
from triton_operator.agent.remote import archives, checksums, tasks
from triton_operator.agent.remote.base import Access, Found
from triton_operator.agent.room import Room
from triton_operator.agent.tidying import Item, Items
from triton_operator.api.base import readable_size
from triton_operator.protocol.contents import Entry, Listing, Origin
from triton_operator.protocol.places import Place

log = logging.getLogger(__name__)

INDEX = "index.json"


class Sources:
    def __init__(self, claims: Path, secrets: Path, unpacked: Path, room: Room) -> None:
        self._claims, self._secrets, self._unpacked, self._room = Claims(claims), secrets, unpacked, room
        self._courier = Courier()
        self._archives: dict[str, Path] = {}  # by place, as of its last listing

    def rest(self, *, keep_archives: bool) -> None:
        """Give back the memory, and the disk, that only work under way needs."""
        self._courier.dismiss()
        if not keep_archives:
            self._archives = {}
            shutil.rmtree(self._unpacked, ignore_errors=True)

    def listing(self, place: Place, errand: Errand) -> Listing:
        found = self._look(place, errand)
        items = found.items
        self._archives.pop(place.key, None)
        if place.unpack and "" in items:
            items = self._unpack(Origin(place.but(commit=found.commit), "", *items[""]), errand)
        entries = {path: Entry(size=item.size, stamp=item.stamp) for path, item in items.items()}
        return Listing(entries=entries, commit=found.commit)

    def on_disk(self, origin: Origin) -> Path | None:
        """Where a listed file can be read without a download."""
        assert origin.place is not None
        if folder := self._archives.get(origin.place.key):
            return archives.blob(folder, Item(origin.size, origin.stamp))
        return self._claims.path(origin.place.parsed.below(origin.path)) if origin.place.claim else None

    def is_on_claim(self, origin: Origin) -> bool:
        return bool(origin.place and origin.place.claim and origin.place.key not in self._archives)

    def check_on_claim(self, origin: Origin, errand: Errand) -> None:
        """That a file which is used where it lies can be read, and has its checksum."""
        assert origin.place is not None
        file, uri = self.on_disk(origin), origin.place.parsed
        assert file is not None
        with reading(uri):
            file.open("rb").close()
        if origin.checksum:
            watch = partial(errand.advance, f"checking {uri}", origin.size)
            self._courier.run(checksums.verify, file, origin.checksum, uri, watch=watch)

    def download(self, what: str, files: Mapping[Path, Origin], journal: Path, errand: Errand) -> None:
        """Into files that exist, with their full size."""
        places = {origin.place.key: origin.place for origin in files.values() if origin.place}
        access = {key: self._access(place, errand) for key, place in places.items()}
        transfers = [
            tasks.Transfer(access[origin.place.key], origin.path, origin.size, origin.checksum, target)
            for target, origin in files.items()
            if origin.place
        ]
        if transfers:
            began, size = time.monotonic(), sum(each.size for each in transfers)
            watch = partial(errand.advance, f"fetching {what}", size)
            self._courier.run(tasks.download, transfers, journal, watch=watch)
            log.info("Downloaded %s: %s in %.1f s", what, readable_size(size), time.monotonic() - began)

    def _access(self, place: Place, errand: Errand) -> Access:
        secret = read_secret(self._secrets, place.secret) if place.secret else {}
        uri = replace(place.parsed, query=errand.queries.get(place.query, ""))
        return Access(uri, place.secret, secret, place.sha256, place.commit)

    def _look(self, place: Place, errand: Errand) -> Found:
        if place.claim:
            found = Found(self._claims.items(place.parsed))
        else:
            found = self._courier.run(tasks.look, self._access(place, errand), watch=errand.check)
        if not place.sha256:
            return found
        if "" not in found.items:
            raise UnreadableError(f"{place.uri} is a folder, and sha256 is for one file. Take it out.")
        # Not a stamp that names the content: a new URI beside a checksum that somebody forgot to change
        # must be fetched and refused, and not be taken for the file that the pod already has.
        return replace(found, items={"": Item(found.items[""].size, f"pinned to {place.sha256}")})

    def _unpack(self, archive: Origin, errand: Errand) -> Items:
        assert archive.place is not None
        folder = self._unpacked / archive.identity
        if not (folder / INDEX).exists():
            try:
                items = self._fetch_and_unpack(archive, archive.place, folder, errand)
            except SourceError as error:
                if error.lasting or isinstance(error, ChangingError):
                    shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / "draft").write_text(json.dumps(items))
            (folder / "draft").rename(folder / INDEX)
            (folder / "archive").unlink(missing_ok=True)
        self._archives[archive.place.key] = folder
        return {path: Item(*item) for path, item in json.loads((folder / INDEX).read_text()).items()}

    def _fetch_and_unpack(self, archive: Origin, place: Place, folder: Path, errand: Errand) -> Items:
        folder.mkdir(parents=True, exist_ok=True)
        if file := self.on_disk(archive):
            self.check_on_claim(archive, errand)
        else:
            self._room.reserve(place.uri, {(file := folder / "archive"): archive.size})
            self.download(place.uri, {file: archive}, folder / "journal", errand)
        watch = partial(errand.advance, f"unpacking {place.uri}", 0)
        items = self._courier.run(archives.unpack, file, place.uri, folder, self._room.left(), watch=watch)
        if not archive.checksum and self._look(place, errand).items != {"": (archive.size, archive.stamp)}:
            raise changing(place.uri)
        return items

"""A resource's revisions, stored as ControllerRevisions."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

from triton_operator.api import names
from triton_operator.api.resource import InferenceModel
from triton_operator.api.status import Status
from triton_operator.controller.children import Children
from triton_operator.kube.kinds import CONTROLLER_REVISION
from triton_operator.revisions.revision import FORMAT, Revision
from triton_operator.rollout import history
from triton_operator.rollout.history import Entry
from triton_operator.rollout.world import World
from triton_operator.workloads import objects


class NewerFormatError(Exception):
    pass


class _Shelved(NamedTuple):
    packed: bytes
    number: int
    notes: Mapping[str, str]

    @staticmethod
    def of(entry: Entry) -> "_Shelved":
        return _Shelved(zlib.compress(entry.revision.model_dump_json().encode(), 1), entry.number, entry.notes)

    def entry(self) -> Entry:
        return Entry(Revision.model_validate_json(zlib.decompress(self.packed)), self.number, self.notes)


class Archive:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._parsed: dict[str, Revision] = {}  # by uid: their data cannot change
        self._stored: dict[str, Entry] = {}
        self._known: dict[str, Entry] = {}
        self._shelved: dict[str, _Shelved] = {}

    def read(self, resource: InferenceModel) -> dict[str, Revision]:
        """One that is in use and was deleted is remembered, so that it can be written again."""
        parsed, self._stored = {}, {}
        for body in self._children.all(CONTROLLER_REVISION):
            metadata = body["metadata"]
            if body["data"].get("format") != FORMAT:
                raise NewerFormatError(f"ControllerRevision {metadata['name']} is from a newer operator")
            revision = self._parsed.get(metadata["uid"]) or Revision.model_validate(body["data"])
            notes = {k: v for k, v in metadata.get("annotations", {}).items() if k in (names.OUTCOME, names.CAUSE)}
            parsed[metadata["uid"]], self._stored[revision.id] = (revision, Entry(revision, body["revision"], notes))
        self._parsed = parsed
        needed = history.in_use(resource.status)
        remembered = {key: each.entry() for key, each in self._shelved.items() if key not in self._stored} | self._known
        self._known = {key: entry for key, entry in remembered.items() if key in needed} | self._stored
        self._shelved = {}
        return {key: entry.revision for key, entry in self._known.items()}

    def shelve(self, status: Status, *, at_rest: bool) -> None:
        """Parsed revisions would be most of the operator's memory. Only those in use are kept, and at rest, packed."""
        needed = history.in_use(status)
        self._parsed = {uid: revision for uid, revision in self._parsed.items() if revision.id in needed}
        self._known, self._stored = {key: entry for key, entry in self._known.items() if key in needed}, {}
        if at_rest:
            self._shelved = {key: _Shelved.of(entry) for key, entry in self._known.items()}
            self._parsed, self._known = {}, {}

    async def write(self, world: World) -> None:
        entries = history.updated(world, self._known)
        outdated = {
            key for key, old in self._stored.items() if key not in entries or entries[key].revision != old.revision
        }
        for body in self._children.all(CONTROLLER_REVISION) if outdated else ():
            if body["data"]["id"] in outdated:
                await self._children.delete(CONTROLLER_REVISION, body)
        for key, entry in entries.items():
            if entry != self._stored.get(key):
                body = objects.controller_revision(world.resource, entry.revision.dump(), entry.number, entry.notes)
                await self._children.ensure(CONTROLLER_REVISION, body)
        self._known = self._stored = entries

"""Reads and writes a resource's revisions, which are stored as ControllerRevisions."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.api.status import Status
from triton_operator.controller.owned import OwnedObjects
from triton_operator.kube.kinds import CONTROLLER_REVISION
from triton_operator.revisions.revision import FORMAT, Revision, StoredRevision, is_backup
from triton_operator.rollout import history
from triton_operator.workloads import objects

_ANNOTATIONS = (names.OUTCOME, names.REASON, names.CAUSE, names.SUCCEEDED_AS, names.LOGS)


class NewerFormatError(Exception):
    """A ControllerRevision has a format that this operator does not know."""


class _Compressed(NamedTuple):
    data: bytes
    number: int
    annotations: Mapping[str, str]

    @staticmethod
    def of(stored: StoredRevision) -> "_Compressed":
        data = zlib.compress(stored.revision.model_dump_json().encode(), 1)
        return _Compressed(data, stored.number, stored.annotations)

    def expand(self) -> StoredRevision:
        return StoredRevision(Revision.model_validate_json(zlib.decompress(self.data)), self.number, self.annotations)


class RevisionStore:
    """One resource's ControllerRevisions. It remembers those in use, so that a deleted one can be written again."""

    def __init__(self, owned: OwnedObjects) -> None:
        self._owned = owned
        self._parsed: dict[str, Revision] = {}  # by uid, since a ControllerRevision's data cannot change
        self._in_cluster: Mapping[str, StoredRevision] = {}
        self._orphans: set[str] = set()
        self._backups: dict[str, StoredRevision] = {}
        self._remembered: Mapping[str, StoredRevision | _Compressed] = {}

    def _bodies(self) -> list[Json]:
        """Somebody's copy of a revision has its labels too, but not its name."""

        def is_original(body: Json) -> bool:
            name = names.controller_revision(body["metadata"]["labels"][names.NAME], body.get("data", {}).get("id"))
            return body["metadata"]["name"] in (name, name + names.BACKUP)

        return [
            body
            for body in self._owned.all(CONTROLLER_REVISION)
            if is_original(body) or not self._owned.is_orphan(body)
        ]

    def read(self, status: Status) -> dict[str, StoredRevision]:
        found: dict[str, StoredRevision] = {}
        parsed, self._backups, self._orphans = {}, {}, set()
        for body in self._bodies():
            metadata = body["metadata"]
            if body["data"].get("format") != FORMAT:
                raise NewerFormatError(f"ControllerRevision {metadata['name']} is from a newer operator")
            revision = self._parsed.get(metadata["uid"]) or Revision.model_validate(body["data"])
            ours = {k: v for k, v in metadata.get("annotations", {}).items() if k in _ANNOTATIONS}
            parsed[metadata["uid"]] = revision
            if self._owned.is_orphan(body):
                self._orphans.add(revision.id)
            (self._backups if is_backup(body) else found)[revision.id] = StoredRevision(
                revision, body["revision"], ours
            )
        deleted = {
            key: each.expand() if isinstance(each, _Compressed) else each
            for key, each in self._remembered.items()
            if key not in found and key in history.in_use(status)
        }
        self._parsed, self._in_cluster, self._remembered = parsed, found, deleted | found
        return self._backups | deleted | found

    async def write(self, resource: InferenceModel, wanted: Mapping[str, StoredRevision]) -> None:
        """A revision's data cannot change, so one that is resolved again is deleted first. If it was good, a backup
        stands in meanwhile: the files that it pins could not be found again."""
        outdated = {
            key for key, old in self._in_cluster.items() if key not in wanted or wanted[key].revision != old.revision
        }
        backed_up = {key for key in outdated if key in wanted and self._in_cluster[key].succeeded_as}
        for key in backed_up - self._backups.keys():
            await self._apply(resource, self._in_cluster[key], names.BACKUP)
        for body in self._bodies() if outdated else ():
            if body["data"]["id"] in outdated and not is_backup(body):
                await self._owned.delete(CONTROLLER_REVISION, body)
        for key, each in wanted.items():
            if each != self._in_cluster.get(key) or key in self._orphans:
                await self._apply(resource, each)
        for body in filter(is_backup, self._bodies() if backed_up or self._backups else ()):
            await self._owned.delete(CONTROLLER_REVISION, body)
        self._remembered = self._in_cluster = wanted

    async def _apply(self, resource: InferenceModel, stored: StoredRevision, suffix: str = "") -> None:
        body = objects.controller_revision(resource, stored.revision.dump(), stored.number, stored.annotations)
        body["metadata"]["name"] += suffix
        await self._owned.apply(CONTROLLER_REVISION, body)

    def release(self, status: Status, *, idle: bool) -> None:
        """Parsed revisions would be most of the operator's memory. Keep only those in use, compressed while idle."""
        needed = history.in_use(status)
        self._parsed = {} if idle else {uid: each for uid, each in self._parsed.items() if each.id in needed}
        self._in_cluster = {}
        self._remembered = {
            key: _Compressed.of(each) if idle and isinstance(each, StoredRevision) else each
            for key, each in self._remembered.items()
            if key in needed
        }

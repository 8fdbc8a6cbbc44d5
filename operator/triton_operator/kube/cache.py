"""The watched objects, grouped by the resource that they belong to.

The responses to our own writes go in too, so a decision never sees a state from before its last action.
Objects are kept as compressed JSON, which takes far less memory than their dictionaries.
kopf's indexes are not used: their start-up cost grows with the square of the number of objects.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pydantic_core import from_json, to_json

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.kube.kinds import INFERENCE_MODEL, INFERENCE_PROFILE, JOB, SECRET, Kind


class Key(NamedTuple):
    """The namespace and name of an object."""

    namespace: str
    name: str


class Owner(NamedTuple):
    """The resource that an object belongs to, which is also the unit of work in the queue."""

    kind: Kind
    key: Key

    def __str__(self) -> str:
        return f"{self.key.namespace}/{names.PROFILE_PREFIX if self.kind is INFERENCE_PROFILE else ''}{self.key.name}"


def key_of(body: Json) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def version_of(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


def owner_of(kind: Kind, body: Json) -> Owner:
    """The resource to reconcile when this object changes. A resource, and a namespace's seed, stand for themselves."""
    key, metadata = key_of(body), body["metadata"]
    if kind in (INFERENCE_MODEL, INFERENCE_PROFILE, SECRET):
        return Owner(kind, key)
    label = metadata.get("labels", {}).get(names.NAME, "")
    # A profile owns its pods through a Job, and an InferenceModel owns its pods through ReplicaSets.
    if any(each["kind"] in (INFERENCE_PROFILE.name, JOB.name) for each in metadata.get("ownerReferences", [])):
        return Owner(INFERENCE_PROFILE, Key(key.namespace, label.removeprefix(names.PROFILE_PREFIX)))
    return Owner(INFERENCE_MODEL, Key(key.namespace, label))


class _CachedObject(NamedTuple):
    version: int
    owner: Owner
    packed: bytes

    def body(self) -> Json:
        body: Json = from_json(zlib.decompress(self.packed))
        return body


class Cache:
    """The latest known state of every watched object. It calls `on_change` with the owner of each that changes."""

    def __init__(self) -> None:
        self._objects: dict[Kind, dict[Key, _CachedObject]] = defaultdict(dict)
        self._by_owner: dict[tuple[Kind, Owner], set[Key]] = {}
        self.on_change: Callable[[Owner], None] = lambda _: None

    def get(self, kind: Kind, key: Key) -> Json | None:
        entry = self._objects[kind].get(key)
        return entry.body() if entry else None

    def version(self, kind: Kind, key: Key) -> int:
        """The cached resource version, or 0 if the object is not cached."""
        entry = self._objects[kind].get(key)
        return entry.version if entry else 0

    def owned_by(self, kind: Kind, owner: Owner) -> list[Json]:
        return [self._objects[kind][key].body() for key in sorted(self._by_owner.get((kind, owner), ()))]

    def keys(self, kind: Kind) -> set[Key]:
        return set(self._objects[kind])

    def all(self, kind: Kind) -> Iterator[Json]:
        return (entry.body() for entry in list(self._objects[kind].values()))

    def put(self, kind: Kind, body: Json, *, notify: bool = True) -> None:
        key, version, owner = key_of(body), version_of(body), owner_of(kind, body)
        if old := self._objects[kind].get(key):
            if old.version >= version:
                return
            self.evict(kind, key, version, notify=notify and old.owner != owner)
        metadata = {field: value for field, value in body["metadata"].items() if field != "managedFields"}
        self._objects[kind][key] = _CachedObject(
            version, owner, zlib.compress(to_json({**body, "metadata": metadata}), 1)
        )
        self._by_owner.setdefault((kind, owner), set()).add(key)
        if notify:
            self.on_change(owner)

    def drop(self, kind: Kind, body: Json, *, notify: bool = True) -> None:
        self.evict(kind, key_of(body), version_of(body), notify=notify)

    def evict(self, kind: Kind, key: Key, as_of: int, *, notify: bool = True) -> None:
        """Remove an object, unless it was written after that resource version."""
        old = self._objects[kind].get(key)
        if old is None or old.version > as_of:
            return
        del self._objects[kind][key]
        self._by_owner[kind, old.owner].discard(key)
        if not self._by_owner[kind, old.owner]:
            del self._by_owner[kind, old.owner]
        if notify:
            self.on_change(old.owner)

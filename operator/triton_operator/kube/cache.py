"""The watched objects, grouped by the resource that they belong to.

The responses to our own writes go in too, so a decision never sees a state from before its last action.
Objects are kept as compressed JSON, which takes far less memory than their dictionaries.
kopf's indexes are not used: their start-up cost grows with the square of the number of objects.
"""

import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from pydantic_core import from_json, to_json

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.kube.kinds import INFERENCE_MODEL, INFERENCE_PROFILE, OF_NAMESPACE, SECRET, Kind

MAX_TOMBSTONES = 10_000  # The oldest go first. Should an event be later still, the next resync removes its object.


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
    """The resource to reconcile when this object changes. A resource, and a namespace's seed, stand for themselves.

    A namespace's LimitRanges share one owner, which has no name, and so do its NetworkPolicies.
    """
    key, metadata = key_of(body), body["metadata"]
    if kind in OF_NAMESPACE:
        return Owner(kind, Key(key.namespace, ""))
    if kind in (INFERENCE_MODEL, INFERENCE_PROFILE, SECRET):
        return Owner(kind, key)
    label = metadata.get("labels", {}).get(names.NAME, "")
    if label.startswith(names.PROFILE_PREFIX):
        return Owner(INFERENCE_PROFILE, Key(key.namespace, label.removeprefix(names.PROFILE_PREFIX)))
    return Owner(INFERENCE_MODEL, Key(key.namespace, label))


class _CachedObject(NamedTuple):
    version: int
    owner: Owner
    packed: bytes

    def body(self) -> Json:
        body: Json = from_json(zlib.decompress(self.packed))
        return body


class _Tombstone(NamedTuple):
    """Keeps a late event or response from bringing a deleted object back."""

    version: int  # It did not exist at this resource version.
    uid: str = ""  # The object with this uid will never exist again.


class Cache:
    """The latest known state of every watched object. It calls `on_change` with the owner of each that changes."""

    def __init__(self) -> None:
        self._objects: dict[Kind, dict[Key, _CachedObject]] = defaultdict(dict)
        self._by_owner: dict[tuple[Kind, Owner], set[Key]] = {}
        self._tombstones: OrderedDict[tuple[Kind, Key], _Tombstone] = OrderedDict()
        self._seen_while_writing: dict[tuple[Kind, Key], set[int]] = {}  # resource versions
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
        tombstone = self._tombstones.get((kind, key))
        if tombstone and (version <= tombstone.version or tombstone.uid == body["metadata"].get("uid")):
            return
        if old := self._objects[kind].get(key):
            if old.version >= version:
                return
            self._remove(kind, key, version, notify=notify and old.owner != owner)
        metadata = {field: value for field, value in body["metadata"].items() if field != "managedFields"}
        self._objects[kind][key] = _CachedObject(
            version, owner, zlib.compress(to_json({**body, "metadata": metadata}), 1)
        )
        self._by_owner.setdefault((kind, owner), set()).add(key)
        if notify and (kind, key) in self._seen_while_writing:
            self._seen_while_writing[kind, key].add(version)
        elif notify:
            self.on_change(owner)

    async def put_response(self, kind: Kind, key: Key, write: Awaitable[Json]) -> Json:
        """Await our own write. A watch often reports it before the response does, and that is no change to act on."""
        seen = self._seen_while_writing[kind, key] = set()
        try:
            self.put(kind, response := await write, notify=False)
            seen.discard(version_of(response))
            return response
        finally:
            self._seen_while_writing.pop((kind, key), None)
            if seen and (entry := self._objects[kind].get(key)):
                self.on_change(entry.owner)

    def drop(self, kind: Kind, body: Json, *, notify: bool = True) -> None:
        self.evict(kind, key_of(body), version_of(body), notify=notify)

    def drop_for_good(self, kind: Kind, body: Json) -> None:
        """After our own deletion, whose resource version is not known. A watch also drops what only lost its label."""
        key, uid = key_of(body), body["metadata"]["uid"]
        cached = self.get(kind, key)
        self.drop(kind, cached if cached and cached["metadata"]["uid"] == uid else body, notify=False)
        self._tombstones[kind, key] = self._tombstones[kind, key]._replace(uid=uid)

    def evict(self, kind: Kind, key: Key, as_of: int, *, notify: bool = True) -> None:
        """Remove an object, unless it was written after that resource version."""
        earlier = self._tombstones.pop((kind, key), _Tombstone(0))
        self._tombstones[kind, key] = earlier._replace(version=max(earlier.version, as_of))
        if len(self._tombstones) > MAX_TOMBSTONES:
            self._tombstones.popitem(last=False)
        self._remove(kind, key, as_of, notify=notify)

    def _remove(self, kind: Kind, key: Key, as_of: int, *, notify: bool) -> None:
        old = self._objects[kind].get(key)
        if old is None or old.version > as_of:
            return
        del self._objects[kind][key]
        self._by_owner[kind, old.owner].discard(key)
        if not self._by_owner[kind, old.owner]:
            del self._by_owner[kind, old.owner]
        if notify:
            self.on_change(old.owner)

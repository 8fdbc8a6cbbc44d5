"""The watched objects, grouped by the resource that they belong to.

The answers to our own writes go in too, so a decision never sees a world from before its last action.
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
from triton_operator.kube.kinds import INFERENCE_MODEL, INFERENCE_PROFILE, Kind


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def key_of(body: Json) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def version_of(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


def owner_of(kind: Kind, body: Json) -> Key:
    """Its namespace, and the label that its resource puts on what it owns."""
    namespace, name = key_of(body)
    if kind is INFERENCE_PROFILE:
        return Key(namespace, names.profile_label(name))
    return Key(namespace, name if kind is INFERENCE_MODEL else body["metadata"].get("labels", {}).get(names.NAME, ""))


class _Entry(NamedTuple):
    version: int
    owner: Key
    packed: bytes

    def body(self) -> Json:
        body: Json = from_json(zlib.decompress(self.packed))
        return body


class Cache:
    def __init__(self) -> None:
        self._objects: dict[Kind, dict[Key, _Entry]] = defaultdict(dict)
        self._families: dict[tuple[Kind, Key], set[Key]] = {}
        self.on_change: Callable[[Key], None] = lambda _: None

    def get(self, kind: Kind, key: Key) -> Json | None:
        entry = self._objects[kind].get(key)
        return entry.body() if entry else None

    def version(self, kind: Kind, key: Key) -> int:
        """0 if it is not there."""
        entry = self._objects[kind].get(key)
        return entry.version if entry else 0

    def family(self, kind: Kind, owner: Key) -> list[Json]:
        return [self._objects[kind][key].body() for key in sorted(self._families.get((kind, owner), ()))]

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
        self._objects[kind][key] = _Entry(version, owner, zlib.compress(to_json({**body, "metadata": metadata}), 1))
        self._families.setdefault((kind, owner), set()).add(key)
        if notify:
            self.on_change(owner)

    def drop(self, kind: Kind, body: Json, *, notify: bool = True) -> None:
        self.evict(kind, key_of(body), version_of(body), notify=notify)

    def evict(self, kind: Kind, key: Key, as_of: int, *, notify: bool = True) -> None:
        """Unless it was written after that version."""
        old = self._objects[kind].get(key)
        if old is None or old.version > as_of:
            return
        del self._objects[kind][key]
        self._families[kind, old.owner].discard(key)
        if not self._families[kind, old.owner]:
            del self._families[kind, old.owner]
        if notify:
            self.on_change(old.owner)

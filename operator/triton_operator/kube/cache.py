"""The watched objects, grouped by the resource that they belong to.

The answers to our own writes go in too, so a decision never sees a world from before its last action.
kopf's indexes are not used: their start-up cost grows with the square of the number of objects.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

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


class Cache:
    def __init__(self) -> None:
        self._objects: dict[Kind, dict[Key, Json]] = {}
        self._families: dict[tuple[Kind, Key], set[Key]] = {}
        self.on_change: Callable[[Key], None] = lambda _: None

    def get(self, kind: Kind, key: Key) -> Json | None:
        return self._objects.get(kind, {}).get(key)

    def family(self, kind: Kind, owner: Key) -> list[Json]:
        return [self._objects[kind][key] for key in sorted(self._families.get((kind, owner), ()))]

    def all(self, kind: Kind) -> Iterator[Json]:
        return iter(list(self._objects.get(kind, {}).values()))

    def put(self, kind: Kind, body: Json, *, notify: bool = True) -> None:
        key = key_of(body)
        old = self.get(kind, key)
        if old is not None:
            if version_of(old) >= version_of(body):
                return
            self.drop(kind, old, notify=notify and owner_of(kind, old) != owner_of(kind, body))
        metadata = {field: value for field, value in body["metadata"].items() if field != "managedFields"}
        self._objects.setdefault(kind, {})[key] = {**body, "metadata": metadata}
        self._families.setdefault((kind, owner_of(kind, body)), set()).add(key)
        if notify:
            self.on_change(owner_of(kind, body))

    def drop(self, kind: Kind, body: Json, *, notify: bool = True) -> None:
        key = key_of(body)
        old = self.get(kind, key)
        if old is None or version_of(old) > version_of(body):
            return
        del self._objects[kind][key]
        family = (kind, owner_of(kind, old))
        self._families[family].discard(key)
        if not self._families[family]:
            del self._families[family]
        if notify:
            self.on_change(family[1])

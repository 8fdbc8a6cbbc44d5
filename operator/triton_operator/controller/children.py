"""Keep one resource's objects as they should be, write nothing when they are, and never take another's."""

from collections.abc import Mapping
from typing import Any

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.kube.cache import Cache, Key, key_of
from triton_operator.kube.client import Client
from triton_operator.kube.kinds import Kind
from triton_operator.workloads.merge import merge


class TakenError(Exception):
    """An object with the name that is needed belongs to somebody else."""

    def __init__(self, kind: Kind, body: Json, owner: Key) -> None:
        super().__init__(
            f"{kind.name} {body['metadata']['name']} already exists and is not this InferenceModel's,"
            " so it is left alone. Delete it, or give the InferenceModel another name."
        )
        owners = [(each["kind"], each["name"]) for each in body["metadata"].get("ownerReferences", [])]
        self.passing = (names.KIND, owner.name) in owners  # a deleted namesake's, about to be collected


def covers(live: Any, wanted: Any) -> bool:
    """Whether `live` has all that is `wanted`. The API server adds defaults, and leaves out empty values."""
    if isinstance(wanted, Mapping):
        if not isinstance(live := live or {}, Mapping):
            return False
        # One more label in a selector selects other pods.
        return all(live.get(k) == v if k == "selector" else covers(live.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        if not isinstance(live := live or [], list):
            return False
        if all(isinstance(item, Mapping) for item in wanted):
            return all(any(covers(each, item) for each in live) for item in wanted)
        return bool(live == wanted)
    return bool(live == wanted) or (live is None and not wanted)


class Children:
    def __init__(self, client: Client, cache: Cache, owner: Key, uid: str) -> None:
        self._client, self._cache, self._owner, self._uid = client, cache, owner, uid
        self._applied: dict[tuple[Kind, str], tuple[str, str]] = {}
        self.mended: list[str] = []

    def _is_ours(self, body: Json) -> bool:
        return any(owner["uid"] == self._uid for owner in body["metadata"].get("ownerReferences", []))

    def all(self, kind: Kind) -> list[Json]:
        return list(filter(self._is_ours, self._cache.family(kind, self._owner)))

    async def find(self, kind: Kind, name: str) -> Json | None:
        """The cache has only labelled objects, so a miss is asked about: the name may be taken."""
        live = self._cache.get(kind, Key(self._owner.namespace, name))
        live = live or await self._client.get(kind, self._owner.namespace, name)
        if live is not None and not self._is_ours(live):
            raise TakenError(kind, live, self._owner)
        return live

    async def ensure(self, kind: Kind, wanted: Json) -> None:
        name, fingerprint = key_of(wanted).name, digest(wanted)
        wanted = merge(wanted, {"metadata": {"annotations": {names.APPLIED: fingerprint}}})
        live = await self.find(kind, name)
        last = self._applied.get((kind, name), ("", ""))
        # The API server rewrites some values, such as a CPU count of 0.5, so its answer is remembered too.
        if live and (covers(live | {"apiVersion": kind.api_version, "kind": kind.name}, wanted)):
            self._applied[kind, name] = fingerprint, ""
            return
        if live and last == (fingerprint, _essence(live)):
            return
        if live:
            wanted = merge(wanted, {"metadata": {"uid": live["metadata"]["uid"]}})
        applied = await self._client.apply(kind, wanted)
        self._cache.put(kind, applied, notify=False)
        self._applied[kind, name] = fingerprint, _essence(applied)
        if last[0] == fingerprint and (live is None or _essence(live) != _essence(applied)):
            self.mended.append(f"{kind.name} {name} was {'edited' if live else 'deleted'}, and is restored.")

    async def delete(self, kind: Kind, body: Json) -> None:
        self._applied.pop((kind, key_of(body).name), None)
        if leaving := await self._client.delete(kind, body):
            self._cache.put(kind, leaving, notify=False)
        else:
            self._cache.drop(kind, body, notify=False)


def _essence(body: Json) -> str:
    metadata = body["metadata"]
    return digest([metadata.get("labels"), metadata.get("annotations"), body.get("spec"), body.get("data")])

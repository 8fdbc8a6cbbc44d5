"""Keep one resource's objects as they should be, write nothing when they are, and never take another's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.kube.cache import Cache, Key, key_of
from triton_operator.kube.client import KubeClient
from triton_operator.kube.kinds import DEPLOYMENT, SERVICE, Kind
from triton_operator.workloads.merge import merge


class TakenError(Exception):
    """An object with the name that is needed belongs to somebody else."""

    def __init__(self, kind: Kind, body: Json, owner: Key, mend: str = "") -> None:
        profile = names.profile_of(owner.name)
        whose, name = (names.PROFILE_KIND, profile) if profile else (names.KIND, owner.name)
        mend = mend or f"Delete it, or give the {whose} another name"
        super().__init__(
            f"{kind.name} {body['metadata']['name']} already exists and is not this {whose}'s,"
            f" so it is left alone. {mend}."
        )
        owners = [(each["kind"], each["name"]) for each in body["metadata"].get("ownerReferences", [])]
        self.passing = (whose, name) in owners  # a deleted namesake's, about to be collected


def covers(live: Any, wanted: Any) -> bool:
    """Whether `live` has all that is `wanted`. The API server adds defaults, and leaves out empty values."""
    if isinstance(wanted, Mapping):
        if not isinstance(live := live or {}, Mapping):
            return False
        # One more label in a selector selects other pods.
        return all(live.get(k) == v if k == "selector" else covers(live.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        live = live or []
        return isinstance(live, list) and len(live) == len(wanted) and all(map(covers, live, wanted))
    return live in (wanted, str(wanted)) or (live is None and not wanted)  # a quantity of 1 comes back as "1"


class Applied(NamedTuple):
    fingerprint: str  # of what was sent
    essence: str  # of what the API server made of it


class Children:
    def __init__(self, client: KubeClient, cache: Cache, owner: Key, uid: str) -> None:
        self._client, self._cache, self._owner, self._uid = client, cache, owner, uid
        self._applied: dict[tuple[Kind, str], Applied] = {}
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
        live, last = await self.find(kind, name), self._applied.get((kind, name))
        if live and _is_as_wanted(live, wanted, last):
            self._applied[kind, name] = Applied(fingerprint, _essence(live))
            return
        if live:
            wanted = merge(wanted, {"metadata": {"uid": live["metadata"]["uid"]}})
            if _was_edited(live, last) and (fields := _wholly_ours(kind, wanted)):
                await self._client.overwrite(kind, live, fields)
        applied = await self._client.apply(kind, wanted)
        self._cache.put(kind, applied, notify=False)
        self._applied[kind, name] = Applied(fingerprint, _essence(applied))
        if last and last.fingerprint == fingerprint and (live is None or _essence(live) != _essence(applied)):
            self.mended.append(f"{kind.name} {name} was {'edited' if live else 'deleted'}, and is restored.")

    async def make_way(self, kind: Kind, live: Json, wanted: Json) -> None:
        """Delete an object that cannot be changed into `wanted`, if the API server would take that."""
        await self._client.create(kind, merge(wanted, {"metadata": {"name": None, "generateName": "x"}}), dry_run=True)
        await self.delete(kind, live)

    async def delete(self, kind: Kind, body: Json) -> None:
        self._applied.pop((kind, key_of(body).name), None)
        if leaving := await self._client.delete(kind, body):
            self._cache.put(kind, leaving, notify=False)
        else:
            self._cache.drop(kind, body, notify=False)


def _is_as_wanted(live: Json, wanted: Json, last: Applied | None) -> bool:
    """The API server adds defaults and rewrites quantities, so its last answer is the measure."""
    if not all(covers(live["metadata"].get(kind), wanted["metadata"][kind]) for kind in ("labels", "annotations")):
        return False
    if last is None:
        return all(covers(live.get(field), wanted.get(field)) for field in ("spec", "data"))
    return not _was_edited(live, last)


def _was_edited(live: Json, last: Applied | None) -> bool:
    return last is None or last.essence != _essence(live)


def _wholly_ours(kind: Kind, wanted: Json) -> dict[str, object]:
    """An apply would leave in these what others have added, or clash with it."""
    if kind is DEPLOYMENT:
        return {"/spec/template/spec": wanted["spec"]["template"]["spec"]}
    return {"/spec/ports": wanted["spec"]["ports"]} if kind is SERVICE else {}


def _essence(body: Json) -> str:
    return digest([body.get("spec"), body.get("data")])

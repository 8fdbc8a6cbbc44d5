"""Keeps a resource's objects as they should be, writes nothing when they are, and never takes over another's.

It does take back an object of its own that has lost its owner reference, as all do in a backup.
"""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from pydantic_core import to_json

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.controller.context import ControllerContext
from triton_operator.kube.cache import Key, Owner, key_of, version_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import CONFIG_MAP, DEPLOYMENT, DISRUPTION_BUDGET, INFERENCE_PROFILE, SERVICE, Kind
from triton_operator.workloads.merge import merge
from triton_operator.workloads.ownership import is_orphan_of, is_owned_by

RESTORE_WAIT = 60.0  # for the other objects of a backup, after one has been restored
_CONTENT = ("spec", "data", "ports", "endpoints")  # An EndpointSlice has the last two in place of a spec.


class NameTakenError(Exception):
    """An object with the name that is needed belongs to somebody else."""

    def __init__(self, kind: Kind, body: Json, owner: Owner, fix: str = "") -> None:
        fix = fix or f"Delete it, or give the {owner.kind.name} another name"
        super().__init__(
            f"{kind.name} {body['metadata']['name']} already exists and does not belong to this {owner.kind.name},"
            f" so the operator leaves it alone. {fix}."
        )
        self.body = body
        references = [(each["kind"], each["name"]) for each in body["metadata"].get("ownerReferences", [])]
        # It belongs to a deleted resource of the same name, and the garbage collector is about to delete it.
        self.is_temporary = (owner.kind.name, owner.key.name) in references


class _Applied(NamedTuple):
    sent: str  # a digest of the object that was applied
    quick: int  # a hash of it that is much cheaper, but is valid only in this process
    stored: str  # a digest of the content that the API server made of it
    version: int  # the resource version at which the object was last found as it should be


class OwnedObjects:
    """The Kubernetes objects that one resource owns."""

    def __init__(self, context: ControllerContext, owner: Owner, uid: str) -> None:
        self._client, self._cache, self._owner, self._uid = context.client, context.cache, owner, uid
        self._applied: dict[tuple[Kind, str], _Applied] = {}
        self._repairs: list[str] = []

    def take_repairs(self) -> list[str]:
        """A message for each object that was restored since the last call."""
        repairs, self._repairs = self._repairs, []
        return repairs

    def is_orphan(self, body: Json) -> bool:
        kind, name = self._owner.kind, self._owner.key.name
        return is_orphan_of(body, names.profile_label(name) if kind is INFERENCE_PROFILE else name)

    def is_ours(self, body: Json) -> bool:
        return is_owned_by(body, self._uid) or self.is_orphan(body)

    def orphans(self, *kinds: Kind) -> list[Json]:
        return [body for kind in kinds for body in self.all(kind) if self.is_orphan(body)]

    def _is_untouched(self, kind: Kind, name: str) -> bool:
        """Whether the object is as it was when it was last applied. Most are, and need not be unpacked to see that."""
        last = self._applied.get((kind, name))
        return last is not None and last.version == self._cache.version(kind, Key(self._owner.key.namespace, name))

    async def check_name(self, kind: Kind, name: str) -> None:
        """Raises NameTakenError if the name belongs to somebody else."""
        if not self._is_untouched(kind, name):
            await self.get(kind, name)

    def all(self, kind: Kind) -> list[Json]:
        return list(filter(self.is_ours, self._cache.owned_by(kind, self._owner)))

    async def get(self, kind: Kind, name: str) -> Json | None:
        """The cache has only labelled objects, so after a miss the API server is asked whether the name is taken."""
        key = Key(self._owner.key.namespace, name)
        live = self._cache.get(kind, key) or await self._client.get(kind, *key)
        if live is not None and not self.is_ours(live):
            raise NameTakenError(kind, live, self._owner)
        return live

    async def apply(self, kind: Kind, wanted: Json) -> None:
        name, quick = key_of(wanted).name, hash(to_json(wanted))
        if self._is_untouched(kind, name) and self._applied[kind, name].quick == quick:
            return
        sent = digest(wanted)
        wanted = merge(wanted, {"metadata": {"annotations": {names.APPLIED: sent}}})
        live, last = await self.get(kind, name), self._applied.get((kind, name))
        adopts = live is not None and self.is_orphan(live)
        if live and not adopts and _is_current(live, wanted, last):
            self._applied[kind, name] = _Applied(sent, quick, _content_digest(live), version_of(live))
            return
        if live is None:
            write = self._client.apply(kind, wanted)
        elif adopts:
            write = self._adopt(kind, live, wanted)
        else:
            fields = _exclusive_fields(kind, wanted) if _was_edited(live, last) else {}
            write = self._update(kind, live, wanted, fields)
        applied = await self._cache.put_response(kind, key_of(wanted), write)
        self._applied[kind, name] = _Applied(sent, quick, _content_digest(applied), version_of(applied))
        if last and last.sent == sent and (live is None or _content_digest(live) != _content_digest(applied)):
            self._repairs.append(f"{kind.name} {name} was {'edited' if live else 'deleted'}, and has been restored.")

    async def _adopt(self, kind: Kind, live: Json, wanted: Json) -> Json:
        """`kubectl delete --cascade=orphan` makes orphans too, and the cache may not have seen that deletion yet."""
        owner = await self._client.get(self._owner.kind, *self._owner.key)
        if owner is None or owner["metadata"]["uid"] != self._uid or "deletionTimestamp" in owner["metadata"]:
            raise ApiError(HTTPStatus.CONFLICT, f"{self._owner} is being deleted")
        return await self._update(kind, live, wanted, _restored_fields(kind, wanted), is_sole_manager=True)

    async def _update(
        self, kind: Kind, live: Json, wanted: Json, fields: Mapping[str, object], *, is_sole_manager: bool = False
    ) -> Json:
        """Overwrite the fields, and apply. No later apply could remove a field that it shares with another manager,
        such as that of the overwrite, or the tool that restored the object. So those managers are dropped."""
        if fields:
            await self._client.overwrite(kind, live, fields)
        applied = await self._client.apply(kind, merge(wanted, {"metadata": {"uid": live["metadata"]["uid"]}}))
        managers = applied["metadata"].get("managedFields", [])
        kept = [each for each in managers if (each["manager"], each["operation"]) == (names.MANAGER, "Apply")]
        if not is_sole_manager:
            kept += [each for each in managers if each["manager"] != names.MANAGER]
        if len(kept) == len(managers):
            return applied
        return await self._client.overwrite(kind, live, {"/metadata/managedFields": kept})

    async def apply_service(self, wanted: Json) -> None:
        """A Service cannot become headless or stop being so. It is deleted first, if a dry run accepts the new one."""
        live = await self.get(SERVICE, key_of(wanted).name)
        if live and (live["spec"].get("clusterIP") == "None") != (wanted["spec"].get("clusterIP") == "None"):
            unnamed = merge(wanted, {"metadata": {"name": None, "generateName": "x"}})
            await self._client.create(SERVICE, unnamed, dry_run=True)
            await self.delete(SERVICE, live)
        await self.apply(SERVICE, wanted)

    async def apply_config_map(self, wanted: Json) -> None:
        """Nothing can make a ConfigMap mutable again, so one that somebody has made immutable is created anew."""
        name = key_of(wanted).name
        live = None if self._is_untouched(CONFIG_MAP, name) else await self.get(CONFIG_MAP, name)
        if live and live.get("immutable"):
            await self.delete(CONFIG_MAP, live)
            self._repairs.append(f"ConfigMap {name} was made immutable, and has been created again.")
        await self.apply(CONFIG_MAP, wanted)

    async def delete(self, kind: Kind, body: Json) -> None:
        self._applied.pop((kind, key_of(body).name), None)
        if terminating := await self._client.delete(kind, body):
            self._cache.put(kind, terminating, notify=False)
        else:
            self._cache.drop_for_good(kind, body)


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


def _is_current(live: Json, wanted: Json, last: _Applied | None) -> bool:
    """The API server adds defaults and rewrites quantities, so its last response is what `live` is compared with."""
    if not all(covers(live["metadata"].get(kind), wanted["metadata"][kind]) for kind in ("labels", "annotations")):
        return False
    if last is None:
        return all(covers(live.get(field), wanted.get(field)) for field in _CONTENT)
    return not _was_edited(live, last)


def _was_edited(live: Json, last: _Applied | None) -> bool:
    return last is None or last.stored != _content_digest(live)


def _exclusive_fields(kind: Kind, wanted: Json) -> dict[str, object]:
    """In these fields, a server-side apply would keep what others have added, or conflict with it."""
    if kind is DISRUPTION_BUDGET:
        return {"/spec": wanted["spec"]}
    if kind is DEPLOYMENT:
        return {"/spec/template/spec": wanted["spec"]["template"]["spec"]}
    return {"/spec/ports": wanted["spec"]["ports"]} if kind is SERVICE else {}


def _restored_fields(kind: Kind, wanted: Json) -> dict[str, object]:
    """A backup may have been taken during a rollout, and have more in these than is wanted now."""
    if kind is DEPLOYMENT:
        return {"/spec/template": wanted["spec"]["template"]}
    return {"/data": wanted["data"]} if kind is CONFIG_MAP else _exclusive_fields(kind, wanted)


def _content_digest(body: Json) -> str:
    return digest([body.get(field) for field in _CONTENT])

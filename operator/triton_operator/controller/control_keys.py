"""Control keys, kept by an operator that may not read Secrets.

RBAC can name a Secret but not select one by label, and a patch answers with the whole object. So the operator reads
one Secret of a fixed name in each namespace, the seed, and derives each resource's key from that. A resource's own
Secret it only writes. The seed stays with its namespace, so a reinstalled or another operator finds the same keys.
"""

import asyncio
import hmac
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.owned import NameTakenError
from triton_operator.kube.cache import Cache, Key, Owner
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import CONFIG_MAP, SECRET
from triton_operator.protocol.manifest import AGENT_KEY, secret_digest
from triton_operator.rollout.pod_status import CANNOT_START
from triton_operator.rollout.pods import Pod
from triton_operator.workloads import objects
from triton_operator.workloads.merge import merge
from triton_operator.workloads.ownership import is_owned_by

REWRITE_AFTER = 30.0  # a kubelet may show the old Secret for a minute


class Keys(NamedTuple):
    """A resource's keys. Neither can be computed from the other."""

    control: str = ""  # Triton asks for it, so model code can read it.
    agent: str = ""  # Only the agents get it.


class Seeds:
    """Each namespace's seed Secret, from which the control keys of its resources are derived."""

    def __init__(self, client: KubeClient, cache: Cache) -> None:
        self._client, self._cache = client, cache
        self._known: dict[str, str] = {}
        self._users: dict[str, dict[Owner, str]] = defaultdict(dict)  # by namespace: the uids that have used its seed
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def keys_of(self, owner: Owner, resource: InferenceModel) -> Keys:
        async with self._locks[owner.key.namespace]:
            seed = await self._seed(owner)
            self._users[owner.key.namespace][owner] = resource.metadata.uid
        subjects = resource.original_uid, f"{AGENT_KEY} {resource.original_uid}"
        return Keys(*(hmac.digest(seed.encode(), subject.encode(), "sha256").hex()[:48] for subject in subjects))

    def _in_use(self, namespace: str) -> str | None:
        """A namespace that was deleted and made again may be another team's, so it must not get the old seed."""
        users = self._users[namespace]
        for user, uid in list(users.items()):
            if (body := self._cache.get(*user)) and body["metadata"]["uid"] == uid:
                return self._known[namespace]
            del users[user]
        return None

    async def _seed(self, owner: Owner) -> str:
        """A deleted seed is restored from memory, while it is in use. Only a lost or changed seed replaces pods."""
        namespace = owner.key.namespace
        live = self._cache.get(SECRET, Key(namespace, names.SEED))
        live = live or await self._client.get(SECRET, namespace, names.SEED)
        if live is None:
            wanted = objects.seed(namespace, self._in_use(namespace) or secrets.token_hex(32))
            self._cache.put(SECRET, live := await self._client.create(SECRET, wanted), notify=False)
        if live["type"] != names.SECRET_TYPE or not (seed := objects.key_in(live)):
            raise NameTakenError(SECRET, live, owner, "Delete it")
        self._known[namespace] = seed
        return seed


class ControlSecret:
    """The Secret with one resource's keys, which the operator can write but not read.

    An annotation on the ConfigMap records what was last written, and the agents report what their pods receive.
    """

    def __init__(self, context: ControllerContext, owner: Owner) -> None:
        self._client, self._cache, self._owner = context.client, context.cache, owner
        self._name = names.control_secret(owner.key.name)
        self._taken: NameTakenError | None = None
        self._written_at = -REWRITE_AFTER
        self.digest = ""  # of what the Secret should contain by now

    async def apply(
        self, resource: InferenceModel, keys: Keys, queries: Mapping[str, str], pods: Iterable[Pod]
    ) -> None:
        wanted, now = secret_digest(keys.control, queries, keys.agent), asyncio.get_running_loop().time()
        namespace, name = self._owner.key
        config_map = self._cache.get(CONFIG_MAP, Key(namespace, names.config_map(name)))
        recorded = None  # A restored ConfigMap says nothing about the Secret.
        if config_map and is_owned_by(config_map, resource.metadata.uid):
            recorded = config_map["metadata"].get("annotations", {}).get(names.SECRET_ID)
        may_repeat = now > self._written_at + REWRITE_AFTER
        if self._taken and not may_repeat:
            raise self._taken.with_traceback(None)
        is_damaged = may_repeat and any(_lacks_secret(pod, self._name, keys, queries) for pod in pods)
        if self._taken or recorded != wanted or is_damaged:
            self._taken = None
            await self._write(objects.secret(resource, keys.control, keys.agent, queries))
            self._written_at = now
        self.digest = wanted

    async def _write(self, body: Json) -> None:
        try:
            await self._client.create(SECRET, body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await self._overwrite(body)

    async def _overwrite(self, body: Json) -> None:
        """A Secret's type cannot change, so the API server refuses this for a Secret that is not of our type."""
        try:
            await self._client.replace(SECRET, body)
        except ApiError as error:
            # Some clusters refuse a change of owner to those who may not delete the object. A restored Secret, which
            # has none, then stays without. That of a deleted resource is about to be deleted.
            if "ownerRef" in str(error) and "ownerReferences" in body["metadata"]:
                await self._overwrite(merge(body, {"metadata": {"ownerReferences": None}}))
                return
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY or "ownerRef" in str(error):
                self._taken = NameTakenError(SECRET, {"metadata": {"name": self._name}}, self._owner)
                self._written_at = asyncio.get_running_loop().time()
                raise self._taken from None
            raise


def _lacks_secret(pod: Pod, name: str, keys: Keys, queries: Mapping[str, str]) -> bool:
    if pod.failure and pod.failure.reason == CANNOT_START and name in pod.failure.message:
        return True
    agent_keys = [keys.agent] if pod.takes_orders else [keys.agent, ""]
    wanted = (secret_digest(keys.control, queries, agent_key) for agent_key in agent_keys)
    return pod.agent is not None and pod.agent.secret not in (None, *wanted)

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

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.controller.children import TakenError
from triton_operator.kube.cache import Cache, Key
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import SECRET
from triton_operator.protocol.manifest import secret_digest
from triton_operator.rollout.pod_status import CANNOT_START
from triton_operator.rollout.pods import Pod
from triton_operator.workloads import objects

REWRITE_AFTER = 30.0  # a kubelet may show the old Secret for a minute


class Seeds:
    def __init__(self, client: KubeClient, cache: Cache) -> None:
        self._client, self._cache = client, cache
        self._known: dict[str, str] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def key_of(self, owner: Key, uid: str) -> str:
        async with self._locks[owner.namespace]:
            seed = await self._seed(owner)
        return hmac.digest(seed.encode(), uid.encode(), "sha256").hex()[:48]

    async def _seed(self, owner: Key) -> str:
        """A deleted one comes back as it was. Only a lost or changed seed replaces pods."""
        namespace = owner.namespace
        live = self._cache.get(SECRET, Key(namespace, names.SEED))
        live = live or await self._client.get(SECRET, namespace, names.SEED)
        if live is None:
            wanted = objects.seed(namespace, self._known.get(namespace) or secrets.token_hex(32))
            self._cache.put(SECRET, live := await self._client.create(SECRET, wanted), notify=False)
        if live["type"] != names.SECRET_TYPE or not (seed := objects.key_in(live)):
            raise TakenError(SECRET, live, owner, "Delete it")
        self._known[namespace] = seed
        return seed


class ControlSecret:
    """One resource's. The ConfigMap records what was last written, and the pods tell if that is not what they get."""

    def __init__(self, client: KubeClient, owner: Key) -> None:
        self._client, self._owner, self._name = client, owner, names.control_secret(owner.name)
        self._taken: TakenError | None = None
        self._written_at = -REWRITE_AFTER
        self.holds = ""  # a digest

    async def ensure(
        self,
        resource: InferenceModel,
        key: str,
        queries: Mapping[str, str],
        config_map: Json | None,
        pods: Iterable[Pod],
    ) -> None:
        wanted = secret_digest(key, queries)
        recorded = (config_map or {}).get("metadata", {}).get("annotations", {}).get(names.SECRET_ID)
        rested = asyncio.get_running_loop().time() > self._written_at + REWRITE_AFTER
        if self._taken and not rested:
            raise self._taken.with_traceback(None)
        if self._taken or recorded != wanted or (rested and any(_doubts(pod, self._name, wanted) for pod in pods)):
            self._written_at, self._taken = asyncio.get_running_loop().time(), None
            await self._write(objects.secret(resource, key, queries))
        self.holds = wanted

    async def _write(self, body: Json) -> None:
        try:
            await self._client.create(SECRET, body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await self._overwrite(body)

    async def _overwrite(self, body: Json) -> None:
        """A Secret's type cannot change, so the API server refuses this for any that is not of ours."""
        try:
            await self._client.replace(SECRET, body)
        except ApiError as error:
            # Some clusters also refuse a change of owner, as from a deleted namesake, whose Secret is about to go.
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY or "ownerRef" in str(error):
                self._taken = TakenError(SECRET, {"metadata": {"name": self._name}}, self._owner)
                raise self._taken from None
            raise


def _doubts(pod: Pod, name: str, wanted: str) -> bool:
    if pod.trouble and pod.trouble.failure.reason == CANNOT_START and name in pod.trouble.failure.message:
        return True
    return pod.page is not None and pod.page.secret not in (None, wanted)

"""Keep the cache up to date, with kopf's watches and a periodic resync. kopf also handles signals and shutdown.

Only `on.event` handlers are used. kopf's other handlers write annotations and finalizers to the resource,
which GitOps tools then see as drift, and they do not fire when an owned object changes.

When a watch breaks, kopf lists again but reports no deletion for what vanished meanwhile. It has no signal for
"everything has been delivered", and none for a watch that has stopped delivering. The resync supplies all three.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import kopf

from triton_operator.api import names
from triton_operator.kube.cache import Cache, Key, key_of, version_of
from triton_operator.kube.client import ApiError, KubeClient, configuration
from triton_operator.kube.kinds import WATCHED, Kind

log = logging.getLogger(__name__)

PAUSE = 0.5
DEAD_AFTER = 1.5  # periods; a watch that has merely lost its connection is opened again within one
CHUNK = 50  # objects in one answer to a list; parsed, each takes up to 100 kB


class _Pending(NamedTuple):
    """A listed state of an object, which its watch has yet to deliver."""

    version: int
    since: float


class Resync:
    """Lists the watched objects periodically, to evict deleted ones from the cache and to notice dead watches."""

    def __init__(self, client: KubeClient, cache: Cache, namespaces: Sequence[str], period: float) -> None:
        self._client, self._cache, self._period = client, cache, period
        self._namespaces: Sequence[str | None] = namespaces or [None]
        self._pending: dict[tuple[Kind, Key], _Pending] = {}
        self.complete = asyncio.Event()
        self.relisted = asyncio.Event()
        self.dead_watches: list[str] = []

    async def run(self) -> None:
        first: set[tuple[Kind, Key]] | None = None
        while True:
            self.relisted.clear()
            try:
                await self._compare()
            except ApiError as error:
                # A restart would not help, and no watch is to blame for this time.
                log.warning("Cannot list what is watched: %s", error)
                self._pending, self.dead_watches = {}, []
                await asyncio.sleep(self._period / 20)
                continue
            # Only the first list is waited for, or new objects could put the start off for ever.
            first = set(self._pending) if first is None else first
            if first := await self._still_absent(first & self._pending.keys()):
                continue
            self.complete.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.relisted.wait(), self._period)
            await asyncio.sleep(PAUSE)

    async def _still_absent(self, objects: set[tuple[Kind, Key]]) -> set[tuple[Kind, Key]]:
        """Wait for them while they keep arriving. One that was deleted first never will."""
        before = len(objects) + 1
        while 0 < len(objects) < before:
            await asyncio.sleep(PAUSE)
            before, objects = len(objects), {each for each in objects if not self._cache.version(*each)}
        return objects

    async def _compare(self) -> None:
        """Evict what no longer exists, and note what has yet to arrive."""
        began, pending = time.monotonic(), {}
        for kind in WATCHED:
            for key, version in (await self._list(kind)).items():
                cached, earlier = self._cache.version(kind, key), self._pending.get((kind, key))
                if cached < version:
                    overdue = earlier if earlier and cached < earlier.version else None
                    pending[kind, key] = overdue or _Pending(version, time.monotonic())
        self._pending = pending
        limit = began - DEAD_AFTER * self._period
        self.dead_watches = sorted({kind.plural for (kind, _), each in pending.items() if each.since < limit})
        if self.dead_watches:
            log.error("Changes no longer arrive for %s", ", ".join(self.dead_watches))

    async def _list(self, kind: Kind) -> dict[Key, int]:
        listed: dict[Key, int] = {}
        as_of = {}
        for namespace in self._namespaces:
            async for items, version in self._client.list_pages(kind, namespace, WATCHED[kind], metadata_only=True):
                listed |= {key_of(item): version_of(item) for item in items}
                as_of[namespace] = version
        for key in self._cache.keys(kind) - listed.keys():
            self._cache.evict(kind, key, as_of.get(key.namespace) or as_of[None])
        return listed


async def watch(
    cache: Cache,
    resync: Resync,
    namespaces: Sequence[str],
    period: float,
    work: Callable[[], Coroutine[Any, Any, None]],
) -> None:
    """Fill the cache and run `work`, until a signal comes or either fails."""
    registry, stop = kopf.OperatorRegistry(), asyncio.Event()
    tasks: list[asyncio.Task[None]] = []

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        tasks.append(asyncio.create_task(work()))
        tasks[0].add_done_callback(lambda _: stop.set())

    @kopf.on.cleanup(registry=registry)
    async def finish(**_: Any) -> None:
        for task in tasks:
            task.cancel()
            await asyncio.wait([task])

    kopf.on.login(registry=registry)(_login)
    for kind in WATCHED:
        _register(registry, kind, cache, resync)
    await kopf.operator(
        registry=registry,
        settings=_settings(period),
        standalone=True,
        identity=cast(Any, names.MANAGER),  # its default looks up a user name, which the pod's uid does not have
        clusterwide=not namespaces,
        namespaces=namespaces,
        stop_flag=stop,
    )
    for task in tasks:
        if not task.cancelled():
            task.result()


def _register(registry: kopf.OperatorRegistry, kind: Kind, cache: Cache, resync: Resync) -> None:
    @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)
    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        (cache.drop if event["type"] == "DELETED" else cache.put)(kind, dict(event["object"]))
        if event["type"] is None:
            resync.relisted.set()


def _settings(period: float) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    for kind, selector in WATCHED.items():
        if selector.labels:
            settings.watching.label_selectors[kind.api_version, kind.plural] = selector.labels
        if selector.fields:
            settings.watching.field_selectors[kind.api_version, kind.plural] = selector.fields
    settings.watching.server_timeout = math.ceil(period * 0.8)  # so that a silently dead connection is noticed
    settings.watching.client_timeout = period
    settings.watching.chunk_size = CHUNK
    settings.networking.error_backoffs = [1] * 60
    settings.scanning.disabled = True  # needs no permission on CRDs or namespaces
    settings.posting.enabled = False
    settings.persistence.finalizer = f"{names.GROUP}/unused"  # kopf strips its default from all that it watches
    settings.persistence.diffbase_storage = _NothingToCompare()
    settings.queueing.idle_timeout = 0.1
    return settings


class _NothingToCompare(kopf.DiffBaseStorage):
    """kopf would copy every object three times, for a difference that only its other handlers use."""

    def build(self, *, body: kopf.Body, extra_fields: object = None) -> kopf.BodyEssence:
        return {}

    def fetch(self, *, body: kopf.Body) -> None:
        return None

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        pass


async def _login(**_: Any) -> kopf.ConnectionInfo:
    """Called again after every 401, which is when a rotated token is read."""
    loaded = await configuration()
    header = await loaded.get_api_key_with_prefix("BearerToken") or ""
    return kopf.ConnectionInfo(
        server=loaded.host,
        ca_path=loaded.ssl_ca_cert,
        insecure=not loaded.verify_ssl,
        token=header.rpartition(" ")[2] or None,
        certificate_path=loaded.cert_file,
        private_key_path=loaded.key_file,
    )

"""kopf, as the source of watch events and as what handles signals and shutdown.

Only `on.event` handlers are used. kopf's other handlers write annotations and finalizers to the resource,
which GitOps tools then see as drift, and they do not fire when a child changes.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, cast

import kopf

from triton_operator.api import names
from triton_operator.kube.cache import Cache
from triton_operator.kube.client import configuration
from triton_operator.kube.kinds import WATCHED, Kind
from triton_operator.kube.resync import Resync

CHUNK = 50  # objects in one answer to a list; parsed, each takes up to 100 kB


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

"""The controller's process. A standby watches too, so that it can take over at once."""

import asyncio
import gc
import logging
import os
import socket
import time
from argparse import Namespace
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from triton_operator.api.base import Record
from triton_operator.controller import metrics, pod_http
from triton_operator.controller.context import WORKERS, ActivatorSettings, ControllerContext
from triton_operator.controller.manager import Manager
from triton_operator.kube.cache import Cache
from triton_operator.kube.client import HttpTransport, KubeClient, configuration
from triton_operator.kube.lease import Election
from triton_operator.kube.watches import Resync, watch
from triton_operator.triton.client import dial_grpc
from triton_operator.workloads.defaults import AGENT_RESOURCES, PROFILER_RESOURCES, SHADOW_RESOURCES, PodDefaults
from triton_operator.workloads.merge import merge

OPENSHIFT_API = "security.openshift.io"


def run(options: Namespace) -> None:
    """`options` are the flags that `__main__` has parsed."""
    logging.getLogger("kopf").setLevel(logging.WARNING)  # it logs every event that it has handled
    _build_validators(Record)
    # Parsed JSON has no cycles, and would set off collections that walk all that was imported.
    gc.freeze()
    gc.set_threshold(20_000)
    asyncio.run(_run(options))


def _build_validators(kind: type[Record]) -> None:
    """Each would be built at its first use, which pydantic does not make safe for several threads."""
    for subclass in kind.__subclasses__():
        subclass.model_rebuild()
        _build_validators(subclass)


async def _run(options: Namespace) -> None:
    identity = os.environ.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}"
    # The Lease has a client of its own, so that a Retry-After for other requests cannot delay its renewal.
    for_lease = KubeClient(HttpTransport(await configuration()))
    election = Election(for_lease, options.lease_namespace, options.lease_name, identity, options.lease_seconds)
    client, cache = KubeClient(HttpTransport(await configuration()), election.fence), Cache()
    resync = Resync(client, cache, options.watch_namespace, options.resync_seconds)
    threads = ThreadPoolExecutor(WORKERS)
    metrics.LEADER.set_function(lambda: election.leading)

    async def lead() -> None:
        defaults = await _pod_defaults(options, client)
        async with pod_http.session() as http:
            activator = ActivatorSettings(options.lease_namespace, options.activator, options.activator_replicas)
            context = ControllerContext(
                client=client,
                cache=cache,
                pod_defaults=defaults,
                fence=election.fence,
                clock=time.time,
                http_get=partial(pod_http.get, http),
                http_post=partial(pod_http.post, http),
                dial=dial_grpc,
                compute=partial(asyncio.get_running_loop().run_in_executor, threads),
                leading_since=time.time(),
                connect=partial(pod_http.connect, http),
                activator=activator if activator.name else None,
            )
            with metrics.of_resources(cache):
                await Manager(context).run()

    async def work() -> None:
        async with _probes(options.port, resync), asyncio.TaskGroup() as group:
            group.create_task(resync.run())
            await resync.complete.wait()
            await election.run(lead)

    try:
        await watch(cache, resync, options.watch_namespace, options.resync_seconds, work)
    finally:
        await asyncio.gather(client.close(), for_lease.close())


async def _pod_defaults(options: Namespace, client: KubeClient) -> PodDefaults:
    is_openshift = options.openshift == "true" or (
        options.openshift == "auto" and OPENSHIFT_API in await client.api_groups()
    )
    return PodDefaults(
        options.agent_image,
        options.agent_pull_policy,
        agent_resources=merge(AGENT_RESOURCES, options.agent_resources),
        profiler_resources=merge(PROFILER_RESOURCES, options.profiler_resources),
        shadow_resources=merge(SHADOW_RESOURCES, options.shadow_resources),
        openshift=is_openshift,
    )


@asynccontextmanager
async def _probes(port: int, resync: Resync) -> AsyncIterator[None]:
    async def live(_: web.Request) -> web.Response:
        if dead := ", ".join(resync.dead_watches):
            return web.Response(text=f"changes no longer arrive for {dead}", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        if resync.complete.is_set():
            return web.Response(text="ok")
        return web.Response(text="the watches have not caught up", status=HTTPStatus.SERVICE_UNAVAILABLE)

    app = web.Application()
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", make_aiohttp_handler())])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, port=port).start()
        yield
    finally:
        await runner.cleanup()

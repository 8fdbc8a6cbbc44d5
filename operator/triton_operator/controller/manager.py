"""What a process does while it leads: take resources from the queue, and reconcile them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import aiohttp

from triton_operator import logs
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.controller import metrics
from triton_operator.controller.children import TakenError
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.keys import Seeds
from triton_operator.controller.profiles import ProfileReconciler
from triton_operator.controller.reconciler import Reconciler
from triton_operator.kube.cache import Cache, Key, owner_of
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import INFERENCE_MODEL, INFERENCE_PROFILE
from triton_operator.kube.queue import Queue
from triton_operator.triton.client import UnreachableError, dial_grpc
from triton_operator.workloads.template import AgentImage

log = logging.getLogger(__name__)


async def lead(client: KubeClient, cache: Cache, agent: AgentImage, fence: Callable[[], Awaitable[None]]) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

        async def http_get(url: str, seconds: float) -> bytes:
            try:
                async with http.get(url, timeout=aiohttp.ClientTimeout(total=seconds)) as response:
                    response.raise_for_status()
                    return await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                raise UnreachableError(f"{url}: {error!r}") from error

        with metrics.of_resources(cache):
            await Manager(ControllerContext(client, cache, agent, fence, time.time, http_get, dial_grpc)).run()


class Manager:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._seeds, self._since = Seeds(context.client, context.cache), context.clock()
        self._queue: Queue[Key] = Queue()
        self._reconcilers: dict[Key, Reconciler | ProfileReconciler] = {}

    async def run(self) -> None:
        cache = self._context.cache
        cache.on_change = self._note_change
        metrics.WAITING.set_function(self._queue.__len__)
        for kind in (INFERENCE_MODEL, INFERENCE_PROFILE):
            for body in cache.all(kind):
                self._queue.add_routine(owner_of(kind, body))
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    await self._context.turns.acquire()
                    group.create_task(self._work(await self._queue.take()))
                    await asyncio.sleep(0)  # passes that are under way go first, or a start would open them all at once
        finally:
            cache.on_change = lambda _: None
            await asyncio.gather(*(reconciler.close() for reconciler in self._reconcilers.values()))

    def _note_change(self, key: Key) -> None:
        if key.name:
            self._queue.add(key)
            return
        for each in self._reconcilers:  # the seed, which is of the whole namespace
            if each.namespace == key.namespace:
                self._queue.add_routine(each)

    async def _work(self, key: Key) -> None:
        logs.RESOURCE.set(str(key))
        try:
            with metrics.PASSES.time():
                again = await self._pass(key)
        except Exception:
            self._queue.failed(key)
        else:
            self._queue.done(key, again)
        finally:
            self._context.turns.release()

    def _resource(self, key: Key) -> Json | None:
        if profile := names.profile_of(key.name):
            return self._context.cache.get(INFERENCE_PROFILE, Key(key.namespace, profile))
        return self._context.cache.get(INFERENCE_MODEL, key)

    def _reconciler(self, key: Key, body: Json) -> Reconciler | ProfileReconciler:
        if names.profile_of(key.name):
            return ProfileReconciler(self._context, body)
        return Reconciler(self._context, self._seeds, self._since, body, lambda: self._queue.add(key))

    async def _pass(self, key: Key) -> float | None:
        body = self._resource(key)
        if body and "deletionTimestamp" in body["metadata"]:
            body = None
        if key in self._reconcilers and (body is None or self._reconcilers[key].uid != body["metadata"]["uid"]):
            await self._reconcilers.pop(key).close()
        if body is None:
            return None  # the garbage collector removes what it owned
        if key not in self._reconcilers:
            self._reconcilers[key] = self._reconciler(key, body)
        reconciler = self._reconcilers[key]
        try:
            return await reconciler.reconcile(body)
        except Exception as error:
            if not _is_routine(error):
                metrics.ERRORS.inc()
                log.error("The pass failed: %r", error, exc_info=not isinstance(error, ApiError))
                if not (isinstance(error, ApiError) and error.status in (0, HTTPStatus.TOO_MANY_REQUESTS)):
                    await reconciler.reporter.complain(body, str(error) or repr(error))
            raise


def _is_routine(error: Exception) -> bool:
    return (isinstance(error, ApiError) and error.is_outdated) or (isinstance(error, TakenError) and error.passing)

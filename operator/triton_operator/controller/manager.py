"""What the leader does: take resources from the work queue, and give each to the reconciler for its kind."""

import asyncio
import logging
from http import HTTPStatus
from typing import Protocol

from triton_operator import logs
from triton_operator.api.base import Json
from triton_operator.controller import metrics
from triton_operator.controller.activators import Activators
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.control_keys import Seeds
from triton_operator.controller.owned import NameTakenError
from triton_operator.controller.profile_reconciler import ProfileReconciler
from triton_operator.controller.reconciler import ModelReconciler
from triton_operator.controller.reporter import Reporter
from triton_operator.controller.service_control import give_services_back
from triton_operator.kube.cache import Owner, owner_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import INFERENCE_MODEL, INFERENCE_PROFILE, SERVICE
from triton_operator.kube.queue import Queue

log = logging.getLogger(__name__)


class Reconciler(Protocol):
    """Reconciles one resource, from when it is first seen until it is deleted."""

    uid: str
    reporter: Reporter

    async def reconcile(self, body: Json) -> float | None:
        """Returns the seconds until the next reconcile, or None to wait for a change."""

    async def close(self) -> None: ...


class Manager:
    """Runs the work queue, and keeps one reconciler for each resource."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._seeds = context, Seeds(context.client, context.cache)
        self._queue: Queue[Owner] = Queue()
        self._activators = Activators(context, self._queue.add)
        self._reconcilers: dict[Owner, Reconciler] = {}

    async def run(self) -> None:
        cache = self._context.cache
        cache.on_change = self._on_change
        metrics.QUEUE_LENGTH.set_function(self._queue.__len__)
        for kind in (INFERENCE_MODEL, INFERENCE_PROFILE, SERVICE):  # an adopted Service outlives its resource
            for body in cache.all(kind):
                self._queue.add_low_priority(owner_of(kind, body))
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._activators.run())
                while True:
                    await self._context.worker_slots.acquire()
                    group.create_task(self._work(await self._queue.take()))
                    await asyncio.sleep(0)  # running reconciles go first, or a new leader would begin them all at once
        finally:
            cache.on_change = lambda _: None
            await asyncio.gather(*(reconciler.close() for reconciler in self._reconcilers.values()))

    def _on_change(self, owner: Owner) -> None:
        if owner.kind in (INFERENCE_MODEL, INFERENCE_PROFILE):
            self._queue.add(owner)
            return
        for each in self._reconcilers:  # a seed, a LimitRange or a NetworkPolicy belongs to the whole namespace
            if each.key.namespace == owner.key.namespace:
                self._queue.add_low_priority(each)

    async def _work(self, owner: Owner) -> None:
        logs.RESOURCE.set(str(owner))
        try:
            with metrics.RECONCILES.time():
                requeue_after = await self._reconcile(owner)
        except Exception:
            self._queue.failed(owner)
        else:
            self._queue.done(owner, requeue_after)
        finally:
            self._context.worker_slots.release()

    def _new_reconciler(self, owner: Owner, uid: str) -> Reconciler:
        if owner.kind is INFERENCE_PROFILE:
            return ProfileReconciler(self._context, owner, uid)
        return ModelReconciler(self._context, owner, uid, self._seeds, self._activators, lambda: self._queue.add(owner))

    async def _reconcile(self, owner: Owner) -> float | None:
        body = self._context.cache.get(*owner)
        is_gone = body is None
        if body and "deletionTimestamp" in body["metadata"]:
            body = None
        if owner in self._reconcilers and (body is None or self._reconcilers[owner].uid != body["metadata"]["uid"]):
            await self._reconcilers.pop(owner).close()
            self._activators.remove(owner)
        elif body is None:
            self._activators.remove(owner)
        if body and owner not in self._reconcilers:
            self._reconcilers[owner] = self._new_reconciler(owner, body["metadata"]["uid"])
        try:
            if body:
                return await self._reconcilers[owner].reconcile(body)
            # The garbage collector deletes what it owned.
            return await give_services_back(self._context, owner) if is_gone else None
        except Exception as error:
            if not _is_expected(error):
                metrics.ERRORS.inc()
                log.error("The reconcile failed: %r", error, exc_info=not isinstance(error, ApiError))
                if body and not (isinstance(error, ApiError) and error.status in (0, HTTPStatus.TOO_MANY_REQUESTS)):
                    await self._reconcilers[owner].reporter.post_error(body, str(error) or repr(error))
            raise


def _is_expected(error: Exception) -> bool:
    is_stale = isinstance(error, ApiError) and error.is_outdated
    return is_stale or (isinstance(error, NameTakenError) and error.is_temporary)

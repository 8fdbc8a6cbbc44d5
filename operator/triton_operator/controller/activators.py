"""The activators, which all resources share. They run only while some resource may sleep."""

import asyncio
import logging
import math
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

from triton_operator.api.base import Json
from triton_operator.controller.activator_deployment import ActivatorDeployment
from triton_operator.controller.activator_link import ActivatorLink
from triton_operator.controller.context import ControllerContext
from triton_operator.kube.cache import Key, Owner, owner_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import ENDPOINT_SLICE, INFERENCE_MODEL
from triton_operator.protocol.activator import ROUTE_PORTS, Route
from triton_operator.rollout.observed import Activator
from triton_operator.workloads.activation import port_of

log = logging.getLogger(__name__)

LIST_EVERY = 2.0
REPAIR_EVERY = 60.0
KEEP_UNUSED = 60.0
# Without any activator, every sleeping resource wakes. So neither a new leader nor a lost connection says so at once.
FIRST_CONTACT = 15.0
RECONTACT = 3.0


class Activators:
    """Gives each resource its ports, sends its route to every activator, and requeues it when one reports."""

    def __init__(self, context: ControllerContext, requeue: Callable[[Owner], None]) -> None:
        self._context, self._requeue, self._now = context, requeue, asyncio.get_running_loop().time
        self._deployment = context.activator and ActivatorDeployment(context.client, context.activator)
        self._ports: dict[Owner, int] = {}
        self._given: set[int] = set()  # A port is not reused while others are free, since clients may still arrive.
        self._routes: dict[str, Route] = {}
        self._links: dict[str, tuple[ActivatorLink, asyncio.Task[None]]] = {}  # by the pod's uid
        self._is_needed, self._unknown_until = asyncio.Event(), self._now() + FIRST_CONTACT
        self._timer: asyncio.TimerHandle | None = None
        for body in context.cache.all(INFERENCE_MODEL):
            if isinstance(port := body.get("status", {}).get("sleep", {}).get("port"), int):
                self.port_for(owner_of(INFERENCE_MODEL, body), port)
        for body in context.cache.all(ENDPOINT_SLICE):  # A resource may have lost its status.
            if context.cache.version(*(owner := owner_of(ENDPOINT_SLICE, body))):
                self.port_for(owner, port_of(body))

    def port_for(self, owner: Owner, earlier: int) -> int:
        """0 if all ports are taken."""
        if owner not in self._ports:
            if len(self._given) == len(ROUTE_PORTS):
                self._given = set(self._ports.values())
            start = zlib.crc32(str(owner).encode()) % len(ROUTE_PORTS)
            ports = (*([earlier] if earlier in ROUTE_PORTS else ()), *ROUTE_PORTS[start:], *ROUTE_PORTS[:start])
            if (port := next((each for each in ports if each not in self._given), None)) is None:
                return 0
            self._given.add(port)
            self._ports[owner] = port
            self._is_needed.set()
        return self._ports[owner]

    def observe(self, owner: Owner) -> list[Activator] | None:
        """None while it is too early to tell which activators there are."""
        links = [link for link, _ in self._links.values()]
        if self._deployment and self._now() < self._unknown_until and not self._has_heard_all():
            return None
        return [Activator(k.endpoint, k.states.get(str(owner)), k.stopping) for k in links if k.states is not None]

    async def set_route(self, route: Route, ingress: list[Json]) -> None:
        """A port opens only once it has a NetworkPolicy. If that cannot be changed later, the route still goes on."""
        if self._deployment:
            try:
                await self._deployment.admit(route.port, ingress)
            finally:
                if self._deployment.has_policy(route.port):
                    self._set(route)

    def set_backends(self, owner: Owner, addresses: list[str]) -> None:
        if route := self._routes.get(str(owner)):
            self._set(route.replace(backends=addresses).with_id())

    def _set(self, route: Route) -> None:
        if self._routes.get(route.resource) != route:
            self._routes[route.resource] = route
            self._update(route.resource)

    def remove(self, owner: Owner) -> None:
        if self._ports.pop(owner, None):
            self._routes.pop(str(owner), None)
            self._update(str(owner))

    async def run(self) -> None:
        if self._deployment is None:
            return
        try:
            while True:
                if not self._ports:
                    await self._scale_down(self._deployment)
                    await self._is_needed.wait()
                await self._serve(self._deployment)
        finally:
            await self._disconnect(list(self._links))
            if self._timer:
                self._timer.cancel()

    async def _scale_down(self, deployment: ActivatorDeployment) -> None:
        self._is_needed.clear()
        await self._disconnect(list(self._links))
        while not self._ports:
            try:
                await deployment.scale(is_needed=False)
                return
            except ApiError as error:
                log.warning("Cannot scale the activator: %s", error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_needed.wait(), REPAIR_EVERY / 6)

    async def _serve(self, deployment: ActivatorDeployment) -> None:
        """The operator may watch other namespaces than its own, so these few pods are listed instead."""
        self._doubt(FIRST_CONTACT)
        needed_at, repaired_at = self._now(), -math.inf
        while self._now() < needed_at + KEEP_UNUSED:
            try:
                if self._now() > repaired_at + REPAIR_EVERY:
                    await deployment.scale(is_needed=True)
                    repaired_at = self._now()
                await self._connect(deployment)
                await deployment.keep_only(set(self._ports.values()))
            except ApiError as error:
                log.warning("Cannot manage the activator: %s", error)
            await asyncio.sleep(LIST_EVERY)
            needed_at = self._now() if self._ports else needed_at

    async def _connect(self, deployment: ActivatorDeployment) -> None:
        pods = await deployment.pods()
        await self._disconnect([uid for uid, (link, _) in self._links.items() if pods.get(uid) != link.endpoint])
        for uid in pods.keys() - self._links.keys():
            link = ActivatorLink(self._context, pods[uid], self._routes, self._on_report, self._on_membership)
            self._links[uid] = link, asyncio.create_task(link.run(deployment.key))

    async def _disconnect(self, uids: list[str]) -> None:
        if gone := [self._links.pop(uid) for uid in uids]:
            for _, task in gone:
                task.cancel()
            await asyncio.wait([task for _, task in gone])
            if any(link.states is not None for link, _ in gone):
                self._on_membership()

    def _has_heard_all(self) -> bool:
        return bool(self._links) and all(link.states is not None for link, _ in self._links.values())

    def _update(self, resource: str) -> None:
        for link, _ in self._links.values():
            link.update(resource)

    def _on_report(self, resources: Iterable[str]) -> None:
        for resource in resources:
            if (owner := Owner(INFERENCE_MODEL, Key(*resource.partition("/")[::2]))) in self._ports:
                self._requeue(owner)
            else:  # It was deleted while there was no leader.
                self._update(resource)

    def _on_membership(self) -> None:
        if self._has_heard_all():
            self._unknown_until = -math.inf
        elif all(link.states is None for link, _ in self._links.values()):
            self._doubt(RECONTACT)
        self._requeue_all()

    def _doubt(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._unknown_until = self._now() + seconds
        self._timer = asyncio.get_running_loop().call_later(seconds + 0.01, self._requeue_all)

    def _requeue_all(self) -> None:
        for owner in self._ports:
            self._requeue(owner)

"""One pass over one resource. Whatever it remembers between passes can be read back, or done again."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import aiohttp
from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel, Metadata
from triton_operator.api.status import Failure, Status
from triton_operator.autoscaling.meter import Meter
from triton_operator.controller.archive import Archive, NewerFormatError
from triton_operator.controller.children import Children, TakenError
from triton_operator.controller.fleet import Fleet
from triton_operator.controller.reporter import Reporter
from triton_operator.kube import kinds
from triton_operator.kube.cache import Cache, key_of
from triton_operator.kube.client import ApiError, Client
from triton_operator.rollout import report, troubles
from triton_operator.rollout.actions import Assign, Check, Load, Replace
from triton_operator.rollout.decide import Plan, decide
from triton_operator.rollout.world import Event, World
from triton_operator.workloads import objects
from triton_operator.workloads.template import AgentImage

log = logging.getLogger(__name__)

OBSTRUCTED = 5.0  # objects that are not ours are not watched


@dataclass(frozen=True)
class Term:
    """What all reconcilers share while this process leads."""

    client: Client
    cache: Cache
    http: aiohttp.ClientSession
    agent: AgentImage
    since: float


class Reconciler:
    def __init__(self, term: Term, body: Json, wake: Callable[[], None]) -> None:
        self.uid, owner = body["metadata"]["uid"], key_of(body)
        self._term = term
        self._children = Children(term.client, term.cache, owner, self.uid)
        self._archive = Archive(self._children)
        self._fleet = Fleet(term.client, term.cache, term.http, owner, wake)
        self.reporter = Reporter(term.client, term.cache)
        self._key = secrets.token_hex(24)
        self._meter = Meter()

    async def close(self) -> None:
        await self._fleet.close()

    async def reconcile(self, body: Json) -> float | None:
        """Returns how soon to look again."""
        try:
            world = await self._observe(InferenceModel.model_validate(body))
        except (ValidationError, NewerFormatError) as error:
            await self.reporter.tell(body, await self.reporter.save(body, _unreadable(body, error)))
            return None

        plan = decide(world)
        if not world.frozen:
            plan = await self._apply(plan)
        # The state is saved before a pod is given a layout or deleted, so that the next leader knows why.
        # A call only carries out what a pod was given earlier, and need not wait.
        calls = [action for action in plan.actions if isinstance(action, Load | Check)]
        writes = [action for action in plan.actions if not isinstance(action, Load | Check)]
        for call in calls:
            self._fleet.call(call, plan.world.spec)
        entered = await self.reporter.save(body, plan.status)
        self._meter = plan.world.meter
        await self.reporter.tell(body, [*plan.world.events, *entered, *await self._act(plan.world, writes)])
        return OBSTRUCTED if world.obstacle else plan.again

    async def _observe(self, resource: InferenceModel) -> World:
        revisions, obstacle, deployment = self._archive.read(resource), None, None
        try:
            deployment = await self._claim_names(resource.metadata.name)
        except TakenError as error:
            if error.passing:
                raise
            obstacle = Failure(reason="NameTaken", message=str(error))
        pods = await self._fleet.observe(resource, self._key)
        return World(
            resource=resource,
            now=time.time(),
            agent=self._term.agent,
            revisions=revisions,
            all_pods=pods,
            evictions=self._fleet.evictions,
            leading_since=self._term.since,
            obstacle=obstacle,
            no_pods=troubles.no_pods_of(deployment or {}),
            meter=self._meter,
        )

    async def _claim_names(self, name: str) -> Json | None:
        """Make sure that no name is taken before anything is written. Returns the Deployment."""
        secret = await self._children.find(kinds.SECRET, names.control_secret(name))
        # A deleted Secret comes back with the key that the pods have. Only a lost key replaces the pods.
        self._key = objects.key_in(secret) or self._key
        await self._children.find(kinds.SERVICE, name)
        await self._children.find(kinds.CONFIG_MAP, names.config_map(name))
        await self._children.find(kinds.DISRUPTION_BUDGET, name)
        return await self._children.find(kinds.DEPLOYMENT, name)

    async def _apply(self, plan: Plan) -> Plan:
        """A refusal of what the candidate needs fails it. Any other is reported, but stops nothing."""
        resource, children = plan.world.resource, self._children
        refusals = [
            await _refusal(children.ensure(kinds.SECRET, objects.secret(resource, self._key, plan.queries))),
            await _refusal(self._write_service(resource)),
            await _refusal(children.ensure(kinds.DISRUPTION_BUDGET, objects.disruption_budget(resource))),
        ]
        refusal = await self._write_plan(plan)
        if refusal and plan.world.advancing:
            plan = decide(replace(plan.world, rejection=refusal))
            refusal = await self._write_plan(plan)
        defect = next(filter(None, [*refusals, refusal]), None)
        return decide(replace(plan.world, defect=defect)) if defect else plan

    async def _write_service(self, resource: InferenceModel) -> None:
        wanted, live = (objects.service(resource), await self._children.find(kinds.SERVICE, resource.metadata.name))
        if live and (live["spec"].get("clusterIP") == "None") != resource.spec.service.headless:
            await self._children.make_way(kinds.SERVICE, live, wanted)
        await self._children.ensure(kinds.SERVICE, wanted)

    async def _write_plan(self, plan: Plan) -> Failure | None:
        """The way forward ends at the first refusal. The way back does not."""
        resource, ensure, first = plan.world.resource, self._children.ensure, None
        writes = [
            partial(self._archive.write, plan.world),
            partial(ensure, kinds.CONFIG_MAP, objects.config_map(resource, plan.config_map)),
        ]
        if plan.deployment:
            writes.append(partial(ensure, kinds.DEPLOYMENT, objects.deployment(resource, plan.deployment, self._key)))
        for write in writes:
            refusal = await _refusal(write())
            if (first := first or refusal) and plan.world.advancing:
                break
        return first

    async def _act(self, world: World, writes: Iterable[Assign | Replace]) -> Iterable[Event]:
        fleet = self._fleet
        calls = [fleet.write(action) for action in writes]
        calls += [fleet.apply_settings(pod, world.spec) for pod in world.pods if pod.live and not world.frozen]
        events = [Event("Mended", message, warning=True) for message in self._children.mended]
        self._children.mended.clear()
        for result in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(result, ApiError):
                level = logging.DEBUG if result.is_outdated else logging.WARNING
                log.log(level, "Cannot change a pod: %s", result)
            elif isinstance(result, BaseException):
                raise result
            elif result:
                events.append(result)
        return events


async def _refusal(write: Awaitable[None]) -> Failure | None:
    try:
        await write
    except ApiError as error:
        if not error.is_refusal:
            raise
        return Failure(reason=troubles.REJECTED, message=f"the API server refused what the spec gives: {error}")
    return None


def _unreadable(body: Json, error: Exception) -> Status:
    if isinstance(error, ValidationError):
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
    else:
        cause = str(error)
    failure = Failure(reason="Unreadable", message=f"{cause}. Mend it, or upgrade the operator to match its CRD.")
    status = Status.model_validate(body.get("status", {}))
    return report.unreadable(Metadata.model_validate(body["metadata"]), status, failure, time.time())

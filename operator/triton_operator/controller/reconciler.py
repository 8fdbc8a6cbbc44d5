"""One pass over one resource. Whatever it remembers between passes can be read back, or done again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel, Metadata
from triton_operator.api.status import Failure, Status
from triton_operator.autoscaling.meter import Meter
from triton_operator.controller.archive import Archive, NewerFormatError
from triton_operator.controller.children import Children, TakenError
from triton_operator.controller.fleet import Fleet
from triton_operator.controller.keys import ControlSecret
from triton_operator.controller.reporter import Reporter
from triton_operator.controller.term import Term
from triton_operator.kube import kinds
from triton_operator.kube.cache import Key, key_of
from triton_operator.kube.client import ApiError
from triton_operator.rollout import report, troubles
from triton_operator.rollout.actions import Assign, Check, Load, Replace
from triton_operator.rollout.decide import Plan, decide
from triton_operator.rollout.world import Event, World
from triton_operator.workloads import objects

log = logging.getLogger(__name__)

OBSTRUCTED = 5.0  # objects that are not ours are not watched


class Reconciler:
    def __init__(self, term: Term, body: Json, wake: Callable[[], None]) -> None:
        self.uid, owner = body["metadata"]["uid"], key_of(body)
        self._term, self._owner = term, owner
        self._children = Children(term.client, term.cache, owner, self.uid)
        self._archive = Archive(self._children)
        self._fleet = Fleet(term, owner, wake)
        self._secret = ControlSecret(term.client, owner)
        self.reporter = Reporter(term.client, term.cache)
        self._key = ""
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
            try:
                plan = await self._apply(plan)
            except TakenError as error:
                plan = decide(world := replace(world, obstacle=_obstacle(error)))
        # The state is saved before a pod is given a layout or deleted, so that the next leader knows why.
        # A call only carries out what a pod was given earlier, and need not wait.
        calls = [action for action in plan.actions if isinstance(action, Load | Check)]
        writes = [action for action in plan.actions if not isinstance(action, Load | Check)]
        for call in calls:
            self._fleet.call(call, plan.world.spec)
        entered = await self.reporter.save(body, plan.status)
        self._meter = plan.world.meter
        self._archive.shelve(plan.status)
        await self.reporter.tell(body, [*plan.world.events, *entered, *await self._act(plan.world, writes)])
        return OBSTRUCTED if world.obstacle else plan.again

    async def _observe(self, resource: InferenceModel) -> World:
        revisions, obstacle, deployment = self._archive.read(resource), None, None
        try:
            deployment = await self._claim_names(resource.metadata.name)
        except TakenError as error:
            obstacle = _obstacle(error)
        except ApiError as error:
            obstacle = _rejection(error)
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
        self._key = await self._term.seeds.key_of(self._owner, self.uid)
        await self._children.find(kinds.SERVICE, name)
        await self._children.find(kinds.CONFIG_MAP, names.config_map(name))
        await self._children.find(kinds.DISRUPTION_BUDGET, name)
        return await self._children.find(kinds.DEPLOYMENT, name)

    async def _apply(self, plan: Plan) -> Plan:
        """A refusal of what the candidate needs fails it. Any other is reported, but stops nothing."""
        resource, children = plan.world.resource, self._children
        record = self._term.cache.get(kinds.CONFIG_MAP, Key(self._owner.namespace, names.config_map(self._owner.name)))
        refusals = [
            await _refusal(self._secret.ensure(resource, self._key, plan.queries, record, plan.world.pods)),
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
            partial(ensure, kinds.CONFIG_MAP, objects.config_map(resource, plan.config_map, self._secret.holds)),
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
        results = await asyncio.gather(*map(fleet.write, writes), return_exceptions=True)
        results += [] if world.frozen else await fleet.apply_settings(world.pods, world.spec)
        events = [Event("Mended", message, warning=True) for message in self._children.mended]
        self._children.mended.clear()
        for result in results:
            if isinstance(result, ApiError):
                level = logging.DEBUG if result.is_outdated else logging.WARNING
                log.log(level, "Cannot change a pod: %s", result)
            elif isinstance(result, BaseException):
                raise result
            elif result:
                events.append(result)
        return events


def _obstacle(error: TakenError) -> Failure:
    if error.passing:
        raise error
    return Failure(reason="NameTaken", message=str(error))


def _rejection(error: ApiError) -> Failure:
    if not error.is_refusal:
        raise error
    return Failure(reason=troubles.REJECTED, message=f"the API server refused what the spec gives: {error}")


async def _refusal(write: Awaitable[None]) -> Failure | None:
    try:
        await write
    except ApiError as error:
        return _rejection(error)
    return None


def _unreadable(body: Json, error: Exception) -> Status:
    if isinstance(error, ValidationError):
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
    else:
        cause = str(error)
    failure = Failure(reason="Unreadable", message=f"{cause}. Mend it, or upgrade the operator to match its CRD.")
    status = Status.model_validate(body.get("status", {}))
    return report.unreadable(Metadata.model_validate(body["metadata"]), status, failure, time.time())

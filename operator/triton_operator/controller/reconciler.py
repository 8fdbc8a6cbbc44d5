"""One pass over one resource. Whatever it remembers between passes can be read back, or done again."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

from pydantic import ValidationError

from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel, Metadata
from triton_operator.api.status import Failure, Status
from triton_operator.autoscaling.meter import Meter
from triton_operator.controller.archive import NewerFormatError
from triton_operator.controller.children import TakenError
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.estate import Estate, obstacle_of
from triton_operator.controller.fleet import Fleet
from triton_operator.controller.keys import Seeds
from triton_operator.controller.reporter import Reporter
from triton_operator.kube.cache import key_of
from triton_operator.kube.client import ApiError
from triton_operator.rollout import pod_status, report
from triton_operator.rollout.actions import Assign, Check, Load, Replace
from triton_operator.rollout.decide import AT_REST, decide
from triton_operator.rollout.world import Event, World

log = logging.getLogger(__name__)

OBSTRUCTED = 5.0  # objects that are not ours are not watched


class Reconciler:
    def __init__(
        self, context: ControllerContext, seeds: Seeds, since: float, body: Json, wake: Callable[[], None]
    ) -> None:
        self.uid, owner = body["metadata"]["uid"], key_of(body)
        self._context, self._since = context, since
        self._estate = Estate(context, seeds, owner, self.uid)
        self._fleet = Fleet(context, owner, wake)
        self.reporter = Reporter(context)
        self._meter = Meter()

    async def close(self) -> None:
        await self._fleet.close()

    async def reconcile(self, body: Json) -> float | None:
        """Returns how soon to look again."""
        try:
            world = await self._observe(InferenceModel.model_validate(body))
        except (ValidationError, NewerFormatError) as error:
            await self.reporter.tell(
                body, await self.reporter.save(body, _unreadable(body, error, self._context.clock()))
            )
            return None

        plan = decide(world)
        if not world.frozen:
            try:
                plan = await self._estate.apply(plan)
            except TakenError as error:
                plan = decide(world := replace(world, obstacle=obstacle_of(error)))
        # The state is saved before a pod is given a layout or deleted, so that the next leader knows why.
        # A call only carries out what a pod was given earlier, and need not wait.
        calls = [action for action in plan.actions if isinstance(action, Load | Check)]
        writes = [action for action in plan.actions if not isinstance(action, Load | Check)]
        for call in calls:
            self._fleet.call(call, plan.world.spec)
        entered = await self.reporter.save(body, plan.status)
        self._meter = plan.world.meter
        self._estate.archive.shelve(plan.status, at_rest=plan.again >= AT_REST)
        await self.reporter.tell(body, [*plan.world.events, *entered, *await self._act(plan.world, writes)])
        return OBSTRUCTED if world.obstacle else plan.again

    async def _observe(self, resource: InferenceModel) -> World:
        revisions, obstacle, deployment = self._estate.archive.read(resource), None, None
        try:
            deployment = await self._estate.claim_names()
        except (TakenError, ApiError) as error:
            obstacle = obstacle_of(error)
        pods = await self._fleet.observe(resource, self._estate.key)
        return World(
            resource=resource,
            now=self._context.clock(),
            agent=self._context.agent_image,
            revisions=revisions,
            all_pods=pods,
            evictions=self._fleet.evictions,
            leading_since=self._since,
            obstacle=obstacle,
            no_pods=pod_status.no_pods_of(deployment or {}),
            meter=self._meter,
        )

    async def _act(self, world: World, writes: Iterable[Assign | Replace]) -> Iterable[Event]:
        fleet = self._fleet
        results = await asyncio.gather(*map(fleet.write, writes), return_exceptions=True)
        results += [] if world.frozen else await fleet.apply_settings(world.pods, world.spec)
        events = [Event("Mended", message, warning=True) for message in self._estate.children.mended]
        self._estate.children.mended.clear()
        for result in results:
            if isinstance(result, ApiError):
                level = logging.DEBUG if result.is_outdated else logging.WARNING
                log.log(level, "Cannot change a pod: %s", result)
            elif isinstance(result, BaseException):
                raise result
            elif result:
                events.append(result)
        return events


def _unreadable(body: Json, error: Exception, now: float) -> Status:
    if isinstance(error, ValidationError):
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
    else:
        cause = str(error)
    failure = Failure(reason="Unreadable", message=f"{cause}. Mend it, or upgrade the operator to match its CRD.")
    status = Status.model_validate(body.get("status", {}))
    return report.unreadable(Metadata.model_validate(body["metadata"]), status, failure, now)

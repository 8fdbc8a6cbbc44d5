"""All that one resource owns: claim the names, and write the objects that a plan asks for, in order."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.api.status import Failure
from triton_operator.controller.archive import Archive
from triton_operator.controller.children import Children, TakenError
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.keys import ControlSecret, Seeds
from triton_operator.kube import kinds
from triton_operator.kube.cache import Key
from triton_operator.kube.client import ApiError
from triton_operator.rollout import pod_status
from triton_operator.rollout.decide import Plan, decide
from triton_operator.workloads import objects


class Estate:
    def __init__(self, context: ControllerContext, seeds: Seeds, owner: Key, uid: str) -> None:
        self._context, self._owner, self._uid = context, owner, uid
        self._seeds = seeds
        self._secret = ControlSecret(context.client, owner)
        self.children = Children(context.client, context.cache, owner, uid)
        self.archive = Archive(self.children)
        self.key = ""  # known once the names are claimed

    async def claim_names(self) -> Json | None:
        """Make sure that no name is taken before anything is written. Returns the Deployment."""
        name = self._owner.name
        self.key = await self._seeds.key_of(self._owner, self._uid)
        await self.children.find(kinds.SERVICE, name)
        await self.children.find(kinds.CONFIG_MAP, names.config_map(name))
        await self.children.find(kinds.DISRUPTION_BUDGET, name)
        return await self.children.find(kinds.DEPLOYMENT, name)

    async def apply(self, plan: Plan) -> Plan:
        """A refusal of what the candidate needs fails it. Any other is reported, but stops nothing."""
        resource, children = plan.world.resource, self.children
        record = self._context.cache.get(
            kinds.CONFIG_MAP, Key(self._owner.namespace, names.config_map(self._owner.name))
        )
        refusals = [
            await _refusal(self._secret.ensure(resource, self.key, plan.queries, record, plan.world.pods)),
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
        wanted, live = (objects.service(resource), await self.children.find(kinds.SERVICE, resource.metadata.name))
        if live and (live["spec"].get("clusterIP") == "None") != resource.spec.service.headless:
            await self.children.make_way(kinds.SERVICE, live, wanted)
        await self.children.ensure(kinds.SERVICE, wanted)

    async def _write_plan(self, plan: Plan) -> Failure | None:
        """The way forward ends at the first refusal. The way back does not."""
        resource, ensure, first = plan.world.resource, self.children.ensure, None
        writes = [
            partial(self.archive.write, plan.world),
            partial(ensure, kinds.CONFIG_MAP, objects.config_map(resource, plan.config_map, self._secret.holds)),
        ]
        if plan.deployment:
            writes.append(partial(ensure, kinds.DEPLOYMENT, objects.deployment(resource, plan.deployment, self.key)))
        for write in writes:
            refusal = await _refusal(write())
            if (first := first or refusal) and plan.world.advancing:
                break
        return first


def obstacle_of(error: TakenError | ApiError) -> Failure:
    """What will not pass by itself is reported. Anything else is raised again, and the pass repeated."""
    if isinstance(error, TakenError) and not error.passing:
        return Failure(reason="NameTaken", message=str(error))
    if isinstance(error, ApiError) and error.is_refusal:
        return Failure(reason=pod_status.REJECTED, message=f"the API server refused what the spec gives: {error}")
    raise error


async def _refusal(write: Awaitable[None]) -> Failure | None:
    try:
        await write
    except ApiError as error:
        return obstacle_of(error)
    return None

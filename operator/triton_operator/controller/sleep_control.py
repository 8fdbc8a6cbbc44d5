"""Observes and writes what one resource needs in order to sleep: its route, its EndpointSlices and its answers."""

import math

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.api.sleep import SleepPhase, SleepState
from triton_operator.controller.activators import Activators
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.owned import OwnedObjects
from triton_operator.kube.cache import Key, Owner, key_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import CONFIG_MAP, DEPLOYMENT, ENDPOINT_SLICE, NETWORK_POLICY, SERVICE, Selector
from triton_operator.rollout.observed import ObservedService, ObservedSleep
from triton_operator.rollout.sleep_plan import SleepPlan
from triton_operator.workloads import activation, adoption, network_policies

LIST_SERVICES_EVERY = 60.0


class SleepControl:
    """It costs a resource that never sleeps no request."""

    def __init__(self, context: ControllerContext, owner: Owner, owned: OwnedObjects, activators: Activators) -> None:
        self._context, self._owner, self._owned, self._activators = context, owner, owned, activators
        self._answers_key = Key(owner.key.namespace, names.activator(owner.key.name))
        self._others: list[Json] = []  # the user's own Services that lead to the pods
        self._unlabelled: list[Json] = []
        self._listed_at = -math.inf

    async def observe(
        self, resource: InferenceModel, deployment: Json | None, service: ObservedService, *, has_ready_pod: bool
    ) -> ObservedSleep:
        state, slices = resource.status.sleep, self._owned.all(ENDPOINT_SLICE)
        if not (state or slices or _may_sleep(resource)):
            return ObservedSleep()
        earlier = state.port if state else next(map(activation.port_of, slices), 0)
        is_waking = state is not None and state.phase is SleepPhase.WAKING
        if state and deployment:
            await self._find_other_services(state, deployment["spec"]["template"]["metadata"]["labels"])
        unsupported = next(filter(None, map(activation.why_unsupported, [*self._services(), *self._others])), "")
        name = resource.status.service_name or resource.service_name
        if service.awaits_adoption or service.to_give_back:
            unsupported = "a Service is being taken over or given back"
        return ObservedSleep(
            port=self._activators.port_for(self._owner, earlier),
            activators=self._activators.observe(self._owner),
            answers=activation.answers_in(self._stored_answers()),
            is_in_service=any(each.get("endpoints") for each in slices),
            has_pod_in_service=is_waking and has_ready_pod and bool(await self._pods_in(name)),
            has_other_services=bool(self._others),
            unsupported=unsupported,
        )

    def _services(self) -> list[Json]:
        """All that lead to the pods. While one is renamed or given back, there are two."""
        labelled = self._context.cache.owned_by(SERVICE, self._owner)
        return [each for each in labelled if self._owned.is_ours(each) or adoption.adoption_of(each)]

    async def _find_other_services(self, state: SleepState, labels: dict[str, str]) -> None:
        """Only labelled Services are watched. The others are listed now and then, and before each sleep."""
        now, is_new_sleep = self._context.clock(), state.phase is SleepPhase.FALLING_ASLEEP
        if self._listed_at < (state.since if is_new_sleep else now - LIST_SERVICES_EVERY):
            pages = self._context.client.list_pages(SERVICE, self._owner.key.namespace, Selector(f"!{names.NAME}"))
            self._unlabelled = [s async for page, _ in pages for s in page if activation.leads_to_inference(s, labels)]
            self._listed_at = now
        ours = self._services()
        labelled = (each for each in self._context.cache.owned_by(SERVICE, self._owner) if each not in ours)
        self._others = [*self._unlabelled, *(each for each in labelled if activation.leads_to_inference(each, labels))]

    def _stored_answers(self) -> Json | None:
        stored = self._context.cache.get(CONFIG_MAP, self._answers_key)
        return stored if stored and self._owned.is_ours(stored) else None

    async def _pods_in(self, service: str) -> list[str]:
        """A pod is ready a moment before Kubernetes lists it. Only the activator's own slices are watched."""
        selector = Selector(f"{activation.SERVICE_NAME}={service}")
        pages = self._context.client.list_pages(ENDPOINT_SLICE, self._owner.key.namespace, selector)
        return [pod async for page, _ in pages for each in page for pod in activation.ready_pods(each)]

    async def apply(self, resource: InferenceModel, plan: SleepPlan) -> None:
        """A NetworkPolicy that cannot be written is reported last, or the Service would keep dead endpoints."""
        stored, namespace, refusal = self._stored_answers(), self._owner.key.namespace, None
        if plan.route:
            policies = self._context.of_namespace(NETWORK_POLICY, namespace)
            ingress = network_policies.ingress_rules(policies, namespace, plan.labels, plan.route.port)
            try:
                await self._activators.set_route(plan.route, ingress)
            except ApiError as error:
                refusal = error
            if plan.answers.packed:
                await self._owned.apply(CONFIG_MAP, activation.answers_config_map(resource, plan.answers))
        await self._apply_slices(resource, plan)
        if refusal:
            raise refusal
        if plan.route is None and not _may_sleep(resource):
            self._activators.remove(self._owner)
            if stored:
                await self._owned.delete(CONFIG_MAP, stored)

    async def _apply_slices(self, resource: InferenceModel, plan: SleepPlan) -> None:
        wanted: dict[Key, Json] = {}
        if plan.route and plan.endpoints != []:
            if plan.endpoints is None or not (services := self._services()):
                return
            for service in {key_of(each): each for each in (*self._others, *services)}.values():
                slices = activation.endpoint_slices(resource, service, plan.route.port, plan.endpoints)
                wanted |= {key_of(each): each for each in slices}
        for body in wanted.values():
            await self._owned.apply(ENDPOINT_SLICE, body)
        for body in self._owned.all(ENDPOINT_SLICE):
            if key_of(body) not in wanted:
                await self._owned.delete(ENDPOINT_SLICE, body)

    async def start_pods(self, replicas: int) -> None:
        """Wakes a resource whose objects may otherwise not be changed."""
        client = self._context.client
        for service in self._services():
            if names.DIVERTED in service["spec"].get("selector", {}):
                selector = activation.diverted(service, False)["spec"]["selector"]
                self._context.cache.put(SERVICE, await client.overwrite(SERVICE, service, {"/spec/selector": selector}))
        deployment = await self._owned.get(DEPLOYMENT, self._owner.key.name)
        if deployment and deployment["spec"]["replicas"] < replicas:
            self._context.cache.put(
                DEPLOYMENT, await client.overwrite(DEPLOYMENT, deployment, {"/spec/replicas": replicas})
            )

    async def wake_unreadable(self, body: Json) -> bool:
        """A resource that this operator cannot read must go on serving. Returns whether it does."""
        if (slices := self._owned.all(ENDPOINT_SLICE)) and (services := self._services()):
            await self.start_pods(body["spec"].get("replicas", 1))
            if not (pods := await self._pods_in(key_of(services[0]).name)):
                return False
            self._activators.set_backends(self._owner, pods)
            for each in slices:
                await self._owned.delete(ENDPOINT_SLICE, each)
        return True


def _may_sleep(resource: InferenceModel) -> bool:
    return resource.spec.scale_to_zero is not None and resource.spec.replicas > 0

"""Keeps a resource's Service: one of its own, or a user's that it adopts.

Traffic only ever moves to ready pods. So a Service is adopted once the resource's pods are ready, and is given back
once a pod that it selected before is.
"""

import logging
from collections.abc import Mapping

from triton_operator.api import names
from triton_operator.api.base import Json, epoch
from triton_operator.api.resource import InferenceModel
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.owned import RESTORE_WAIT, NameTakenError, OwnedObjects
from triton_operator.kube.cache import Key, Owner, key_of
from triton_operator.kube.kinds import DEPLOYMENT, POD, SERVICE, Selector, label_selector
from triton_operator.rollout import pod_status
from triton_operator.rollout.observed import ObservedService
from triton_operator.rollout.state import Event
from triton_operator.workloads import activation, adoption, objects
from triton_operator.workloads.adoption import Adoption
from triton_operator.workloads.ownership import is_orphan_of

log = logging.getLogger(__name__)


class ServiceControl:
    """The Services that one resource has, or is about to have."""

    def __init__(self, context: ControllerContext, owner: Owner, owned: OwnedObjects) -> None:
        self._context, self._owner, self._owned = context, owner, owned
        self._client, self._cache = context.client, context.cache
        self._to_adopt: Json | None = None  # the user's Service that the spec names, which may be adopted already
        self._to_give_back: list[tuple[Json, Adoption]] = []
        self._events: list[Event] = []

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    async def observe(self, resource: InferenceModel) -> ObservedService:
        """Raises NameTakenError if the name belongs to somebody else, and the spec does not ask to adopt it."""
        name, adopted = resource.service_name, _adopted_services(self._cache.owned_by(SERVICE, self._owner))
        named, record = adopted.pop(name, None) or (await self._users_service(resource), None)
        if named and record and not resource.spec.service.adopt:
            adopted[name] = named, record
        self._to_adopt, self._to_give_back = named, list(adopted.values())
        return ObservedService(
            ports=record.port_numbers if record else None,
            awaits_adoption=named is not None and record is None,
            to_give_back={key: label_selector(each.selector) for key, (_, each) in adopted.items()},
        )

    async def _users_service(self, resource: InferenceModel) -> Json | None:
        try:
            await self._owned.check_name(SERVICE, resource.service_name)
        except NameTakenError as error:
            other = error.body["metadata"].get("labels", {}).get(names.NAME, self._owner.key.name)
            if error.is_temporary:
                raise
            if other != self._owner.key.name:
                fix = f"It is the Service of {names.KIND} {other}. Set service.name to another name"
            elif resource.spec.service.adopt:
                return error.body
            else:
                fix = "Set service.name to another name, or set service.adopt to take it over"
            raise NameTakenError(SERVICE, error.body, self._owner, fix) from None
        return None

    async def apply(
        self, resource: InferenceModel, *, has_served: bool, pods_are_ready: bool, is_diverted: bool
    ) -> None:
        """Raises CannotAdoptError as soon as that is known, even if it is too early to adopt the Service."""
        if not has_served and self._to_adopt and (inherited := adoption.adoption_of(self._to_adopt)):
            # A deleted resource of the same name adopted it, and the operator did not see that one go.
            if await self._can_give_back(self._to_adopt, inherited):
                await _give_back(self._context, self._to_adopt, inherited)
            return
        for service, record in self._to_give_back:
            if await self._can_give_back(service, record):
                await _give_back(self._context, service, record)
                self._events.append(Event("ServiceGivenBack", f"Service {key_of(service).name} was given back."))
            else:
                await self._write(service, adoption.leading_to_our_pods(service, record, resource))
        if self._to_adopt is None:
            await self._owned.apply_service(activation.diverted(objects.service(resource), is_diverted))
            await self._delete_renamed(resource)
        elif resource.spec.service.adopt:
            await self._adopt(self._to_adopt, resource, pods_are_ready=pods_are_ready, is_diverted=is_diverted)

    async def _adopt(self, service: Json, resource: InferenceModel, *, pods_are_ready: bool, is_diverted: bool) -> None:
        name, earlier = resource.service_name, adoption.adoption_of(service)
        record = earlier or adoption.plan(service, resource, await self._pods(service["spec"].get("selector")))
        wanted = adoption.adopted(service, record, resource)
        if earlier or pods_are_ready:
            await self._write(service, activation.diverted(wanted, is_diverted))
            if not earlier:
                old = label_selector(record.selector)
                message = f"Service {name} now leads to this resource's pods, and not to {old}."
                self._events.append(Event("ServiceAdopted", message))
            elif activation.diverted(service, False)["spec"].get("selector") != wanted["spec"]["selector"]:
                fix = "Stop what changes it, such as Helm or Argo CD, or remove service.adopt to get it back"
                self._events.append(Event("Mended", f"Service {name} has its selector again. {fix}.", warning=True))
        if earlier:
            await self._delete_renamed(resource)

    async def _write(self, service: Json, wanted: Json) -> None:
        if wanted != service:
            self._cache.put(SERVICE, await self._client.overwrite(SERVICE, service, _fields_of(wanted)))

    async def _delete_renamed(self, resource: InferenceModel) -> None:
        """The resource's own Service of an earlier name, now that the new one works."""
        earlier = Key(self._owner.key.namespace, resource.status.service_name or resource.metadata.name)
        service = self._cache.get(SERVICE, earlier) if earlier.name != resource.service_name else None
        if service and self._owned.is_ours(service):
            await self._owned.delete(SERVICE, service)

    async def _can_give_back(self, service: Json, record: Adoption) -> bool:
        if not adoption.selects_our_pods(service):
            return True
        pods = await self._pods(record.selector)
        return any(pod_status.is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods)

    async def _pods(self, selector: Mapping[str, str] | None) -> list[Json]:
        """The cache has only the operator's own pods. One page is enough to find a typical or a ready one."""
        if selector:
            namespace, name = self._owner.key
            others = "" if names.NAME in selector else f",{names.NAME}!={name}"  # ours may have the same labels
            async for pods, _ in self._client.list_pages(POD, namespace, Selector(label_selector(selector) + others)):
                return pods
        return []


async def give_services_back(context: ControllerContext, deleted: Owner) -> float | None:
    """This waits for no pod, since the resource's are about to go, unless it was deleted with `--cascade=orphan`.

    Returns the seconds after which to try again, if the resource may be yet to come from a backup.
    """
    if not (adopted := _adopted_services(context.cache.owned_by(SERVICE, deleted))):
        return None
    for metadata in (service["metadata"] for service, _ in adopted.values()):
        is_new = context.clock() < epoch(metadata["creationTimestamp"]) + RESTORE_WAIT
        if is_new and names.RESTORE_NAME in metadata["labels"]:
            return RESTORE_WAIT
    deployment = await context.client.get(DEPLOYMENT, *deleted.key)
    if not (deployment and is_orphan_of(deployment, deleted.key.name)):
        for service, record in adopted.values():
            await _give_back(context, service, record)
    return None


async def _give_back(context: ControllerContext, service: Json, record: Adoption) -> None:
    given = await context.client.overwrite(SERVICE, service, _fields_of(adoption.given_back(service, record)))
    context.cache.drop(SERVICE, given)
    log.info("Gave Service %s back", key_of(service).name)
    # While the operator is a manager of the selector, a server-side apply that changes it would meet a conflict.
    if managers := given["metadata"].get("managedFields"):
        others = [each for each in managers if each["manager"] != names.MANAGER] or [{}]  # [] would change nothing
        await context.client.overwrite(SERVICE, given, {"/metadata/managedFields": others})


def _adopted_services(labelled: list[Json]) -> dict[str, tuple[Json, Adoption]]:
    return {key_of(each).name: (each, record) for each in labelled if (record := adoption.adoption_of(each))}


def _fields_of(service: Json) -> dict[str, object]:
    """With the resource version, the write fails if the Service has changed since it was read."""
    fields = ("resourceVersion", "labels", "annotations")
    return {f"/metadata/{field}": service["metadata"][field] for field in fields} | {"/spec": service["spec"]}

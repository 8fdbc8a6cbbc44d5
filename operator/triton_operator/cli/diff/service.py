"""What applying a resource would do to Services, and whether the names that it needs are free."""

from collections.abc import Iterator

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.api.status import Failure
from triton_operator.cli.connection import Connection
from triton_operator.kube import kinds
from triton_operator.workloads import adoption
from triton_operator.workloads.ownership import is_orphan_of, is_owned_by


def service_notes(old: InferenceModel | None, new: InferenceModel, was_adopted: bool, is_users: bool) -> Iterator[str]:
    """`was_adopted` is about the old Service, and `is_users` says whether a user has made the new one."""
    name, wanted = new.service_name, new.spec.service
    is_renamed = old is not None and old.service_name != name
    if wanted.adopt and is_users and (is_renamed or not was_adopted):
        yield f"Service {name} is taken over once all pods are ready. It keeps its address and ports."
    elif is_renamed:
        yield f"Service {name} is created, at a new address."
    if old is None:
        return
    if was_adopted and (is_renamed or not wanted.adopt):
        yield f"Service {old.service_name} is given back, once a pod that it selected before is ready."
    elif is_renamed:
        yield f"Service {old.service_name} is deleted, and clients of that name then fail."
    elif not is_users and old.spec.service.headless != wanted.headless:
        yield f"Service {name} is deleted and created again, since it cannot otherwise gain or lose its address."


async def check_objects(
    connection: Connection, old: InferenceModel | None, new: InferenceModel
) -> tuple[list[str], Failure | None]:
    """The notes about Services, and why the operator would refuse the resource, given what the namespace has."""
    name = new.metadata.name

    def is_foreign(body: Json) -> bool:
        return not (is_owned_by(body, new.metadata.uid) or is_orphan_of(body, name))

    service = await connection.get(kinds.SERVICE, new.service_name)
    earlier = old and await connection.get(kinds.SERVICE, old.service_name)
    users = service if service and is_foreign(service) else None
    notes = list(service_notes(old, new, bool(earlier and adoption.adoption_of(earlier)), users is not None))
    needed = {kinds.DEPLOYMENT: name, kinds.CONFIG_MAP: names.config_map(name), kinds.DISRUPTION_BUDGET: name}
    for kind, each in needed.items():
        if (body := await connection.get(kind, each)) and is_foreign(body):
            return notes, _taken(f"{kind.name} {each}", f"Give the {names.KIND} another name")
    return notes, await _cannot_adopt(connection, users, new) if users else None


async def _cannot_adopt(connection: Connection, service: Json, resource: InferenceModel) -> Failure | None:
    what, name = f"Service {resource.service_name}", resource.metadata.name
    if service["metadata"].get("labels", {}).get(names.NAME, name) != name:
        return _taken(what, "Set service.name to another name")
    if not resource.spec.service.adopt:
        return _taken(what, "Set service.name to another name, or set service.adopt to take it over")
    selector = kinds.label_selector(service["spec"].get("selector", {}))
    try:
        pods = await connection.read_all(kinds.POD, selector) if selector else []
        adoption.adopted(service, adoption.adoption_of(service) or adoption.plan(service, resource, pods), resource)
    except adoption.CannotAdoptError as error:
        return Failure(reason="CannotAdopt", message=str(error))
    return None


def _taken(what: str, fix: str) -> Failure:
    return Failure(reason="NameTaken", message=f"{what} exists and does not belong to this resource. {fix}.")

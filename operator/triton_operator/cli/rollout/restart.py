"""Asks for new pods by changing an annotation of the pod template.

That makes a revision like any other, so it is tried first, and rolled back if its pods do not serve.
"""

import time

from triton_operator.api import names
from triton_operator.api.base import Json, timestamp
from triton_operator.api.resource import Spec
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.cli.rollout.history import find_revision, read_history
from triton_operator.kube.kinds import INFERENCE_MODEL
from triton_operator.revisions.revision import SpecIds


async def request_restart(connection: Connection, resource: Snapshot) -> tuple[Json, str]:
    name = resource.name
    if resource.is_suspended:
        raise CommandError(f"{name} is suspended, so nothing would happen. Set spec.suspend to false.")
    last_good = find_revision(await read_history(connection, resource), resource.status.current_revision)
    wanted = SpecIds.ignoring_restarts(Spec.model_validate(resource.spec, extra="ignore"))
    if last_good and last_good.revision.ignoring_restarts != wanted:
        raise CommandError(
            f"{name} has a change that is not rolled out, which a restart cannot be combined with. "
            f"Let it finish with `tritonctl wait {name}`, or take it back with `tritonctl rollout undo {name}`."
        )
    metadata = {"name": name, "namespace": connection.namespace, "resourceVersion": resource.metadata.resource_version}
    pod_template = {"metadata": {"annotations": {names.RESTARTED_AT: timestamp(time.time(), "milliseconds")}}}
    patch = {"metadata": metadata, "spec": {"server": {"podTemplate": pod_template}}}
    body = await connection.client.patch(INFERENCE_MODEL, patch)
    return body, f"{name}: replacing its pods. Follow that with `tritonctl wait {name}`."

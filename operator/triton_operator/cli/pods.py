"""Finds an InferenceModel's pods, and reaches Triton on them through the API server's port-forward."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import DEPLOYMENT, POD, REPLICA_SET, SECRET
from triton_operator.rollout.pod_status import is_ready
from triton_operator.triton.client import TritonClient
from triton_operator.workloads import flags
from triton_operator.workloads.objects import key_in
from triton_operator.workloads.ownership import is_owned_by, is_replica_set_of, replica_set_of


async def list_pods(connection: Connection, resource: Snapshot) -> list[Json]:
    return await connection.read_all(POD, f"{names.OWNER}={resource.status.original_uid or resource.metadata.uid}")


async def of_deployment(connection: Connection, resource: Snapshot, pods: list[Json]) -> list[Json]:
    """Those that the resource's Deployment has made. No other pod may be sent the control key."""
    deployment = await connection.get(DEPLOYMENT, resource.name)
    if deployment is None or not is_owned_by(deployment, resource.metadata.uid):
        return []
    replica_sets = await connection.read_all(REPLICA_SET, f"{names.NAME}={resource.name}")
    return [
        pod
        for pod in pods
        if (reference := replica_set_of(pod, resource.name))
        and any(is_replica_set_of(each, reference, deployment) for each in replica_sets)
    ]


async def control_keys(connection: Connection, resource: Snapshot, pods: list[Json]) -> dict[str, str]:
    """The key to send to each pod, by its name. A user who may not read the Secret gets none."""
    try:
        key = key_in(await connection.get(SECRET, names.control_secret(resource.name)))
        return {pod["metadata"]["name"]: key for pod in await of_deployment(connection, resource, pods)}
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return {}


def pod_state(pod: Json) -> str:
    if "deletionTimestamp" in pod["metadata"]:
        return "Leaving"
    if is_ready(pod):
        return "Ready"
    phase: str = pod.get("status", {}).get("phase", "Pending")
    return "NotReady" if phase == "Running" else phase


@asynccontextmanager
async def forward_to_triton(connection: Connection, pod: str, control_key: str = "") -> AsyncIterator[TritonClient]:
    """The client sends the keys that the pod's flags ask for."""
    body = await connection.get(POD, pod)
    if body and not control_key and flags.is_closed_to_grpc_clients(body):
        control_key = (await control_keys(connection, await connection.read(), [body])).get(pod, "")
    async with connection.client.forward(connection.namespace, pod, names.GRPC_PORT) as address:
        triton = TritonClient(address, control_key, users_keys=flags.grpc_keys(body or {}))
        try:
            yield triton
        finally:
            await triton.close()

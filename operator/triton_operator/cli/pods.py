"""Finds an InferenceModel's pods, and reaches Triton on them through the API server's port-forward."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.kube.kinds import POD
from triton_operator.rollout.pod_status import is_ready
from triton_operator.triton.client import TritonClient


async def list_pods(connection: Connection, resource: Snapshot) -> list[Json]:
    return await connection.read_all(POD, f"{names.OWNER}={resource.metadata.uid}")


def pod_state(pod: Json) -> str:
    if "deletionTimestamp" in pod["metadata"]:
        return "Leaving"
    if is_ready(pod):
        return "Ready"
    phase: str = pod.get("status", {}).get("phase", "Pending")
    return "NotReady" if phase == "Running" else phase


@asynccontextmanager
async def forward_to_triton(connection: Connection, pod: str, control_key: str = "") -> AsyncIterator[TritonClient]:
    async with connection.client.forward(connection.namespace, pod, names.GRPC_PORT) as address:
        triton = TritonClient(address, control_key)
        try:
            yield triton
        finally:
            await triton.close()

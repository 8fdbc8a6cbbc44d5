"""From a resource to the servers on its pods."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli.cluster.remote import Remote
from triton_operator.cli.cluster.snapshot import CommandError
from triton_operator.kube import kinds
from triton_operator.kube.client import ApiError
from triton_operator.rollout.pod_status import is_ready
from triton_operator.triton.client import TritonClient
from triton_operator.workloads.objects import key_in


def state_of(pod: Json) -> str:
    status = pod.get("status", {})
    if "deletionTimestamp" in pod["metadata"]:
        return "Leaving"
    if is_ready(pod):
        return "Ready"
    return "NotReady" if status.get("phase") == "Running" else str(status.get("phase", "Pending"))


async def one_pod(remote: Remote, wanted: str | None) -> str:
    pods = {pod["metadata"]["name"]: state_of(pod) for pod in await remote.pods(await remote.read())}
    if wanted and wanted not in pods:
        raise CommandError(f"{remote.name} has no pod {wanted}. It has: {', '.join(pods) or 'none'}.")
    if chosen := wanted or next((name for name, state in pods.items() if state == "Ready"), None):
        return chosen
    raise CommandError(f"no pod of {remote.name} is ready. See `tritonctl status {remote.name}`.")


async def control_key(remote: Remote, resource: str) -> str:
    """Empty for a user who may not read it."""
    try:
        secret = await remote.get(kinds.SECRET, names.control_secret(resource))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return ""
    return key_in(secret)


@asynccontextmanager
async def server_on(remote: Remote, pod: str, key: str = "") -> AsyncIterator[TritonClient]:
    async with remote.forward(pod, names.GRPC_PORT) as address:
        server = TritonClient(address, key)
        try:
            yield server
        finally:
            await server.close()

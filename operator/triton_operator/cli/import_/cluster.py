"""Reads a Deployment and the objects around it from the cluster, and asks its servers which models they serve."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus

import aiohttp

from triton_operator.api.base import Json
from triton_operator.cli.connection import Connection
from triton_operator.cli.import_.command_line import read_command_line
from triton_operator.cli.import_.server_flags import ServerFlags, read_flags
from triton_operator.cli.import_.workload import Loaded, Workload, matches, name_of, selector_of
from triton_operator.cli.lint.schema import without_nulls
from triton_operator.cli.output import CommandError
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import CONFIG_MAP, DEPLOYMENT, DISRUPTION_BUDGET, POD, SERVICE, Kind, label_selector
from triton_operator.rollout.pod_status import is_ready
from triton_operator.triton.client import READ_TIMEOUT, TritonClient, TritonError
from triton_operator.workloads import adoption

MAX_PODS_ASKED = 8

_NEIGHBOURS = (
    SERVICE,
    DEPLOYMENT,
    DISRUPTION_BUDGET,
    Kind("v1", "persistentvolumeclaims", "PersistentVolumeClaim"),
    Kind("autoscaling/v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
    Kind("networking.k8s.io/v1", "networkpolicies", "NetworkPolicy"),
)


async def read_workload(connection: Connection) -> tuple[Workload, Loaded | None]:
    """Also returns the models that its servers have loaded, or None if none could be asked."""
    deployment = await connection.get(DEPLOYMENT, connection.name)
    if deployment is None:
        raise CommandError(
            f"there is no Deployment {connection.name} in namespace {connection.namespace}, and no file of that name. "
            "List those of all namespaces with `kubectl get deployments -A`."
        )
    neighbours: list[Json] = []
    workload = Workload(without_nulls(deployment), neighbours, f"deployment/{connection.name}")
    for kind, name in [*((kind, "") for kind in _NEIGHBOURS), *((CONFIG_MAP, each) for each in _config_maps(workload))]:
        try:
            found = [await connection.get(kind, name)] if name else await connection.read_all(kind)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or kind is SERVICE:
                raise
            workload.warn((), f"you may not read {kind.plural}, so they are not considered. Check them yourself.")
        else:
            neighbours += [_as_the_user_wrote_it(each) | {"kind": kind.name} for each in found if each]
    return workload, await _loaded_models(connection, workload)


def _as_the_user_wrote_it(body: Json) -> Json:
    """A Service that has been adopted is still the Deployment's, so that a second import gives the same manifest."""
    record = adoption.adoption_of(body)
    restored: Json = without_nulls(adoption.given_back(body, record) if record else body)
    return restored


def _config_maps(workload: Workload) -> Iterator[str]:
    container = workload.container
    references = [each.get("configMapRef") for each in container.get("envFrom", [])]
    references += [each.get("valueFrom", {}).get("configMapKeyRef") for each in container.get("env", [])]
    references += [each.get("configMap") for each in workload.pod.get("volumes", [])]
    yield from dict.fromkeys(each["name"] for each in references if each)


async def _loaded_models(connection: Connection, workload: Workload) -> Loaded | None:
    """Several pods are asked, because in explicit mode a client may have loaded a model on only one."""
    unreported = replace(workload, diagnostics=[])
    read = read_flags(unreported, read_command_line(unreported))
    selector = selector_of(workload.deployment)
    try:
        labels = label_selector(selector.get("matchLabels", {}))
        pods = [
            name_of(pod)
            for pod in await connection.read_all(POD, labels)
            if is_ready(pod) and _belongs_to(pod, workload.name) and matches(selector, pod["metadata"]["labels"])
        ]
        answers = [await _ask(connection, pod, read) for pod in pods[:MAX_PODS_ASKED]]
        cause = "no pod is ready"
    except (ApiError, TritonError) as error:
        answers, cause = [], connection.explain(error) if isinstance(error, ApiError) else str(error)
    if not answers:
        workload.warn((), f"the servers could not be asked which models they serve: {cause.rstrip('.')}.")
        return None
    loaded: Loaded = {}
    for name, version in (entry for index in answers for entry in index if entry[1]):
        loaded.setdefault(name, set()).add(version)
    if idle := sorted({name for index in answers for name, _ in index} - loaded.keys()):
        workload.warn(
            (), f"the repository also has {', '.join(idle)}, which no server has loaded. To choose, use --model."
        )
    return loaded


def _belongs_to(pod: Json, deployment: str) -> bool:
    """Another Deployment's pods may have the same labels."""
    replica_set = f"{deployment}-{pod['metadata'].get('labels', {}).get('pod-template-hash')}"
    return any(each["name"] == replica_set for each in pod["metadata"].get("ownerReferences", []))


async def _ask(connection: Connection, pod: str, read: ServerFlags) -> list[tuple[str, str]]:
    """Each entry of the repository index: the model, and its version if that is loaded, or else "".

    A server may have HTTP off or the index restricted. Its gRPC statistics then still name the loaded models.
    """
    try:
        async with (
            connection.client.forward(connection.namespace, pod, read.ports["http"]) as address,
            asyncio.timeout(READ_TIMEOUT),
            aiohttp.request("POST", f"http://{address}/v2/repository/index", raise_for_status=True) as response,
        ):
            index = json.loads(await response.read())
            return [(str(each["name"]), str(each["version"]) if each.get("state") == "READY" else "") for each in index]
    except (aiohttp.ClientError, TimeoutError, ValueError, TypeError, KeyError):
        async with connection.client.forward(connection.namespace, pod, read.ports["grpc"]) as address:
            triton = TritonClient(address, "")
            try:
                return [(each.name, each.version) for each in (await triton.statistics()).model_stats]
            finally:
                await triton.close()

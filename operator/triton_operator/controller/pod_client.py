"""Requests to one pod: its agent over HTTP, and Triton over gRPC and its metrics endpoint."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from triton_operator.api import names
from triton_operator.api.base import readable_size, url_host
from triton_operator.api.checks import MAX_ANSWER_BYTES
from triton_operator.controller.context import ControllerContext, NotFoundError
from triton_operator.controller.control_keys import Keys
from triton_operator.kube.cache import Key
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import POD
from triton_operator.protocol.agent_status import (
    LISTING_PATH,
    STATUS_PATH,
    WARMUP_PATH,
    AgentStatus,
    FetchFailure,
    ListingResult,
)
from triton_operator.protocol.connections import CONNECTIONS_PATH, Connections, close_url
from triton_operator.protocol.manifest import Layout
from triton_operator.protocol.model_files import FILES_PATH, signed_url
from triton_operator.protocol.orders import ANSWER_WITHIN, Order, signed_request
from triton_operator.protocol.server_metrics import QueueCounters, queues_in, waiting_by_model
from triton_operator.protocol.server_state import ServerState
from triton_operator.triton.client import TritonClient, TritonError, UnreachableError
from triton_operator.triton.state import read_state
from triton_operator.workloads import flags

log = logging.getLogger(__name__)

STATUS_TIMEOUT = 5.0
METRICS_TIMEOUT = 2.0
CLOSE_TIMEOUT = 0.5  # A wake may be waiting for the next reconcile.
FILE_TIMEOUT = 60.0
LOG_LINES = 500
MAX_BYTES = 16 * 2**20  # of an agent's status
MAX_METRICS_BYTES = 4 * 2**20
MAX_LISTING_BYTES = 64 * 2**20


class PodClient:
    """The controller's connections to one pod. A read returns None if the pod does not answer."""

    def __init__(self, context: ControllerContext, pod: Key, uid: str, address: str, keys: Keys) -> None:
        self._context, self._pod, self._host = context, pod, url_host(address)
        self._skip_metrics_until = 0.0
        self._models: set[str] | None = None  # those that Triton had in its memory when it was last asked
        self.name, self.compute, self._uid, self._keys = pod.name, context.compute, uid, keys
        self.triton = TritonClient(
            f"{self._host}:{names.GRPC_PORT}",
            keys.control,
            context.fence,
            users_keys=flags.grpc_keys(context.cache.get(POD, pod) or {}),
            pings=True,
            dial=context.dial,
            max_answer_bytes=MAX_ANSWER_BYTES,
        )

    async def _get(self, path: str, seconds: float, max_bytes: int = MAX_BYTES, port: int = names.AGENT_PORT) -> bytes:
        return await self._context.http_get(f"http://{self._host}:{port}{path}", seconds, max_bytes)

    async def agent_status(self) -> AgentStatus | None:
        try:
            return AgentStatus.model_validate_json(await self._get(STATUS_PATH, STATUS_TIMEOUT))
        except (UnreachableError, ValueError):
            return None

    async def connections(self) -> Connections | None:
        try:
            return Connections.model_validate_json(await self._get(CONNECTIONS_PATH, STATUS_TIMEOUT, 2**16))
        except (UnreachableError, ValueError):
            return None

    async def send_order(self, order: Order) -> bool:
        """Return whether the agent has taken it. It answers when it has carried it out, or else after a while."""
        path, body = await self.compute(partial(signed_request, self._keys.agent, self._uid, order))
        await self._context.fence()
        try:
            await self._context.http_post(f"http://{self._host}:{names.AGENT_PORT}{path}", body, ANSWER_WITHIN + 1)
        except UnreachableError as error:
            log.debug("Pod %s gets its order through its volume: %s", self.name, error)
            return False
        return True

    async def listing_result(self, request: str) -> ListingResult | None:
        try:
            if len(text := await self._get(LISTING_PATH, FILE_TIMEOUT, MAX_LISTING_BYTES)) < MAX_LISTING_BYTES:
                return await self._context.compute(partial(ListingResult.model_validate_json, text))
        except (UnreachableError, ValueError):
            return None
        cause = f"the list of the sources' files is over {readable_size(MAX_LISTING_BYTES)}"
        failure = FetchFailure(reason="SourceTooLarge", message=f"{cause}. Split the models over several resources.")
        return ListingResult(id=request, failure=failure)

    async def warmup_file(self, model: str, name: str, max_bytes: int) -> bytes:
        return await self._get(f"{WARMUP_PATH}/{model}/{quote(name, safe='')}", FILE_TIMEOUT, max_bytes)

    async def model_file(self, model: str, path: str, max_bytes: int) -> bytes:
        return await self._get(signed_url(self._keys.control, model, path), FILE_TIMEOUT, max_bytes)

    async def provides_model_files(self) -> bool:
        try:
            await self._get(FILES_PATH, STATUS_TIMEOUT, 1)
        except NotFoundError:
            return False
        return True

    async def server_state(self, disk: Layout, *, with_queues: bool, was_changed: bool) -> ServerState | None:
        """Triton's index omits a model whose folder is gone, so only the metrics show that it is still unloading."""
        try:
            state = await read_state(self.triton)
        except TritonError as error:
            log.debug("Triton on pod %s does not answer: %s", self.name, error)
            return None
        may_be_unloading = was_changed if self._models is None else bool(self._models - state.models.keys())
        if with_queues or may_be_unloading:
            if (queues := await self.queues()) is None:
                return state
            removed = {(name, version) for name, version in queues if not (name in state.models or disk.folder(name))}
            state = replace(state, unloading=state.unloading | removed, waiting=waiting_by_model(queues))
        self._models = {*state.models, *(name for name, _ in state.unloading)}
        return state

    async def queues(self) -> dict[tuple[str, str], QueueCounters] | None:
        """None where the metrics are turned off or blocked. Finding that out must not slow every reconcile."""
        now = asyncio.get_running_loop().time
        if now() < self._skip_metrics_until:
            return None
        try:
            metrics = await self._get("/metrics", METRICS_TIMEOUT, MAX_METRICS_BYTES, port=names.METRICS_PORT)
            return queues_in(metrics.decode(errors="replace"))
        except (UnreachableError, ValueError, OverflowError) as error:
            log.debug("Cannot read the metrics of pod %s: %r", self.name, error)
            self._skip_metrics_until = now() + 10 * METRICS_TIMEOUT
            return None

    async def triton_log(self, seconds: int) -> str:
        await asyncio.sleep(0.2)  # for the container runtime to write what Triton has just printed
        try:
            return await self._context.client.log(*self._pod, names.TRITON, LOG_LINES, seconds)
        except ApiError as error:
            log.warning("Cannot read the log of pod %s: %s", self.name, error)
            return ""


async def close_idle_connections(context: ControllerContext, uid: str, address: str, keys: Keys) -> None:
    """This is for a terminating pod, which has no PodClient. If it fails, they stay until the pod has stopped."""
    await context.fence()
    with suppress(UnreachableError):
        url = f"http://{url_host(address)}:{names.AGENT_PORT}{close_url(keys.agent, uid)}"
        await context.http_post(url, b"", CLOSE_TIMEOUT)

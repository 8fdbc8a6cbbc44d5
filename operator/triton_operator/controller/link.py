"""The operator's connection to one pod: its agent's page, its server, and the calls under way."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from triton_operator.api import names
from triton_operator.controller.context import ControllerContext
from triton_operator.protocol import agent_status
from triton_operator.protocol.agent_status import AgentStatus, ListingResult
from triton_operator.protocol.manifest import Assignment
from triton_operator.protocol.server_state import ServerState
from triton_operator.rollout.pods import Work
from triton_operator.triton.backlog import waiting_in
from triton_operator.triton.client import TritonClient, TritonError, UnreachableError

log = logging.getLogger(__name__)

PAGE_TIMEOUT = 5.0
METRICS_TIMEOUT = 2.0
FILE_TIMEOUT = 60.0
GLANCES = [0.015] * 20 + [0.05] * 30  # an agent mostly answers in a tenth of a second, or else in one


class Link:
    def __init__(self, context: ControllerContext, address: str, key: str, wake: Callable[[], None]) -> None:
        host = f"[{address}]" if ":" in address else address
        self._http, self._agent, self._wake = context.http_get, f"http://{host}:{names.AGENT_PORT}", wake
        self._metrics = f"http://{host}:{names.METRICS_PORT}/metrics"
        self._metrics_closed_until = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        self._glancing: asyncio.Task[None] | None = None
        self._boot, self.clock = "", context.clock
        self.server = TritonClient(f"{host}:{names.GRPC_PORT}", key, context.fence, pings=True, dial=context.dial)
        self.work = Work()
        self.settings = ""  # a digest of the log and trace settings that this run of Triton was given

    async def close(self) -> None:
        await self._abandon_calls()
        await self.server.close()

    async def _abandon_calls(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _get(self, path: str, seconds: float) -> bytes:
        return await self._http(self._agent + path, seconds)

    async def _page(self) -> AgentStatus | None:
        try:
            return AgentStatus.model_validate_json(await self._get(agent_status.STATUS_PATH, PAGE_TIMEOUT))
        except (UnreachableError, ValueError):
            return None

    async def is_cut_off(self) -> bool:
        return await self._page() is None

    def expect(self, assignment: Assignment) -> None:
        """Wake the reconciler as soon as the agent has done as asked. A glance costs far less than a pass."""

        async def glance() -> None:
            for pause in GLANCES:
                await asyncio.sleep(pause)
                if (seen := await self._page()) is None:
                    return
                if (seen.serial, seen.manifest, seen.is_listing) == (assignment.serial, assignment.manifest, False):
                    self._wake()
                    return

        if self._glancing:
            self._glancing.cancel()
        self._glancing = self._spawn(glance())

    async def look(
        self, assignment: Assignment, *, mid_rollout: bool
    ) -> tuple[AgentStatus | None, Work, ServerState | None]:
        """`Work` is read first, so that a load which it calls finished shows in the server's answer."""
        if (seen := await self._page()) is None:
            return None, self.work, None
        if seen.boot != self._boot:
            await self._abandon_calls()
            self._boot, self.settings = seen.boot, ""
            self.work = Work.on_meeting(seen, assignment, mid_rollout=mid_rollout)
        work = self.work
        try:
            return seen, work, await self.server.state() if seen.boot else None
        except TritonError as error:
            log.debug("Triton beside %s does not answer: %s", self._agent, error)
            return seen, work, None

    async def waiting(self) -> dict[str, int]:
        """Nothing where the metrics are turned off or shut out. Finding that out must not slow every pass."""
        if asyncio.get_running_loop().time() < self._metrics_closed_until:
            return {}
        try:
            return waiting_in((await self._http(self._metrics, METRICS_TIMEOUT)).decode(errors="replace"))
        except (UnreachableError, ValueError) as error:
            log.debug("%s cannot be read: %r", self._metrics, error)
            self._metrics_closed_until = asyncio.get_running_loop().time() + 10 * METRICS_TIMEOUT
            return {}

    async def findings(self) -> ListingResult | None:
        try:
            return ListingResult.model_validate_json(await self._get(agent_status.LISTING_PATH, FILE_TIMEOUT))
        except (UnreachableError, ValueError):
            return None

    async def warmup_file(self, model: str, name: str) -> bytes:
        return await self._get(f"{agent_status.WARMUP_PATH}/{model}/{quote(name)}", FILE_TIMEOUT)

    def note(self, **changes: Any) -> None:
        self.work = replace(self.work, **changes)

    def start(self, call: Coroutine[Any, Any, None], flag: str) -> None:
        """Run a call beside the reconciler, with `work.<flag>` set until it ends."""

        async def run() -> None:
            began = asyncio.get_running_loop().time()
            try:
                await call
            except Exception:
                log.exception("A call to %s failed unexpectedly", self._agent)
                await asyncio.sleep(max(0, began + PAGE_TIMEOUT - asyncio.get_running_loop().time()))
            finally:
                self.note(**{flag: False})
                self._wake()

        self.note(**{flag: True})
        self._spawn(run())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

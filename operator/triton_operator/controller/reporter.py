"""Writes a resource's status, and posts its Events."""

import logging
import time
from collections.abc import Iterable

from triton_operator.api import names
from triton_operator.api.base import Json, timestamp
from triton_operator.api.status import StatusWithConditions
from triton_operator.controller import metrics
from triton_operator.controller.context import ControllerContext
from triton_operator.kube.cache import key_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import EVENT, Kind
from triton_operator.rollout.state import Event
from triton_operator.rollout.status import condition_events

log = logging.getLogger(__name__)

MAX_MESSAGE_LENGTH = 1024


class Reporter:
    """Reports on one resource, through its status, Events, the log and metrics."""

    def __init__(self, context: ControllerContext, kind: Kind) -> None:
        self._context, self._kind, self._last_error = context, kind, ""

    async def save_status(self, body: Json, status: StatusWithConditions) -> None:
        """Fails with a conflict if the resource has changed since `body` was read."""
        if status.dump() != body.get("status"):
            write = self._context.client.set_status(self._kind, body, status.dump())
            await self._context.cache.put_response(self._kind, key_of(body), write)

    async def report_status(self, body: Json, status: StatusWithConditions) -> None:
        """Save a status that does not come from a plan, and post the Events for its conditions."""
        await self.save_status(body, status)
        await self.post_events(body, condition_events(type(status).model_validate(body.get("status", {})), status))

    async def post_error(self, body: Json, message: str) -> None:
        if message != self._last_error:
            self._last_error = message
            await self.post_events(body, [Event("ReconcileFailed", f"{message}. Trying again.", warning=True)])

    async def post_events(self, body: Json, events: Iterable[Event]) -> None:
        for event in events:
            level = logging.WARNING if event.warning else logging.INFO
            log.log(level, "%s", event.message, extra={"reason": event.reason})
            metrics.count(event)
            try:
                await self._context.client.create(EVENT, self._event_body(body["metadata"], event))
            except ApiError as error:
                log.warning("Cannot post an Event: %s", error)

    def _event_body(self, metadata: Json, event: Event) -> Json:
        about = {field: metadata[field] for field in ("namespace", "name", "uid")}
        now = timestamp(self._context.clock(), "seconds")
        return {
            # The name sorts Events of the same second, as client-go's do.
            "metadata": {"namespace": about["namespace"], "name": f"{about['name']}.{time.time_ns():x}"},
            "involvedObject": {"apiVersion": names.API_VERSION, "kind": self._kind.name, **about},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:MAX_MESSAGE_LENGTH],
            "source": {"component": names.MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }

"""Status and Events."""

import logging
import time
from collections.abc import Iterable

from triton_operator.api import names
from triton_operator.api.base import Json, timestamp
from triton_operator.api.status import StatusWithConditions
from triton_operator.controller import metrics
from triton_operator.controller.context import ControllerContext
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import EVENT, INFERENCE_MODEL, Kind
from triton_operator.rollout.pod_status import BACKEND_DIED
from triton_operator.rollout.world import Event

log = logging.getLogger(__name__)

LONGEST_MESSAGE = 1024


class Reporter:
    def __init__(self, context: ControllerContext, kind: Kind = INFERENCE_MODEL) -> None:
        self._client, self._cache, self._kind = context.client, context.cache, kind
        self._clock = context.clock
        self._last_complaint = ""

    async def save(self, body: Json, status: StatusWithConditions) -> Iterable[Event]:
        """Refused if the resource has changed since `body`. Returns the Events that the change is worth."""
        if status.dump() == body.get("status"):
            return ()
        saved = await self._client.set_status(self._kind, body, status.dump())
        self._cache.put(self._kind, saved, notify=False)
        return _entered(type(status).model_validate(body.get("status", {})), status)

    async def complain(self, body: Json, message: str) -> None:
        if message != self._last_complaint:
            self._last_complaint = message
            await self.tell(body, [Event("ReconcileFailed", f"{message}. Trying again.", warning=True)])

    async def tell(self, body: Json, events: Iterable[Event]) -> None:
        for event in events:
            log.log(
                logging.WARNING if event.warning else logging.INFO, "%s", event.message, extra={"reason": event.reason}
            )
            metrics.count(event)
            try:
                await self._client.create(EVENT, _event(self._kind, body["metadata"], event, self._clock()))
            except ApiError as error:
                log.warning("Cannot post an Event: %s", error)


def _entered(old: StatusWithConditions, new: StatusWithConditions) -> Iterable[Event]:
    """Changes of condition that no step of a rollout has told of."""
    for kind in ("Ready", "Paused", "Stalled", "Suspended", "SourceChanged"):
        if (condition := new.condition(kind)) and new.is_true(kind) and not old.is_true(kind):
            yield Event(kind, condition.message, warning=kind in ("Stalled", "SourceChanged"))
    was, now = old.condition("Ready"), new.condition("Ready")
    if now and now.reason == BACKEND_DIED and not new.is_true("Stalled") and (was and was.reason) != now.reason:
        yield Event(now.reason, now.message, warning=True)


def _event(kind: Kind, metadata: Json, event: Event, at: float) -> Json:
    about = {field: metadata[field] for field in ("namespace", "name", "uid")}
    now = timestamp(at, "seconds")
    return {
        # The name sorts Events of the same second, as client-go's do.
        "metadata": {"namespace": about["namespace"], "name": f"{about['name']}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": names.API_VERSION, "kind": kind.name, **about},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message[:LONGEST_MESSAGE],
        "source": {"component": names.MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }

"""Status and Events."""

import logging
import time
from collections.abc import Iterable

from triton_operator.api import names
from triton_operator.api.base import Json, timestamp
from triton_operator.api.status import Status
from triton_operator.controller import metrics
from triton_operator.kube.cache import Cache, key_of
from triton_operator.kube.client import ApiError, Client
from triton_operator.kube.kinds import EVENT, INFERENCE_MODEL
from triton_operator.rollout.world import Event

log = logging.getLogger(__name__)

LONGEST_MESSAGE = 1024


class Reporter:
    def __init__(self, client: Client, cache: Cache) -> None:
        self._client, self._cache = client, cache
        self._last_complaint = ""

    async def save(self, body: Json, status: Status) -> Iterable[Event]:
        """Refused if the resource has changed since `body`. Returns the Events that the change is worth."""
        if status.dump() == body.get("status"):
            return ()
        saved = await self._client.set_status(INFERENCE_MODEL, body, status.dump())
        self._cache.put(INFERENCE_MODEL, saved, notify=False)
        return _entered(Status.model_validate(body.get("status", {})), status)

    async def complain(self, body: Json, message: str) -> None:
        if message != self._last_complaint:
            self._last_complaint = message
            await self.tell(body, [Event("ReconcileFailed", f"{message}. Trying again.", warning=True)])

    async def tell(self, body: Json, events: Iterable[Event]) -> None:
        for event in events:
            log.log(logging.WARNING if event.warning else logging.INFO, "%s: %s", key_of(body), event.message)
            metrics.EVENTS.labels(event.reason).inc()
            try:
                await self._client.create(EVENT, _event(body["metadata"], event))
            except ApiError as error:
                log.warning("Cannot post an Event: %s", error)


def _entered(old: Status, new: Status) -> Iterable[Event]:
    """Changes of condition that no step of a rollout has told of."""
    for kind in ("Ready", "Paused", "Stalled", "Suspended", "SourceChanged"):
        if (condition := new.condition(kind)) and new.holds(kind) and not old.holds(kind):
            yield Event(kind, condition.message, warning=kind in ("Stalled", "SourceChanged"))


def _event(metadata: Json, event: Event) -> Json:
    about = {field: metadata[field] for field in ("namespace", "name", "uid")}
    now = timestamp(time.time(), "seconds")
    return {
        # The name sorts Events of the same second, as client-go's do.
        "metadata": {"namespace": about["namespace"], "name": f"{about['name']}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": names.API_VERSION, "kind": names.KIND, **about},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message[:LONGEST_MESSAGE],
        "source": {"component": names.MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }

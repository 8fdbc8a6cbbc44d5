"""Keeps the logs of the pod on which a rollout fails, since the rollback may delete that pod."""

import asyncio
import logging
import math
from dataclasses import replace

from triton_operator.api import names
from triton_operator.api.status import Phase
from triton_operator.controller.context import ControllerContext
from triton_operator.kube.client import ApiError
from triton_operator.protocol.kept_logs import MAX_LINES, KeptLog, KeptLogs
from triton_operator.rollout.decide import Plan
from triton_operator.rollout.observed import ObservedState

log = logging.getLogger(__name__)

TIMEOUT = 2.0  # The rollback waits for the logs.


async def with_failure_logs(context: ControllerContext, observed: ObservedState, plan: Plan) -> Plan:
    """If the plan fails a rollout, add the logs to its candidate. Those of a shadow trial may quote requests."""
    before, failure = observed.resource.status.rollout.last_failure, plan.status.rollout.last_failure
    if failure is None or (before and before.replace(ended_at=failure.ended_at) == failure):
        return plan
    if (stored := plan.revisions.get(failure.revision)) is None:
        return plan
    annotations = {name: value for name, value in stored.annotations.items() if name != names.LOGS}
    attempt = observed.resource.status.rollout.attempt
    if failure.pods and not (attempt and attempt.phase is Phase.SHADOWING):
        began = failure.started_at if observed.resource.may_have_shadow_proxy else None  # not an earlier trial's lines
        seconds = math.ceil(max(context.clock() - began, 1)) if began else 0
        async with context.slot_released():
            kept = await _read(context, observed.resource.metadata.namespace, failure.pods[0], seconds)
        annotations[names.LOGS] = kept.model_dump_json(by_alias=True)
    return replace(plan, revisions={**plan.revisions, failure.revision: replace(stored, annotations=annotations)})


async def _read(context: ControllerContext, namespace: str, pod: str, seconds: int) -> KeptLogs:
    async def read(container: str, *, previous: bool) -> KeptLog | None:
        try:
            async with asyncio.timeout(TIMEOUT):
                text = await context.client.log(
                    namespace, pod, container, MAX_LINES, seconds, timestamps=True, previous=previous
                )
        except (ApiError, TimeoutError) as error:  # Most containers have no previous run.
            log.debug("Cannot read a log of pod %s: %r", pod, error)
            return None
        return KeptLog.of(container, text, previous=previous) if text else None

    reads = (read(each, previous=previous) for each in (names.TRITON, names.AGENT) for previous in (True, False))
    return KeptLogs(pod=pod, logs=list(filter(None, await asyncio.gather(*reads))))

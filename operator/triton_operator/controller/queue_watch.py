"""Stands in for the autoscaler while its meter is paused, by reading one pod's metrics and nothing else."""

import asyncio
from collections.abc import Callable

from triton_operator.autoscaling.meter import INTERVAL
from triton_operator.controller.pod_client import PodClient


async def watch_queues(client: PodClient, target: float, requeue: Callable[[], None]) -> None:
    """Ask for a reconcile once a queue time may be over the target, or the metrics cannot be read."""
    before = await _seconds_queued(client)
    while True:
        await asyncio.sleep(INTERVAL)
        after = await _seconds_queued(client)
        if before is None or after is None or not 0 <= after - before <= target:
            requeue()
            return
        before = after


async def _seconds_queued(client: PodClient) -> float | None:
    """None if that is not known, which it is not while a request waits."""
    queues = await client.queues()
    if not queues or any(queue.waiting for queue in queues.values()):
        return None
    return sum(queue.queued for queue in queues.values())

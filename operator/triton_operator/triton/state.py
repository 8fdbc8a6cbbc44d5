"""Reads what a server serves, from its index, its statistics and its configs."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from tritonclient.grpc import service_pb2 as pb

from triton_operator.api import names
from triton_operator.protocol.server_state import (
    ServedVersion,
    ServerState,
    Usage,
    cpu_groups_of,
    instances_of,
    keeps_its_queue,
    pins_of,
)
from triton_operator.triton.client import DeadlineError, ResponseError, TooLargeError, TritonClient, TritonError

# Model code can answer in Triton's place, so each of these limits what a pod can make the controller hold or wait for.
MAX_VERSIONS = 2048
MAX_KEPT_PER_VERSION = 16 * 2**10
CONCURRENT_READS = 4
STATE_TIMEOUT = 20.0
_VERSION = re.compile("[0-9]{1,18}")


async def read_state(triton: TritonClient, *, controlled: bool = True) -> ServerState:
    """The index has no counters, and omits a loaded model whose folder is gone; statistics have both.

    The index takes the control key, so without `controlled` there are only statistics.
    """
    try:
        async with asyncio.timeout(STATE_TIMEOUT):
            return await _state(triton, controlled)
    except TimeoutError:
        raise DeadlineError(f"its models could not be read within {STATE_TIMEOUT:g} s") from None


async def _state(triton: TritonClient, controlled: bool) -> ServerState:
    async def index() -> Sequence[Any]:
        return await triton.index() if controlled else ()

    release, indexed, statistics = await asyncio.gather(triton.server_version(), index(), triton.statistics())
    counted = {(model.name, model.version): model for model in statistics.model_stats}
    keys = sorted({(each.name, each.version) for each in indexed if each.state == "READY"} | counted.keys())
    if max(len(keys), len(indexed)) > MAX_VERSIONS or not all(_VERSION.fullmatch(number) for _, number in keys):
        raise ResponseError(f"it lists over {MAX_VERSIONS} versions, or one that is not a number")
    models: dict[str, dict[int, ServedVersion]] = {}
    for start in range(0, len(keys), CONCURRENT_READS):
        batch = keys[start : start + CONCURRENT_READS]
        versions = await asyncio.gather(*(_version(triton, name, n, counted.get((name, n))) for name, n in batch))
        for (name, number), version in zip(batch, versions, strict=True):
            if version is not None:
                models.setdefault(name, {})[int(number)] = version
    unloading = frozenset((each.name, each.version) for each in indexed if each.state == "UNLOADING")
    return ServerState(release[:64], models, unloading)


async def _version(triton: TritonClient, name: str, number: str, statistics: Any) -> ServedVersion | None:
    try:
        config = await triton.config(name, int(number))
    except TritonError:
        if await triton.is_ready(name, number):
            raise
        return None  # unloaded since it was listed
    marker, pins = config.parameters[names.MARKER].string_value, pins_of(config)
    if len(marker) + len(config.instance_group) + len(repr(pins)) > MAX_KEPT_PER_VERSION:
        raise TooLargeError(f"the config of {name[:200]} has too many instance groups or steps")
    statistics = statistics or pb.ModelStatistics()
    counters = statistics.inference_stats
    version = ServedVersion(
        marker=marker,
        instances=tuple(group.count for group in config.instance_group),
        cpu_groups=cpu_groups_of(config),
        decoupled=config.model_transaction_policy.decoupled,
        ignores_cancellation=config.HasField("dynamic_batching") and not keeps_its_queue(config),
        pins=pins,
        successes=counters.success.count,
        failures=counters.fail.count,
        nanoseconds=counters.success.ns,
        usage=_usage(config, statistics),
    )
    return version if await triton.is_ready(name, number) else None


def _usage(config: Any, statistics: Any) -> Usage:
    def computing(stats: Any) -> float:
        return float(stats.compute_input.ns + stats.compute_infer.ns + stats.compute_output.ns) / 1e9

    requests = statistics.inference_stats
    batchers = config.dynamic_batching, config.sequence_batching.oldest, config.sequence_batching.direct
    return Usage(
        requests=requests.queue.count,
        queued=requests.queue.ns / 1e9,
        computed=computing(requests),
        executions=statistics.execution_count,
        busy=sum(map(computing, statistics.batch_stats)),
        instances=instances_of(config) or 1,
        delay=max(batcher.max_queue_delay_microseconds for batcher in batchers) / 1e6,
    )

"""Takes one measurement: it starts a load, lets it warm up, and records windows until they agree."""

import asyncio
import time
import urllib.request
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from http.client import HTTPException
from operator import or_
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import PerfFlags
from triton_operator.profiler.hosts.base import TritonEndpoint
from triton_operator.profiler.load.inputs import Streams
from triton_operator.profiler.load.requests import SharedMemoryRegion, serialize_requests
from triton_operator.profiler.load.workers import LoadSpec, WorkerPool, default_max_workers, split_load
from triton_operator.profiler.windows import PHASES, SATURATED, ClientLoad, Window, WindowPolicy, pooled, with_duration
from triton_operator.triton.client import TritonClient, TritonError
from triton_operator.triton.sequences import Sequencing

SHARED_MEMORY = Path("/dev/shm")
MAX_IN_FLIGHT = 1024  # At a request rate, further requests wait, and the wait counts as latency.
RESPONSES_PER_CLIENT = 3  # in each window, after two responses of warm-up
MEGABYTE = 10**6
_POLL_INTERVAL = 0.05


class LoadGenerator:
    """The source of one model's load. It adds worker processes when they are the bottleneck."""

    def __init__(self, pool: WorkerPool, flags: PerfFlags, streams: Streams, timeout: float) -> None:
        self._pool, self._flags, self._streams, self._timeout = pool, flags, streams, timeout
        self._workers, self._max_workers = 1, flags.max_threads or default_max_workers()

    async def measure(
        self, endpoint: TritonEndpoint, models: Mapping[str, ModelConfig], load: ClientLoad, policy: WindowPolicy
    ) -> list[Window]:
        """`models` has the configs in use. Requests go to the last one."""
        config = list(models.values())[-1]
        region = SharedMemoryRegion() if self._flags.shared_memory == "system" else None
        requests = serialize_requests(config, self._flags, self._streams, load.items, region)
        spec = self._spec(endpoint.address, models.values(), load, requests)
        recorder = _WindowRecorder(self._pool, endpoint, models, load, self._timeout / (policy.max_windows + 3))
        async with _registered(endpoint.server, region):
            while True:
                await self._pool.start(split_load(spec, self._workers))
                may_grow = self._workers < min(self._max_workers, spec.concurrency)
                windows = await recorder.windows(policy, may_grow=may_grow)
                await self._pool.stop()
                if not may_grow or windows[-1].busy < SATURATED or windows[-1].errors:
                    return windows
                self._workers = min(self._workers * 2, self._max_workers)

    def _spec(
        self, address: str, configs: Collection[ModelConfig], load: ClientLoad, streams: list[list[bytes]]
    ) -> LoadSpec:
        flags = self._flags
        sequencing = reduce(or_, map(Sequencing.of, configs))
        sequences, has_steps = sequencing.needs_id, sequencing.needs_id and not sequencing.iterative
        concurrency = (flags.num_of_sequences if has_steps else MAX_IN_FLIGHT) if load.by_rate else int(load.level)
        if sequencing.iterative:  # Each request is a sequence, whose steps Triton schedules itself.
            streams = [[request] for stream in streams for request in stream]
        ids = range(*flags.sequence_id_range)
        if sequences and len(ids) < concurrency:
            raise ProfileError(f"sequence-id-range has {len(ids)} ids for {concurrency} sequences at once. Widen it.")
        as_written = flags.data_paths and "sequence_length" not in flags.model_fields_set
        return LoadSpec(
            address=address,
            streams=streams,
            streaming=flags.streaming or any(config.model_transaction_policy.decoupled for config in configs),
            concurrency=concurrency,
            rate=load.level if load.by_rate else 0,
            poisson=flags.request_distribution == "poisson",
            sequence_ids=ids if sequences else None,
            sequence_length=0 if as_written or not has_steps else flags.sequence_length,
            sequencing=sequencing,
        )


@dataclass(frozen=True)
class _WindowRecorder:
    pool: WorkerPool
    endpoint: TritonEndpoint
    models: Mapping[str, ModelConfig]
    load: ClientLoad
    max_seconds: float  # A slow model's window ends after this long, even if it has too few requests.

    async def windows(self, policy: WindowPolicy, *, may_grow: bool) -> list[Window]:
        """Stops early if a request fails, or if more worker processes are needed."""
        clients = 1 if self.load.by_rate else int(self.load.level)
        warmup = await self._window(policy.seconds / 5, 2 * clients)
        if warmup.errors:
            return [pooled([warmup, await self._window(policy.seconds, 0)])]
        windows: list[Window] = []
        before = await self._counters()
        while len(windows) < policy.max_windows and not policy.is_stable(windows):
            window = await self._window(policy.seconds, max(policy.requests, RESPONSES_PER_CLIENT * clients))
            after = await self._counters()
            increase = {key: after[key] - before[key] for key in after.keys() & before.keys()}
            server = {name: value for (model, name), value in increase.items() if not model}
            waits = {model: value for (model, _), value in increase.items() if model}
            windows.append(window.replace(server=server, waits=waits))
            before = after
            if window.errors or (may_grow and window.busy >= SATURATED):
                break
        readings = await read_gauges(self.endpoint.metrics_url)
        return [window.replace(gauges=readings.values) for window in windows[-policy.windows :]]

    async def _window(self, seconds: float, requests: int) -> Window:
        began, cuts = time.monotonic(), []
        await asyncio.sleep(seconds)
        cuts.append(await self.pool.cut())
        while (total := pooled([part for cut in cuts for part in cut])).requests < requests and not total.errors:
            if total.requests and time.monotonic() > began + self.max_seconds:
                break
            await asyncio.sleep(max(min(_POLL_INTERVAL, seconds), (time.monotonic() - began) / 20))
            cuts.append(await self.pool.cut())
        by_worker = list(zip(*cuts, strict=True))
        elapsed = sum(part.seconds for part in by_worker[0])
        busy = max(sum(part.busy * part.seconds for part in parts) for parts in by_worker) / elapsed
        return with_duration(total, self.load, elapsed).replace(busy=busy)

    async def _counters(self) -> dict[tuple[str, str], float]:
        """Totals are keyed ("", name), and queue times (model, "queue"). An ensemble's times are its members'."""
        counters: Counter[tuple[str, str]] = Counter()
        entry_model = list(self.models)[-1]
        with suppress(TritonError):  # If the server has died, the failed requests report that.
            for model in (await self.endpoint.server.statistics()).model_stats:
                stats, config = model.inference_stats, self.models.get(model.name)
                if model.name == entry_model:
                    counters["", "requests"] += stats.success.count
                if config is not None and not config.HasField("ensemble_scheduling"):
                    counters.update({("", phase): getattr(stats, phase).ns / 1e9 for phase in PHASES})
                    counters.update({("", "items"): model.inference_count, ("", "executions"): model.execution_count})
                    counters[model.name, "queue"] += stats.queue.ns / 1e9
        return dict(counters)


@asynccontextmanager
async def _registered(server: TritonClient, region: SharedMemoryRegion | None) -> AsyncIterator[None]:
    if region is None:
        yield
        return
    file = SHARED_MEMORY / region.name
    try:
        try:
            file.touch(0o600, exist_ok=False)
            file.write_bytes(region.data)
            await server.share_memory(region.name, len(region.data))
        except (OSError, TritonError) as error:
            raise ProfileError(
                f"shared-memory: system cannot be used: {error}. The server must share /dev/shm and a user with"
                " this process; from release 26.04 it also needs allow-client-shm: true in triton_server_flags."
            ) from None
        yield
    finally:
        file.unlink(missing_ok=True)
        with suppress(TritonError):
            await server.unshare_memory(region.name)


class Gauges(NamedTuple):
    values: dict[str, float]
    gpus: list[str]  # their UUIDs


def parse_gauges(text: str) -> Gauges:
    """Memory and power are summed over the GPUs, and utilization is averaged."""
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(("nv_gpu_", "nv_cpu_memory_")))
    samples = [sample for family in text_string_to_metric_families(wanted) for sample in family.samples]
    gpus = sorted({sample.labels["gpu_uuid"] for sample in samples if "gpu_uuid" in sample.labels})
    sums: dict[str, float] = {}
    for sample in samples:
        sums[sample.name] = sums.get(sample.name, 0) + sample.value
    values = {}
    for device, used, free in (
        ("gpu", "gpu_used_memory", "gpu_free_memory"),
        ("cpu", "cpu_used_ram", "cpu_available_ram"),
    ):
        if (total := sums.get(f"nv_{device}_memory_total_bytes")) and f"nv_{device}_memory_used_bytes" in sums:
            values[used] = sums[f"nv_{device}_memory_used_bytes"] / MEGABYTE
            values[free] = total / MEGABYTE - values[used]
    for tag, name, factor in (
        ("gpu_total_memory", "nv_gpu_memory_total_bytes", 1 / MEGABYTE),
        ("gpu_utilization", "nv_gpu_utilization", 100 / max(len(gpus), 1)),
        ("gpu_power_usage", "nv_gpu_power_usage", 1),
    ):
        if name in sums:
            values[tag] = sums[name] * factor
    return Gauges(values, gpus)


async def read_gauges(url: str | None) -> Gauges:
    """Reads memory and GPU use from Triton's metrics endpoint. Without one, the reading is empty."""

    def fetch(url: str) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2) as response:
            return str(response.read(2**24).decode(errors="replace"))

    try:
        return parse_gauges(await asyncio.to_thread(fetch, url)) if url else Gauges({}, [])
    except (OSError, ValueError, HTTPException):
        return Gauges({}, [])

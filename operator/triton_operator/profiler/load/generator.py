"""One measurement: put a load on a model, let it settle, and cut it into windows until they agree."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import PerfFlags
from triton_operator.profiler.hosts.base import TritonEndpoint
from triton_operator.profiler.load import gauges
from triton_operator.profiler.load.inputs import SharedMemoryRegion, Streams, serialize_requests
from triton_operator.profiler.load.pool import LoadSpec, WorkerPool, default_max_workers, split_load
from triton_operator.profiler.windows import PHASES, SATURATED, ClientLoad, Window, WindowPolicy, pooled, with_duration
from triton_operator.triton import tensors
from triton_operator.triton.client import TritonClient, TritonError

SHARED_MEMORY = Path("/dev/shm")
MAX_IN_FLIGHT = 1024  # under a request rate; more wait their turn, and that counts as latency
RESPONSES_PER_CLIENT = 3  # each client is answered about this often in a window, and twice before the first
_POLL_INTERVAL = 0.05


class LoadGenerator:
    def __init__(self, pool: WorkerPool, flags: PerfFlags, streams: Streams, timeout: float) -> None:
        self._pool, self._flags, self._streams, self._timeout = pool, flags, streams, timeout
        self._workers, self._max_workers = 1, flags.max_threads or default_max_workers()

    async def measure(
        self, endpoint: TritonEndpoint, models: Mapping[str, ModelConfig], load: ClientLoad, policy: WindowPolicy
    ) -> list[Window]:
        """`models` has the configs in use, with that of the model to call last."""
        config = list(models.values())[-1]
        region = (
            SharedMemoryRegion(f"tritonctl-{secrets.token_hex(8)}") if self._flags.shared_memory == "system" else None
        )
        spec = self._spec(
            endpoint, models, load, serialize_requests(config, self._flags, self._streams, load.items, region)
        )
        async with _registered(endpoint.server, region):
            while True:
                await self._pool.start(split_load(spec, self._workers))
                may_grow = self._workers < min(self._max_workers, spec.concurrency)
                recorder = _WindowRecorder(self._pool, endpoint, models, load, self._timeout / (policy.max_windows + 3))
                windows = await recorder.windows(policy, may_grow=may_grow)
                await self._pool.stop()
                if not may_grow or windows[-1].busy < SATURATED or windows[-1].errors:
                    return windows
                self._workers = min(self._workers * 2, self._max_workers)

    def _spec(
        self, endpoint: TritonEndpoint, models: Mapping[str, ModelConfig], load: ClientLoad, streams: list[list[bytes]]
    ) -> LoadSpec:
        flags, configs = self._flags, models.values()
        sequences = any(config.HasField("sequence_batching") for config in configs)
        concurrency = (flags.num_of_sequences if sequences else MAX_IN_FLIGHT) if load.by_rate else int(load.level)
        ids = range(*flags.sequence_id_range)
        if sequences and len(ids) < concurrency:
            raise ProfileError(f"sequence-id-range has {len(ids)} ids for {concurrency} sequences at once. Widen it.")
        as_written = flags.data_paths and "sequence_length" not in flags.model_fields_set
        return LoadSpec(
            address=endpoint.address,
            streams=streams,
            streaming=flags.streaming or any(config.model_transaction_policy.decoupled for config in configs),
            concurrency=concurrency,
            rate=load.level if load.by_rate else 0,
            poisson=flags.request_distribution == "poisson",
            sequence_ids=ids if sequences else None,
            sequence_length=0 if as_written else flags.sequence_length,
            named_sequences=any(map(tensors.has_named_sequences, configs)),
        )


class _WindowRecorder:
    def __init__(
        self,
        pool: WorkerPool,
        endpoint: TritonEndpoint,
        models: Mapping[str, ModelConfig],
        load: ClientLoad,
        max_seconds: float,
    ) -> None:
        """A slow model's window ends after `max_seconds` seconds, with fewer requests than it should have."""
        self._pool, self._endpoint, self._models, self._load = pool, endpoint, models, load
        self._max_seconds = max_seconds
        self._clients = 1 if load.by_rate else int(load.level)

    async def windows(self, policy: WindowPolicy, *, may_grow: bool) -> list[Window]:
        """They end early at a failed request, and if more processes are needed."""
        warmup = await self._window(policy.seconds / 5, 2 * self._clients)
        if warmup.errors:
            return [pooled([warmup, await self._window(policy.seconds, 0)])]
        windows: list[Window] = []
        before = await self._counters()
        while len(windows) < policy.max_windows and not policy.is_stable(windows):
            window = await self._window(policy.seconds, max(policy.requests, RESPONSES_PER_CLIENT * self._clients))
            after = await self._counters()
            increase = {key: after[key] - before[key] for key in after.keys() & before.keys()}
            windows.append(
                window.replace(
                    server={name: value for (model, name), value in increase.items() if not model},
                    waits={model: value for (model, _), value in increase.items() if model},
                )
            )
            before = after
            if window.errors or (may_grow and window.busy >= SATURATED):
                break
        readings = await gauges.read(self._endpoint.metrics_url)
        return [window.replace(gauges=readings.values) for window in windows[-policy.windows :]]

    async def _window(self, seconds: float, requests: int) -> Window:
        began, cuts = time.monotonic(), []
        await asyncio.sleep(seconds)
        cuts.append(await self._pool.cut())
        while (total := pooled([part for cut in cuts for part in cut])).requests < requests and not total.errors:
            if total.requests and time.monotonic() > began + self._max_seconds:
                break
            await asyncio.sleep(max(min(_POLL_INTERVAL, seconds), (time.monotonic() - began) / 20))
            cuts.append(await self._pool.cut())
        by_worker = list(zip(*cuts, strict=True))
        elapsed = sum(part.seconds for part in by_worker[0])
        busy = max(sum(part.busy * part.seconds for part in parts) for parts in by_worker) / elapsed
        return with_duration(total, self._load, elapsed).replace(busy=busy)

    async def _counters(self) -> dict[tuple[str, str], float]:
        """By ("", name) for the whole, and by (model, "queue"). An ensemble's times are those of its members."""
        counters: Counter[tuple[str, str]] = Counter()
        entry_model = list(self._models)[-1]
        with suppress(TritonError):  # if the server has died, the requests say so
            for model in (await self._endpoint.server.statistics()).model_stats:
                stats, config = model.inference_stats, self._models.get(model.name)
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

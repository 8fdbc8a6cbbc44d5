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
from triton_operator.profiler.config.flags import Flags
from triton_operator.profiler.hosts.base import Endpoint
from triton_operator.profiler.load import gauges
from triton_operator.profiler.load.crew import Crew, most_workers, shares
from triton_operator.profiler.load.inputs import Streams
from triton_operator.profiler.load.orders import Order
from triton_operator.profiler.load.requests import Region, serialized
from triton_operator.profiler.windows import PHASES, SATURATED, Effort, Load, Window, pooled, timed
from triton_operator.triton import tensors
from triton_operator.triton.client import TritonClient, TritonError

SHARED_MEMORY = Path("/dev/shm")
MOST_IN_FLIGHT = 1024  # under a request rate; more wait their turn, and that counts as latency
TURNS = 3  # each client is answered about this often in a window, and twice before the first
_POLL = 0.05


class Generator:
    def __init__(self, crew: Crew, flags: Flags, streams: Streams, patience: float) -> None:
        self._crew, self._flags, self._streams, self._patience = crew, flags, streams, patience
        self._workers, self._most_workers = 1, flags.max_threads or most_workers()

    async def measure(
        self, endpoint: Endpoint, family: Mapping[str, ModelConfig], load: Load, effort: Effort
    ) -> list[Window]:
        """`family` has the configs in use, with that of the model to call last."""
        config = list(family.values())[-1]
        region = Region(f"tritonctl-{secrets.token_hex(8)}") if self._flags.shared_memory == "system" else None
        order = self._order(endpoint, family, load, serialized(config, self._flags, self._streams, load.items, region))
        async with _shared(endpoint.server, region):
            while True:
                await self._crew.start(shares(order, self._workers))
                may_grow = self._workers < min(self._most_workers, order.lanes)
                watch = _Watch(self._crew, endpoint, family, load, self._patience / (effort.most_windows + 3))
                windows = await watch.windows(effort, may_grow=may_grow)
                await self._crew.stop()
                if not may_grow or windows[-1].busy < SATURATED or windows[-1].errors:
                    return windows
                self._workers = min(self._workers * 2, self._most_workers)

    def _order(
        self, endpoint: Endpoint, family: Mapping[str, ModelConfig], load: Load, streams: list[list[bytes]]
    ) -> Order:
        flags, configs = self._flags, family.values()
        sequences = any(config.HasField("sequence_batching") for config in configs)
        lanes = (flags.num_of_sequences if sequences else MOST_IN_FLIGHT) if load.by_rate else int(load.level)
        ids = range(*flags.sequence_id_range)
        if sequences and len(ids) < lanes:
            raise ProfileError(f"sequence-id-range has {len(ids)} ids for {lanes} sequences at once. Widen it.")
        as_written = flags.data_paths and "sequence_length" not in flags.model_fields_set
        return Order(
            address=endpoint.address,
            streams=streams,
            streaming=flags.streaming or any(config.model_transaction_policy.decoupled for config in configs),
            lanes=lanes,
            rate=load.level if load.by_rate else 0,
            poisson=flags.request_distribution == "poisson",
            sequence_ids=ids if sequences else None,
            sequence_length=0 if as_written else flags.sequence_length,
            named_sequences=any(map(tensors.has_named_sequences, configs)),
        )


class _Watch:
    def __init__(
        self, crew: Crew, endpoint: Endpoint, family: Mapping[str, ModelConfig], load: Load, longest: float
    ) -> None:
        """A slow model's window ends after `longest` seconds, with fewer requests than it should have."""
        self._crew, self._endpoint, self._family, self._load = crew, endpoint, family, load
        self._longest = longest
        self._clients = 1 if load.by_rate else int(load.level)

    async def windows(self, effort: Effort, *, may_grow: bool) -> list[Window]:
        """They end early at a failed request, and if more processes are needed."""
        settling = await self._window(effort.seconds / 5, 2 * self._clients)
        if settling.errors:
            return [pooled([settling, await self._window(effort.seconds, 0)])]
        windows: list[Window] = []
        before = await self._counters()
        while len(windows) < effort.most_windows and not effort.is_stable(windows):
            window = await self._window(effort.seconds, max(effort.requests, TURNS * self._clients))
            after = await self._counters()
            rise = {key: after[key] - before[key] for key in after.keys() & before.keys()}
            windows.append(
                window.replace(
                    server={name: value for (model, name), value in rise.items() if not model},
                    waits={model: value for (model, _), value in rise.items() if model},
                )
            )
            before = after
            if window.errors or (may_grow and window.busy >= SATURATED):
                break
        readings = await gauges.read(self._endpoint.metrics_url)
        return [window.replace(gauges=readings.values) for window in windows[-effort.windows :]]

    async def _window(self, seconds: float, requests: int) -> Window:
        began, cuts = time.monotonic(), []
        await asyncio.sleep(seconds)
        cuts.append(await self._crew.cut())
        while (whole := pooled([part for cut in cuts for part in cut])).requests < requests and not whole.errors:
            if whole.requests and time.monotonic() > began + self._longest:
                break
            await asyncio.sleep(max(min(_POLL, seconds), (time.monotonic() - began) / 20))
            cuts.append(await self._crew.cut())
        by_worker = list(zip(*cuts, strict=True))
        elapsed = sum(part.seconds for part in by_worker[0])
        busy = max(sum(part.busy * part.seconds for part in parts) for parts in by_worker) / elapsed
        return timed(whole, self._load, elapsed).replace(busy=busy)

    async def _counters(self) -> dict[tuple[str, str], float]:
        """By ("", name) for the whole, and by (model, "queue"). An ensemble's times are those of its members."""
        counters: Counter[tuple[str, str]] = Counter()
        called = list(self._family)[-1]
        with suppress(TritonError):  # if the server has died, the requests say so
            for model in (await self._endpoint.server.statistics()).model_stats:
                stats, config = model.inference_stats, self._family.get(model.name)
                if model.name == called:
                    counters["", "requests"] += stats.success.count
                if config is not None and not config.HasField("ensemble_scheduling"):
                    counters.update({("", phase): getattr(stats, phase).ns / 1e9 for phase in PHASES})
                    counters.update({("", "items"): model.inference_count, ("", "executions"): model.execution_count})
                    counters[model.name, "queue"] += stats.queue.ns / 1e9
        return dict(counters)


@asynccontextmanager
async def _shared(server: TritonClient, region: Region | None) -> AsyncIterator[None]:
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

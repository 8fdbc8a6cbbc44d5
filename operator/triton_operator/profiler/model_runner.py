"""Loads and measures variants on a real server, and resets the server after an error so that the search can go on."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import digest
from triton_operator.modelconfig import ConfigError, Context, Model, ModelConfig, Severity
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.hosts.base import Host, is_live, members_of
from triton_operator.profiler.load import inputs
from triton_operator.profiler.load.generator import LoadGenerator, read_gauges
from triton_operator.profiler.load.workers import WorkerPool
from triton_operator.profiler.variants import LoadedVariant, Patches, VariantError, config_on_cpu
from triton_operator.profiler.windows import ClientLoad, Window, WindowPolicy, pooled
from triton_operator.triton.client import DeadlineError, TritonError

INSTANCE_REMOVAL_SECONDS = 1.0  # Triton takes at least this long to remove an instance.
_MEMORY_METRICS = {"gpu_used_memory", "gpu_free_memory", "cpu_used_ram", "cpu_available_ram"}


async def base_configs(task: ProfileTask, host: Host) -> dict[str, ModelConfig]:
    """The configs of the model and of every model that it calls. Each comes after the models that it calls."""
    models: dict[str, ModelConfig] = {}

    async def add(model: str, callers: tuple[str, ...]) -> None:
        config = await host.config(model)
        for other in (*members_of(config), *host.callees(model), *(() if callers else task.callees)):
            if other not in models and other not in (*callers, model):
                await add(other, (*callers, model))
        if config.backend == "python" and " " in model:
            raise ProfileError(f"Triton's Python backend hangs on the space in the name {model!r}. Rename its folder.")
        config = modelconfig.overlay(config, task.pinned.get(model, {}))
        config.name = model
        models[model] = config_on_cpu(config) if task.on_cpu is None or model in task.on_cpu else config

    await add(task.model, ())
    return models


class ModelRunner:
    """The Measurer for one model, with its members, on a real Triton."""

    def __init__(self, task: ProfileTask, host: Host, pool: WorkerPool, bases: Mapping[str, ModelConfig]) -> None:
        self.bases = bases
        self.completed: Mapping[str, ModelConfig] = {}
        self.gpus: list[str] = []
        self._task, self._host, self._pool, self._timeout = task, host, pool, task.config.perf_analyzer_timeout
        self._sent: dict[str, ModelConfig] = {}
        self._in_use: dict[str, ModelConfig] = {}
        self._first_load: dict[str, float] = {}  # seconds
        self._reloads: Counter[str] = Counter()
        self._known_errors = _lint_errors(bases)

    async def open(self, files: Mapping[str, str], example: inputs.Example | None) -> str | None:
        """Loads the current config. Returns the checkpoint's key, or None if the models' files cannot be read."""
        task, host = self._task, self._host
        await host.prepare(task, self.bases)
        try:
            loaded = await self.load_variant({})
        except VariantError as error:
            hint = "" if task.on_cpu is None or "GPU" not in str(error) else " If there is no GPU, pass --cpu."
            raise ProfileError(f"the current config does not load: {error}{hint}") from None
        self.completed = self._in_use
        flags, example = task.flags, None if task.flags.sets_inputs else example
        if example and (parameters := example.check.parameters):
            flags = flags.model_copy(update={"request_parameter": parameters | flags.request_parameter})
        streams = inputs.input_streams(self.completed[task.model], flags, files, example)
        self._generator = LoadGenerator(self._pool, flags, streams, self._timeout)
        self.gpus = (await read_gauges(host.endpoint.metrics_url)).gpus
        if (fingerprint := host.fingerprint(self.bases)) is None:
            return None
        server = [await host.endpoint.server.server_version(), task.server_flags, task.environment, self.gpus]
        sent = [flags.model_dump(mode="json", exclude_unset=True), inputs.fingerprint(streams)]
        return digest([fingerprint, loaded.identity, server, sent], 20)

    async def load_variant(self, patches: Patches) -> LoadedVariant:
        configs = self._configs(patches)
        if self._sent and self._sent != configs and _MEMORY_METRICS & self._task.goal.tags():
            await self._reset()  # A backend may keep the memory of the previous variant.
        while True:
            fresh = not self._sent
            try:
                return await self._load(configs)
            except TritonError as error:
                cause = await self._cause(error)
                await self._reset()
                # The previous variant may have used up the memory, or crashed the server, so try once on a new one.
                if fresh or isinstance(error, DeadlineError):
                    raise VariantError(cause) from None

    def _configs(self, patches: Patches) -> dict[str, ModelConfig]:
        try:
            configs = {name: modelconfig.overlay(base, patches.get(name, {})) for name, base in self.bases.items()}
        except ConfigError as error:
            raise VariantError(error.message) from None
        if errors := _lint_errors(configs) - self._known_errors:
            raise VariantError(min(errors))
        return configs

    async def _load(self, configs: Mapping[str, ModelConfig]) -> LoadedVariant:
        server = self._host.endpoint.server
        for model, config in configs.items():
            if self._sent.get(model) != config:
                began = time.monotonic()
                await server.load_as(model, self._with_reload_marker(model, config), self._timeout)
                self._first_load.setdefault(model, time.monotonic() - began)
                self._sent[model] = config
        ready = await server.ready_versions()
        if missing := [model for model in configs if model not in ready]:
            self._sent.clear()
            raise VariantError(f"{missing[0]} no longer matches the configs of its members, so Triton unloaded it.")
        version, model = self._task.flags.model_version, self._task.model
        if version is not None and version not in ready[model]:
            raise VariantError(f"it does not serve version {version}, which model-version asks for.")
        self._in_use = {name: await server.config(name, ready[name][-1]) for name in configs}
        return LoadedVariant.of(model, self._in_use, ready)

    def _with_reload_marker(self, model: str, config: ModelConfig) -> ModelConfig:
        """A changed parameter forces a full reload, which for a small model is faster than removing instances."""
        before, after = (sum(g.count or 1 for g in c.instance_group) for c in (self._sent.get(model, config), config))
        self._reloads[model] += (before - after) * INSTANCE_REMOVAL_SECONDS > self._first_load.get(model, 0) * after
        marker = {"parameters": {names.MARKER: {"string_value": str(self._reloads[model])}}}
        return modelconfig.overlay(config, marker) if self._reloads[model] else config

    async def measure(self, load: ClientLoad, policy: WindowPolicy) -> list[Window]:
        """Measures the variant that was loaded last."""
        try:
            async with asyncio.timeout(self._timeout):
                windows = await self._generator.measure(self._host.endpoint, self._in_use, load, policy)
        except TimeoutError:
            await self._pool.kill()
            await self._reset()
            fix = "Raise perf_analyzer_timeout if the model needs longer"
            raise VariantError(f"at {load}, the measurement took over {self._timeout:g} s. {fix}.") from None
        if (total := pooled(windows)).errors:
            alive, hint = await is_live(self._host.endpoint.server), self._host.log_hint()
            await self._reset()
            if not alive:
                raise VariantError(f"at {load}, the server died.{hint}")
            if not total.requests:
                raise VariantError(f"at {load}, every request failed: {_sentence(total.error)}")
        return windows

    async def _cause(self, error: TritonError) -> str:
        if isinstance(error, DeadlineError):
            return f"loading it took over {self._timeout:g} s. Raise perf_analyzer_timeout if it needs longer."
        if not await is_live(self._host.endpoint.server):
            return f"the server died while loading it.{self._host.log_hint()}"
        return _sentence(str(error)) + (self._host.log_hint() if "failed to poll" in str(error) else "")

    async def _reset(self) -> None:
        self._sent.clear()
        await self._host.reset()

    def is_loaded(self, patches: Patches) -> bool:
        return all(
            self._sent.get(name) == modelconfig.overlay(b, patches.get(name, {})) for name, b in self.bases.items()
        )


def _lint_errors(configs: Mapping[str, ModelConfig]) -> set[str]:
    """Variants are linted first, since Triton gives no cause for most of these errors and crashes on some."""
    findings = modelconfig.check({name: Model(config) for name, config in configs.items()}, Context())
    return {finding.message for finding in findings if finding.severity is Severity.ERROR}


def _sentence(text: str) -> str:
    return " ".join(text.split())[:600].rstrip(".;") + "."

"""Launch mode `remote`, in which the profiler measures a Triton that someone else runs."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.hosts.base import Host, LocalRepository, TritonEndpoint, members_of, wait_until_live
from triton_operator.revisions.resolve import with_versions
from triton_operator.triton.client import TritonClient, TritonError

RESTART_TIMEOUT = 60.0


class RemoteHost(Host):
    """A running Triton. Afterwards, the models that it had loaded are restored and all others are unloaded."""

    def __init__(self, config: AnalyzerConfig) -> None:
        self._address = config.triton_grpc_endpoint or "localhost:8001"
        self._metrics_url = config.triton_metrics_url
        if not config.triton_grpc_endpoint:
            self._metrics_url = self._metrics_url or "http://localhost:8002/metrics"
        folder = Path(config.model_repository or "").expanduser()
        self._local_copy = LocalRepository(folder) if config.model_repository and folder.is_dir() else None
        self._timeout = config.perf_analyzer_timeout
        self._loaded_before: dict[str, list[int]] | None = None
        self._original: dict[str, ModelConfig] = {}
        self._changed: list[str] = []

    def top_level_models(self) -> list[str]:
        raise ProfileError("profile_models is not set. Name the models that may be reloaded on the remote server.")

    async def config(self, model: str) -> ModelConfig:
        if self._loaded_before is None:
            self.endpoint = TritonEndpoint(TritonClient(self._address, ""), self._address, self._metrics_url)
        server = self.endpoint.server
        try:
            if self._loaded_before is None:
                self._loaded_before = await server.ready_versions()
            if model not in self._loaded_before:
                self._original[model] = ModelConfig()
                await server.load(model, self._timeout)
            versions = (await server.ready_versions())[model]
            config = await server.config(model, versions[-1])
        except TritonError as error:
            fix = "Check triton_grpc_endpoint, and that the server has the model and --model-control-mode=explicit"
            raise ProfileError(f"cannot read {model} from {self._address}: {error}. {fix}.") from None
        if modelconfig.select_versions(config, versions) != versions:  # The reported policy can be stale.
            config = with_versions(config, versions)
        self._original[model] = config
        for member in members_of(config):
            self._original.setdefault(member, ModelConfig())
        return _without_filled_in_fields(config)

    def callees(self, model: str) -> list[str]:
        return []

    def fingerprint(self, models: Mapping[str, ModelConfig]) -> str | None:
        if self._local_copy and set(self._local_copy.names()).issuperset(models):
            return digest([self._local_copy.fingerprint(models), self._address], 32)
        return None

    async def prepare(self, task: ProfileTask, models: Mapping[str, ModelConfig]) -> None:
        """Finds out whether the server accepts loads, before any model is recorded as changed."""
        model = next(iter(models))
        try:
            await self.endpoint.server.load_as(model, self._original[model], self._timeout)
        except TritonError as error:
            fix = "Start it with --model-control-mode=explicit"
            raise ProfileError(f"{self._address} refused a config for {model}: {error}. {fix}.") from None
        self._changed = list(models)

    async def reset(self) -> None:
        if not await wait_until_live(self.endpoint.server, RESTART_TIMEOUT):
            fix = "Restart the server, and run this command again"
            raise ProfileError(f"{self._address} has not answered for {RESTART_TIMEOUT:g} s. {fix}.")
        for model in reversed(self._changed):
            with suppress(TritonError):
                await self.endpoint.server.unload(model, self._timeout)

    async def release(self) -> None:
        if self._loaded_before is None:
            return
        original, changed, before = self._original, self._changed, self._loaded_before
        self._original, self._changed, self._loaded_before = {}, [], None
        server = self.endpoint.server
        try:
            for model in (model for model in original if model not in before):
                await server.unload(model, self._timeout)
            for model in (model for model in changed if model in before):
                await server.load_as(model, original[model], self._timeout)
            for model in before.keys() - (await server.ready_versions()).keys():  # ensembles that share a member
                await server.load(model, self._timeout)
        except TritonError as error:
            fix = f"Unload {', '.join(original)} there, and load what you need"
            raise ProfileError(f"the models of {self._address} could not be restored: {error}. {fix}.") from None
        finally:
            await server.close()


def _without_filled_in_fields(config: ModelConfig) -> ModelConfig:
    """Triton fills in a preferred batch size, which would rule out every smaller max_batch_size."""
    written = deepcopy(config)
    if list(written.dynamic_batching.preferred_batch_size) == [written.max_batch_size]:
        written.dynamic_batching.ClearField("preferred_batch_size")
    for group in written.instance_group:
        group.ClearField("name")
    return written

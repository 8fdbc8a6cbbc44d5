"""Somebody else's Triton. What it had loaded is loaded again afterwards, and what it had not is unloaded."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.config.tasks import Task
from triton_operator.profiler.hosts.base import Endpoint, Host, comes_up
from triton_operator.profiler.hosts.repository import Repository, members_of
from triton_operator.revisions.pinning import copy_of, with_versions
from triton_operator.triton.client import TritonClient, TritonError

RESTART_PATIENCE = 60.0


@dataclass(frozen=True)
class _Found:
    config: ModelConfig
    was_loaded: bool


class RemoteHost(Host):
    def __init__(self, config: AnalyzerConfig) -> None:
        self._address = config.triton_grpc_endpoint or "localhost:8001"
        self._metrics_url = config.triton_metrics_url
        if not config.triton_grpc_endpoint:
            self._metrics_url = self._metrics_url or "http://localhost:8002/metrics"
        folder = Path(config.model_repository or "").expanduser()
        self._repository = Repository(folder) if config.model_repository and folder.is_dir() else None
        self._patience = config.perf_analyzer_timeout
        self._before: dict[str, list[int]] | None = None
        self._found: dict[str, _Found] = {}
        self._changed: list[str] = []

    def uncalled_models(self) -> list[str]:
        raise ProfileError("a remote server's models are reloaded only if they are named. Set profile_models.")

    async def config(self, model: str) -> ModelConfig:
        if self._before is None:
            self.endpoint = Endpoint(TritonClient(self._address, ""), self._address, self._metrics_url)
        server = self.endpoint.server
        try:
            if self._before is None:
                self._before = await server.ready_versions()
            if model not in self._before:
                self._found[model] = _Found(ModelConfig(), was_loaded=False)
                await server.load(model, self._patience)
            versions = (await server.ready_versions())[model]
            config = await server.config(model, versions[-1])
        except TritonError as error:
            mend = "Check triton_grpc_endpoint; the server must have the model, and --model-control-mode=explicit"
            raise ProfileError(f"{self._address} does not give {model}: {error}. {mend}.") from None
        if modelconfig.select_versions(config, versions) != versions:  # the policy that it reports can be stale
            config = with_versions(config, versions)
        self._found[model] = _Found(config, model in self._before)
        for member in members_of(config):
            self._found.setdefault(member, _Found(ModelConfig(), member in self._before))
        return _as_written(config)

    def callees(self, model: str) -> list[str]:
        return []

    def fingerprint(self, family: Mapping[str, ModelConfig]) -> str | None:
        if self._repository and set(self._repository.names()).issuperset(family):
            return digest([self._repository.fingerprint(family), self._address], 32)
        return None

    async def prepare(self, task: Task, family: Mapping[str, ModelConfig]) -> None:
        """A server that takes no loads says so now, before anything counts as changed."""
        model = next(iter(family))
        try:
            await self.endpoint.server.load_as(model, self._found[model].config, self._patience)
        except TritonError as error:
            mend = "Start it with --model-control-mode=explicit"
            raise ProfileError(f"{self._address} does not take a config for {model}: {error}. {mend}.") from None
        self._changed = list(family)

    async def reset(self) -> None:
        if not await comes_up(self.endpoint.server, RESTART_PATIENCE):
            mend = "Start it again, and run this again"
            raise ProfileError(f"{self._address} has not answered for {RESTART_PATIENCE:g} s. {mend}.")
        for model in reversed(self._changed):
            with suppress(TritonError):
                await self.endpoint.server.unload(model, self._patience)

    async def release(self) -> None:
        if self._before is None:
            return
        found, changed, before = self._found, self._changed, self._before
        self._found, self._changed, self._before = {}, [], None
        server = self.endpoint.server
        try:
            for model in (model for model, each in found.items() if not each.was_loaded):
                await server.unload(model, self._patience)
            for model in (model for model in changed if found[model].was_loaded):
                await server.load_as(model, found[model].config, self._patience)
            for model in before.keys() - (await server.ready_versions()).keys():  # other ensembles of these members
                await server.load(model, self._patience)
        except TritonError as error:
            mend = f"Unload {', '.join(found)} there, and load what you need"
            raise ProfileError(f"what {self._address} had loaded could not be put back: {error}. {mend}.") from None
        finally:
            await server.close()


def _as_written(config: ModelConfig) -> ModelConfig:
    """Triton fills in a preferred size, which would rule out every smaller max_batch_size."""
    written = copy_of(config)
    if list(written.dynamic_batching.preferred_batch_size) == [written.max_batch_size]:
        written.dynamic_batching.ClearField("preferred_batch_size")
    for group in written.instance_group:
        group.ClearField("name")
    return written

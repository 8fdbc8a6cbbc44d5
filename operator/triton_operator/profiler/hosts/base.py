"""What the profiler needs of a server, wherever that runs."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.triton.client import TritonClient, TritonError


@dataclass(frozen=True)
class TritonEndpoint:
    server: TritonClient
    address: str
    metrics_url: str | None


class Host(ABC):
    endpoint: TritonEndpoint

    @abstractmethod
    def top_level_models(self) -> list[str]:
        """What to profile when the file names nothing."""

    @abstractmethod
    async def config(self, model: str) -> ModelConfig:
        """The config that variants are laid over."""

    @abstractmethod
    def callees(self, model: str) -> list[str]:
        """The models that its Python code seems to call."""

    @abstractmethod
    def fingerprint(self, models: Mapping[str, ModelConfig]) -> str | None:
        """Changes with these models' files and with the machine. None if the files cannot be seen."""

    @abstractmethod
    async def prepare(self, task: ProfileTask, models: Mapping[str, ModelConfig]) -> None:
        """Afterwards, `endpoint` can load these models."""

    @abstractmethod
    async def reset(self) -> None:
        """After a fault: a backend's process may be dead, or a load stuck, while every health check passes."""

    @abstractmethod
    async def release(self) -> None:
        """The work on a model has ended, in whatever way."""

    def log_hint(self) -> str:
        """What the server's log says of a fault, as a sentence to append."""
        return ""


async def is_live(server: TritonClient) -> bool:
    try:
        await server.server_version()
    except TritonError:
        return False
    return True


async def wait_until_live(server: TritonClient, seconds: float, has_exited: Callable[[], bool] = lambda: False) -> bool:
    deadline = time.monotonic() + seconds
    while not await is_live(server):
        if time.monotonic() > deadline or has_exited():
            return False
        await asyncio.sleep(0.02)
    return True

"""What the profiler needs from a Triton server and its model repository, wherever the server runs."""

import asyncio
import difflib
import hashlib
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api.base import digest
from triton_operator.modelconfig import ConfigError, ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.protocol.code_scan import mentioned
from triton_operator.protocol.contents import CONFIG, LARGEST_TEXT
from triton_operator.triton.client import TritonClient, TritonError

SMALL_FILE_BYTES = 16 * 2**20
MAX_FILES = 100_000


@dataclass(frozen=True)
class TritonEndpoint:
    """The gRPC client and the addresses of a running server."""

    server: TritonClient
    address: str
    metrics_url: str | None


class Host(ABC):
    """The place where the measured server runs, and the way to restart it."""

    endpoint: TritonEndpoint
    _repository: "LocalRepository"

    def top_level_models(self) -> list[str]:
        """The models that no other model calls. They are profiled when the config names none."""
        return self._repository.top_level_models()

    async def config(self, model: str) -> ModelConfig:
        """The base config, to which the overlays of the variants are applied."""
        return self._repository.config(model)

    def callees(self, model: str) -> list[str]:
        """The models that this model's Python code seems to call."""
        return self._repository.callees(model)

    @abstractmethod
    def fingerprint(self, models: Mapping[str, ModelConfig]) -> str | None:
        """A digest that changes with these models' files and with the machine, or None if the files cannot be read."""

    @abstractmethod
    async def prepare(self, task: ProfileTask, models: Mapping[str, ModelConfig]) -> None:
        """Makes `endpoint` ready to load these models."""

    @abstractmethod
    async def reset(self) -> None:
        """Cleans up after an error. A backend's process may be dead, or a load stuck, while health checks pass."""

    @abstractmethod
    async def release(self) -> None:
        """Cleans up when the work on a model has ended, with or without an error."""

    def log_hint(self) -> str:
        """A sentence to append to an error message, with what the server's log says or where to find it."""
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


def members_of(config: ModelConfig) -> list[str]:
    return list(dict.fromkeys(step.model_name for step in config.ensemble_scheduling.step))


class LocalRepository:
    """A model repository on this machine, which is never written to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def names(self) -> list[str]:
        try:
            folders = sorted(path for path in self.folder.iterdir() if path.is_dir() and path.name[0] != ".")
        except OSError as error:
            fix = "Correct it, or pass --model-repository. A relative path starts at the working directory"
            raise ProfileError(f"model_repository {self.folder} cannot be read: {error.strerror}. {fix}.") from None
        return [each.name for each in folders if (each / CONFIG).exists() or any(each.glob("[0-9]*/"))]

    def top_level_models(self) -> list[str]:
        names = self.names()
        called = {other for name in names for other in (*members_of(self.config(name)), *self.callees(name))}
        return [name for name in names if name not in called] or names

    def config(self, model: str) -> ModelConfig:
        if model not in (names := self.names()):
            close = difflib.get_close_matches(model, names, n=1)
            fix = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(names[:20]) or 'none'}."
            raise ProfileError(f"there is no model {model} in {self.folder}. {fix}")
        path = self.folder / model / CONFIG
        try:
            return modelconfig.parse(path.read_bytes()) if path.exists() else ModelConfig()
        except ConfigError as error:
            raise ProfileError(f"{path}: {error}") from None

    def code(self, model: str) -> str:
        sources = (path for path in self._files(model) if path.suffix == ".py" and path.stat().st_size <= LARGEST_TEXT)
        return "\n".join(path.read_text(errors="replace") for path in sources)

    def callees(self, model: str) -> list[str]:
        others = [name for name in self.names() if name != model]
        values = {parameter.string_value for parameter in self.config(model).parameters.values()}
        return sorted({*mentioned(self.code(model), others), *values.intersection(others)})

    def fingerprint(self, models: Iterable[str]) -> str:
        """Large files are identified by size and time, so that resuming does not have to read gigabytes."""

        def file_version(path: Path) -> object:
            status = path.stat()
            if status.st_size > SMALL_FILE_BYTES:
                return status.st_size, status.st_mtime_ns
            return hashlib.sha256(path.read_bytes()).hexdigest()

        files = (path for model in models for path in self._files(model))
        return digest({ascii(path.relative_to(self.folder)): file_version(path) for path in files}, 32)

    def mirror(self, model: str, config: ModelConfig, target: Path) -> None:
        """Copies a model for a local server. Only large files are linked, as newer Tritons refuse linked labels.

        A plain file named __pycache__ stops Python from writing bytecode, which would make every load a full one.
        """
        model_folder = self.folder / model
        for folder in (model_folder, *model_folder.glob("[0-9]*/")):  # An ensemble's version folder is empty.
            (target / model / folder.relative_to(model_folder)).mkdir(parents=True, exist_ok=True)
        for path in self._files(model):
            copy = target / model / path.relative_to(model_folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.stat().st_size > SMALL_FILE_BYTES:
                copy.symlink_to(path)
            else:
                shutil.copyfile(path, copy)
                copy.chmod(path.stat().st_mode | 0o600)
            if path.suffix == ".py":
                (copy.parent / "__pycache__").touch()
        (target / model / CONFIG).write_text(modelconfig.to_text(config), encoding="utf-8")

    def _files(self, model: str) -> Iterator[Path]:
        count = 0
        for folder, children, files in os.walk(self.folder / model, followlinks=True):
            here = Path(folder).resolve()
            inner = (name for name in children if not here.is_relative_to(Path(folder, name).resolve()))
            children[:] = sorted(name for name in inner if name != "__pycache__")
            if (count := count + len(children) + len(files)) > MAX_FILES:
                raise ProfileError(f"{self.folder / model} has more than {MAX_FILES:,} files. Remove unused ones.")
            paths = (Path(folder, name) for name in sorted(files) if name != "__pycache__")
            yield from filter(Path.is_file, paths)

"""Launch mode `local`, in which the profiler starts its own Triton on the loopback address."""

import asyncio
import os
import platform
import re
import secrets
import shutil
import signal
import socket
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.config.tasks import ProfileTask
from triton_operator.profiler.hosts.base import Host, LocalRepository, TritonEndpoint, wait_until_live
from triton_operator.profiler.load.generator import SHARED_MEMORY
from triton_operator.protocol.contents import HOOKS
from triton_operator.triton.client import TritonClient
from triton_operator.workloads import flags

START_TIMEOUT = 120.0

# The shell kills Triton when its stdin closes, so that even a killed profiler leaves no server on a GPU.
_KILL_WITH_PARENT = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'


class LocalHost(Host):
    """A Triton process that the profiler starts on a temporary copy of the models."""

    def __init__(self, config: AnalyzerConfig) -> None:
        if not config.model_repository:
            raise ProfileError("model_repository is not set. Add it to the file, or pass --model-repository.")
        program = shutil.which(os.path.expanduser(config.triton_server_path))  # noqa: PTH111
        if not program:
            fix = "Put it on PATH, set triton_server_path, or use --in-cluster"
            raise ProfileError(f"{config.triton_server_path} was not found, and Docker is not used. {fix}.")
        self._config, self._program = config, program
        self._repository = LocalRepository(Path(config.model_repository).expanduser())
        self._process: asyncio.subprocess.Process | None = None
        self._scratch: Path | None = None
        self._shm_prefix = f"tritonctl_{secrets.token_hex(6)}_"

    def fingerprint(self, models: Mapping[str, ModelConfig]) -> str:
        machine = [platform.node(), os.cpu_count(), self._config.gpus]
        return digest([self._repository.fingerprint(models), machine], 32)

    async def prepare(self, task: ProfileTask, models: Mapping[str, ModelConfig]) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="tritonctl-profile-"))
        for model, config in models.items():
            self._repository.mirror(model, config, self._scratch / "models")
        self._log = Path(self._config.triton_output_path or self._scratch / "triton.log")
        self._arguments = [
            *task.triton_flags(models.values()),
            *(["--disable-auto-complete-config"] if self._is_complete(models) else []),
            f"--model-repository={self._scratch / 'models'}",
            "--model-control-mode=explicit",
            f"--backend-config=python,shm-region-prefix-name={self._shm_prefix}",
            *flags.FOR_PROFILING,
        ]
        gpus = {} if self._config.gpus in ([], ["all"]) else {"CUDA_VISIBLE_DEVICES": ",".join(self._config.gpus)}
        self._environment = {**os.environ, **gpus, **task.environment}
        await self._start()

    def _is_complete(self, models: Mapping[str, ModelConfig]) -> bool:
        """Whether auto-completion can be turned off. It takes the Python backend over a second for each load."""
        return all(
            config.platform == "ensemble"
            or (
                (config.backend == "python" and not config.platform and config.input and config.output)
                and not any(hook in self._repository.code(model) for hook in HOOKS)
            )
            for model, config in models.items()
        )

    async def _start(self) -> None:
        with ExitStack() as stack:
            grpc, metrics = (stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in "12")
        command = [self._program, *self._arguments, f"--grpc-port={grpc}", f"--metrics-port={metrics}"]
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._process = process = await asyncio.create_subprocess_exec(
                *("sh", "-c", _KILL_WITH_PARENT, "sh", *command),
                env=self._environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        address = f"127.0.0.1:{grpc}"
        self.endpoint = TritonEndpoint(TritonClient(address, ""), address, f"http://127.0.0.1:{metrics}/metrics")
        if not await wait_until_live(self.endpoint.server, START_TIMEOUT, lambda: process.returncode is not None):
            hint = self.log_hint() or f" Its output: {' '.join(self._log_lines()[-2:])[-400:] or 'nothing'}"
            raise ProfileError(f"{self._program} did not start. Check the program and triton_server_flags.{hint}")

    async def _stop(self) -> None:
        """Kills Triton, which has nothing to save and takes seconds to stop gracefully."""
        process, self._process = self._process, None
        if process and process.stdin:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.stdin.close()
            await process.wait()
            await self.endpoint.server.close()
            for region in SHARED_MEMORY.glob(f"{self._shm_prefix}*"):
                region.unlink(missing_ok=True)

    async def reset(self) -> None:
        await self._stop()
        await self._start()

    async def release(self) -> None:
        await self._stop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def log_hint(self) -> str:
        pattern = r"E[0-9]{4} [^\]]*\] (.*)|(Signal \(.*|.*unrecognized option.*|[Ee]rror: .*)"
        errors = [found[1] or found[2] for line in self._log_lines() if (found := re.match(pattern, line))]
        return f" Its log says: {errors[-1][:400]}" if errors else ""

    def _log_lines(self) -> list[str]:
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - 2**16))
            return log.read().decode(errors="replace").splitlines()

"""A real Triton on loopback, to compare the lint rules with."""

import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pytest
from tritonclient.grpc import InferenceServerClient, InferenceServerException

from triton_operator.modelconfig import ModelConfig, to_text
from triton_sandbox.errors import SandboxError
from triton_sandbox.triton import tritonserver_command

TIMEOUT = 60


class Triton:
    """A real Triton that loads one case at a time."""

    def __init__(self, folder: Path, flags: Sequence[str]) -> None:
        self._repository, self._log, self._flags = folder / "models", folder / "triton.log", flags
        self._repository.mkdir()
        self._start()

    def write(self, name: str, config: ModelConfig, files: Mapping[str, bytes]) -> None:
        for path, data in {"config.pbtxt": to_text(config).encode(), **files}.items():
            file = self._repository / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)

    def load_error(self, name: str) -> str | None:
        """Load a model, and say why that failed.

        Triton 2.51 sometimes crashes as it tears down a sequence batcher, which may be the last model's.
        So a crash counts against this model only if it also brings down a fresh server.
        """
        for _ in range(2):
            try:
                self.client.load_model(name, client_timeout=TIMEOUT)
                return None if self.client.is_model_ready(name, client_timeout=TIMEOUT) else "not ready"
            except InferenceServerException as error:
                if "DEADLINE_EXCEEDED" in error.status():
                    pytest.fail(f"Triton hangs on {name}")
                if "UNAVAILABLE" not in error.status():
                    return str(error)
            self.stop()
            self._start()
        return "it crashes the server"

    def unload(self, name: str) -> None:
        with suppress(InferenceServerException):  # if the server has died, the next load starts another
            self.client.unload_model(name, client_timeout=TIMEOUT)

    def stop(self) -> None:
        self.client.close()
        self._process.terminate()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        arguments = [
            f"--model-repository={self._repository}",
            "--model-control-mode=explicit",
            "--disable-auto-complete-config",
            "--allow-http=false",
            "--allow-metrics=false",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            "--exit-timeout-secs=10",
        ]
        try:
            command = tritonserver_command([*arguments, *self._flags])
        except SandboxError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"NO REAL TRITON: {error}")
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command.argv, env=command.env, stdout=log, stderr=log)
        deadline = time.monotonic() + TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    self.client = InferenceServerClient(f"127.0.0.1:{port}")
                    return
            time.sleep(0.05)
        self._process.kill()
        pytest.fail(f"Triton did not start:\n{self._log.read_text()}")

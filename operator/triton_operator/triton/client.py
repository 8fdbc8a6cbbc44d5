"""The gRPC calls to one server: reads, loads, unloads, settings and requests."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.triton import CHANNEL_OPTIONS, KEY_METADATA, KEY_PREFIX
from triton_operator.triton.sequences import Sequencing

READ_TIMEOUT = 5.0
# Model code can answer in Triton's place, so each of these limits what a pod can make the controller hold or wait for.
MAX_READ_BYTES = 4 * 2**20  # of a response that is not an inference's
RESPONSE_OVERHEAD = 512  # bytes that even an empty response takes in the memory
MAX_MEMBERS = 256
# A call that only waits never learns that a partition has cost it its answer, which looks like a hung server. Other
# calls do not find that out for it: Triton retires a connection within seconds, and they take a new one.
_PINGS = (
    ("grpc.keepalive_time_ms", 2 * names.PING_GAP_MS),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 5_000),  # despite its name, the time that one try to connect gets
)
_LOG_TYPES = {bool: "bool_param", int: "uint32_param", str: "string_param"}

Dial = Callable[[str, Sequence[tuple[str, Any]]], Any]  # opens a channel to an address, with options
dial_grpc: Dial = grpc.aio.insecure_channel


class TritonError(Exception):
    """A gRPC call to Triton failed."""


class UnreachableError(TritonError):
    """The connection failed, so the call may or may not have had its effect."""


class DeadlineError(TritonError):
    """The deadline passed. The call goes on inside Triton, because a deadline cancels nothing."""


class ResponseError(TritonError):
    """Triton answered with an error."""


class TooLargeError(ResponseError):
    """Triton answered with more than the caller takes."""


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        details = error.details() or error.code().name
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise DeadlineError(details) from None
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            raise UnreachableError(details) from None
        if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            raise TooLargeError(details) from None
        raise ResponseError(details) from None


def _steps(config: Any) -> set[tuple[str, int]]:
    return {(step.model_name, step.model_version) for step in config.ensemble_scheduling.step}


class TritonClient:
    """An asynchronous gRPC client for one Triton server."""

    def __init__(
        self,
        address: str,
        key: str,
        fence: Callable[[], Awaitable[None]] | None = None,
        *,
        users_keys: Mapping[str, str] | None = None,
        pings: bool = False,
        dial: Dial = dial_grpc,
        max_answer_bytes: int = 256 * 2**20,
    ) -> None:
        """Every call first awaits `fence`, which blocks unless this process is the leader.

        Set `pings` only for a server with the operator's flags, because any other closes the connection on them.
        """
        self._fence = fence
        self._address, self._dial, self._options = address, dial, dict(CHANNEL_OPTIONS + (_PINGS if pings else ()))
        self._channels: list[Any] = []
        self._stub, self._max_answer_bytes = self._connect(MAX_READ_BYTES), max_answer_bytes
        self._metadata = ((KEY_METADATA, key), *((KEY_PREFIX + h, k) for h, k in (users_keys or {}).items()))

    def _connect(self, max_bytes: int) -> Any:
        options = self._options | {"grpc.max_receive_message_length": max_bytes}
        self._channels.append(channel := self._dial(self._address, list(options.items())))
        return service_pb2_grpc.GRPCInferenceServiceStub(channel)

    @cached_property
    def _inference_stub(self) -> Any:
        """A size limit applies to a whole channel, and only inference needs a high one."""
        return self._connect(self._max_answer_bytes)

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels))

    async def _pass_fence(self) -> None:
        if self._fence:
            await self._fence()

    async def _call(self, method: str, request: Any, seconds: float = READ_TIMEOUT) -> Any:
        await self._pass_fence()
        with _translated():
            stub = self._inference_stub if method == "ModelInfer" else self._stub
            return await getattr(stub, method)(request, metadata=self._metadata, timeout=seconds)

    async def index(self) -> Sequence[Any]:
        return list((await self._call("RepositoryIndex", pb.RepositoryIndexRequest())).models)

    async def statistics(self) -> Any:
        try:
            return await self._call("ModelStatistics", pb.ModelStatisticsRequest())
        except (ResponseError, UnreachableError):  # also when a version goes while Triton is listing them
            return await self._call("ModelStatistics", pb.ModelStatisticsRequest())

    async def is_ready(self, model: str, version: str = "") -> bool:
        return bool((await self._call("ModelReady", pb.ModelReadyRequest(name=model, version=version))).ready)

    async def server_version(self) -> str:
        """Triton's own version."""
        return str((await self._call("ServerMetadata", pb.ServerMetadataRequest())).version)

    async def ready_versions(self) -> dict[str, list[int]]:
        ready: dict[str, list[int]] = {}
        for model in (await self._call("RepositoryIndex", pb.RepositoryIndexRequest(ready=True))).models:
            ready.setdefault(model.name, []).append(int(model.version))
        return {name: sorted(versions) for name, versions in ready.items()}

    async def config(self, model: str, version: int) -> Any:
        """The config in use, after auto-completion. As in an ensemble's step, version -1 is the highest."""
        request = pb.ModelConfigRequest(name=model, version=str(version) if version >= 0 else "")
        return (await self._call("ModelConfig", request)).config

    async def sequencing(self, config: Any) -> Sequencing:
        """Of a loaded model, with an ensemble's members. One of them may pass a sequence on from its own code."""
        found, steps = Sequencing.of(config), _steps(config)
        seen: set[tuple[str, int]] = set()
        while steps := steps - seen:
            if len(seen) + len(steps) > MAX_MEMBERS:
                raise ResponseError(f"{config.name[:200]} has over {MAX_MEMBERS} members")
            seen.add(step := steps.pop())
            member = await self.config(*step)
            found |= Sequencing.of(member) | Sequencing(needs_id=True)
            steps |= _steps(member)
        return found

    async def metadata(self, model: str, version: int) -> Any:
        """Its tensors as a client sends and gets them, with the batch dimension."""
        return await self._call("ModelMetadata", pb.ModelMetadataRequest(name=model, version=str(version)))

    async def load(self, model: str, seconds: float) -> None:
        """Always from the disk: Triton forgets a config override at its next look at the folder."""
        await self._call("RepositoryModelLoad", pb.RepositoryModelLoadRequest(model_name=model), seconds)

    async def load_as(self, model: str, config: Any, seconds: float) -> None:
        """With a config that lasts until the model's folder changes, or the server restarts."""
        override = {"config": {"string_param": json.dumps(modelconfig.to_dict(config))}}
        request = pb.RepositoryModelLoadRequest(model_name=model, parameters=override)
        await self._call("RepositoryModelLoad", request, seconds)

    async def begin_unload(self, model: str, seconds: float) -> None:
        """The model takes no more requests. Triton frees its memory when those that it has are finished."""
        await self._call("RepositoryModelUnload", pb.RepositoryModelUnloadRequest(model_name=model), seconds)

    async def unload(self, model: str, seconds: float) -> None:
        """Returns when the memory is free."""
        await self.begin_unload(model, seconds)
        deadline = (now := asyncio.get_running_loop().time)() + seconds
        while now() < deadline:
            if not any(each.name == model and each.state == "UNLOADING" for each in await self.index()):
                return
            await asyncio.sleep(0.1)
        raise DeadlineError(f"{model} is still unloading")

    async def infer_once(self, request: Any, seconds: float) -> Any:
        return await self._call("ModelInfer", request, seconds)

    async def infer(self, request: Any, seconds: float, max_bytes: int | None = None) -> list[Any]:
        """Every response to a request. A stream serves plain and decoupled models alike."""
        responses, size, limit = [], 0, max_bytes or self._max_answer_bytes
        async for response in self.stream(request, seconds):
            if (size := size + response.ByteSize() + RESPONSE_OVERHEAD) <= limit:
                responses.append(response)
        if size > limit:
            raise TooLargeError(f"its responses have {size} bytes")
        return responses

    async def stream(self, request: Any, seconds: float) -> AsyncIterator[Any]:
        """Read it to its end: cancelling it at the last response can leave Triton holding the model for ever."""
        request.parameters["triton_enable_empty_final_response"].bool_param = True
        error = ""
        await self._pass_fence()
        with _translated():
            call = self._inference_stub.ModelStreamInfer(iter([request]), metadata=self._metadata, timeout=seconds)
            async for message in call:
                if not (error := error or message.error_message):
                    yield message.infer_response
        if error:
            raise ResponseError(error)

    async def shared_memory(self) -> list[dict[str, Any]]:
        """The regions that clients have registered."""
        system = (await self._call("SystemSharedMemoryStatus", pb.SystemSharedMemoryStatusRequest())).regions
        gpu = (await self._call("CudaSharedMemoryStatus", pb.CudaSharedMemoryStatusRequest())).regions
        return [
            *({"kind": "system", "name": n, "bytes": r.byte_size, "key": r.key} for n, r in sorted(system.items())),
            *({"kind": "cuda", "name": n, "bytes": r.byte_size, "device": r.device_id} for n, r in sorted(gpu.items())),
        ]

    async def share_memory(self, name: str, size: int) -> None:
        """Have the server map /dev/shm/NAME."""
        request = pb.SystemSharedMemoryRegisterRequest(name=name, key=f"/{name}", byte_size=size)
        await self._call("SystemSharedMemoryRegister", request)

    async def unshare_memory(self, name: str) -> None:
        await self._call("SystemSharedMemoryUnregister", pb.SystemSharedMemoryUnregisterRequest(name=name))

    async def set_logging(self, settings: Mapping[str, bool | int | str]) -> None:
        values = {name: {_LOG_TYPES[type(value)]: value} for name, value in settings.items()}
        await self._call("LogSettings", pb.LogSettingsRequest(settings=values))

    async def logging(self) -> dict[str, Any]:
        settings = (await self._call("LogSettings", pb.LogSettingsRequest())).settings
        return {name: getattr(value, value.WhichOneof("parameter_choice")) for name, value in settings.items()}

    async def set_tracing(self, settings: Mapping[str, list[str]]) -> None:
        values = {name: {"value": value} for name, value in settings.items()}
        await self._call("TraceSetting", pb.TraceSettingRequest(settings=values))

    async def tracing(self) -> dict[str, list[str]]:
        settings = (await self._call("TraceSetting", pb.TraceSettingRequest())).settings
        return {name: list(value.value) for name, value in settings.items()}

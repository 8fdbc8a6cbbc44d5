"""Readiness, as the agent asks for it. These calls need no key.

Their two tiny messages are written out here. tritonclient's would bring numpy into every server pod's sidecar,
for a quarter of its memory.
"""

import grpc

from triton_operator.triton import CHANNEL_OPTIONS

TIMEOUT = 2.0
YES = b"\x08\x01"  # field 1 is true


def model_ready_request(name: str, version: str) -> bytes:
    def field(number: int, data: bytes) -> bytes:
        high, low = divmod(len(data), 128)  # a name has at most 255 bytes
        return bytes([number << 3 | 2, *([low | 128, high] if high else [low])]) + data

    return field(1, name.encode()) + field(2, version.encode())


class HealthClient:
    """A blocking gRPC client for Triton's liveness and model readiness."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)

    def live(self) -> bool:
        return self._ask("ServerLive", b"")

    def ready(self, model: str, version: int | None = None) -> bool:
        """With no version, whether any is ready."""
        return self._ask("ModelReady", model_ready_request(model, "" if version is None else str(version)))

    def _ask(self, method: str, request: bytes) -> bool:
        call = self._channel.unary_unary(f"/inference.GRPCInferenceService/{method}", bytes, bytes)
        try:
            return call(request, TIMEOUT).startswith(YES)
        except grpc.RpcError:
            return False

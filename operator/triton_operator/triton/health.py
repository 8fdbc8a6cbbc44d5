"""Readiness, as the agent asks for it. These calls need no key."""

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from triton_operator.triton import CHANNEL_OPTIONS

TIMEOUT = 2.0


class Health:
    def __init__(self, address: str) -> None:
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(address, CHANNEL_OPTIONS))

    def live(self) -> bool:
        try:
            return bool(self._stub.ServerLive(service_pb2.ServerLiveRequest(), timeout=TIMEOUT).live)
        except grpc.RpcError:
            return False

    def ready(self, model: str, version: int | None = None) -> bool:
        """With no version, whether any is ready."""
        request = service_pb2.ModelReadyRequest(name=model, version="" if version is None else str(version))
        try:
            return bool(self._stub.ModelReady(request, timeout=TIMEOUT).ready)
        except grpc.RpcError:
            return False

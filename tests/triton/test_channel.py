"""The options of every channel to a server."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from triton_operator.proxy.grpc import INFER, BlockingChannel


class FakeServer(grpc.GenericRpcHandler):
    def service(self, _):
        return grpc.unary_unary_rpc_method_handler(lambda *_: b"")


def test_a_large_request_survives_the_retirement_of_its_connection():
    """With gRPC's defaults, about one of these calls in 300 fails."""
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(threads, [FakeServer()], options=[("grpc.max_connection_age_ms", 15)])
        channel = BlockingChannel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        try:
            assert {channel.call(INFER, bytes(600_000), (), 100).status for _ in range(1500)} == {0}
        finally:
            server.stop(0).wait()

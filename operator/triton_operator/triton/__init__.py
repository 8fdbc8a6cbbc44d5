"""One Triton server over gRPC. No other package speaks gRPC."""

# A pod's address is never behind a proxy, and a server that restarts is back within seconds.
CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.max_receive_message_length", 256 * 2**20),
)

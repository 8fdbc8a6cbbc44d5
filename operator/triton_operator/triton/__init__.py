"""One Triton server over gRPC. No other package speaks gRPC, apart from the proxy."""

from triton_operator.api import names

KEY_PREFIX = "triton-grpc-protocol-"  # Triton puts it before the header that a restriction names.
KEY_METADATA = KEY_PREFIX + names.CONTROL_HEADER
MAX_ERROR_BYTES = 16 * 2**20  # An error travels as metadata. By default, gRPC replaces one of 8 KiB or more by its own.

# A pod's address is never behind a proxy, and a server that restarts is back within seconds.
CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.max_receive_message_length", 256 * 2**20),
    # gRPC sends a request again if its connection was retired just before, but by default only up to 256 KiB.
    ("grpc.per_rpc_retry_buffer_size", 2**31 - 1),
    ("grpc.max_metadata_size", MAX_ERROR_BYTES),
    ("grpc.absolute_max_metadata_size", MAX_ERROR_BYTES),
)

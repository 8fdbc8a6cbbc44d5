"""A proxy for Triton's HTTP and gRPC protocols. It passes calls on without decoding them, to where a `Router` says.

The shadow proxy passes on every call, and records some. The activator uses the subclasses in `answering`.
"""

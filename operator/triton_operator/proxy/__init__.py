"""A proxy for Triton's HTTP and gRPC protocols. It passes inference on without decoding it.

A `Router` decides where each inference goes, and answers all other calls. Nothing else ever reaches a server, so the
proxy is no way to control one.
"""

"""Steady requests through NVIDIA's own clients, with no retries. One JSON line is printed for each.

This file runs by itself in a pod, as `python3 -c`, until its standard input closes. The model must take
`IN` and give `OUT`; if it also gives `WHO`, that says which process answered.
"""

import json
import os
import socket
import sys
import threading
import time
from typing import Any

import numpy as np
import tritonclient.grpc
import tritonclient.http

MAX_RUN_SECONDS = 3 * 3600
REQUEST_TIMEOUT = 20
ROUTE_TIMEOUT = 90


def infer(library: Any, client: Any, model: str, version: str, **options: Any) -> dict[str, Any]:
    tensor = library.InferInput("IN", [1, 4], "FP32")
    tensor.set_data_from_numpy(np.ones((1, 4), np.float32))
    result = client.infer(model, [tensor], model_version=version, **options)
    who = result.as_numpy("WHO")
    return {"answer": float(result.as_numpy("OUT").flat[0]), "who": "" if who is None else who.flat[0].decode()}


def send(protocol: str, host: str, model: str, version: str, interval: float, lock: threading.Lock) -> None:
    """gRPC keeps one channel for the whole run; HTTP makes a new connection for every request."""
    channel = tritonclient.grpc.InferenceServerClient(f"{host}:8001") if protocol == "grpc" else None
    while True:
        began = time.monotonic()
        try:
            if channel:
                line = infer(tritonclient.grpc, channel, model, version, client_timeout=REQUEST_TIMEOUT)
            else:
                with tritonclient.http.InferenceServerClient(f"{host}:8000", network_timeout=REQUEST_TIMEOUT) as client:
                    line = infer(tritonclient.http, client, model, version)
        except Exception as error:
            line = {"error": repr(error) + str(error)}
        took = time.monotonic() - began
        with lock:
            print(json.dumps({"protocol": protocol, "seconds": took, **line}), flush=True)
        time.sleep(max(0, interval - took))


def await_route(host: str) -> None:
    """Wait for kube-proxy, which sees a ready pod a moment after the operator. After a timeout the requests fail."""
    deadline = time.monotonic() + ROUTE_TIMEOUT
    while time.monotonic() < deadline:
        try:
            socket.create_connection((host, 8000), timeout=1).close()
            return
        except OSError:
            time.sleep(0.1)


def main(host: str, model: str, version: str, interval: str, extra_clients: str) -> None:
    await_route(host)
    lock = threading.Lock()
    for protocol in ("grpc", *["http"] * (1 + int(extra_clients))):
        arguments = (protocol, host, model, version, float(interval), lock)
        threading.Thread(target=send, args=arguments, daemon=True).start()
    threading.Timer(MAX_RUN_SECONDS, os._exit, [1]).start()
    sys.stdin.read()
    with lock:
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])

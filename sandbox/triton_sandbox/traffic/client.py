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

LONGEST_RUN = 3 * 3600
PATIENCE = 20
ROUTE_PATIENCE = 90


def ask(library: Any, client: Any, model: str, version: str, **options: Any) -> dict[str, Any]:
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
                line = ask(tritonclient.grpc, channel, model, version, client_timeout=PATIENCE)
            else:
                with tritonclient.http.InferenceServerClient(f"{host}:8000", network_timeout=PATIENCE) as client:
                    line = ask(tritonclient.http, client, model, version)
        except Exception as error:
            line = {"error": repr(error) + str(error)}
        took = time.monotonic() - began
        with lock:
            print(json.dumps({"protocol": protocol, "seconds": took, **line}), flush=True)
        time.sleep(max(0, interval - took))


def await_route(host: str) -> None:
    """kube-proxy hears that a pod is ready a moment after the operator does. If it never does, the requests say so."""
    deadline = time.monotonic() + ROUTE_PATIENCE
    while time.monotonic() < deadline:
        try:
            socket.create_connection((host, 8000), timeout=1).close()
            return
        except OSError:
            time.sleep(0.1)


def main(host: str, model: str, version: str, interval: str, crowd: str) -> None:
    await_route(host)
    lock = threading.Lock()
    for protocol in ("grpc", *["http"] * (1 + int(crowd))):
        arguments = (protocol, host, model, version, float(interval), lock)
        threading.Thread(target=send, args=arguments, daemon=True).start()
    threading.Timer(LONGEST_RUN, os._exit, [1]).start()
    sys.stdin.read()
    with lock:
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])

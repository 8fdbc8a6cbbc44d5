"""Measure one pod's inference, in turns with and without a sibling that copies from it, on the cluster's network.

The sibling is a stand-in that discards the bytes in the kernel. A real one would hash and write them on the same cores,
whereas in a cluster it has a node of its own. A pod that gets requests serves only one sibling at a time.
"""

import hashlib
import json
import secrets
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.client import HTTPConnection

import numpy as np
import tritonclient.grpc

from triton_operator.api import names
from triton_operator.protocol import transfers

ROUNDS = 6
WINDOW = 2.0
RETRY_DELAY = 0.02


def infer(address, until):
    """Returns each request's latency."""
    client, latencies = tritonclient.grpc.InferenceServerClient(f"{address}:{names.GRPC_PORT}"), []
    tensor = tritonclient.grpc.InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))
    while (began := time.monotonic()) < until:
        client.infer("m", [tensor])
        latencies.append(time.monotonic() - began)
    return latencies


def copy(address, key, artifact, size, until):
    """Returns the bytes that it was sent."""
    path, body = f"{transfers.ARTIFACTS_PATH}/{artifact}/{transfers.FILES}", json.dumps({"weights": size}).encode()
    challenge, received, buffer = "unknown", 0, bytearray(2**22)
    while time.monotonic() < until:
        unsigned = transfers.Authorization(challenge, secrets.token_hex(16), hashlib.sha256(body).hexdigest())
        connection = HTTPConnection(address, names.AGENT_PORT)
        connection.request("POST", path, body, {"Authorization": str(unsigned.signed(key, path, len(body)))})
        with connection.sock.dup() as peer, connection.getresponse() as response:
            challenge = response.headers.get(transfers.CHALLENGE_HEADER, challenge)
            while response.status == HTTPStatus.OK and time.monotonic() < until:
                received += (count := peer.recv_into(buffer, 0, socket.MSG_TRUNC | socket.MSG_WAITALL))
                if not count:
                    break
        time.sleep(RETRY_DELAY)
    return received


def main(address, key, artifact, size, clients):
    latencies, received = {0: [], 1: []}, 0
    infer(address, time.monotonic() + WINDOW)
    for siblings in [*latencies] * ROUNDS:
        until = time.monotonic() + WINDOW
        with ThreadPoolExecutor(clients + siblings) as threads:
            copies = [threads.submit(copy, address, key, artifact, size, until) for _ in range(siblings)]
            requests = [threads.submit(infer, address, until) for _ in range(clients)]
        latencies[siblings] += [latency for each in requests for latency in each.result()]
        received += sum(each.result() for each in copies)
    seconds = ROUNDS * WINDOW
    results = [(len(each) / seconds, np.percentile(each, 99)) for each in latencies.values()]
    print(json.dumps([*results, received / seconds]))


if __name__ == "__main__":
    main(**json.load(sys.stdin))

"""A client for resources that sleep, which sends a request only when it is told to."""

import json
import subprocess

# It keeps one client of each kind, and acts on each line of its input.
CLIENT = """
import json, sys, urllib3, numpy as np, tritonclient.grpc as grpc, tritonclient.http as http
clients = {
    http: http.InferenceServerClient(f"{sys.argv[1]}:8000", network_timeout=300),
    grpc: grpc.InferenceServerClient(f"{sys.argv[1]}:8001"),
}
def infer(library):
    tensor = library.InferInput("IN", [1, 4], "FP32")
    tensor.set_data_from_numpy(np.ones((1, 4), np.float32))
    return float(clients[library].infer(sys.argv[2], [tensor]).as_numpy("OUT").flat[0])
pool = urllib3.HTTPConnectionPool(sys.argv[1], 8000, retries=False)  # Triton's client would send a request again.
def infer_once():
    tensor = {"name": "IN", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}
    answer = pool.request("POST", f"/v2/models/{sys.argv[2]}/infer", json={"inputs": [tensor]})
    return answer.json()["outputs"][0]["data"][0]
actions = {
    "urllib3": infer_once,
    "http": lambda: infer(http),
    "grpc": lambda: infer(grpc),
    "open": lambda: clients[grpc].start_stream(print),
    "close": clients[grpc].stop_stream,
}
for line in sys.stdin:
    try:
        print(json.dumps(actions[line.strip()]()), flush=True)
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), flush=True)
"""


class Client:
    """Its connections stay open between calls, for as long as the other side lets them."""

    def __init__(self, web, model="m"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = web.ns.client.python(CLIENT, web.host, model)
        self._process = subprocess.Popen(command, env=web.ns.cluster.env, text=True, bufsize=1, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.stdin.close()

    def __call__(self, action):
        self._process.stdin.write(f"{action}\n")
        return json.loads(self._process.stdout.readline())


def sleep_of(state):
    return state["status"].get("sleep", {})

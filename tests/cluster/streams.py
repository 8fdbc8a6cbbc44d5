"""A decoupled model whose streams stay open until the test ends them, and a client that counts their responses."""

import json
import subprocess

from tests.cluster.harness import eventually
from tests.cluster.models import config, model, tensor

# Input 1 gets one response. Input 0 gets one every 0.2 s while /tmp/streaming exists, and then a last one of -1.
CODE = """\
import os, threading, time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            x = pb.get_input_tensor_by_name(request, "IN").as_numpy()
            thread = threading.Thread(target=self.stream, args=(x, request.get_response_sender()), daemon=True)
            thread.{how}()

    def stream(self, x, sender):
        while not x.any() and os.path.exists("/tmp/streaming"):
            sender.send(pb.InferenceResponse([pb.Tensor("OUT", x)]))
            time.sleep(0.2)
        sender.send(pb.InferenceResponse([pb.Tensor("OUT", x - 1)]), flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""

# It prints a line for each response. When its input closes, it waits a while for the streams to end.
CLIENT = """
import json, os, sys, threading, time, numpy as np, tritonclient.grpc as grpc
name, count, *addresses = sys.argv[1:]
tensor, lock, ended = grpc.InferInput("IN", [1, 4], "FP32"), threading.Lock(), []
tensor.set_data_from_numpy(np.zeros((1, 4), np.float32))
def receiver(number):
    def receive(result, error):
        value = str(error) if error else float(result.as_numpy("OUT").flat[0])
        with lock:
            print(json.dumps([number, value]), flush=True)
            ended.extend([number] * (value != 0))
    return receive
clients = [grpc.InferenceServerClient(f"{address}:8001") for address in addresses * int(count)]
for number, client in enumerate(clients):
    client.start_stream(receiver(number))
    client.async_stream_infer(name, [tensor])
    time.sleep(0.3)
sys.stdin.read()
deadline = time.monotonic() + 20
while len(ended) < len(clients) and time.monotonic() < deadline:
    time.sleep(0.1)
os._exit(0)
"""


def streaming_model(*, in_a_thread=True, versions=1, **more):
    """A stream from a thread does not occupy its instance, so Triton takes the instance for idle."""
    text = CODE.format(how="start" if in_a_thread else "run")
    decoupled = config(output=[tensor("OUT")], model_transaction_policy={"decoupled": True}, **more)
    return model(*[text] * versions, config=decoupled)


class Streams:
    """`count` open streams to each pod, for the duration of a `with`. Then `incomplete` has those that were cut."""

    def __init__(self, web, name, count):
        self._web, self._pods, self._last = web, web.pods(), {}
        addresses = [pod["status"]["podIP"] for pod in self._pods]
        self._command = web.ns.client.python(CLIENT, name, str(count), *addresses)
        self._total, self.incomplete = count * len(addresses), None

    def __enter__(self):
        for pod in self._pods:
            self._web.shell(pod, "touch /tmp/streaming")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(self._command, env=self._web.ns.cluster.env, text=True, **pipes)
        return self

    def _read(self):
        line = self._process.stdout.readline()
        self._last.update([json.loads(line)] if line else [])
        return line

    def wait_for_responses(self, count):
        for _ in range(count):
            assert self._read()

    def wait_until_open(self):
        eventually(lambda: self._read() and len(self._last) == self._total, "every stream to open", every=0)

    def __exit__(self, *_):
        with self._process:
            for pod in self._pods:
                self._web.shell(pod, "rm /tmp/streaming")
            self._process.stdin.close()
            while self._read():
                pass
        self.incomplete = [number for number in range(self._total) if self._last.get(number) != -1]

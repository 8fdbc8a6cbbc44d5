"""A real Traefik on the sandbox's network, and a client that reaches it from outside, over TLS."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import grpc
import numpy as np
import trustme
from tritonclient.grpc import service_pb2 as pb

import triton_sandbox
from tests.cluster.stand_ins import stand_in_crd
from tests.stores.servers import loopback

TRAEFIK = "traefik==3.7.1"
HTTP_HOST, GRPC_HOST = "vision.example.com", "vision-grpc.example.com"
SERVICE = "/inference.GRPCInferenceService"
SECONDS = 120  # A request may have to wait for a wake.

GATEWAY_API = "gateway.networking.k8s.io"
ROUTING_KINDS = ("Gateway", "HTTPRoute", "GRPCRoute", "TLSRoute")
GATEWAY_API_STAND_INS = [
    stand_in_crd(GATEWAY_API, "v1", "GatewayClass", "gatewayclasses", scope="Cluster"),
    stand_in_crd(GATEWAY_API, "v1", "BackendTLSPolicy", "backendtlspolicies"),
    stand_in_crd(GATEWAY_API, "v1beta1", "ReferenceGrant", "referencegrants"),
    *(stand_in_crd(GATEWAY_API, "v1", kind, f"{kind.lower()}s") for kind in ROUTING_KINDS),
]
CLASSES = [
    {
        "apiVersion": f"{GATEWAY_API}/v1",
        "kind": "GatewayClass",
        "metadata": {"name": "traefik"},
        "spec": {"controllerName": "traefik.io/gateway-controller"},
    },
    {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": "traefik"},
        "spec": {"controller": "traefik.io/ingress-controller"},
    },
]

# A socket stays on the network where it was made. Traefik takes this one as it would from systemd.
ON_THE_SOCKET_OF_STDIN = 'LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=websecure exec "$@" 3<&0 </dev/null'


def certificate(ns):
    """Store one for both hosts in the Secret that the guide names, and return its authority's."""
    authority = trustme.CA()
    issued = authority.issue_cert(HTTP_HOST, GRPC_HOST)
    pems = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    ns.set_secret("vision-tls", {name: pem.bytes().decode() for name, pem in pems.items()})
    return authority.cert_pem.bytes()


@contextmanager
def traefik(sandbox, ns, provider, authority, log, *flags):
    """Run a Traefik that has only this provider, and yield its client."""
    program = triton_sandbox.programs("traefik", TRAEFIK) / "bin/traefik"
    flags += ("--global.checknewversion=false", "--log.nocolor", f"--providers.{provider}.namespaces={ns.name}")
    flags += ("--entrypoints.websecure.address=:8443", "--entrypoints.websecure.http.tls=true")
    command = sandbox.command(["sh", "-c", ON_THE_SOCKET_OF_STDIN, "sh", str(program), *flags])
    with (
        loopback() as listener,
        log.open("w") as output,
        subprocess.Popen(command.argv, env=command.env, stdin=listener, stdout=output, stderr=output) as process,
        closing(OutsideClient(listener.getsockname()[1], authority)) as client,
    ):
        try:
            yield client
        finally:
            process.kill()
            print(log.read_text()[-3000:])  # pytest shows it only if the test failed


class OutsideClient:
    """It sends paths exactly as they are given, and never retries."""

    def __init__(self, port, authority):
        self._port, self._tls = port, ssl.create_default_context(cadata=authority.decode())
        options = {
            "grpc.ssl_target_name_override": GRPC_HOST,
            "grpc.enable_retries": 0,
            "grpc.enable_http_proxy": 0,
            "grpc.max_reconnect_backoff_ms": 500,
        }
        credentials = grpc.ssl_channel_credentials(authority)
        self.channel = grpc.secure_channel(f"127.0.0.1:{port}", credentials, list(options.items()))

    def close(self):
        self.channel.close()

    def http(self, request, body="{}", headers=None, host=HTTP_HOST):
        """The status and the body of the response to a request like `GET /v2`."""
        method, path = request.split()
        with closing(HTTPConnection(host)) as connection:
            plain = socket.create_connection(("127.0.0.1", self._port), SECONDS)
            connection.sock = self._tls.wrap_socket(plain, server_hostname=host)
            connection.request(method, path, body if method == "POST" else None, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def empty_grpc_call(self, path, headers):
        """The HTTP status and the body. gRPC's own client reports a proxy's 404 with any of three statuses."""
        headers = {"content-type": "application/grpc", "te": "trailers", **headers}
        return self.http(f"POST {path}", bytes(5), headers, GRPC_HOST)

    def infer_over_http(self, model):
        inputs = [{"name": "IN", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]
        status, body = self.http(f"POST /v2/models/{model}/infer", json.dumps({"inputs": inputs}))
        assert status == 200, (status, body)
        return json.loads(body)["outputs"][0]["data"][0]

    def infer_over_grpc(self, model):
        call = self.channel.unary_unary(f"{SERVICE}/ModelInfer", None, pb.ModelInferResponse.FromString)
        return _answer(call(_request(model), SECONDS))

    def infer_over_a_stream(self, model):
        call = self.channel.stream_stream(f"{SERVICE}/ModelStreamInfer", None, pb.ModelStreamInferResponse.FromString)
        (response,) = call(iter([_request(model)]), SECONDS)
        return _answer(response.infer_response)


def _request(model):
    request = pb.ModelInferRequest(model_name=model, raw_input_contents=[np.ones(4, np.float32).tobytes()])
    request.inputs.add(name="IN", datatype="FP32", shape=[1, 4])
    request.outputs.add(name="OUT")
    return request.SerializeToString()


def _answer(response):
    return float(np.frombuffer(response.raw_output_contents[0], np.float32)[0])


@contextmanager
def repeated(calls, interval=0.05):
    """Make each call again and again, and yield a list for each, of its answers and errors."""
    stopped, results = threading.Event(), [[] for _ in calls]

    def repeat(call, answers):
        while not stopped.wait(interval):
            try:
                answers.append(call())
            except Exception as error:
                answers.append(repr(error))

    threads = [threading.Thread(target=repeat, args=each) for each in zip(calls, results, strict=True)]
    for thread in threads:
        thread.start()
    try:
        yield results
    finally:
        stopped.set()
        for thread in threads:
            thread.join()

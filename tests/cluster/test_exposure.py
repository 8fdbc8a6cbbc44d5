"""The manifests of docs/guides/exposure.md, through a real Traefik."""

import json
import re
from contextlib import ExitStack
from functools import partial

import pytest
import yaml
from tritonclient.grpc import service_pb2

from tests.cluster.harness import ROOT, eventually
from tests.cluster.models import CONTROL_CALLS, NEXT_IMAGE, check, config, manifest, model, warmup
from tests.cluster.sleeping import sleep_of
from tests.cluster.stand_ins import installed
from tests.cluster.test_security import key_in
from tests.cluster.traefik import CLASSES, GATEWAY_API_STAND_INS, GRPC_HOST, SERVICE, certificate, repeated, traefik

PAGE = (ROOT / "docs/guides/exposure.md").read_text()
MODEL = "trace"  # It has the name of a call that must stay private.

NO_ROUTE = 404, "404 page not found\n"  # Traefik's, and not Triton's
METHODS = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
PUBLIC_METHODS = {
    *("ServerMetadata", "ServerLive", "ServerReady"),
    *("ModelMetadata", "ModelReady", "ModelInfer", "ModelStreamInfer"),
}
PUBLIC_PATHS = ["/v2", "/v2/health/live", "/v2/health/ready", f"/v2/models/{MODEL}", f"/v2/models/{MODEL}/ready"]
PRIVATE_REQUESTS = [
    "POST /v2/repository/index",
    f"POST /v2/repository/models/{MODEL}/load",
    "GET /v2/trace/setting",
    f"GET /v2/models/{MODEL}/trace/setting",
    "GET /v2/logging",
    "GET /v2/systemsharedmemory/status",
    "POST /v2/systemsharedmemory/region/infer/unregister",
    "GET /v2/models/stats",
    f"GET /v2/models/{MODEL}/stats",
    f"GET /v2/models/{MODEL}/config",
    "GET /v2/models/unlisted",
]
STATUSES_INSIDE = """
import json, sys, urllib3
key = {"operator-key": sys.argv[2]}
def status(method, path):
    return urllib3.request(method, f"http://{sys.argv[1]}:8000{path}", headers=key, retries=5).status
print(json.dumps([status(*request.split()) for request in sys.argv[3:]]))
"""


def blocks(heading):
    """The YAML below a heading of the guide."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", PAGE, re.DOTALL | re.MULTILINE)[1]
    return re.findall(r"```yaml\n(.*?)```", section.replace("resnet_50", MODEL), re.DOTALL)


def disguises(private, public):
    """Paths that a careless proxy would take for the public one, and a careless server for the private one."""
    up = "/.." * public.count("/")
    return [
        *(public + way + private for way in (up, up.replace(".", "%2e"), up.replace("/", "%2f"), up + ";")),
        public + (up + private).replace("/", "%2F"),
        public + (up + private).replace("/", "%252f"),
        public + (up + private).replace("/", "\\"),
        *(private + joint + public for joint in ("", "?", "#", ";", "%3f", "%23", "%00", "%0a", "?/..")),
        *(private + "%2f.." * private.count("/") + public, f"/{private}", f"{private}/"),
    ]


def assert_only_inference_is_public(client, key):
    assert [client.http(f"GET {path}")[0] for path in PUBLIC_PATHS] == [200] * len(PUBLIC_PATHS)
    with_key = partial(client.http, headers={"operator-key": key})
    for request in [*PRIVATE_REQUESTS, "GET /metrics"]:
        assert with_key(request) == with_key(request, host=GRPC_HOST) == NO_ROUTE, request
        method, path = request.split()
        for disguise in disguises(path, f"/v2/models/{MODEL}/ready"):
            assert with_key(f"{method} {disguise}")[0] in (400, 404), disguise

    call = partial(client.empty_grpc_call, headers={"triton-grpc-protocol-operator-key": key})
    assert {method for method in METHODS if call(f"{SERVICE}/{method}") != NO_ROUTE} == PUBLIC_METHODS
    assert "triton" in call(f"{SERVICE}/ServerMetadata")[1]
    for disguise in disguises(f"{SERVICE}/RepositoryIndex", f"{SERVICE}/ModelInfer"):
        status, body = call(disguise)
        assert status in (400, 404) or not body, disguise  # Triton's errors have no body.


@pytest.fixture
def proxies(sandbox, ns, tmp_path):
    """The clients of one Traefik that reads the guide's Gateway API routes, and of one that reads its Ingress."""
    authority = certificate(ns)
    with ExitStack() as stack:
        stack.enter_context(installed(ns.cluster, GATEWAY_API_STAND_INS))
        for each in CLASSES:
            ns.cluster.apply(each)
            stack.callback(ns.cluster.kubectl, "delete", each["kind"], "traefik")
        for block in (*blocks("Gateway API"), *blocks("Ingress")):
            ns.kubectl("apply", "-f=-", stdin=block)
        yield [
            stack.enter_context(traefik(sandbox, ns, provider, authority, tmp_path / provider))
            for provider in ("kubernetesgateway", "kubernetesingress")
        ]


def test_the_routes_keep_control_private_and_lose_no_request_in_a_rollout(ns, proxies):
    models = {MODEL: model(2, 3, 4, version=1), "unlisted": model(2)}
    (behind_a_proxy,) = blocks("Keep the proxy's gRPC connections open")
    vision = ns.serve(manifest(models, replicas=2, name="vision", **yaml.safe_load(behind_a_proxy)))
    ways = [(client.infer_over_http, client.infer_over_grpc, client.infer_over_a_stream) for client in proxies]
    calls = [partial(infer, MODEL) for each in ways for infer in each]

    with repeated(calls, interval=0.5) as first:
        try:
            eventually(lambda: all(2 in answers for answers in first), "Traefik to find the pods")
        finally:
            print(*(answers[-1:] for answers in first), sep="\n")  # pytest shows it only if the test failed
    key = key_in(ns, "vision-control")
    assert ns.python(STATUSES_INSIDE, vision.host, key, *PRIVATE_REQUESTS) == [200] * len(PRIVATE_REQUESTS)
    for client in proxies:
        assert_only_inference_is_public(client, key)

    with repeated(calls) as results:
        before = vision.restart_counts()
        vision.patch(models={MODEL: {"version": 2, "checks": [check(3)]}}).wait_ready()
        eventually(lambda: all(3 in answers for answers in results), "answers of version 2")
        assert vision.restart_counts() == before

        vision.patch(server={"image": NEXT_IMAGE}, models={MODEL: {"version": 3, "checks": None}}).wait_ready()
        eventually(lambda: len(ns.get("pods")["items"]) == 2, "the old pods to end", every=1)
        assert not before.keys() & vision.restart_counts().keys()
    assert [set(answers) for answers in results] == [{2, 3, 4}] * len(calls)


def test_a_request_through_a_route_wakes_a_resource(ns, proxies):
    """The Ingress has a Service of its own for gRPC."""
    policy, (gateway, ingress) = {"scaleToZero": {"idleAfter": "1s"}}, proxies
    vision = ns.serve(manifest({MODEL: model(2)}, name="vision", autoscaling=policy, rollout={"drain": "3s"}))
    for wakes, infer in enumerate((gateway.infer_over_http, ingress.infer_over_grpc)):
        vision.wait_until(lambda s, n=wakes: sleep_of(s).get("freedAt") and sleep_of(s)["wakes"] == n, "sleep")
        for client in proxies:
            eventually(lambda client=client: client.http(f"GET /v2/models/{MODEL}/ready")[0] == 200, "the route")
        assert infer(MODEL) == 2


INFER_WITH_EACH_KEY = """
import json, sys, numpy, tritonclient.grpc as grpc, tritonclient.http as http
def infer(library, port, header, key):
    tensor = library.InferInput("IN", [1, 4], "FP32").set_data_from_numpy(numpy.ones((1, 4), "float32"))
    try:
        client = library.InferenceServerClient(f"{sys.argv[1]}:{port}")
        return float(client.infer("m", [tensor], headers={header: key}).as_numpy("OUT").flat[0])
    except Exception as error:
        return "restricted" if "restricted" in str(error) else str(error)
ways = (http, 8000, "api-key"), (grpc, 8001, "triton-grpc-protocol-api-key")
print(json.dumps([[infer(*way, key) for way in ways] for key in sys.argv[2:]]))
"""


def test_the_operator_works_on_servers_that_require_a_key(ns):
    secret, written, refused = "from a $(Secret)", "replace-this-key", ["restricted"] * 2
    ns.set_secret("vision-keys", {"inference": secret})

    def requiring(heading, version):
        (block,) = blocks(heading)
        checked = model(2, 3, 4, 5, version=version, config=config(**warmup()), checks=[check(version + 1)])
        return manifest({"m": checked}, name="vision", rollout={"drain": "0s"}, **yaml.safe_load(block))

    def answers(*keys):
        return ns.python(INFER_WITH_EACH_KEY, vision.pods()[0]["status"]["podIP"], *keys)

    def assert_tritonctl_gets(answer):
        printed = ns.tritonctl("infer", "vision", "m", "--stream", "--output=json").stdout
        assert json.loads(printed)["outputs"][0]["data"] == [answer] * 4
        pods = json.loads(ns.tritonctl("status", "vision", "--output=json").stdout)["pods"]
        assert [(pod["error"], len(pod["models"])) for pod in pods if pod["state"] == "Ready"] == [(None, 1)]

    vision = ns.serve(requiring("A key from a Secret, for HTTP", 1))
    vision.apply(requiring("A key from a Secret, for HTTP", 2)).wait_ready()
    assert answers(secret, "$(INFERENCE_KEY)") == [[3, "restricted"], refused]
    assert secret not in ns.kubectl("get", "im,pods,controllerrevisions,configmaps,events", "-o=json")
    assert_tritonctl_gets(3)

    for version in (3, 4):  # on new pods, and then in place
        resource = requiring("A key for gRPC too", version)
        resource["spec"]["server"]["args"].append("--grpc-restricted-protocol=metadata,statistics:other=$$ key")
        vision.apply(resource).wait_ready()
    assert answers(written, secret) == [[5, 5], refused]
    assert_tritonctl_gets(5)
    controls = ns.python(CONTROL_CALLS, vision.pods()[0]["status"]["podIP"], written)
    assert ["restricted" in answer for answer in controls.values()] == [True] * 12

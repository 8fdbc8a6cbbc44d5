"""Model code runs in the pods, so any of them may answer as it likes, and anybody's pod may have their labels."""

import asyncio
import gzip

import aiohttp.web as http
import grpc
import pytest
from aiohttp.test_utils import TestServer as FakeHttpServer
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc

from tests.fakes import triton_grpc
from tests.fakes.specs import Model
from triton_operator.controller import pod_http
from triton_operator.kube import kinds
from triton_operator.triton import client
from triton_operator.triton.client import DeadlineError, ResponseError, TooLargeError, TritonClient, UnreachableError
from triton_operator.triton.state import MAX_VERSIONS, read_state


@pytest.mark.parametrize("owner", ["none", "another's ReplicaSet", "a wrong uid", "a path"])
def test_a_pod_with_the_labels_is_not_called_unless_the_deployment_made_it(env, owner, monkeypatch):
    web = env.serve(replicas=1)
    (real,) = (pod.body for pod in web.pods)
    theirs = env.api.create(kinds.REPLICA_SET, {"metadata": {"name": "web-theirs"}})["metadata"]
    references = {
        "none": [],
        "another's ReplicaSet": [{"kind": "ReplicaSet", "name": theirs["name"], "uid": theirs["uid"]}],
        "a wrong uid": [real["metadata"]["ownerReferences"][0] | {"uid": "other"}],
        "a path": [{"kind": "ReplicaSet", "name": "../secrets/x", "uid": "other"}],
    }
    called, find_pod = set(), env.operator.find_pod
    monkeypatch.setattr(env.operator, "find_pod", lambda address: called.add(address) or find_pod(address))
    metadata = {"name": "other", "labels": real["metadata"]["labels"], "ownerReferences": references[owner]}
    env.api.create(kinds.POD, real | {"metadata": metadata, "status": real["status"] | {"podIP": "10.9.9.9"}})
    web.release("works 1")
    assert (web.settle(), web.status.replicas, called) == ("Serving", 1, {real["status"]["podIP"]})


@pytest.mark.parametrize(("fields", "reason"), [({"checked": True}, "CheckFailed"), ({"warmed": True}, "Serving")])
def test_an_answer_that_is_too_large_fails_a_check_but_not_a_warmup(env, monkeypatch, fields, reason):
    monkeypatch.setattr("triton_operator.controller.pod_client.MAX_ANSWER_BYTES", 100)
    web = env.serve(replicas=1)
    web.release("works 1", **fields)
    assert web.settle() == reason


def test_an_answer_that_cannot_be_decoded_fails_a_check(env, monkeypatch):
    infer = triton_grpc._infer

    async def malformed(*arguments):
        (message := await infer(*arguments)).infer_response.outputs[0].datatype = "BYTES"
        return message

    monkeypatch.setattr(triton_grpc, "_infer", malformed)
    web = env.create(Model(checked=True), replicas=1)
    assert (web.settle(), "cannot be read" in web.message) == ("CheckFailed", True)


def test_no_redirect_is_followed_nothing_is_unpacked_and_no_cookie_is_kept():
    requests, packed = [], gzip.compress(b"x" * 2**20)

    async def answer(request):
        requests.append((request.path, dict(request.cookies)))
        if request.path == "/moved":
            return http.Response(status=307, headers={"Location": "/elsewhere", "Set-Cookie": "a=b"})
        return http.Response(body=packed, headers={"Content-Encoding": "gzip"})

    async def run():
        (app := http.Application()).router.add_get("/{path}", answer)
        async with FakeHttpServer(app) as server, pod_http.session() as session:
            with pytest.raises(UnreachableError, match="307"):
                await pod_http.get(session, str(server.make_url("/moved")), 60, 2**21)
            return await pod_http.get(session, str(server.make_url("/packed")), 60, 2**21)

    assert (asyncio.run(run()), requests) == (packed, [("/moved", {}), ("/packed", {})])


class FakeHostileServer(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Answers on Triton's port with whatever a test gives it."""

    def __init__(self, versions=("1",), config=None, delay=0):
        self.versions, self.config, self.delay = versions, config or {}, delay

    async def ServerMetadata(self, *_):  # noqa: N802
        return pb.ServerMetadataResponse()

    async def ModelStatistics(self, *_):  # noqa: N802
        return pb.ModelStatisticsResponse(model_stats=[{"name": "m", "version": each} for each in self.versions])

    async def ModelConfig(self, *_):  # noqa: N802
        await asyncio.sleep(self.delay)
        return pb.ModelConfigResponse(config=self.config)

    async def ModelReady(self, *_):  # noqa: N802
        return pb.ModelReadyResponse(ready=True)

    async def ModelStreamInfer(self, *_):  # noqa: N802
        for size in self.config["sizes"]:
            yield pb.ModelStreamInferResponse(infer_response={"raw_output_contents": [bytes(size)]})


def call(servicer, method):
    async def run():
        server = grpc.aio.server()
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(servicer, server)
        triton = TritonClient(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "", max_answer_bytes=2**23)
        await server.start()
        try:
            return await method(triton)
        finally:
            await triton.close()
            await server.stop(None)

    return asyncio.run(run())


def state(triton):
    return read_state(triton, controlled=False)


def infer(triton):
    return triton.infer(pb.ModelInferRequest(), 60)


@pytest.mark.parametrize(
    ("behavior", "method", "error"),
    [
        ({"versions": [str(n) for n in range(MAX_VERSIONS + 1)]}, state, ResponseError),
        ({"versions": ["latest"]}, state, ResponseError),
        ({"config": {"name": "x" * (client.MAX_READ_BYTES + 1)}}, state, TooLargeError),
        ({"config": {"instance_group": [{}] * 20_000}}, state, TooLargeError),
        ({"config": {"sizes": [2**23 + 1]}}, infer, TooLargeError),
        ({"config": {"sizes": [2**20] * 9}}, infer, TooLargeError),
    ],
    ids=["many versions", "not a version", "a large config", "many groups", "a large answer", "many answers"],
)
def test_what_a_server_sends_is_bounded(behavior, method, error):
    with pytest.raises(error):
        call(FakeHostileServer(**behavior), method)


def test_an_inference_may_answer_with_more_than_a_read():
    assert len(call(FakeHostileServer(config={"sizes": [client.MAX_READ_BYTES + 1]}), infer)) == 1


def test_many_slow_answers_do_not_add_up_without_end(monkeypatch):
    monkeypatch.setattr("triton_operator.triton.state.STATE_TIMEOUT", 0.2)
    with pytest.raises(DeadlineError, match="could not be read"):
        call(FakeHostileServer([str(n) for n in range(400)], delay=0.1), state)

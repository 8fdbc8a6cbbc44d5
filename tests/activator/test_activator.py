"""What Triton's own clients get from the activator, compared with what they get from Triton."""

import json
import queue
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http
import urllib3
from tritonclient.utils import InferenceServerException

from tests.activator.conftest import HOST, LIMIT, MODELS
from tests.cluster.harness import eventually
from triton_operator.controller import pod_http
from triton_operator.triton.client import UnreachableError

pytestmark = pytest.mark.triton

both = pytest.mark.parametrize("library", [http, grpc], ids=["http", "grpc"])


@pytest.fixture
def threads():
    with ThreadPoolExecutor(64) as threads:
        yield threads


def client_of(library, port):
    return library.InferenceServerClient(f"{HOST}:{port + (library is grpc)}")


def inputs(library, value=1, size=4):
    tensor = library.InferInput("IN", [1, size], "FP32")
    tensor.set_data_from_numpy(np.full((1, size), value, np.float32))
    return [tensor]


def call(library, port, method, *args, **options):
    """The result, or the error's status and message."""
    with client_of(library, port) as client:
        try:
            return getattr(client, method)(*args, **options)
        except InferenceServerException as error:
            return error.status(), error.message()


def infer(library, port, value=1, size=4, model="m", **options):
    result = call(library, port, "infer", model, inputs(library, value, size), **options)
    return result if isinstance(result, tuple) else result.as_numpy("OUT").ravel().tolist()


def post(port, path, body, **options):
    with urllib3.PoolManager(retries=False, timeout=100) as pool:
        return pool.request("POST", f"http://{HOST}:{port}{path}", body=body, **options)


READS = [
    ("is_server_live",),
    ("is_server_ready",),
    ("get_server_metadata",),
    *(
        (method, *model)
        for method in ("is_model_ready", "get_model_metadata", "get_model_config")
        for model in (["m"], ["m", "1"], ["streams"])
    ),
    ("is_model_ready", "other"),
    ("is_model_ready", "m", "2"),
]
CONTROL = [
    ("load_model", "m"),
    ("unload_model", "m"),
    ("get_model_repository_index",),
    ("get_log_settings",),
    ("get_trace_settings", "m"),
    ("get_system_shared_memory_status",),
    ("unregister_cuda_shared_memory",),
]


@both
def test_other_calls_get_tritons_own_answers_and_wake_nothing(activator, port, triton, library):
    for each in READS + CONTROL:
        assert call(library, port, *each) == call(library, triton, *each), each
    assert "unknown model: 'other'" in call(library, port, "get_model_metadata", "other")[1]
    assert "unknown model: 'other'" in infer(http, port, model="other")[1]
    assert not activator.set(cause="to get a new report").requested


@both
def test_control_stays_refused_with_the_key_and_a_pod(activator, port, library):
    activator.set(backends=[HOST])
    key = {("" if library is http else "triton-grpc-protocol-") + "operator-key": "$(TRITON_OPERATOR_KEY)"}
    assert "restricted" in call(library, port, "get_model_repository_index", headers=key)[1]


@pytest.mark.parametrize(
    ("library", "options"),
    [
        (http, {}),
        (http, {"request_compression_algorithm": "gzip", "response_compression_algorithm": "deflate"}),
        (grpc, {}),
        (grpc, {"compression_algorithm": "gzip"}),
    ],
)
def test_a_held_request_is_answered(activator, port, threads, library, options):
    held = threads.submit(infer, library, port, 3, 150_000, **options)
    activator.wake_on_request()
    assert held.result() == [6] * 150_000


@both
def test_headers_and_errors_pass_through(activator, port, triton, library):
    activator.set(backends=[HOST])
    assert infer(library, port, 9, headers={"x-factor": "21"}) == [42] * 4
    for request in ({"value": 7}, {"model": "streams"}, {"model_version": "5"}):
        error = infer(library, port, **request)
        assert (type(error), error) == (tuple, infer(library, triton, **request))


@pytest.mark.parametrize("path", ["m/generate", "streams/generate_stream", "m/versions/1/generate"])
@pytest.mark.parametrize("chunked", [False, True])
def test_generate(activator, port, triton, threads, path, chunked):
    arguments = f"/v2/models/{path}", json.dumps({"IN": [5, 5, 5, 5]})
    held = threads.submit(post, port, *arguments, chunked=chunked)
    activator.wake_on_request()
    ours, theirs = held.result(), post(triton, *arguments)
    assert (ours.status, ours.data, ours.headers["Content-Type"]) == (200, theirs.data, theirs.headers["Content-Type"])
    assert ours.headers["Connection"] == "close"


def test_a_stream_wakes_it_and_outlasts_its_connections_age(activator, port):
    responses = queue.Queue()
    with client_of(grpc, port) as client:
        client.start_stream(lambda result, error: responses.put(error or result.as_numpy("OUT").flat[0]))
        client.async_stream_infer("streams", inputs(grpc, 5))
        activator.wake_on_request()
        assert responses.get(timeout=60) == 4
        with pytest.raises(queue.Empty):
            responses.get(timeout=4)
        client.async_stream_infer("m", inputs(grpc, 5))
        assert responses.get(timeout=60) == 10
        assert activator.set(period="later").requested
    eventually(lambda: not activator.set(period=str(time.time())).requested, "the stream to count as closed")


def test_a_deadline_ends_a_held_request(activator, port):
    assert infer(grpc, port, client_timeout=0.3)[0] == "StatusCode.DEADLINE_EXCEEDED"
    eventually(lambda: activator.shared.held.requests == 0, "it to be released")


def test_a_client_that_hangs_up_is_no_longer_held(activator, port):
    with socket.create_connection((HOST, port)) as client:
        client.sendall(b"POST /v2/models/m/infer HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
        eventually(lambda: activator.shared.held.bytes == 2, "it to be held")
    eventually(lambda: activator.shared.held.bytes == 0, "it to be released")


def test_a_cancellation_reaches_the_model(activator, port, marks):
    activator.set(backends=[HOST])
    with client_of(grpc, port) as client:
        request = client.async_infer("m", inputs(grpc, 8), lambda **_: None)
        eventually((marks / "began").exists, "the model to begin")
        request.cancel()
        eventually((marks / "cancelled").exists, "the model to be cancelled")


def test_after_the_timeout_requests_get_the_cause(activator, port):
    activator.set(wake_timeout=0.2, cause="there is no GPU.")
    message = "The model has not woken up within 0.2 s: there is no GPU."
    assert infer(grpc, port) == ("StatusCode.UNAVAILABLE", message)
    response = post(port, "/v2/models/m/infer", "{}")
    assert (response.status, response.headers["Retry-After"], response.json()) == (503, "10", {"error": message})


@both
@pytest.mark.parametrize(("count", "size"), [(LIMIT.requests, 4), (1, LIMIT.bytes // 6)], ids=["count", "bytes"])
def test_a_flood_is_refused_at_once_and_only_for_its_own_resource(activator, port, threads, library, count, size):
    other = activator.fall_asleep("ns/other")
    held = [threads.submit(infer, library, port, size=size) for _ in range(count)]
    eventually(lambda: activator.shared.held.requests == count and activator.shared.held.bytes > size, "all to be held")
    assert "no more than 20 requests or 1.0 MiB can wait" in infer(library, port, size=size)[1]
    waiting = threads.submit(infer, library, other)
    activator.wake_on_request("ns/other")
    assert waiting.result() == [2] * 4
    activator.wake_on_request()
    assert [each.result() for each in held] == [[2] * size] * count


@both
def test_the_limits_do_not_apply_once_there_is_a_pod(activator, port, library):
    activator.set(backends=[HOST])
    assert len(infer(library, port, size=LIMIT.bytes)) == LIMIT.bytes


@both
def test_an_activator_that_stops_still_passes_on_what_it_holds(activator, port, threads, library):
    activator.shared.limit.bytes = 2**24
    held = threads.submit(infer, library, port, size=2**21)
    eventually(lambda: activator.shared.held.bytes > 2**23, "it to be held")
    stopping = threads.submit(activator.run, activator.table.stop(0))
    eventually(lambda: not activator.set(cause=str(time.time())).port, "its ports to close")
    activator.set(backends=[HOST])
    assert (len(held.result()), stopping.result()) == (2**21, None)


def test_a_pod_that_lacks_a_model_gets_no_request(activator, port):
    activator.set(starting=[HOST], models=MODELS | {"other": [1]}, wake_timeout=1)
    assert "has not woken up" in infer(grpc, port)[1]


def test_a_new_activator_answers_from_what_was_stored(activator, port, triton):
    activator.set("ns/other", answers=activator.routes["ns/web"].answers)
    other = activator.wait(lambda state: state.port, "ns/other").port
    assert call(http, other, "get_model_config", "m") == call(http, triton, "get_model_config", "m")
    assert activator.set("ns/damaged", answers="AAAA").port == 0


def test_a_pod_that_cannot_be_reached_is_reported(activator):
    activator.set(backends=["127.0.0.2"], record=True)
    assert "let the activator reach" in activator.wait(lambda state: state.error).error


def test_only_the_operator_sets_routes(activator):
    async def connect():
        async with pod_http.connect(activator.session, activator.url, "guess"):
            pass

    with pytest.raises(UnreachableError, match="401"):
        activator.run(connect())

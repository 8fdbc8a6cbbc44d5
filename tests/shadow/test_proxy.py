"""The shadow proxy between Triton's own clients and a real Triton."""

import json
import logging
import queue
import socket
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException

from tests.activator.conftest import HOST
from tests.cluster.harness import TIMEOUT, eventually
from triton_operator.api.shadow import Compare
from triton_operator.protocol.shadow import ORDER_PATH, READY_PATH, REPORT_PATH
from triton_operator.shadow.copier import MAX_COPIES, MAX_COPY_BYTES

pytestmark = pytest.mark.triton

WAYS = ["grpc", "stream", "json", "binary", "gzip"]


def inputs(library, value, size=4, **options):
    tensor = library.InferInput("IN", [1, size], "FP32")
    tensor.set_data_from_numpy(np.full((1, size), value, np.float32), **options)
    return [tensor]


@contextmanager
def client_of(port, way):
    """Yields a function that returns the first value of the answer, or the error's text."""
    library, answers = grpc if way in ("grpc", "stream") else http, queue.Queue()
    compression = dict.fromkeys(["request_compression_algorithm", "response_compression_algorithm"], "gzip")
    as_json = {"binary_data": False} if way == "json" else {}

    def infer(value, model="m", size=4, **options):
        tensors = inputs(library, value, size, **as_json)
        options = {"outputs": [library.InferRequestedOutput("OUT", **as_json)]} | options
        if way == "stream":
            client.async_stream_infer(model, tensors, **options)
            result, error = answers.get(timeout=100)
        else:
            try:
                result, error = client.infer(model, tensors, **options, **compression if way == "gzip" else {}), None
            except InferenceServerException as raised:
                error = raised
        return error.message() if error else result.as_numpy("OUT").flat[0]

    with library.InferenceServerClient(f"{HOST}:{port + (library is grpc)}") as client:
        if way == "stream":
            client.start_stream(lambda result, error: answers.put((result, error)))
        yield infer


def differences(counts):
    return {each.kind: each.answers for each in counts.differences}


@pytest.mark.parametrize("way", WAYS)
def test_clients_get_the_serving_answers_and_each_kind_of_difference_is_counted(proxy, triton, way, caplog):
    caplog.set_level(logging.DEBUG, "triton_operator")
    proxy.start_trial(compare=Compare())
    with client_of(proxy.port, way) as infer, client_of(triton, way) as direct:
        assert infer(1) == direct(1)
        assert [infer(value) for value in (2, 3, 4, 5, 777)] == [4, 6, 8, 10, 1554]
        assert infer(7, model="unknown") == direct(7, model="unknown")
    counts = proxy.counts(6)
    assert differences(counts) == {"error": 1, "nan": 1, "rank": 1, "values": 1}
    assert (counts.seen, counts.compared, counts.differed, counts.skipped) == (6, 5, 4, {"refused": 1})
    assert min(counts.serving_milliseconds, counts.candidate_milliseconds) > 0
    assert ("bad input" in proxy.report().model_dump_json(), caplog.records) == (False, [])


@pytest.mark.parametrize("way", ["grpc", "stream", "binary"])
def test_a_large_request_is_compared_and_a_huge_one_only_passed_on(proxy, way):
    with client_of(proxy.port, way) as infer:
        assert [infer(3, size=size) for size in (150_000, MAX_COPY_BYTES // 4)] == [6, 6]
    counts = proxy.counts(2)
    assert (differences(counts), counts.skipped) == ({"nan": 1}, {"size": 1})


@pytest.mark.parametrize("library", [grpc, http])
def test_all_other_calls_are_answered_by_the_server(proxy, triton, library):
    def answers(port):
        with library.InferenceServerClient(f"{HOST}:{port + (library is grpc)}") as client:
            with pytest.raises(InferenceServerException, match="restricted") as refusal:
                client.unload_model("m")
            ready = client.is_server_ready(), client.is_model_ready("m"), client.is_model_ready("unknown")
            return ready, client.get_model_config("m"), client.get_server_metadata(), str(refusal.value)

    assert answers(proxy.port) == answers(triton)


def test_a_candidate_that_hangs_costs_copies_and_no_request(proxy, marks):
    (marks / "hang").touch()
    try:
        with client_of(proxy.port, "grpc") as over_grpc, client_of(proxy.port, "binary") as over_http:
            assert {each(6) for _ in range(MAX_COPIES) for each in (over_grpc, over_http)} == {12}
        counts = proxy.counts(MAX_COPIES)
        assert (counts.compared, counts.skipped, proxy.report().pending) == (0, {"busy": MAX_COPIES}, MAX_COPIES)
    finally:
        (marks / "hang").unlink()
    assert proxy.counts(2 * MAX_COPIES).compared == MAX_COPIES


@pytest.mark.parametrize("way", ["grpc", "binary"])
def test_no_copy_follows_one_that_has_timed_out(proxy, marks, way):
    proxy.start_trial(answer_within=0.2)
    (marks / "hang").touch()
    try:
        with client_of(proxy.port, way) as infer:
            assert (infer(6), differences(proxy.counts(1)), infer(6)) == (12, {"timeout": 1}, 12)
        assert proxy.report().pending == 0
    finally:
        (marks / "hang").unlink()


def test_copies_end_at_the_limit(proxy):
    proxy.start_trial(limit=3)
    with client_of(proxy.port, "binary") as infer:
        assert {infer(7, model_version="1") for _ in range(6)} == {14}
    counts = proxy.counts(3)
    assert (counts.seen, counts.compared, counts.differed, proxy.report().pending) == (6, 3, 0, 0)


@pytest.mark.parametrize(("serving_version", "kinds"), [(1, {"values": 1}), (2, {})])
def test_a_request_for_another_version_goes_to_the_highest_and_is_compared_unless_it_is_older(
    proxy, serving_version, kinds
):
    proxy.start_trial(compare=Compare(), versions=[3], serving_version=serving_version)
    with client_of(proxy.port, "grpc") as infer:
        assert infer(5, model_version="1") == 10
    assert (proxy.counts(1).answered, differences(proxy.counts(1))) == (1, kinds)


def test_a_sequence_is_copied_whole_or_not_at_all(proxy, triton):
    """The model adds up a sequence's inputs, so a copy that lacked a request would have other values."""
    proxy.start_trial(compare=Compare())

    def send(infer, number, start=False, end=False):
        return infer(1, "sums", sequence_id=number, sequence_start=start, sequence_end=end)

    with client_of(proxy.port, "stream") as stream, client_of(triton, "grpc") as direct:
        with client_of(proxy.port, "json") as over_http:
            assert [send(over_http, 1, start=True), send(direct, 1), send(over_http, 1, end=True)] == [1, 2, 3]
        assert [send(direct, 2, start=True), send(stream, 2, end=True)] == [1, 2]
        assert [send(stream, 3, start=True), send(stream, 4, start=True), send(stream, 3)] == [1, 1, 2]
        assert [send(stream, 5, start=True), send(stream, 4, end=True), send(stream, 3, end=True)] == [1, 2, 3]
    counts = proxy.counts(9, "sums")
    assert (counts.compared, counts.differed, counts.skipped) == (5, 0, {"sequence": 4})
    with client_of(triton, "grpc") as direct:
        assert send(direct, 5, end=True) == 2


def test_a_stream_that_may_be_out_of_order_is_passed_on_and_not_compared(proxy):
    """The second has an unknown model, since Triton 2.51 can crash if a stream has a decoupled model and another."""
    with client_of(proxy.port, "stream") as first, client_of(proxy.port, "stream") as second:
        assert (first(2, "streams"), "unknown" in second(2, "unknown"), second(2)) == (1, True, 4)
    assert (proxy.counts(1).compared, proxy.counts(1).skipped) == (0, {"streaming": 1})


@pytest.mark.parametrize("way", ["grpc", "binary"])
def test_a_request_with_shared_memory_is_not_copied(proxy, way):
    output = (grpc if way == "grpc" else http).InferRequestedOutput("OUT")
    output.set_shared_memory("region", 16)
    with client_of(proxy.port, way) as infer:
        assert "region" in infer(7, outputs=[output])
    assert proxy.counts(1).skipped == {"sharedMemory": 1}


@pytest.mark.parametrize("library", [grpc, http])
def test_nan_shows_in_classes(proxy, library):
    with client_of(proxy.port, "grpc" if library is grpc else "binary") as infer:
        assert all(infer(value, outputs=[library.InferRequestedOutput("OUT", class_count=1)]) for value in (3, 7))
    assert differences(proxy.counts(2)) == {"nan": 1}


def test_a_hidden_bls_model_calls_the_hidden_callee(proxy):
    with client_of(proxy.port, "grpc") as infer:
        assert [infer(value, "bls") for value in (3, 7)] == [6, 14]
    assert differences(proxy.counts(2, "bls")) == {"nan": 1}


def test_bad_requests_get_the_servers_answer_and_are_not_logged(proxy, triton, caplog):
    def post(port, path, body, headers):
        with closing(HTTPConnection(HOST, port)) as connection:
            connection.request("POST", f"/v2/models/m/{path}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    bodies = [b"private", b"[]", b'{"inputs": [7]}', b""]
    requests = [("infer", body, {}) for body in bodies]
    requests += [("infer", b"private", {"Content-Encoding": "gzip"}), ("generate", b"{}", {})]
    assert [post(proxy.port, *each) for each in requests] == [post(triton, *each) for each in requests]
    assert proxy.counts(6).skipped == {"refused": 5, "generate": 1}
    with socket.create_connection((HOST, proxy.port)) as raw:
        raw.sendall(b"POST /v2 HTTP/1.1\r\nprivate data\r\n\r\n")
        assert b" 400 " in raw.recv(999)
    assert "private" not in caplog.text


def test_only_the_controller_gives_orders_and_reads_reports(proxy):
    order = json.dumps({"backends": ["127.0.0.2"]}).encode()
    assert (proxy.status_of(ORDER_PATH, order, "wrong"), proxy.status_of(REPORT_PATH, None, "")) == (401, 401)


def test_a_kept_connection_is_closed_when_no_server_is_left(proxy):
    with socket.create_connection((HOST, proxy.port), TIMEOUT) as kept:
        proxy.send(backends=["127.0.0.2"])  # Triton does not listen there.
        assert kept.recv(1) == b""


def test_after_its_trial_it_leaves_the_service_and_ends_with_its_last_client(proxy):
    def keeps_connection():
        proxy.send()
        connection.request("GET", "/v2")
        response = connection.getresponse()
        return response.read() and not response.will_close

    with client_of(proxy.port, "stream") as stream, closing(HTTPConnection(HOST, proxy.port)) as connection:
        eventually(keeps_connection, "a connection that is kept")
        assert stream(7) == 14
        proxy.send(trial=None, may_end=True)
        assert proxy.status_of(READY_PATH) == 503
        eventually(lambda: not keeps_connection(), "a request to reconnect")
        proxy.thread.join(1.5)
        assert (stream(7), proxy.thread.is_alive()) == (14, True)
    eventually(lambda: not proxy.thread.is_alive(), "the proxy to end")

"""A change leaves open streams alone, and the operator's flags take no feature of Triton's away."""

from tests.cluster.models import code, config, instances, manifest, model
from tests.cluster.streams import Streams, streaming_model


def test_every_stream_gets_all_its_responses_through_any_change_in_place(ns):
    def serving(count=0, versions=1):
        streams = {"s": streaming_model(versions=versions, **instances(count))} if count else {}
        return manifest({"m": model(2), **streams})

    web = ns.serve(serving(2))
    restarts = web.restart_counts()
    for change, served in [
        (serving(1), {"versions": [1], "instances": 1}),
        (serving(2), {"versions": [1], "instances": 2}),
        (serving(1, versions=2), {"versions": [2], "instances": 1}),
        (serving(), None),
    ]:
        with Streams(web, "s", count=4) as streams:
            streams.wait_until_open()
            assert web.apply(change).wait_ready()["models"].get("s") == served
        assert streams.incomplete == []
    assert web.restart_counts() == restarts


CANCEL_ALL = """
import json, sys, time, numpy as np, tritonclient.grpc as grpc
client, tensor = grpc.InferenceServerClient(f"{sys.argv[1]}:8001"), grpc.InferInput("IN", [1, 4], "FP32")
tensor.set_data_from_numpy(np.ones((1, 4), np.float32))
calls = [client.async_infer("m", [tensor], lambda result, error: None) for _ in range(100)]
time.sleep(1)
for call in calls:
    call.cancel()
print(json.dumps(float(client.infer("m", [tensor]).as_numpy("OUT").flat[0])))
"""


def test_requests_that_wait_in_the_dynamic_batcher_can_be_cancelled(ns):
    counts_its_requests = code("self.calls", on_request="time.sleep(0.3)")
    web = ns.serve(manifest({"m": model(counts_its_requests, config=config(dynamic_batching={}))}))
    assert ns.python(CANCEL_ALL, web.pods()[0]["status"]["podIP"]) < 50
    assert "ConfigWarning" not in dict(web.events())

"""Launch mode `remote`: the server is left as it was found."""

import signal

import pytest
from tritonclient.grpc import InferenceServerClient

from tests.profiler.standins import Curve, config, running

pytestmark = pytest.mark.triton


def state(address):
    with InferenceServerClient(address) as client:
        index = client.get_model_repository_index().models
        return {(m.name, m.version): client.get_model_config(m.name, m.version) for m in index if m.state == "READY"}


def test_what_was_loaded_is_put_back_also_after_an_interruption(desk):
    desk.model("served", Curve().code(), config(dynamic_batching={"max_queue_delay_microseconds": 70}))
    repository = desk.model("shelved", Curve().code())
    sweep = {"model_config_parameters": {"instance_group": [{"kind": "KIND_CPU", "count": [2, 3]}]}}
    with running(desk.folder / "bin/tritonserver", repository, "--load-model=served") as address:
        before = state(address)
        models = dict.fromkeys(("served", "shelved"), sweep)
        desk.job(triton_launch_mode="remote", triton_grpc_endpoint=address, concurrency=2, profile_models=models)

        with desk.start() as process:
            next(line for line in process.stdout if "served_config_1" in line)
            process.send_signal(signal.SIGINT)
            assert "Interrupted" in process.stdout.read()
        assert (process.returncode, state(address)) == (130, before)

        desk.profile()
        assert state(address) == before
    assert list(before) == [("served", "1")]
    assert {(row["Model"], row["Instance Group"]) for row in desk.rows()} == {
        (model, f"{count}:CPU") for model in models for count in (1, 2, 3)
    }
    assert f"{address} does not give served" in desk.profile(code=1)

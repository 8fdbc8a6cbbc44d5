"""Launch mode `remote`: the server is left as it was found."""

import signal

import pytest
from tritonclient.grpc import InferenceServerClient

from tests.profiler.sleeping_models import Curve, config, running

pytestmark = pytest.mark.triton


def state(address):
    with InferenceServerClient(address) as client:
        index = client.get_model_repository_index().models
        return {(m.name, m.version): client.get_model_config(m.name, m.version) for m in index if m.state == "READY"}


def test_the_servers_models_are_restored_even_after_an_interruption(workdir):
    workdir.model("served", Curve().code(), config(dynamic_batching={"max_queue_delay_microseconds": 70}))
    repository = workdir.model("unloaded", Curve().code())
    sweep = {"model_config_parameters": {"instance_group": [{"kind": "KIND_CPU", "count": [2, 3]}]}}
    with running(workdir.folder / "bin/tritonserver", repository, "--load-model=served") as address:
        before = state(address)
        models = dict.fromkeys(("served", "unloaded"), sweep)
        workdir.job(triton_launch_mode="remote", triton_grpc_endpoint=address, concurrency=2, profile_models=models)

        with workdir.start() as process:
            next(line for line in process.stdout if "served_config_1" in line)
            process.send_signal(signal.SIGINT)
            assert "Interrupted" in process.stdout.read()
        assert (process.returncode, state(address)) == (130, before)

        workdir.profile()
        assert state(address) == before
    assert list(before) == [("served", "1")]
    assert {(row["Model"], row["Instance Group"]) for row in workdir.rows()} == {
        (model, f"{count}:CPU") for model in models for count in (1, 2, 3)
    }
    assert f"cannot read served from {address}" in workdir.profile(code=1)

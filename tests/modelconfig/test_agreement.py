"""Check the lint rules against a real Triton.

For a longer search, set AGREEMENT_SEED and AGREEMENT_CASES.
"""

import os
from collections.abc import Iterator, Mapping
from random import Random

import numpy as np
import pytest
from tritonclient.grpc import InferInput

from tests.modelconfig import generated
from tests.modelconfig.generated import Case, plain
from tests.modelconfig.real_triton import Triton
from triton_operator.modelconfig import Context, Severity, check, server_flags, too_new

pytestmark = pytest.mark.triton

SEED = int(os.environ.get("AGREEMENT_SEED", "1"))
CASES = int(os.environ.get("AGREEMENT_CASES", "96"))
CONTEXT = Context(gpus=0, auto_complete=False, complete=True)

CACHED = plain(response_cache={"enable": True}, instance_group=[{"rate_limiter": {"priority": 1}}])
COUNTER = b"""import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    runs = 0

    def execute(self, requests):
        before, self.runs = self.runs, self.runs + len(requests)
        return [pb.InferenceResponse([pb.Tensor("OUT", np.full(4, before, np.float32))]) for _ in requests]
"""


@pytest.fixture(scope="module")
def triton(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Triton]:
    server = Triton(tmp_path_factory.mktemp("triton"), server_flags([CACHED.model.config]))
    yield server
    server.stop()


def assert_agreement(triton: Triton, cases: Mapping[str, Case], beside: Mapping[str, Case]) -> None:
    others = {name: case.model for name, case in beside.items()}
    served, disagreements = 0, []
    for name, case in cases.items():
        model = case.model
        findings = check({name: model} | others, CONTEXT)
        errors = [finding.message for finding in findings if finding.severity is Severity.ERROR]
        triton.write(name, model.config, case.files)
        load_error = triton.load_error(name)
        triton.unload(name)
        served += load_error is None
        if bool(errors) != bool(load_error):
            disagreements.append(f"we say {errors}, Triton {load_error!r}: {name} {list(case.files)} {case.data}")
    assert not disagreements, f"seed {SEED}:\n" + "\n".join(disagreements)
    assert len(cases) / 10 < served < len(cases) * 9 / 10, "the generator must reach both verdicts"


def runs_before(triton: Triton, name: str) -> float:
    request = InferInput("IN", [4], "FP32")
    request.set_data_from_numpy(np.zeros(4, np.float32))
    return triton.client.infer(name, [request], client_timeout=20).as_numpy("OUT")[0]


def test_we_refuse_exactly_the_models_that_triton_refuses(triton: Triton) -> None:
    random = Random(SEED)
    cases = {f"model{number}": generated.single(random, number) for number in range(CASES)}
    assert_agreement(triton, cases, {})


def test_we_refuse_exactly_the_ensembles_that_triton_refuses(triton: Triton) -> None:
    for name, member in generated.MEMBERS.items():
        triton.write(name, member.model.config, member.files)
        assert triton.load_error(name) is None
    random = Random(SEED)
    cases = {f"ensemble{number}": generated.ensemble(random) for number in range(4 * CASES)}
    assert_agreement(triton, cases, generated.MEMBERS)


def test_the_suggested_warmup_runs_256_times_before_the_first_request(triton: Triton) -> None:
    data = {"IN": {"data_type": "TYPE_FP32", "dims": [4], "zero_data": True}}
    wrong = plain(max_batch_size=0, model_warmup=[{"batch_size": 256, "inputs": data}])
    (finding,) = check({"warmed": wrong.model}, CONTEXT)
    assert "use batch_size: 1 and count: 256" in finding.message

    fixed = plain(max_batch_size=0, model_warmup=[{"batch_size": 1, "count": 256, "inputs": data}])
    assert check({"warmed": fixed.model}, CONTEXT) == []
    triton.write("warmed", fixed.model.config, {"1/model.py": COUNTER})
    assert triton.load_error("warmed") is None
    assert runs_before(triton, "warmed") == 256


def test_the_server_flags_make_the_response_cache_work(triton: Triton) -> None:
    config = CACHED.model.config
    config.max_batch_size = 0
    triton.write("cached", config, {"1/model.py": COUNTER})
    assert triton.load_error("cached") is None
    assert [runs_before(triton, "cached") for _ in range(3)] == [0, 0, 0]


def test_fields_are_called_too_new_just_when_the_server_refuses_them(triton: Triton) -> None:
    version = triton.client.get_server_metadata().version
    cases = {"metrics": plain(model_metrics={}), "iterative": plain(sequence_batching={"iterative_sequence": True})}
    for name, case in cases.items():
        triton.write(name, case.model.config, case.files)
        assert bool(too_new(case.model.config, version)) == bool(triton.load_error(name)), name

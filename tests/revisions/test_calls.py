"""Which models call which, and what their code does to each other."""

import pytest

from tests.cluster.models import calls, code, config, model
from tests.revisions.building import resource, revision
from triton_operator.protocol.code_scan import CodeScan
from triton_operator.revisions.review import review
from triton_operator.revisions.revision import revision_id

UTILS = "import triton_python_backend_utils as pb_utils\n"
COMPUTES_A_NAME = code(2, on_request="pb.InferenceRequest(model_name=self.name)")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('pb.InferenceRequest(\n    inputs=[pb.Tensor("X", x)],\n    model_name="a",\n)', CodeScan(True, ("a",))),
        ('InferenceRequest(model_name="ranker_" + language)', CodeScan(True)),
        ('InferenceRequest(model_name=name)\nlog(model_name="a")', CodeScan(True)),
        ("from triton_python_backend_utils import InferenceRequest as Request", CodeScan(True)),
        ("Request = pb.InferenceRequest\n", CodeScan(True)),
        ("partial(pb.InferenceRequest, model_name=name)", CodeScan(True)),
        ('"""It gets a list of pb_utils.InferenceRequest as the only argument."""', CodeScan()),
        ('# InferenceRequest(model_name="a")', CodeScan()),
        ('def execute(self, requests):\n    """A list of pb_utils.InferenceRequest"""', CodeScan()),
        (f'{UTILS}pb_utils.load_model("a")', CodeScan(True, ("a",))),
        (f'{UTILS}pb_utils.load_model(model_name="a", config=text)', CodeScan(True, ("a",), ("overrides",))),
        (f"{UTILS}pb_utils.unload_model(self.name)", CodeScan(True, (), ("unloads",))),
        (
            "from triton_python_backend_utils import (\n unload_model)\nunload_model(a)",
            CodeScan(True, (), ("unloads",)),
        ),
        (f'{UTILS}self.unload_model("a"); keras.models.load_model("b.h5", x); load_model("c")', CodeScan()),
        ("import tritonclient.http\nself.client.load_model(name)", CodeScan(False, (), ("api",))),
    ],
)
def test_what_code_does_with_other_models(text, wanted):
    assert CodeScan.of(text) == wanted


def order(models):
    return [(each.name, each.calls) for each in revision(models).models]


def test_declared_callees_are_loaded_first():
    assert order({"a": model(COMPUTES_A_NAME, calls=["z"]), "z": model(2)}) == [("z", []), ("a", ["z"])]


def test_a_declared_call_overrules_a_guess_in_the_other_direction():
    models = {"a": model(code(2, on_load="'z'")), "z": model(COMPUTES_A_NAME, calls=["a"])}
    assert order(models) == [("a", []), ("z", ["a"])]


@pytest.mark.parametrize(("text", "wanted"), [(COMPUTES_A_NAME, ["x", "y"]), (code(2), [])])
def test_settings_and_parameters_count_if_the_code_makes_calls(text, wanted):
    parameters = {"steps": {"string_value": "first,x:1"}, "weights": {"string_value": "/models/z/1"}}
    caller = model(text, config=config(parameters=parameters))
    caller["files"] |= {"1/steps.yaml": {"inline": "last: y"}, "0/steps.yaml": {"inline": "last: z"}}
    assert dict(order({"a": caller} | {name: model(2) for name in "xyz"}))["a"] == wanted


def test_a_shared_settings_file_does_not_put_a_caller_before_its_callees():
    models = {"a": model(calls("b", 2)), "b": model(calls("c", 2)), "c": model(COMPUTES_A_NAME), "d": model(2)}
    for each in models.values():
        each["files"]["pipeline.yaml"] = {"inline": "steps: [a, b, c, d]"}
    assert order(models) == [("d", []), ("c", ["d"]), ("b", ["c", "d"]), ("a", ["b", "c", "d"])]


def rules(models, **spec):
    return [f"{each.severity} {each.rule}" for each in review(resource(models, **spec).spec, {}).findings]


def test_a_callee_must_be_in_the_resource():
    assert rules({"a": model(2, calls=["gone"])}) == ["error calls"]
    assert rules({"a": model(calls("gone", 2))}) == ["warning bls-callee"]


def test_a_relative_environment_may_be_in_the_pods_working_directory():
    relative = model(2, config=config(parameters={"EXECUTION_ENV_PATH": {"string_value": "env/bin"}}))
    relative["files"]["env/bin/activate"] = {"inline": ""}
    assert rules({"a": relative}) == ["warning environment-path"]


def test_no_calls_is_the_default():
    ids = [revision_id(resource({"a": model(2, **more)}).spec) for more in ({}, {"calls": []})]
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    ("batching", "spec", "warns"),
    [
        ({}, {"replicas": 2}, True),
        ({}, {"autoscaling": {"maxReplicas": 3}}, True),
        ({}, {}, False),
        ({}, {"replicas": 2, "service": {"sessionAffinity": "ClientIP"}}, False),
        ({}, {"replicas": 2, "service": {"headless": True}}, False),
        ({"iterative_sequence": True}, {"replicas": 2}, False),
    ],
)
def test_sequences_need_affinity_on_several_pods(batching, spec, warns):
    models = {"m": model(2, config=config(sequence_batching=batching))}
    assert rules(models, **spec) == ["warning sequence-affinity"] * warns

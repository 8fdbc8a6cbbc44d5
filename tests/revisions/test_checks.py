"""What lint says of a check, and that the checks of the first release mean what they did."""

import json

import pytest

from tests.cli.commands import lint
from tests.cluster.models import check, manifest, model
from tests.revisions.building import resource, revision
from triton_operator.api.base import digest
from triton_operator.api.checks import Check
from triton_operator.revisions.checks import check_errors
from triton_operator.revisions.revision import checks_id

FILES = {"checks/16": "x" * 16, "2/sample": "x" * 16}


def checked(given=None, output=None, **more):
    """Fields of the one input and output. None removes a field."""
    plain = check(2)
    merged = (plain[kind][0] | (fields or {}) for kind, fields in (("inputs", given), ("outputs", output)))
    sent, expected = ({key: value for key, value in each.items() if value is not None} for each in merged)
    spec = model(2, 3, version=1, checks=[plain | {"inputs": [sent], "outputs": [expected], **more}])
    spec["files"] |= {path: {"inline": text} for path, text in FILES.items()}
    return {"m": spec}


def from_file(path, **more):
    return {"data": None, "file": path, **more}


def findings(models):
    return [f"{each['severity']}: {each['message']}" for each in lint(stdin=json.dumps(manifest(models)))]


@pytest.mark.parametrize(
    "models",
    [
        checked({"data": [["nan", "inf", "-inf", 1]]}, {"data": ["nan", {"b64": "/w=="}, True, 1]}),
        checked({"datatype": "BYTES", "shape": [2], "data": ["nan", {"b64": "/w=="}]}),
        checked(from_file("checks/16"), from_file("checks/16", metric="cosine", threshold=1)),
        checked(from_file("checks/16", datatype="BYTES", shape=[1, 1])),
        checked(output={"metric": "topK", "k": 3, "data": ["-inf", 1, 2, 3]}),
        checked(parameters={"priority": 1, "on": True, "top_p": 0.5, "stop": "\n"}),
    ],
)
def test_valid_checks(models):
    assert findings(models) == []


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (checked({"data": [1, None, 1, 1]}), 'error: m: check "answers": input "IN" has null at index 1'),
        (checked({"data": [1, "1", 1, 1]}), 'has "1" at index 1, which is not FP32'),
        (checked({"data": [1, True, 1, 1]}), "has true at index 1"),
        (checked({"datatype": "FP16", "data": [1, 7e4, 1, 1]}), "within ±65504"),
        (checked({"datatype": "INT8", "data": [1, "nan", 1, 1]}), "a whole number from -128 to 127"),
        (checked({"datatype": "BOOL", "data": [1, 2, 1, 1]}), "use true or false"),
        (checked({"datatype": "BYTES", "shape": [1], "data": [{"b64": "?"}]}), "valid base64"),
        (checked({"data": [[1, 2, 3], [4]]}), 'warning: m: check "answers": input "IN" has [4] beside the row'),
        (checked({"shape": [1, 4.5]}), "shape[1] cannot be 4.5"),
        (checked({"data": None}), "exactly one of data and file"),
        (checked({"file": "checks/16"}), "exactly one of data and file"),
        (checked(from_file("../n/config.pbtxt")), "Write a path inside the model's folder"),
        (checked(from_file("/etc/passwd")), "Write a path inside the model's folder"),
        (checked(from_file("checks/absent")), "reads checks/absent, which is not among the model's served files"),
        (checked(from_file("2/sample")), "reads 2/sample, which is not among the model's served files"),
        (checked(from_file("checks/16", shape=[2, 4])), "has 16 bytes, and FP32 of shape [2, 4] takes 32"),
        (checked(output={"data": [1, None]}), 'output "OUT" has null at index 1'),
        (checked(output={"file": "checks/16"}), "both data and file"),
        (checked(output={"metric": "cosine", "data": None}), "nothing to compare with"),
        (checked(output={"metric": "cosine", "data": [1]}), "cosine needs at least 2"),
        (checked(output={"metric": "cosine", "data": [1, "inf"]}), "cosine cannot compare"),
        (checked(output={"metric": "cosine", "k": 1}), "k goes with metric topK"),
        (checked(output={"metric": "cosine", "threshold": 99}), "threshold cannot be 99"),
        (checked(output={"metric": "topK"}), "k goes with metric topK"),
        (checked(output={"metric": "topK", "k": 2, "shape": [2, 2]}), "rows of 2 values"),
        (checked(output={"metric": "topK", "k": 1, "data": ["cat", "dog"]}), "topK cannot compare"),
        (checked(output={"threshold": 0.9}), "threshold needs a metric"),
        (checked(parameters={"stop": ["a"]}), 'parameter "stop" is ["a"]'),
        (checked(parameters={"sequence_id": 1}), "it continues a sequence"),
    ],
)
def test_a_check_that_makes_no_sense_is_reported(models, words):
    (finding,) = findings(models)
    assert words in finding


def test_the_new_fields_change_no_digest_and_neither_does_nesting():
    nested = checked({"data": [[1, 1], [1, 1]]})
    assert checks_id(resource(nested).spec) == digest({"m": [check(2)]})
    assert revision(nested).id == revision(checked(from_file("checks/16"), {"metric": "cosine"})).id


def test_an_output_that_every_answer_would_pass_is_an_error():
    output = {"name": "OUT", "data": [1, 1], "metric": "topK", "k": 1}
    (error,) = check_errors(Check.model_validate({"name": "c", "inputs": [], "outputs": [output]}))
    assert "every answer would pass" in error

"""The requests of `tritonctl infer`, and the checks that it saves."""

import json

import numpy as np
import pytest
import yaml
from tritonclient.grpc import service_pb2

from tests.cli.commands import lint, run
from tests.cluster.models import config, manifest, model
from triton_operator.cli.infer.record import Recording
from triton_operator.cli.infer.request import Request, read_request
from triton_operator.cli.infer.save import SaveOptions, record_options, save
from triton_operator.cli.output import CommandError
from triton_operator.documents import yaml_reader
from triton_operator.triton import checks, tensors
from triton_operator.triton.sequences import Sequencing
from triton_operator.triton.tensors import Tensor


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"shape": [2.5]}, "at inputs.0.shape.0: Input should be a valid integer"),
        ({"shape": [-1]}, 'input "IN" has -1 in its shape'),
        ({"shape": [0, 2**64], "data": []}, "has 18446744073709551616 in its shape"),
        ({"data": [1, None]}, 'input "IN" has null at index 1'),
        ({"data": [1, 1.7]}, 'input "IN" has 1.7 at index 1, which is not INT32'),
        ({"data": 5}, "at inputs.0.data: Input should be a valid array, not 5"),
        ({"datatype": "BYTES", "data": ["a", {"role": "user"}]}, 'has {"role": "user"} at index 1'),
        ({"file": "x"}, "exactly one of data and file"),
        ({"data": None, "file": "absent"}, "absent, which cannot be read"),
        ({"data": None, "file": "request.json"}, "and 2 values of INT32 take 8"),
    ],
)
def test_a_wrong_request_is_refused_with_its_file_input_and_value(tmp_path, fields, words):
    given = {"name": "IN", "datatype": "INT32", "shape": [2], "data": [1, 2]} | fields
    (file := tmp_path / "request.json").write_text(json.dumps({"inputs": [given]}))
    with pytest.raises(CommandError, match=r"request\.json") as caught:
        read_request(file)
    assert words in str(caught.value)


@pytest.mark.parametrize("fields", [{"shape": [2.0]}, {"shape": ["2"]}, {"data": [[1], 2]}])
def test_the_looser_requests_of_the_first_release_still_work(tmp_path, capsys, fields):
    given = {"name": "IN", "datatype": "INT32", "shape": [2], "data": [1, 2]} | fields
    (file := tmp_path / "request.json").write_text(json.dumps({"inputs": [given]}))
    assert read_request(file).inputs == [tensor([1, 2], "INT32", "IN")]
    assert ("has 2 beside the row [1]" in capsys.readouterr().err) == ("data" in fields)


def test_a_request_can_have_an_image_as_values_or_as_a_file(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(b"\xff\xd8")
    pixels = {"name": "A", "datatype": "UINT8", "shape": [3, 224, 224], "data": [7] * 3 * 224 * 224}
    image = {"name": "B", "datatype": "BYTES", "shape": [1], "file": "cat.jpg"}
    (file := tmp_path / "request.json").write_text(json.dumps({"inputs": [pixels, image]}))
    assert [each.data for each in read_request(file).inputs] == [b"\7" * 3 * 224 * 224, b"\2\0\0\0\xff\xd8"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--metric=cosine"], "--save-check"),
        (["--save-check", "--metric=cosine", "--top-k=2"], "not with cosine"),
        (["--save-check", "--threshold=0.9"], "with a --metric"),
        (["--save-check", "--metric=cosine", "--threshold=nan"], "above 0"),
        (["--save-check", "--tolerance=-1"], "0 or more"),
    ],
)
def test_flags_that_make_no_sense(flags, words):
    assert words in run("infer", "web", "m", *flags, exit_code=2).stderr


def tensor(values, datatype="FP32", name="OUT"):
    shape = [len(values)] if datatype == "BYTES" else list(np.shape(values))
    return Tensor(name, datatype, shape, tensors.raw(datatype, values))


def response(*outputs):
    described = [{"name": each.name, "datatype": each.datatype, "shape": each.shape} for each in outputs]
    return service_pb2.ModelInferResponse(outputs=described, raw_output_contents=[each.data for each in outputs])


def recorded(answer, again=None, request=None, name="cat", compare=(), metric=None, k=None, tolerance=None):
    """An answer is a response's tensors, or a list of responses."""
    answer, again = ([response(*each)] if isinstance(each, tuple) else each for each in (answer, again or answer))
    options = record_options(name, compare, metric, k, None, tolerance)
    recording = Recording(request or Request([tensor([[1, 2, 3, 4]], name="IN")]), Sequencing(True), options)
    recording.expect(answer, again)
    assert [checks.failure_of(recording.check, each, recording.files) for each in (answer, again)] == [None, None]
    return recording


def expected(recording):
    return [{key: value for key, value in each.dump().items() if key != "name"} for each in recording.check.outputs]


def test_values_are_written_briefly_with_a_tolerance_for_their_type():
    assert expected(recorded((tensor([0.1, np.nan]),))) == [{"shape": [2], "data": [0.1, "nan"]}]
    assert expected(recorded((tensor([0.1]),), tolerance=0))[0]["data"] == [0.10000000149011612]
    assert [recorded((tensor([0.1], kind),)).check.tolerance for kind in ("FP32", "FP16", "BF16")] == [
        1e-5,
        2e-3,
        0.016,
    ]


def test_a_metric_is_for_the_outputs_that_it_can_compare():
    answer = tensor([[1, 2, 3]]), tensor([4, 5], "INT64", "IDS"), tensor([0.5], name="SCORE")
    assert [each.metric for each in recorded(answer, metric="cosine").check.outputs] == ["cosine", None, None]
    assert [(each.name, each.k) for each in recorded(answer, compare=["IDS"], k=1).check.outputs] == [("IDS", 1)]
    classes = Request([tensor([1], name="IN")], outputs={"OUT": 2})
    assert [(each.metric, each.k) for each in recorded(answer, request=classes).check.outputs] == [("topK", 2)]
    with pytest.raises(CommandError, match="no output can be compared by topK: OUT has rows of 3 values"):
        recorded(answer, k=3)
    with pytest.raises(CommandError, match="It has: OUT, IDS, SCORE"):
        recorded(answer, compare=["OTHER"])


def test_a_check_that_would_show_nothing_is_refused_or_warned_of():
    with pytest.raises(CommandError, match="every answer would pass"):
        recorded((tensor([[1, 1, 1]]),), k=1)
    (note,) = recorded((tensor([0.001, 0.0015], "FP16"),)).notes
    assert "an answer of zeros would pass" in note
    assert recorded((tensor([0.001, 0.9], "FP16"), tensor([0, 0], name="ZEROS"))).notes == []


def test_what_differs_between_two_answers_is_left_out():
    same = tensor([1], name="SAME")
    answer = same, tensor([1, 2]), tensor([1], name="GROWS"), tensor([1], name="GOES")
    recording = recorded(answer, (same, tensor([2, 1]), tensor([1, 1], name="GROWS")))
    assert expected(recording) == [{"shape": [1], "data": [1]}, {"shape": [2]}, {}]
    assert [note.split()[3] for note in recording.notes] == ["OUT", "GROWS", "GOES"]
    assert recorded((tensor([1, 2]),), (tensor([1, 2.01]),), metric="cosine").notes == []
    with pytest.raises(CommandError, match=r"cosine similarity of 0\.8"):
        recorded((tensor([1, 2]),), (tensor([2, 1]),), metric="cosine")


def test_large_tensors_go_into_files_up_to_the_limits():
    image = tensor(np.full((3, 224, 224), 0.1), name="../in put")
    stream = [response(tensor(np.full(10_000, n), "BF16"), tensor(np.ones(600_000), name="HUGE")) for n in range(2)]
    recording = recorded(stream, request=Request([image]))
    assert [path.split("-")[0] + path[-4:] for path in recording.files] == ["checks/___in_put.npy", "checks/OUT.bin"]
    assert checks.input_bytes(recording.check.inputs[0], recording.files) == image.data
    assert (expected(recording)[1], "over 4.0 MiB" in recording.notes[0]) == ({"shape": [600_000]}, True)
    with pytest.raises(CommandError, match=r"over 16\.0 MiB"):
        recorded(stream, request=Request([tensor(np.ones(2**22))]))


def test_a_check_starts_a_sequence_of_its_own():
    def request(**parameters):
        return Request([], parameters={"sequence_id": 5, "priority": 1, **parameters})

    assert recorded([], request=request(sequence_start=True)).check.parameters == {"priority": 1}
    with pytest.raises(CommandError, match="it continues a sequence"):
        recorded([], request=request())


HEAD = f"""\
# The team's
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata: {{name: web}}
spec:
    server: {{image: triton}}
    models:
        m:
            config: {json.dumps(config())}  # größer
            source: {{uri: "s3://models/m"}}
"""
OLD = "{name: old, inputs: []}"
TAIL = "\n    # How many\n    replicas: 2\n"
TEXTS = tensor(["a\n\n", "no", "1e5", " # \x1b\x85\u2028😀", b"\xff", "word " * 40], "BYTES", "TEXT")


def saved_into(file, recording):
    save(recording, "web", "m", SaveOptions(None, file, file.parent), as_json=False)
    (document,) = yaml_reader.documents("", file.read_text())
    return document.data["spec"]["models"]["m"]["checks"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        HEAD + TAIL,
        HEAD.rstrip(),
        HEAD + "            checks:\n" + TAIL,
        HEAD + "            checks: []  # none yet\n" + TAIL,
        HEAD + f"            checks: [{OLD}]  # one\n" + TAIL,
        HEAD + f"            checks:\n            - {OLD}  # one\n" + TAIL,
        HEAD + "            checks:\n              -   name: old  # one\n                  inputs: []",
        json.dumps(manifest({"m": model(2, checks=[yaml.safe_load(OLD)])}), indent=2),
    ],
    ids=["absent", "no last newline", "null", "empty", "flow", "block", "block at the end", "JSON"],
)
def test_write_adds_a_check_or_replaces_its_namesake_and_keeps_the_rest(tmp_path, text, newline):
    (file := tmp_path / "web.yaml").write_text(text, newline=newline)
    old = [yaml.safe_load(OLD)] * ("old" in text)
    for answer in ((TEXTS, tensor([1e-7, 3e38, np.inf] * 30)), (tensor([5]),)):
        recording = recorded(answer)
        assert saved_into(file, recording) == [*old, recording.check.dump()]
        assert [line for line in text.split("\n") if "checks:" not in line and line not in file.read_text()] == []
        assert file.read_text().count("#") >= text.count("#")
        assert file.read_bytes().count(b"\n") == file.read_bytes().count(newline.encode())
        assert lint(file) == []
    assert [each["name"] for each in saved_into(file, recorded((), name="old"))] == ["old", "cat"][:: 1 if old else -1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD.replace(" m:", " other:"), "has no InferenceModel with the model m"),
        (HEAD + f"            checks: &c [{OLD}]\n        other: {{checks: *c}}\n", "anchors"),
        (HEAD + f"            checks: [{', '.join([OLD] * 32)}]\n", "32 checks"),
        (HEAD + "            checks: 5\n", "not a valid model"),
        (HEAD + " [", r"web\.yaml:\d+: "),
    ],
)
def test_a_manifest_that_cannot_take_the_check_is_left_alone(tmp_path, text, words):
    (file := tmp_path / "web.yaml").write_text(text)
    with pytest.raises(CommandError, match=words):
        saved_into(file, recorded((tensor(np.ones(10**5)),)))
    assert (file.read_text(), list(tmp_path.iterdir())) == (text, [file])

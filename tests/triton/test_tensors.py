import pytest
from tritonclient.grpc import service_pb2

from tests.cluster.models import check, config, warmup
from triton_operator import modelconfig
from triton_operator.api.checks import Check
from triton_operator.triton import checks, tensors
from triton_operator.triton.sequences import Sequencing


def parsed(**more):
    return modelconfig.overlay(modelconfig.ModelConfig(), config(**more))


@pytest.mark.parametrize(
    ("datatype", "data"),
    [("BOOL", [True, False]), ("INT64", [-1, 2**60]), ("FP16", [0.5, 2]), ("BF16", [0.5, 2]), ("BYTES", ["é", ""])],
)
def test_values_come_back_as_they_were_sent(datatype, data):
    sent = {"name": "X", "datatype": datatype, "shape": [2], "data": data}
    request = checks.request_for("m", 1, Sequencing(), Check.model_validate(check(0) | {"inputs": [sent]}), {})
    echo = service_pb2.ModelInferResponse(raw_output_contents=request.raw_input_contents)
    echo.outputs.add(name="X", datatype=datatype, shape=[2])
    assert list(tensors.values_of(datatype, tensors.joined([echo, echo])["X"].data)) == data * 2


def sample_request(served, files=None, **sample):
    return tensors.for_warmup("m", 1, served, parsed(**warmup(**sample)).model_warmup[0], files or {})


@pytest.mark.parametrize(("most", "batch", "shape"), [(8, 3, [3, 4]), (0, 1, [4])])
def test_a_sample_gets_the_batch_dimension_that_the_model_has(most, batch, shape):
    inputs = {"IN": {"data_type": "TYPE_UINT8", "dims": [4], "input_data_file": "f"}}
    request = sample_request(parsed(max_batch_size=most), {"f": b"abcdef"}, batch_size=batch, inputs=inputs)
    assert (request.inputs[0].shape, request.raw_input_contents) == (shape, [b"abcd" * batch])


def test_a_sample_larger_than_the_loaded_models_batch_is_refused():
    with pytest.raises(tensors.SampleError, match="count: 256"):
        sample_request(parsed(max_batch_size=0), batch_size=256)


def test_a_sequence_models_sample_is_one_item_without_its_control_inputs():
    control = {"name": "START", "control": [{"kind": "CONTROL_SEQUENCE_START", "int32_false_true": [0, 1]}]}
    inputs = warmup()["model_warmup"][0]["inputs"] | {"START": {"data_type": "TYPE_INT32", "dims": [1]}}
    request = sample_request(parsed(sequence_batching={"control_input": [control]}), batch_size=4, inputs=inputs)
    assert [(each.name, each.shape) for each in request.inputs] == [("IN", [1, 4])]

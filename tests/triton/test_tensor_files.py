import io
import tracemalloc
from random import Random

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from triton_operator.api.checks import Check
from triton_operator.triton import checks, tensor_files, tensors
from triton_operator.triton.tensor_files import TensorFileError

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "datatype", "shape", "values"),
    [
        ("x.bin", MATRIX.tobytes(), "FP32", [2, 3], [0, 1, 2, 3, 4, 5]),
        ("x.npy", npy(MATRIX), "FP32", [1, 2, 3], [0, 1, 2, 3, 4, 5]),
        ("x.npy", npy(np.asfortranarray(MATRIX.astype(">f4"))), "FP32", [2, 3], [0, 1, 2, 3, 4, 5]),
        ("x.npy", npy(np.array(True)), "BOOL", [1], [True]),
        ("x.npy", npy(np.array(["é", "long"])), "BYTES", [2], ["é", "long"]),
        ("x.npy", npy(np.zeros((0, 2), np.int8)), "INT8", [0, 2], []),
        ("cat.jpg", b"\xff\xd8\xff\xe0", "BYTES", [1, 1], [b"\xff\xd8\xff\xe0"]),
        ("empty.txt", b"", "BYTES", [1], [""]),
        ("warmup/text", b"\2\0\0\0hi", "BYTES", [1], ["hi"]),
        ("warmup/text", b"\2\0\0\0hi\0\0\0\0", "BYTES", [2], ["hi", ""]),
    ],
)
def test_formats(name, data, datatype, shape, values):
    sent = tensors.values_of(datatype, tensor_files.input_bytes(name, data, datatype, shape))
    expected = tensor_files.expected_values(name, data, datatype, len(values))
    assert list(sent) == list(expected) == values


@pytest.mark.parametrize(
    ("name", "data", "datatype", "words"),
    [
        ("x.bin", bytes(25), "FP32", "has 25 bytes, and 6 values of FP32 take 24"),
        ("x.bin", b"\2\0\0\0hi", "BYTES", "does not have 6 strings"),
        ("x.npy", npy(MATRIX.astype(float)), "FP32", "has FP64 values, not FP32"),
        ("x.npy", npy(MATRIX.T), "FP32", "has the shape [3, 2], not [2, 3]"),
        ("x.npy", npy(MATRIX.astype(object)), "BYTES", "the NumPy type object"),
        ("x.npy", npy(np.full((2, 3), "\ud800")), "BYTES", "not valid Unicode"),
        ("x.npy", npy(np.full((2, 3), "a"))[:-4] + b"\xff" * 4, "BYTES", "not valid Unicode"),
        ("x.npy", npy(MATRIX)[:-4], "FP32", "not a valid .npy file"),
        ("x.npy", npy(MATRIX).replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }"), "FP32", "not a valid"),
        ("x.npy", b"version https://git-lfs.github.com/spec/v1", "FP32", "not a valid .npy file"),
    ],
)
def test_a_file_that_does_not_have_the_tensor_is_refused(name, data, datatype, words):
    with pytest.raises(TensorFileError) as caught:
        tensor_files.input_bytes(name, data, datatype, [2, 3])
    assert words in str(caught.value)


def test_a_damaged_header_gives_no_other_error():
    rng, refused = Random(0), 0
    for _ in range(500):
        data = bytearray(npy(MATRIX))
        data[rng.randrange(70)] = rng.randrange(256)
        try:
            assert len(tensor_files.input_bytes("x.npy", bytes(data), "FP32", [2, 3])) == 24
        except TensorFileError:
            refused += 1
    assert refused > 400


def test_the_strings_of_a_file_are_limited():
    with pytest.raises(TensorFileError, match="over 262,144 strings"):
        tensor_files.expected_values("x.npy", npy(np.zeros(2**18 + 1, "S1")), "BYTES", 1)


@pytest.mark.parametrize("how", [{}, {"metric": "cosine"}, {"metric": "topK", "k": 2}])
@pytest.mark.parametrize("datatype", ["INT8", "FP16"])
def test_a_comparison_takes_a_small_multiple_of_the_tensors_memory(datatype, how):
    values = np.arange(2**15).astype(np.int8).astype(tensors.numpy_type(datatype))
    output = {"name": "OUT", "datatype": datatype, "shape": [values.size]}
    response = service_pb2.ModelInferResponse(outputs=[output], raw_output_contents=[values.tobytes()])
    check = Check.model_validate({"name": "c", "inputs": [], "outputs": [{"name": "OUT", "file": "x.npy", **how}]})
    files = {"x.npy": npy(values)}
    tracemalloc.start()
    try:
        assert checks.failure_of(check, [response], files) is None
        assert tracemalloc.get_traced_memory()[1] < 12 * values.nbytes
    finally:
        tracemalloc.stop()

"""`spec.models.NAME.checks`: requests, and the answers that a model must give to them."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PlainSerializer

from triton_operator.api.base import Anything, Json, SpecRecord

MAX_INPUT_FILE_BYTES = 16 * 2**20  # of all the input files of a check
MAX_COMPARED_BYTES = 4 * 2**20  # of the outputs that a check compares, and of its output files
MAX_ANSWER_BYTES = 32 * 2**20  # of all responses to a check
CHECK_TIMEOUT = 60.0
MAX_CHECKS = 32
MAX_PARAMETERS = 64
MAX_NAME_LENGTH = 128
K_RULE = "k goes with metric topK; give both or neither"
THRESHOLD_RULE = "threshold needs a metric; add one, or set the check's tolerance instead"

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "BF16", "FP32", "FP64", "BYTES",
]  # fmt: skip
Metric = Literal["cosine", "topK"]
Shape = list[Annotated[int, Field(ge=0)]]


def flat(nested: list[Any]) -> list[Any]:
    values, pending = [], nested[::-1]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += reversed(value)
        else:
            values.append(value)
    return values


# It is dumped flat, so that its nesting changes no digest.
Data = Annotated[list[Anything], Field(max_length=65536), PlainSerializer(flat)]
# No part of it is empty, "." or "..".
FilePath = Annotated[str, Field(pattern=r"^((\.?[^./]|\.\.[^/])[^/]*/)*(\.?[^./]|\.\.[^/])[^/]*$", max_length=1024)]

# A CEL rule cannot see `data`, whose items have no type, so the rules about it are written in OpenAPI.
_DATA_OR_FILE: list[Json] = [{"required": ["data"]}, {"required": ["file"]}]
_NOTHING_TO_COMPARE: Json = {"required": ["metric"], "not": {"anyOf": _DATA_OR_FILE}}


class Input(SpecRecord):
    """One input tensor of a check's request."""

    model_config = ConfigDict(json_schema_extra={"oneOf": [*_DATA_OR_FILE]})

    name: str
    """The input's name."""
    datatype: Datatype
    """Its type, as in an inference request: FP32, INT64, BYTES and so on."""
    shape: Shape
    """Its shape, with the batch dimension if the model has one."""
    data: Data | None = None
    """Its values row by row, flat or nested. Give either this or `file`."""
    file: FilePath | None = None
    """A file in the model's folder with its values: a .npy file, raw bytes as for a warm-up, or for one BYTES
    element, any file, such as an image. The input files of a check may have 16 MiB in all."""


class Output(SpecRecord):
    """One output tensor that a check expects."""

    model_config = ConfigDict(
        json_schema_extra={
            "not": {"anyOf": [{"required": ["data", "file"]}, _NOTHING_TO_COMPARE]},
            "x-kubernetes-validations": [
                {"rule": "has(self.k) == (has(self.metric) && self.metric == 'topK')", "message": K_RULE},
                {"rule": "!has(self.threshold) || has(self.metric)", "message": THRESHOLD_RULE},
            ],
        }
    )

    name: str
    """The output's name."""
    shape: Shape | None = None
    """The shape that it must have. Without this, only the values are compared."""
    metric: Metric | None = None
    """How each row is compared with `data` or `file`: by cosine similarity, or by where its `k` highest values are.
    Without this, every value must be within the check's tolerance."""
    k: int | None = Field(None, ge=1)
    """For topK: how many of a row's highest values are compared, in any order."""
    threshold: float | None = Field(None, gt=0, le=1)
    """The lowest cosine similarity that passes, by default 0.99, or the lowest share of the top k that must be
    right, by default 1."""
    data: Data | None = None
    """The values that it must have, flat or nested. A streaming model's responses are joined in order."""
    file: FilePath | None = None
    """A file in the model's folder with those values, in place of `data`, in the same formats as an input's."""


class Check(SpecRecord):
    """A request, and the answer that a model must give to it."""

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """What to call the check when it fails."""
    inputs: list[Input]
    """The request."""
    parameters: dict[str, Anything] = Field(default_factory=dict, max_length=MAX_PARAMETERS)
    """The request's parameters, such as `priority` or the model's own. Each is a string, a number or a boolean."""
    outputs: list[Output] = Field(default_factory=list)
    """The right answer. Without outputs, any answer that is not an error passes."""
    tolerance: float = Field(0.00001, ge=0)
    """How far a floating-point value may be off: absolutely up to 1, in proportion above it."""

    def files(self) -> list[str]:
        paths = [each.file for each in self.inputs] + [each.file for each in self.outputs]
        return list(dict.fromkeys(filter(None, paths)))

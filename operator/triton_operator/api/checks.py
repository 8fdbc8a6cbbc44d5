"""`spec.models.NAME.checks`: requests, and the answers that a model must give to them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from triton_operator.api.base import Anything, SpecRecord

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "BF16", "FP32", "FP64", "BYTES",
]  # fmt: skip
Shape = list[Annotated[int, Field(ge=0)]]


def _flat(values: list[Any]) -> list[Any]:
    return [each for value in values for each in (_flat(value) if isinstance(value, list) else [value])]


Data = Annotated[list[Anything], Field(max_length=65536), AfterValidator(_flat)]


class Input(SpecRecord):
    """One input tensor of a check's request."""

    name: str
    """The input's name."""
    datatype: Datatype
    """Its type, as in an inference request: FP32, INT64, BYTES and so on."""
    shape: Shape
    """Its shape, with the batch dimension if the model has one."""
    data: Data
    """Its values row by row, flat or nested."""


class Output(SpecRecord):
    """One output tensor that a check expects."""

    name: str
    """The output's name."""
    shape: Shape | None = None
    """The shape that it must have. Without this, only the values are compared."""
    data: Data | None = None
    """The values that it must have, flat or nested. A streaming model's responses are joined in order."""


class Check(SpecRecord):
    """A request, and the answer that a model must give to it."""

    name: str = Field(min_length=1, max_length=128)
    """What to call the check when it fails."""
    inputs: list[Input]
    """The request."""
    outputs: list[Output] = Field(default_factory=list)
    """The right answer. Without outputs, any answer that is not an error passes."""
    tolerance: float = Field(0.00001, ge=0)
    """How far a floating-point value may be off: absolutely up to 1, in proportion above it."""

"""Write a config as text for Triton, or as plain data for a manifest. Equal configs give equal output."""

import struct
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor

from triton_operator.modelconfig import proto
from triton_operator.modelconfig.proto import Field, Message, ModelConfig


def to_text(config: ModelConfig) -> str:
    return text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True)


def to_dict(config: Message) -> dict[str, Any]:
    """Unlike protobuf's JSON, this keeps Triton's field names, and 64-bit numbers as numbers."""
    fields = sorted(config.ListFields(), key=lambda pair: pair[0].index)
    return {field.name: _field(field, value) for field, value in fields}


def _field(field: Field, value: Any) -> Any:
    if proto.is_map(field):
        return {str(key): _single(proto.map_value(field), value[key]) for key in sorted(value)}
    if field.is_repeated:
        return [_single(field, item) for item in value]
    return _single(field, value)


def _single(field: Field, value: Any) -> Any:
    if field.message_type:
        return to_dict(value)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    if field.type == FieldDescriptor.TYPE_FLOAT:
        return _shortest(value)
    return value


def _shortest(value: float) -> float:
    """Round a 32-bit float to the fewest digits that identify it: 0.1 instead of 0.10000000149011612."""
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        if abs(short) < 3.4e38 and struct.pack("f", short) == struct.pack("f", value):
            return short
    return value

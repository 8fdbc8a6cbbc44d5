"""ModelConfig as a structural OpenAPI schema, derived from its descriptor so that no field is forgotten."""

import copy
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from triton_operator.modelconfig import admission, proto
from triton_operator.modelconfig.descriptions import DESCRIPTIONS
from triton_operator.modelconfig.proto import Field, ModelConfig

_SCALARS: dict[int, dict[str, Any]] = {
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: {"type": "integer", "format": "int64"},
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "format": "int64", "minimum": 0, "maximum": 2**32 - 1},
    FieldDescriptor.TYPE_UINT64: {"type": "integer", "format": "int64", "minimum": 0},
}


def schema() -> dict[str, Any]:
    # A copy, since the tables are shared and callers add to the result.
    return copy.deepcopy(_message(ModelConfig.DESCRIPTOR))


def _message(descriptor: Any) -> dict[str, Any]:
    name = descriptor.full_name.removeprefix("inference.")
    result: dict[str, Any] = {"type": "object"}
    if descriptor.fields:
        result["properties"] = {field.name: _field(name, field) for field in descriptor.fields}
    rules = [
        admission.oneof_rule([field.name for field in oneof.fields])
        for oneof in descriptor.oneofs
        if len(oneof.fields) > 1
    ]
    rules += copy.deepcopy(admission.MESSAGE_RULES.get(name, []))
    if rules:
        result["x-kubernetes-validations"] = rules
    return result


def _field(message: str, field: Field) -> dict[str, Any]:
    if proto.is_map(field):
        shape = {"type": "object", "additionalProperties": _single(proto.map_value(field))}
    elif field.is_repeated:
        shape = {"type": "array", "items": _single(field)}
    else:
        shape = _single(field)
    description = DESCRIPTIONS.get(message, {}).get(field.name, "")
    return {"description": description} | shape | admission.FIELD_LIMITS.get(f"{message}.{field.name}", {})


def _single(field: Field) -> dict[str, Any]:
    if field.message_type:
        return _message(field.message_type)
    if field.enum_type:
        return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    return dict(_SCALARS[field.type])

"""Triton's ModelConfig message, and the helpers for its descriptor that the other modules share.

The classes come from tritonclient, so a new Triton field arrives with a dependency update and not by hand.
"""

import difflib
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from google.protobuf.descriptor import FieldDescriptor
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.grpc.model_config_pb2 import ModelConfig

__all__ = ["Field", "FieldPath", "Message", "ModelConfig", "pb"]

# The generated classes have no type information, and their descriptors are implemented in C.
Message: TypeAlias = Any
Field: TypeAlias = Any

FieldPath: TypeAlias = tuple[str | int, ...]
"""Field names, list indexes (int) and map keys (always str), from the top of a config."""

INTEGER_RANGES = {
    FieldDescriptor.TYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.TYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.TYPE_UINT32: range(2**32),
    FieldDescriptor.TYPE_UINT64: range(2**64),
}
FLOATS = (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE)


def is_map(field: Field) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def map_key(field: Field) -> Field:
    return field.message_type.fields_by_name["key"]


def map_value(field: Field) -> Field:
    return field.message_type.fields_by_name["value"]


def walk(message: Message, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Field, Any]]:
    """Yield every value that is set, at any depth. The items of lists and maps come one by one."""
    for field, value in message.ListFields():
        at = (*path, field.name)
        if is_map(field):
            items = [((*at, str(key)), value[key]) for key in sorted(value)]
        elif field.is_repeated:
            items = [((*at, index), item) for index, item in enumerate(value)]
        else:
            items = [(at, value)]
        for item_path, item in items:
            yield item_path, field, item
            if hasattr(item, "ListFields"):
                yield from walk(item, item_path)


def enum_name(message: Message, field: str) -> str:
    """Return the name of an enum field's value, such as TYPE_FP32."""
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    return str(enum.values_by_number[getattr(message, field)].name)


def dotted(path: FieldPath) -> str:
    """Format a path as people write it, such as input[0].dims."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def unknown_field(message: Message, name: str, path: FieldPath) -> str:
    """Say that a message has no such field, and which one was probably meant."""
    known = list(message.DESCRIPTOR.fields_by_name)
    unknown = f'{dotted(path) or "a model config"} has no field "{name[:80]}"'
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name[:80]).lower()
    if snake in known:
        return f"{unknown}. Triton's fields are in snake_case: write {snake}."
    if path and snake in ModelConfig.DESCRIPTOR.fields_by_name:
        return f"{unknown}. It belongs at the top level: close {dotted(path)} before it."
    if close := difflib.get_close_matches(snake, known, n=1):
        return f"{unknown}. Did you mean {close[0]}?"
    return f"{unknown}. Use one of: {', '.join(known)}." if known else f"{unknown}. Leave it empty."


def enum_fix(field: Field, given: str) -> str:
    """Say which enum value to write in place of one that does not exist."""
    known = [value.name for value in field.enum_type.values if value.name != "TYPE_INVALID"]
    word = given.strip("\"'").upper()
    word = word.replace("BYTES", "STRING").replace("BFLOAT", "BF").replace("FLOAT", "FP")
    for name in known:
        if word in (name, name.partition("_")[2]):
            return f"Write {name}."
    return f"Use one of: {', '.join(known)}."

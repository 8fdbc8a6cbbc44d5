"""Apply a typed config on top of a base config: messages and maps merge, while lists and scalars replace.

protobuf's MergeFrom is unsuitable: it appends to lists, and treats an explicit zero as an absent field.
The patch must have the same types as in the CRD's schema, so that lint and the API server agree.
"""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from triton_operator.modelconfig import proto
from triton_operator.modelconfig.findings import ConfigError
from triton_operator.modelconfig.proto import Field, FieldPath, Message, ModelConfig, dotted


def overlay(base: ModelConfig, patch: Mapping[str, Any], unset: Sequence[str] = ()) -> ModelConfig:
    """Return a copy of the base with the dotted paths in `unset` removed, and then the patch applied."""
    config = deepcopy(base)
    for path in unset:
        _unset(config, path.split("."), path)
    _merge(config, patch, ())
    return config


def _merge(message: Message, patch: object, path: FieldPath) -> None:
    given = _mapping(patch, path)
    for oneof in message.DESCRIPTOR.oneofs:
        members = [field.name for field in oneof.fields if field.name in given]
        if len(members) > 1:
            at = (*path, members[1])
            raise _invalid(at, f"{dotted(at)} and {members[0]} exclude each other. Keep one.")
    message.SetInParent()
    for name, value in given.items():
        at = (*path, name)
        field = message.DESCRIPTOR.fields_by_name.get(name)
        if field is None:
            raise _invalid(at, proto.unknown_field(message, name, path))
        if proto.is_map(field):
            _merge_map(getattr(message, name), field, value, at)
        elif field.is_repeated:
            _replace_list(getattr(message, name), field, value, at)
        elif field.message_type:
            _merge(getattr(message, name), value, at)
        else:
            setattr(message, name, _scalar(field, value, at))


def _merge_map(entries: Message, field: Field, patch: object, path: FieldPath) -> None:
    for name, value in _mapping(patch, path).items():
        at = (*path, name)
        key = _key(field, name)
        if key is None:
            raise _invalid(at, f'{dotted(path)} is keyed by number, so "{name}" cannot be a key. Use digits.')
        if proto.map_value(field).message_type:
            _merge(entries[key], value, at)
        else:
            entries[key] = _scalar(proto.map_value(field), value, at)


def _replace_list(items: Message, field: Field, patch: object, path: FieldPath) -> None:
    if not isinstance(patch, list | tuple):
        raise _wrong_type(path, patch, "Write a list, even of one item.")
    del items[:]
    for index, value in enumerate(patch):
        if field.message_type:
            _merge(items.add(), value, (*path, index))
        else:
            items.append(_scalar(field, value, (*path, index)))


def _mapping(patch: object, path: FieldPath) -> dict[str, object]:
    if not isinstance(patch, Mapping):
        example = "string_value: ..." if path[:-1] == ("parameters",) else "key: value"
        raise _wrong_type(path, patch, f"Write a mapping: {{{example}}}.")
    # The API server drops a null, so it means "not given" here too.
    return {str(key): value for key, value in patch.items() if value is not None}


def _key(field: Field, name: str) -> str | int | None:
    if proto.map_key(field).type == FieldDescriptor.TYPE_STRING:
        return name
    return int(name) if re.fullmatch(r"[0-9]{1,20}", name) and int(name) < 2**64 else None


def _scalar(field: Field, value: object, path: FieldPath) -> object:
    if field.enum_type:
        if isinstance(value, str) and value.isascii() and value in field.enum_type.values_by_name:
            return field.enum_type.values_by_name[value].number
        raise _wrong_type(path, value, proto.enum_fix(field, str(value)))
    if field.type == FieldDescriptor.TYPE_STRING:
        if isinstance(value, str):
            return value
        raise _wrong_type(path, value, "It takes a string: put the value in quotes.")
    if field.type == FieldDescriptor.TYPE_BOOL:
        if isinstance(value, bool):
            return value
        raise _wrong_type(path, value, "Write true or false, without quotes.")
    return _number(field, value, path)


def _number(field: Field, value: object, path: FieldPath) -> int | float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _wrong_type(path, value, "Write a number, without quotes.")
    if field.type in proto.FLOATS:
        if isinstance(value, int) and value.bit_length() > 1000:
            raise _wrong_type(path, value, "Write a smaller number.")
        return float(value)
    allowed = proto.INTEGER_RANGES[field.type]
    if (isinstance(value, float) and not value.is_integer()) or int(value) not in allowed:
        raise _wrong_type(path, value, f"Write a whole number from {allowed[0]} to {allowed[-1]}.")
    return int(value)


def _unset(message: Message, parts: list[str], full_path: str) -> None:
    name, *rest = parts
    field = message.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        above = tuple(full_path.split(".")[: -len(parts)])
        raise _bad_unset(full_path, proto.unknown_field(message, name, above))
    if not rest:
        message.ClearField(name)
    elif proto.is_map(field):
        _unset_entry(getattr(message, name), field, rest, full_path)
    elif field.is_repeated or not field.message_type:
        raise _bad_unset(full_path, f"{name} can only be removed as a whole. End the path there.")
    else:
        # Changing an absent message would create it, so the path is checked on a temporary one.
        child = getattr(message, name)
        _unset(child if message.HasField(name) else type(child)(), rest, full_path)


def _unset_entry(entries: Message, field: Field, parts: list[str], full_path: str) -> None:
    """A key may itself contain dots, so the longest one that exists is meant."""
    for length in range(len(parts), 0, -1):
        key = _key(field, ".".join(parts[:length]))
        if key is None or key not in entries:
            continue
        if length == len(parts):
            del entries[key]
        elif proto.map_value(field).message_type:
            _unset(entries[key], parts[length:], full_path)
        return


def _invalid(path: FieldPath, message: str) -> ConfigError:
    return ConfigError(message, rule="schema", field=path)


def _wrong_type(path: FieldPath, value: object, fix: str) -> ConfigError:
    shown = json.dumps(value, default=str, skipkeys=True)
    shown = shown if len(shown) <= 60 else shown[:57] + "..."
    return _invalid(path, f"{dotted(path) or 'config'} cannot be {shown}. {fix}")


def _bad_unset(path: str, cause: str) -> ConfigError:
    return ConfigError(f'"{path}" cannot be unset: {cause}', rule="unset")

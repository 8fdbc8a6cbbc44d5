"""Expands `model_config_parameters` into one overlay for each variant.

A field's type decides what a list means. A value that fits the field is one value, and a list of such values
is a choice between them.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.modelconfig import ConfigError, FieldPath, ModelConfig, proto

MAX_VARIANTS = 1000


def expand(parameters: Json) -> list[Json]:
    """Keeps Model Analyzer's order, in which max_batch_size changes fastest, and then the last key."""
    ordered = dict(sorted(parameters.items(), key=lambda item: item[0] == "max_batch_size"))
    patches: list[Json] = _messages(ModelConfig.DESCRIPTOR, ordered, ())
    for patch in patches:
        modelconfig.overlay(ModelConfig(), patch)
    return patches


def product(choices: Sequence[Sequence[Any]], path: FieldPath = ()) -> list[tuple[Any, ...]]:
    _check_count(math.prod(map(len, choices)), path)
    return list(itertools.product(*choices))


def _check_count(count: int, path: FieldPath) -> None:
    if count > MAX_VARIANTS:
        message = f"these lists make more than {MAX_VARIANTS:,} variants. Shorten them, or let the search choose."
        raise ConfigError(message, field=path)


def _alternatives(choices: Sequence[list[Any]], path: FieldPath) -> list[Any]:
    if not choices:
        raise ConfigError(f"{modelconfig.dotted(path)} is an empty list. Give it a value, or remove it.", field=path)
    _check_count(sum(map(len, choices)), path)
    return [each for choice in choices for each in choice]


def _messages(descriptor: Any, given: Any, path: FieldPath) -> list[Any]:
    """Unknown fields and wrong types are passed on unchanged, so that the overlay reports them."""
    if not isinstance(given, dict):
        return [given]
    fields = descriptor.fields_by_name
    choices = {
        name: _field(fields[name], value, (*path, name)) if name in fields else [value]
        for name, value in given.items()
        if value is not None
    }
    return _mappings(choices, path)


def _mappings(choices: dict[str, list[Any]], path: FieldPath) -> list[Any]:
    return [dict(zip(choices, each, strict=True)) for each in product(list(choices.values()), path)]


def _field(field: proto.Field, given: Any, path: FieldPath) -> list[Any]:
    if proto.is_map(field):
        if isinstance(given, list):
            return _alternatives([_field(field, each, path) for each in given], path)
        if not isinstance(given, dict):
            return [given]
        return _mappings({key: _one(proto.map_value(field), each, (*path, key)) for key, each in given.items()}, path)
    if not field.is_repeated:
        return _one(field, given, path)
    if not isinstance(given, list):
        return [given] if field.message_type else [[each] for each in _one(field, given, path)]
    if given and all(isinstance(each, list) for each in given):
        return _alternatives([_field(field, each, path) for each in given], path)
    return [list(each) for each in product([_one(field, item, (*path, n)) for n, item in enumerate(given)], path)]


def _one(field: proto.Field, given: Any, path: FieldPath) -> list[Any]:
    if isinstance(given, list):
        return _alternatives([_one(field, each, path) for each in given], path)
    if field.message_type:
        return _messages(field.message_type, given, path)
    if field.type == field.TYPE_STRING and isinstance(given, int | float):
        return [str(given)]
    return [given]

"""The CRD's schema for `config` must follow the protobuf descriptor when tritonclient is updated."""

from collections.abc import Iterator
from typing import Any

from triton_operator.modelconfig import ModelConfig, descriptions, openapi, schema


def fields(descriptor: Any, node: dict) -> Iterator[tuple[str, dict]]:
    assert list(node.get("properties", {})) == [field.name for field in descriptor.fields]
    for field in descriptor.fields:
        child = node["properties"][field.name]
        yield field.full_name.removeprefix("inference."), child
        message = field.message_type
        if message and message.GetOptions().map_entry:
            message = message.fields_by_name["value"].message_type
        if message:
            yield from fields(message, child.get("items") or child.get("additionalProperties") or child)


def test_every_field_is_in_the_schema_with_a_description() -> None:
    found = dict(fields(ModelConfig.DESCRIPTOR, schema()))
    assert [name for name, node in found.items() if not node["description"] or "type" not in node] == []


def test_descriptions_and_limits_name_only_fields_that_exist() -> None:
    known = dict(fields(ModelConfig.DESCRIPTOR, schema())).keys()
    described = {f"{message}.{name}" for message, each in descriptions.DESCRIPTIONS.items() for name in each}
    assert described | openapi.FIELD_LIMITS.keys() == known
    assert openapi.MESSAGE_RULES.keys() <= descriptions.DESCRIPTIONS.keys()

"""Parse config.pbtxt, and record the line of each field.

protobuf's own Python parser keeps no positions, and differs from Triton's C++ parser in a dozen details.
This one accepts whatever either of them accepts. ModelConfig is not recursive, so its shape bounds the nesting.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from google.protobuf.descriptor import FieldDescriptor

from triton_operator.modelconfig import proto, templates, tokens
from triton_operator.modelconfig.findings import ConfigError
from triton_operator.modelconfig.proto import Field, FieldPath, Message, ModelConfig, dotted
from triton_operator.modelconfig.tokens import Token

MAX_CONFIG_SIZE = 1 << 20  # the size limit of a ConfigMap

_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {**dict.fromkeys(("true", "True", "t", "1"), True), **dict.fromkeys(("false", "False", "f", "0"), False)}


@dataclass(frozen=True)
class Document:
    """A parsed config, with the line of each field and the map keys that its text repeats."""

    config: ModelConfig
    lines: dict[FieldPath, int]
    repeated_keys: list[FieldPath]
    """Map entries that replaced an earlier one with the same key."""

    def line(self, path: FieldPath) -> int | None:
        """Return the line of a field or, if it is not written, of the nearest field that encloses it."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path)


def parse(text: str | bytes) -> ModelConfig:
    return read(text).config


def read(text: str | bytes) -> Document:
    if len(text) > MAX_CONFIG_SIZE:
        raise ConfigError(
            "the config is larger than 1 MiB, which is the size limit of a ConfigMap. "
            "Move large parameters to files in the model's folder.",
            rule="too-large",
        )
    source = re.sub(r"\r\r?\n|\r", "\n", tokens.decode(text) if isinstance(text, bytes) else text)
    try:
        return _Parser(source).document()
    except ConfigError as error:
        raise templates.explain(source) or error from None


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = tokens.tokenize(text)
        self._next = next(self._tokens)
        self._repeated_keys: list[FieldPath] = []
        self._lines: dict[FieldPath, int] = {}

    def document(self) -> Document:
        config = ModelConfig()
        while self._next.kind != "end":
            self._field(config, ())
        return Document(config, self._lines, self._repeated_keys)

    def _take(self) -> Token:
        token = self._next
        self._next = next(self._tokens, token)
        return token

    def _accept(self, *marks: str) -> str:
        return self._take().text if self._next.kind == "mark" and self._next.text in marks else ""

    def _field(self, message: Message, path: FieldPath) -> None:
        name = self._take()
        if name.kind != "word":
            raise name.error(f"expected a field name, but found {name}. {_unexpected_token_fix(name, path)}")
        field = message.DESCRIPTOR.fields_by_name.get(name.text)
        if field is None:
            raise name.error(proto.unknown_field(message, name.text, path))
        path = (*path, field.name)
        self._lines.setdefault(path, name.line)
        if not self._accept(":") and field.message_type is None:
            raise self._next.error(f'expected ":" after {field.name}, but found {self._next}. Add the colon.')
        if field.is_repeated:
            for line in self._items(name, path):
                self._item(message, field, path, line)
        else:
            _check_not_set(message, field, name, path)
            if field.message_type is None:
                setattr(message, field.name, self._scalar(field, path))
            else:
                self._message(getattr(message, field.name), path)
        self._accept(",", ";")

    def _items(self, name: Token, path: FieldPath) -> Iterator[int]:
        """Yield the line of each item in a list, or of a single item. The caller then parses that item."""
        if not self._accept("["):
            yield name.line
            return
        while not self._accept("]"):
            yield self._next.line
            if self._accept(","):
                if self._next.text == "]":
                    raise self._next.error(f"the list {dotted(path)} ends in a comma. Remove the comma.")
            elif self._next.text != "]":
                raise self._next.error(
                    f'expected "," or "]" in the list {dotted(path)} from line {name.line}, but found '
                    f"{self._next}. Put a comma between its items, and a ] after the last."
                )

    def _item(self, message: Message, field: Field, path: FieldPath, line: int) -> None:
        items = getattr(message, field.name)
        if proto.is_map(field):
            self._entry(items, field, path, line)
            return
        path = (*path, len(items))
        self._lines[path] = line
        if field.message_type is None:
            items.append(self._scalar(field, path))
        else:
            self._message(items.add(), path)

    def _entry(self, items: Message, field: Field, path: FieldPath, line: int) -> None:
        # The key may come last, so the lines inside the entry are recorded under the key afterwards.
        entry = items.GetEntryClass()()
        outer, self._lines = self._lines, {}
        self._message(entry, path)
        inner, self._lines = self._lines, outer
        keyed = (*path, str(entry.key))
        self._lines |= {keyed + at[len(keyed) :]: number for at, number in inner.items()} | {keyed: line}
        if entry.key in items:
            self._repeated_keys.append(keyed)
        if proto.map_value(field).message_type is None:
            items[entry.key] = entry.value
        else:
            items[entry.key].CopyFrom(entry.value)

    def _message(self, message: Message, path: FieldPath) -> None:
        opener = self._take()
        if opener.text not in _CLOSERS:
            example = "string_value: ..." if message.DESCRIPTOR.name == "ModelParameter" else "..."
            raise opener.error(f"{dotted(path)} takes one block, but found {opener}. Write {{ {example} }} here.")
        message.SetInParent()
        closer = _CLOSERS[opener.text]
        while not self._accept(closer):
            if self._next.kind == "end" or self._next.text in ("]", "}", ">"):
                raise self._next.error(
                    f'the "{opener.text}" of {dotted(path)} on line {opener.line} is still open at '
                    f'{self._next}. Add the missing "{closer}".'
                )
            self._field(message, path)

    def _scalar(self, field: Field, path: FieldPath) -> str | int | float:
        start = self._next
        if field.type == FieldDescriptor.TYPE_STRING:
            return self._string(path)
        sign = self._accept("-", "+")
        token = self._take()
        value = _value(field, sign, token.text) if token.kind == "word" else None
        if value is None:
            found = token._replace(text=sign + token.text)
            raise start.error(f"{dotted(path)} cannot be {found}. {_value_fix(field, found)}")
        return value

    def _string(self, path: FieldPath) -> str:
        start = self._next
        if start.kind != "string":
            raise start.error(f'{dotted(path)} takes a string, but found {start}. Put it in plain "quotes".')
        parts = []
        while self._next.kind == "string":
            parts.append(tokens.string_bytes(self._take()))
        try:
            return b"".join(parts).decode()
        except UnicodeDecodeError:
            raise start.error(
                f"the escapes in {dotted(path)} are not valid UTF-8. Write the characters themselves."
            ) from None


def _check_not_set(message: Message, field: Field, name: Token, path: FieldPath) -> None:
    # Like Triton, this lets a scalar follow its own zero value, which protobuf cannot distinguish from an unset field.
    if message.HasField(field.name) if field.has_presence else getattr(message, field.name):
        raise name.error(f"{dotted(path)} is given twice. Keep one.")
    if field.containing_oneof and (other := message.WhichOneof(field.containing_oneof.name)):
        raise name.error(f"{dotted(path)} and {other} exclude each other. Keep one.")


def _value(field: Field, sign: str, word: str) -> int | float | None:
    if field.type == FieldDescriptor.TYPE_BOOL:
        return _BOOLEANS.get(sign + word)
    if field.type in proto.FLOATS:
        return tokens.number(sign + word)
    value = tokens.integer(word)
    if value and sign == "-":
        value = -value
    if enum := field.enum_type:
        known = enum.values_by_name.get(sign + word) if value is None else None
        if known is not None:
            return int(known.number)
        return value if any(value == each.number for each in enum.values) else None
    return value if value is not None and value in proto.INTEGER_RANGES[field.type] else None


def _value_fix(field: Field, found: Token) -> str:
    if found.kind == "string":
        return "Only strings take quotes: remove them."
    if field.enum_type:
        return proto.enum_fix(field, found.text)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return "Write true or false."
    if field.type in proto.FLOATS:
        return "Write a number, such as 0.5."
    if re.fullmatch(r"-?0\d+", found.text):
        return "A leading zero means octal: remove it."
    allowed = proto.INTEGER_RANGES[field.type]
    return f"Write one whole number in plain digits, from {allowed[0]} to {allowed[-1]}."


def _unexpected_token_fix(token: Token, path: FieldPath) -> str:
    if token.text in ("//", "/*"):
        return "Comments start with #."
    if token.text == "{" and not path:
        return "This is protobuf text, not JSON: remove the outer braces, and the quotes around field names."
    if token.kind == "string":
        return "Field names take no quotes."
    return "Remove it, or check the brackets before it."

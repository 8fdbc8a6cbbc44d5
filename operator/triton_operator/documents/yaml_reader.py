"""Reads YAML as kubectl does, within size limits, and records the line of every value.

The values are built from the parser's events. That way nesting and aliases are counted as they arrive, and
a document that would expand to gigabytes is refused after a few lines.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from triton_operator.documents.diagnostics import MAX_FILE_SIZE, Diagnostic, DocumentError
from triton_operator.modelconfig import FieldPath

MAX_DEPTH = 64
MAX_VALUES = 250_000

_TOO_DEEP = f"the YAML is nested more than {MAX_DEPTH} deep, which no manifest needs. Flatten it."
_ESCAPES = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (
        (("y", "yes", "on", "true"), True),
        (("n", "no", "off", "false"), False),
        (("", "~", "null"), None),
    )
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


@dataclass
class YamlDocument:
    """One parsed YAML document, with the line and the spelling of its values."""

    data: Any = None
    lines: dict[FieldPath, int] = field(default_factory=dict)
    blocks: dict[FieldPath, int] = field(default_factory=dict)  # These are the lines of the `|` that start texts.
    unquoted: dict[FieldPath, str] = field(default_factory=dict)  # These are the spellings of non-strings.
    notes: list[Diagnostic] = field(default_factory=list)

    def nearest(self, path: FieldPath) -> FieldPath:
        """Returns the longest prefix of the path that the document has."""
        while path and path not in self.lines:
            path = path[:-1]
        return path

    def line(self, path: FieldPath) -> int:
        return self.lines[self.nearest(path)]

    def line_in_text(self, path: FieldPath, line: int | None) -> int:
        """Converts a line of the text at `path` to a line of the file."""
        return self.blocks[path] + line if line and path in self.blocks else self.line(path)


class _Anchor(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


def documents(label: str, text: str) -> Iterator[YamlDocument]:
    """Raises DocumentError at the first error, after yielding the documents before it."""
    if text.lstrip().startswith("{"):  # JSON writes an emoji as two escapes, which YAML refuses.
        text = _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"') if match[1] else match[0], text)
    try:
        yield from _DocumentBuilder(label, text).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(label, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        message = "the file has a control character, which YAML forbids. Remove it, or check that this is a text file."
        raise DocumentError(label, line, "yaml", message) from None


def parse_scalar(text: str) -> str | bool | int | float | None:
    """Reads an unquoted scalar as kubectl does. PyYAML would read `y`, `N` and `1e5` as strings."""
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if text[0] == "_" or len(text) > 300:
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match["octal"] else 0)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        # kubectl sends JSON, in which 2.0 is written as 2.
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return text


def _syntax_error(label: str, text: str, error: yaml.MarkedYAMLError) -> DocumentError:
    index, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own.
        return DocumentError(label, index + 1, "too-large", _TOO_DEEP)
    source = "".join(text.split("\n")[index : index + 1])
    if "\t" in source[: len(source) - len(source.lstrip())]:
        fix = "Indent with spaces: YAML does not allow tabs there."
    elif "\N{NO-BREAK SPACE}" in "".join(text.split("\n")[max(index - 1, 0) : index + 1]):
        fix = "There is a no-break space here or just above, as pasted from a web page: use a plain one."
    elif source.startswith("```"):
        fix = "Remove the Markdown fence."
    elif "{{" in source:
        fix = "If this is a template, render it first."
    else:
        fix = "Check the indentation, quotes and brackets here and just above."
    cause = " ".join(filter(None, (error.problem, error.context)))
    return DocumentError(label, index + 1, "yaml", f"column {column + 1}: this is not valid YAML: {cause}. {fix}")


class _DocumentBuilder:
    def __init__(self, label: str, text: str) -> None:
        self._label = label
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self._document = YamlDocument()
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[YamlDocument]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document, self._anchors = YamlDocument(), {}
                self._document.data = self._value(next(self._events), ())
                yield self._document

    def _error(self, event: Any, rule: str, message: str) -> DocumentError:
        return DocumentError(self._label, _line(event), rule, message)

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, "too-large", _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_FILE_SIZE:
            message = (
                f"with its aliases expanded, the YAML has more than {MAX_VALUES:,} values or 8 MiB. "
                "Use fewer aliases, or split the file."
            )
            raise self._error(event, "too-large", message)

    def _value(self, event: Any, path: FieldPath) -> Any:
        self._document.lines.setdefault(path, _line(event))
        if isinstance(event, yaml.AliasEvent):
            anchor = self._anchors.get(event.anchor or "")
            if anchor is None:
                message = f"*{event.anchor} refers to no anchor that ends before it. Define &{event.anchor} above."
                raise self._error(event, "yaml", message)
            self._count(event, anchor.values, anchor.characters, len(path) + anchor.height)
            return anchor.value
        values, characters, outer, self._deepest = self._values, self._characters, self._deepest, 0
        self._count(event, 1, len(getattr(event, "value", "")), len(path))
        value: Any
        if isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, i)) for i, item in enumerate(self._until(yaml.SequenceEndEvent))]
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        else:
            value = self._scalar(event, path)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, self._values - values, self._characters - characters, self._deepest - len(path)
            )
        self._deepest = max(self._deepest, outer)
        return value

    def _until(self, end: type[yaml.Event]) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _scalar(self, event: Any, path: FieldPath) -> Any:
        if event.style == "|":
            self._document.blocks[path] = _line(event)
        value = _scalar_value(event)
        if isinstance(value, float) and not math.isfinite(value):
            raise self._error(event, "yaml", f"{event.value} is not a finite number. Write one, or quote it.")
        if not isinstance(value, str):
            self._document.unquoted[path] = event.value
        return value

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._key(event)
            self._document.lines[*path, key] = _line(event)
            value = self._value(next(self._events), (*path, key))
            if key == "<<" and not getattr(event, "style", None):
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(event, "yaml", "<< merges only mappings. Give it one, or quote it.")
                    merged = source | merged
                continue
            if key in own:
                message = f'the key "{key}" is given twice, and kubectl keeps only the last. Remove one.'
                self._document.notes.append(Diagnostic.warning(self._label, _line(event), "key-repeated", message))
            own[key] = value
        return merged | own

    def _key(self, event: Any) -> str:
        if isinstance(event, yaml.AliasEvent) and isinstance(value := self._value(event, ()), str):
            return value
        if not isinstance(event, yaml.ScalarEvent):
            message = "a key is itself a mapping or a list. If this is a {{ template }}, render it first."
            raise self._error(event, "yaml", message)
        self._count(event, 0, len(event.value), 0)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(event.value, 1, len(event.value), 0)
        parsed = _scalar_value(event)
        if not isinstance(parsed, str) and (sent := json.dumps(parsed)) != event.value:
            message = f'kubectl reads the unquoted key {event.value} as {sent}. Write "{event.value}".'
            self._document.notes.append(Diagnostic.error(self._label, _line(event), "unquoted", message))
        return str(event.value)


def _scalar_value(event: Any) -> Any:
    typed = event.tag and event.tag.rpartition(":")[2] in ("int", "float", "bool", "null")
    return parse_scalar(event.value) if typed or not (event.style or event.tag) else event.value


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1

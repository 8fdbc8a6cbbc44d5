"""Merges values into one part of a YAML text, and leaves every other character as it is.

A round-trip library would keep comments, but would indent and fold the rest in its own way, which spoils the
diff in Git. Each edit replaces or inserts one value; the text is then parsed again to find the next.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from triton_operator.documents import yaml_reader, yaml_writer
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.modelconfig import FieldPath

_NOT_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")  # JSON takes these unescaped.
_COMMENT = re.compile(r"(?:^|\s)(#[^\r\n]*)")


class EditError(Exception):
    """An edit that cannot be made without changing other values."""


class _Composer(yaml.SafeLoader):
    """A loader that keeps each alias as a leaf node, with its own position in the text."""

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        if self.check_event(yaml.AliasEvent):
            alias = self.get_event()  # type: ignore[no-untyped-call]
            return ScalarNode("alias", alias.anchor, alias.start_mark, alias.end_mark)
        return super().compose_node(parent, index)


def merged(old: Any, new: Any) -> Any:
    """Mappings are merged, and any other value is replaced."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def edited(text: str, document: int, path: FieldPath, patch: dict[str, Any]) -> str:
    """`document` counts from 0, and `path` leads to a mapping in it."""
    wanted = _data(text)
    *parents, last = (document, *path)
    parent = reduce(getitem, parents, wanted)
    old = parent[last]
    parent[last] = new = merged(old, patch)
    changes = _differences(old, new, path)
    return _verified(wanted, lambda: reduce(lambda text, change: _set(text, document, *change), changes, text))


def with_item(text: str, document: int, path: FieldPath, item: dict[str, Any]) -> str:
    """`path` ends with a list's key and an index. The item replaces the one there, or is added at the end."""
    wanted, at, key, index = _data(text), path[:-2], path[-2], int(path[-1])
    mapping = reduce(getitem, (document, *at), wanted)
    items = mapping.get(key) or []
    mapping[key] = [*items[:index], item, *items[index + 1 :]]
    if not items:
        return _verified(wanted, lambda: _set(text, document, (*at, key), [item]))
    return _verified(wanted, lambda: _set_item(text, _node(text, document, (*at, key)), index, item))


def _verified(wanted: Any, edit: Callable[[], str]) -> str:
    with suppress(yaml.YAMLError, DocumentError, LookupError):
        if _data(text := edit()) == wanted:
            return text
    raise EditError("the edit would change other values too, as happens when YAML anchors share that part")


def _data(text: str) -> Any:
    """Returns each document's data, with aliases expanded into copies."""
    return list(json.loads(json.dumps([each.data for each in yaml_reader.documents("", text)])))


def _differences(old: Any, new: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    """Yields the smallest parts to write, so that the comments between them are kept."""
    if isinstance(old, dict) and isinstance(new, dict) and old and old.keys() <= new.keys():
        for key, value in new.items():
            yield from _differences(old.get(key), value, (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*path, index))
    elif old != new:
        yield path, new


def _child(node: Node, key: str | int) -> tuple[Node | None, Node] | None:
    if isinstance(node, ScalarNode):
        raise KeyError(key)
    if isinstance(node, SequenceNode) and isinstance(key, int):
        return None, node.value[key]
    return next(((name, value) for name, value in reversed(node.value) if name.value == key), None)


def _node(text: str, document: int, path: FieldPath) -> Node:
    node: Node = list(yaml.compose_all(text.replace("\t", " "), _Composer))[document]  # PyYAML refuses legal tabs.
    for key in path:
        if (found := _child(node, key)) is None:
            raise KeyError(key)
        node = found[1]
    return node


def _set_item(text: str, sequence: Node, index: int, item: dict[str, Any]) -> str:
    if not isinstance(sequence, SequenceNode):
        raise KeyError(index)
    is_new, newline = index == len(sequence.value), _newline(text)
    old = sequence.value[-1 if is_new else index]
    start, end = int(old.start_mark.index), _end(old)
    comments = [] if is_new else _COMMENT.findall(text[start:end])
    if sequence.flow_style:
        kept = "".join(f"{comment}{newline}{' ' * old.start_mark.column}" for comment in comments)
        return f"{text[:end] + ', ' if is_new else text[:start]}{kept}{_flow_of(text)(item)}{text[end:]}"
    margin = newline + " " * old.start_mark.column
    written = margin.join([*comments, *_as_block(item)])
    if not is_new:
        ending = newline if text[end - 1] == "\n" else ""
        return f"{text[:start]}{written}{ending}{text[end:]}"
    dash = " " * _dash_column(text, start) + "-"
    after = text.find("\n", end - 1) + 1
    before = text[:after] if after else text + newline
    return f"{before}{dash.ljust(old.start_mark.column)}{written}{newline}{text[len(before) :]}"


def _dash_column(text: str, item_start: int) -> int:
    dash = text.rindex("-", 0, item_start)
    return dash - text.rfind("\n", 0, dash) - 1


def _set(text: str, document: int, path: FieldPath, value: Any) -> str:
    parent, newline, flow = _node(text, document, path[:-1]), _newline(text), _flow_of(text)
    if (found := _child(parent, path[-1])) is None:
        return _inserted(text, parent, {path[-1]: value}, flow({path[-1]: value})[1:-1], newline)
    name, node = found
    start, end = node.start_mark.index, _end(node)
    if name is not None and (start == end or _is_block(node)):
        start = text.index(":", name.end_mark.index) + 1
    comments = _COMMENT.findall(text[start:end]) if not isinstance(node, ScalarNode) else []
    kept = "".join(f"{comment}{newline}{' ' * (parent.start_mark.column + 2)}" for comment in comments)
    space = (
        "" if text[start - 1].isspace() or (text[start - 1] in "[,:" and start == node.start_mark.index < end) else " "
    )
    ending = newline if text[end - 1 : end] == "\n" else ""
    return f"{text[:start]}{space}{kept}{flow(value)}{ending}{text[end:]}"


def _inserted(text: str, mapping: Node, entry: dict[Any, Any], in_flow: str, newline: str) -> str:
    assert isinstance(mapping, MappingNode)
    end = _end(mapping.value[-1][1])
    if mapping.flow_style:
        return f"{text[:end]}, {in_flow}{text[end:]}"
    indent = " " * mapping.value[0][0].start_mark.column
    lines = "".join(f"{indent}{line}{newline}" for line in _as_block(entry))
    after = text.find("\n", end - 1) + 1
    if not after:  # A line break at the very end would become part of a block of text.
        after = text.rfind("\n", 0, mapping.value[-1][0].start_mark.index) + 1
    return f"{text[:after]}{lines}{text[after:]}"


def _is_block(node: Node) -> bool:
    return isinstance(node, MappingNode | SequenceNode) and not node.flow_style


def _end(node: Node) -> int:
    """A block's own end mark comes after the comments and blank lines that follow it."""
    if not _is_block(node):
        return int(node.end_mark.index)
    return _end(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _flow_of(text: str) -> Callable[[Any], str]:
    return _as_json if text.lstrip().startswith("{") else _as_flow


def _as_block(mapping: dict[Any, Any]) -> list[str]:
    return yaml_writer.dump([mapping], compact=True).splitlines()[1:]


def _as_json(value: Any) -> str:
    return _NOT_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def _as_flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_flow(key)}: {_as_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_flow, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", value)
    return value if is_word and yaml_reader.parse_scalar(value) == value else _as_json(value)

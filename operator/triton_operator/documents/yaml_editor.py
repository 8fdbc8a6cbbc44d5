"""Merges values into one part of a YAML text, and leaves every other character as it is.

A round-trip library would keep comments, but would indent and fold the rest in its own way, which spoils the
diff in Git. Each edit replaces or inserts one value; the text is then parsed again to find the next.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from triton_operator.documents import yaml_reader, yaml_writer
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.modelconfig import FieldPath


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
    parent: Any = wanted
    for key in parents:
        parent = parent[key]
    old = parent[last]
    parent[last] = new = merged(old, patch)
    try:
        for at, value in _differences(old, new, path):
            text = _set(text, document, at, value)
        is_exact = _data(text) == wanted
    except (yaml.YAMLError, DocumentError, LookupError):
        is_exact = False
    if not is_exact:
        raise EditError("the edit would change other values too, as happens when YAML anchors share that part")
    return text


def _data(text: str) -> list[Any]:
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


def _set(text: str, document: int, path: FieldPath, value: Any) -> str:
    parent: Node = list(yaml.compose_all(text.replace("\t", " "), _Composer))[document]  # PyYAML refuses legal tabs.
    for key in path[:-1]:
        if (found := _child(parent, key)) is None:
            raise KeyError(key)
        parent = found[1]
    newline = "\r\n" if "\r\n" in text else "\n"
    flow = _as_json if text.lstrip().startswith("{") else _as_flow
    if (found := _child(parent, path[-1])) is None:
        return _inserted(text, parent, {path[-1]: value}, flow({path[-1]: value})[1:-1], newline)
    name, node = found
    start, end = node.start_mark.index, _end(node)
    if name is not None and (start == end or _is_block(node)):
        start = text.index(":", name.end_mark.index) + 1
    comments = re.findall(r"(?:^|\s)(#[^\r\n]*)", text[start:end]) if not isinstance(node, ScalarNode) else []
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
    lines = "".join(f"{indent}{line}{newline}" for line in yaml_writer.dump([entry]).splitlines()[1:])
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


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_flow(key)}: {_as_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_flow, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", value)
    return value if is_word and yaml_reader.parse_scalar(value) == value else _as_json(value)

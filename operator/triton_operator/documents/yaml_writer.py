"""Writes YAML that is easy for people to read, and that kubectl reads back unchanged."""

from collections.abc import Iterable
from types import UnionType

import yaml

from triton_operator.documents.yaml_reader import parse_scalar


class _Dumper(yaml.SafeDumper):
    in_flow: type | UnionType = int | float  # A list of only these is written in brackets.

    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _represent_string(dumper: _Dumper, text: str) -> yaml.Node:
    style = None
    if not text.replace("\n", "").isprintable() or not isinstance(parse_scalar(text), str):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_list(dumper: _Dumper, items: list[object]) -> yaml.Node:
    in_flow = all(isinstance(item, dumper.in_flow) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=in_flow)


_Dumper.add_representer(str, _represent_string)
_Dumper.add_representer(list, _represent_list)
_Dumper.add_multi_representer(str, lambda dumper, text: _represent_string(dumper, str(text)))


class _CompactDumper(_Dumper):
    in_flow = int | float | str


def dump(documents: Iterable[object], *, compact: bool = False) -> str:
    """Each document starts with ---, so that outputs can be joined. `compact` puts lists of strings in brackets too."""
    dumper = _CompactDumper if compact else _Dumper
    return yaml.dump_all(documents, Dumper=dumper, sort_keys=False, allow_unicode=True, explicit_start=True, width=110)

"""Keeps secrets out of a diff, which often ends up in the log of a pipeline or in a pull request."""

import re
from typing import Any

from triton_operator.modelconfig import FieldPath

HIDDEN = "(hidden)"

_QUERY = re.compile(r"(://[^\s?\"']*\?)[^\s\"']+")
_USER = re.compile(r"(?<=://)[^\s/?\"']*(?=@)")
_SECRET_WORDS = (
    r"passw|credential|signature|authoriz|(secrets?|token|keys?|auth|pwd)(?![a-z])"
    r"|restricted|--http-r|--grpc-re"  # Triton takes the start of a flag's name for the flag.
)
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_SECRET_SETTING = re.compile(rf"((?:{_SECRET_WORDS})[\w-]{{0,30}}[\"']? ?[=:]).+", re.IGNORECASE | re.DOTALL)
_HARMLESS = re.compile(r"[0-9]{1,6}|true|false", re.IGNORECASE)
_NAMES = ("name", "key", "secretName", "topologyKey")  # These fields of Kubernetes only refer to something.
_COMMAND_LINES = ("args", "command")


def without_queries(text: str) -> str:
    return _USER.sub(HIDDEN, _QUERY.sub(rf"\1{HIDDEN}", text))


def redacted(value: Any, path: FieldPath) -> Any:
    """`path` leads to the value, as in a Change."""
    if isinstance(value, dict):
        return {key: redacted(each, (*path, key)) for key, each in value.items()}
    if isinstance(value, list) and path[-1] in _COMMAND_LINES:
        return [_argument(str(each), str(before)) for before, each in zip(["", *value], value, strict=False)]
    if isinstance(value, list):
        return [redacted(each, (*path, _name_of(each))) for each in value]
    is_parameter = "parameters" in path
    if not isinstance(value, str) or (path[-1] in _NAMES and not is_parameter):
        return value
    is_variable = path[-1] == "value" and not _HARMLESS.fullmatch(value)
    if is_variable or _is_named_secret(path):
        return HIDDEN
    text = without_queries(value)
    return _SECRET_SETTING.sub(rf"\1{HIDDEN}", text) if is_parameter else text  # such as JSON, or a connection string


def _name_of(item: Any) -> str:
    return str(item.get("name", "")) if isinstance(item, dict) else ""


def _is_named_secret(path: FieldPath) -> bool:
    """A variable's or a parameter's name comes just before its value."""
    name = path[-2] if path[-1] in ("value", "string_value") else path[-1]
    return bool(_SECRET_NAME.search(str(name)))


def _argument(text: str, before: str) -> str:
    """A secret's name can be a flag, or a part of its value, as in `--backend-config=python,api-key=abc`."""
    if not text.startswith("-") and before.startswith("-") and "=" not in before and _SECRET_NAME.search(before):
        return HIDDEN
    text = without_queries(text)
    name = _SECRET_NAME.search(text)
    separator = name and re.compile("[=: ]").search(text, name.end())
    return text[: separator.end()] + HIDDEN if separator else text
